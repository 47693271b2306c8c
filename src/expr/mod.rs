//! Conditions and templates: Jinja, made strict so that missing data is an error and never a `false`.

mod condition;
mod helpers;
mod json;
mod place;
mod record;
mod rewrite;
mod scope;
mod strict;
mod template;
mod translate;
pub mod value;

pub use condition::{Expr, Reads};
pub use json::{JsonReader, MAX_ITEMS, parse_json};
pub use minijinja::Value;
pub use place::{InBody, InPath, InText, InUrl};
pub use record::{Columns, Record, column, same_name, with_field};
pub use scope::Scope;
pub use template::Template;

use std::sync::LazyLock;

use minijinja::{Environment, Error, ErrorKind, UndefinedBehavior, syntax::SyntaxConfig};

static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| minijinja::AutoEscape::None);
    environment.set_debug(false);
    environment.set_syntax(syntax());
    helpers::register(&mut environment);
    strict::register(&mut environment);
    place::register(&mut environment);
    environment
});

fn syntax() -> SyntaxConfig {
    SyntaxConfig::builder().keep_trailing_newline(true).build().unwrap_or_default()
}

fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// A value that is an error to read, for data that only matters if a condition asks for it.
pub fn unreadable(message: impl Into<String>) -> Value {
    Value::from(failure(message))
}

/// The cause alone: positions refer to the rewritten source, which the user has never seen.
fn explain(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::InvalidOperation | ErrorKind::SyntaxError, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}
