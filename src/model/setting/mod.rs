//! Types of settings that several parts of the configuration share.

mod byte_size;
mod containers;
mod marked;
mod path;
mod secret;
mod text_form;
mod validation;

pub use byte_size::ByteSize;
pub use containers::{Both, List, WANTS_BOTH};
pub use marked::{Marked, Piece, VALUE_END, VALUE_START, WANTS_ANY_WITH_MARKS, WANTS_MARKS};
pub use path::{ConfigPath, WANTS_PATH, resolve_path};
pub use secret::Secret;
pub use text_form::parse_text;
pub(crate) use text_form::{text_schema, text_setting};
pub use validation::ValidationErrors;
