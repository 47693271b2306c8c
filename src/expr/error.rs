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
    #[error("it has more than {limit} {what}, which is the limit")]
    OverLimit { limit: usize, what: &'static str },
    #[error("there is no statement `{0}` here; there are `if`, `for`, `set`, `with`, `filter` and `raw`")]
    UnknownStatement(String),
    #[error("the filters of a block take only constants, and make no lists; use `set`, and filter its value")]
    BlockFilter,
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

/// What one evaluation may use. A step is one operation, or 64 bytes of a text or a list.
#[derive(Clone, Copy)]
pub struct Budget {
    pub steps: u64,
}

impl Budget {
    pub const USUAL: Budget = Budget { steps: 2_000_000 };
    pub const FOR_DOCUMENTS: Budget = Budget { steps: 30_000_000 };

    /// Words the error of an evaluation that had this budget.
    pub fn explain(self, error: &Error) -> String {
        if error.kind() != ErrorKind::OutOfFuel {
            return explain(error);
        }
        format!("it is over the limit of {} steps, where each 64 bytes of text count as a step", self.steps)
    }
}

/// Words an error without its position, which refers to rewritten source that the user has never seen.
pub fn explain(error: &Error) -> String {
    match (error.kind(), error.detail()) {
        (ErrorKind::InvalidOperation, Some("range has too many elements")) => {
            "the range is over the limit of 100000 numbers".to_owned()
        }
        (ErrorKind::InvalidOperation | ErrorKind::SyntaxError, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    }
}
