//! Conditions and templates: Jinja, made strict so that missing data is an error and never a `false`.
//!
//! At load, `rewrite` replaces an expression's lookups and operators by calls to the functions in `strict`.
//! `translate` does that for each expression of a template, and adds the escaping from `place`.

mod condition;
mod environment;
mod error;
mod helpers;
mod json;
mod long_numbers;
mod pattern;
mod place;
mod reads;
mod record;
mod rewrite;
mod scope;
mod source;
mod strict;
mod template;
mod translate;
pub mod value;

pub use condition::Expr;
pub use error::unreadable;
pub use json::{JsonReader, MAX_ITEMS, parse_json};
pub use long_numbers::quote_long_numbers;
pub use minijinja::Value;
pub use place::{BodyType, InBody, InKey, InPath, InText, InUrl};
pub use reads::Reads;
pub use record::{Cells, Columns, Record, column, same_name, with_field};
pub use scope::Scope;
pub use template::Template;
