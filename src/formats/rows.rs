//! The items that a source lists, together with the rows that it could not read.

use std::{collections::HashSet, path::PathBuf};

use minijinja::value::ValueKind;

use super::{error::FormatError, error_body};
use crate::expr::{Expr, MAX_ITEMS, Scope, Value, value::quote, with_field};

const MAX_FLAWS_KEPT: usize = 20;

/// What a source listed.
#[derive(Debug, Default)]
pub struct Rows {
    pub items: Vec<Value>,
    /// A message for each of the first few rows that could not be read at all.
    pub flaws: Vec<String>,
    /// How many rows could not be read, including those beyond `flaws`.
    pub flaw_count: usize,
    /// True if the last row was still being written.
    pub unfinished: bool,
    /// True if every row has every column. A job that reads an absent column then has a mistake in it.
    pub tabular: bool,
    /// The folders that a `files` source searched, whether or not they held any files.
    pub folders: HashSet<PathBuf>,
}

impl Rows {
    pub fn of(items: Vec<Value>) -> Rows {
        Rows { items, ..Rows::default() }
    }

    pub fn empty_table() -> Rows {
        Rows { tabular: true, ..Rows::default() }
    }

    /// Finds the items in a document, which is a list or an object.
    pub fn in_document(document: Value) -> Result<Rows, FormatError> {
        match document.kind() {
            ValueKind::Seq | ValueKind::Iterable => {
                let items = document.try_iter().map_err(|error| FormatError::Expression(error.to_string()))?;
                Ok(Rows::of(items.collect()))
            }
            ValueKind::Map => Rows::in_object(document),
            _ => Err(FormatError::NotAList { found: quote(&document) }),
        }
    }

    /// Finds the items in an object. An object of objects gives each with its `key`, and an object that
    /// holds nothing but one list gives that list. Any other object is itself the only item.
    fn in_object(object: Value) -> Result<Rows, FormatError> {
        refuse_error_body(&object)?;
        let entries = || object.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten();

        if entries().all(|(_, entry)| entry.kind() == ValueKind::Map) {
            let mut shared_columns = None;
            let mut items = Vec::new();
            for (key, entry) in entries() {
                items.push(with_field(entry, "key", key, &mut shared_columns));
            }
            return Ok(Rows::of(items));
        }

        if let Some((_, list)) = entries().next()
            && object.len() == Some(1)
            && list.kind() == ValueKind::Seq
        {
            return Rows::in_document(list);
        }

        Ok(Rows::of(vec![object]))
    }

    /// Returns the items that a source's `rows` expression picks from `result`.
    pub fn picked(expression: &Expr, scope: &Scope, result: Value) -> Result<Rows, FormatError> {
        let document = expression.eval_on_document(&scope.with("result", result.clone()));
        let rows = document.map_err(FormatError::Expression).and_then(Rows::in_document);

        // Many APIs send an empty list beside their error. An expression that reads the sign of failure has its own
        // idea of what that means.
        let has_items = rows.as_ref().is_ok_and(|rows| !rows.items.is_empty());
        if !has_items
            && let Some(inner_path) = expression.paths().find_map(|path| path.strip_prefix("result.json"))
            && let Ok(body) = result.get_attr("json")
            && let Some(key) = error_body::failure_key(&body, inner_path)
            && !expression.paths().any(|path| path.split('.').skip(2).any(|step| step == key))
        {
            return Err(FormatError::ErrorBody { quoted: quote(&body) });
        }
        rows.map_err(|cause| FormatError::RowsExpression(cause.into()))
    }

    /// Returns the items, or fails with the first flaw if any row could not be read.
    pub fn into_complete_items(self) -> Result<Vec<Value>, FormatError> {
        match self.flaws.into_iter().next() {
            Some(flaw) => Err(FormatError::UnreadableRow(flaw)),
            None => Ok(self.items),
        }
    }

    pub fn push(&mut self, item: Value) -> Result<(), FormatError> {
        self.items.push(item);
        self.check_count()
    }

    /// Counts a row that could not be read, and keeps its message if it is among the first.
    pub fn add_flaw(&mut self, flaw: String) {
        self.flaw_count += 1;
        if self.flaws.len() < MAX_FLAWS_KEPT {
            self.flaws.push(flaw);
        }
    }

    /// Adds the rows of another file or page.
    pub fn append(&mut self, mut more: Rows) -> Result<(), FormatError> {
        self.tabular = more.tabular && (self.tabular || self.items.is_empty());
        self.items.append(&mut more.items);
        self.unfinished |= more.unfinished;

        more.flaws.truncate(MAX_FLAWS_KEPT - self.flaws.len());
        self.flaws.append(&mut more.flaws);
        self.flaw_count += more.flaw_count;

        self.check_count()
    }

    pub fn check_count(&self) -> Result<(), FormatError> {
        if self.items.len() > MAX_ITEMS {
            return Err(FormatError::TooManyItems);
        }
        Ok(())
    }
}

/// Fails if the document is an API's report of an error.
pub(super) fn refuse_error_body(document: &Value) -> Result<(), FormatError> {
    if error_body::is_error(document) {
        return Err(FormatError::ErrorBody { quoted: quote(document) });
    }
    Ok(())
}
