//! The `http` reader.

mod fetch;
mod paging;
mod reader;
mod request;

pub use reader::HttpReader;
pub use request::HttpRequest;
