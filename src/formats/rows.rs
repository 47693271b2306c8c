use std::{collections::HashSet, path::PathBuf};

use minijinja::value::ValueKind;

use crate::expr::{Expr, MAX_ITEMS, Scope, Value, value::quote, with_field};

const FLAWS_KEPT: usize = 20;

/// What a source listed.
#[derive(Debug, Default)]
pub struct Rows {
    pub items: Vec<Value>,
    /// The first few rows that could not be read at all, each as a message.
    pub flaws: Vec<String>,
    pub flaw_count: usize,
    /// A writer was in the middle of the last row.
    pub unfinished: bool,
    /// Every row has every column, so one that is absent is a mistake in the job.
    pub tabular: bool,
    /// From a `files` source: the folders in which files were looked for, whether or not they had any.
    pub folders: HashSet<PathBuf>,
}

impl Rows {
    pub fn of(items: Vec<Value>) -> Rows {
        Rows { items, ..Rows::default() }
    }

    pub fn table(items: Vec<Value>) -> Rows {
        Rows { items, tabular: true, ..Rows::default() }
    }

    /// The items in a document: a list; a map of objects, each with its `key`; the one list in an
    /// object that holds nothing else; or else the object itself.
    pub fn in_document(document: Value) -> Result<Rows, String> {
        let entries = || document.as_object().and_then(|map| map.try_iter_pairs()).into_iter().flatten();
        let items = match document.kind() {
            ValueKind::Seq | ValueKind::Iterable => document.try_iter().map_err(|error| error.to_string())?.collect(),
            ValueKind::Map if entries().all(|(_, entry)| entry.kind() == ValueKind::Map) => {
                let mut shape = None;
                entries().map(|(key, entry)| with_field(entry, "key", key, &mut shape)).collect()
            }
            ValueKind::Map => match entries().next() {
                Some((_, list)) if document.len() == Some(1) && list.kind() == ValueKind::Seq => {
                    return Rows::in_document(list);
                }
                _ => vec![document],
            },
            _ => return Err(format!("expected a list of items, not {}", quote(&document))),
        };
        Ok(Rows::of(items))
    }

    /// The items that a `rows` expression picks from a result.
    pub fn picked(rows: &Expr, scope: &Scope, result: Value) -> Result<Rows, String> {
        let picked = rows.eval(&scope.with("result", result));
        picked.and_then(Rows::in_document).map_err(|cause| format!("`rows`: {cause}"))
    }

    pub fn push(&mut self, item: Value) -> Result<(), String> {
        self.items.push(item);
        self.check_count()
    }

    pub fn add_flaw(&mut self, flaw: String) {
        self.flaw_count += 1;
        if self.flaws.len() < FLAWS_KEPT {
            self.flaws.push(flaw);
        }
    }

    pub fn append(&mut self, mut more: Rows) -> Result<(), String> {
        self.tabular = more.tabular && (self.tabular || self.items.is_empty());
        self.items.append(&mut more.items);
        self.flaws.extend(more.flaws.into_iter().take(FLAWS_KEPT - self.flaws.len()));
        self.flaw_count += more.flaw_count;
        self.unfinished |= more.unfinished;
        self.check_count()
    }

    pub fn check_count(&self) -> Result<(), String> {
        if self.items.len() > MAX_ITEMS {
            Err("there are more than the limit of 1,000,000 items".into())
        } else {
            Ok(())
        }
    }
}
