//! The `http` reader.

mod feed;
mod fetch;
mod paging;
mod reader;
mod refresh;
mod request;

pub use fetch::{Endpoint, send};
pub use reader::HttpReader;
pub use request::{HttpRequest, Purpose};
