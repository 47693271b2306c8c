//! The errors of compiling an expression, and conversions to and from minijinja's error.

use minijinja::{Error, ErrorKind, Value};

use super::pattern::PatternError;

/// A mistake in an expression or a template that is found at load. A `hint` is empty, or starts with "; ".
#[derive(Debug, Clone, thiserror::Error)]
pub enum CompileError {
    #[error("{cause}{hint}")]
    Syntax { cause: String, hint: &'static str },
    #[error("a `{{{{` or `{{%` is not closed")]
    UnclosedTag,
    #[error("there is no filter `{name}`{hint}")]
    UnknownFilter { name: String, hint: String },
    #[error("there is no test `{name}`{hint}")]
    UnknownTest { name: String, hint: String },
    #[error("there is no function `{name}`{hint}")]
    UnknownFunction { name: String, hint: String },
    #[error(
        "there is no method `.{0}()`; use a filter such as `x | lower`, or a test such as `x is startingwith('a')`"
    )]
    UnknownMethod(String),
    #[error("a filter has no input")]
    FilterWithoutInput,
    #[error("`{0}` is not a CSS selector")]
    BadSelector(String),
    #[error("the argument of duration() {0}")]
    BadDuration(String),
    #[error(transparent)]
    BadPattern(#[from] PatternError),
}

impl From<Error> for CompileError {
    fn from(error: Error) -> Self {
        CompileError::Syntax { cause: explain(&error), hint: "" }
    }
}

/// Makes the error with which a filter or a function stops an evaluation.
pub fn failure(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.into())
}

/// Makes a value that is an error to read, for data that only matters if a condition asks for it.
pub fn unreadable(message: impl Into<String>) -> Value {
    Value::from(failure(message))
}

/// Words an error without its position, which refers to rewritten source that the user has never seen.
pub fn explain(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::InvalidOperation | ErrorKind::SyntaxError, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}
