//! What a parsed file holds: one document, or a list of rows.

use super::{
    error::FormatError,
    rows::{Rows, refuse_error_body},
};
use crate::expr::Value;

pub enum Contents {
    Document(Value),
    Rows(Rows),
}

impl Contents {
    pub fn into_rows(self) -> Result<Rows, FormatError> {
        match self {
            Contents::Document(document) => Rows::in_document(document),
            Contents::Rows(rows) => {
                // An error that was saved in place of JSON Lines is one valid line.
                if let [only] = &rows.items[..]
                    && !rows.tabular
                {
                    refuse_error_body(only)?;
                }
                Ok(rows)
            }
        }
    }

    /// Converts the contents to one value. A value cannot say that a row is missing from it, so an
    /// unreadable row is an error.
    pub fn into_value(self) -> Result<Value, FormatError> {
        match self {
            Contents::Document(document) => Ok(document),
            Contents::Rows(rows) => Ok(rows.into_complete_items()?.into()),
        }
    }
}
