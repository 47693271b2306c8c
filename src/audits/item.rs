//! Reads the fields of one item of a source. Every error names the field and its value.

use minijinja::value::ValueKind;
use sha2::{Digest, Sha256};

use super::Context;
use crate::{
    expr::{
        Scope, Value, column,
        value::{as_text, as_time, is_given, quote, why_unreadable},
    },
    model::{Details, Finding, Verdict, credentials, say, text},
    time::{CLOCK_SKEW, ReadTime, Span, TimeReader},
};

const MAX_SUBJECT_BYTES: usize = 1000;
/// The room that a shortened subject leaves for the hash of its id.
const HASH_SUFFIX_BYTES: usize = 16;
const MAX_REMARK_CHARS: usize = 300;
/// How much of a row's column names an error lists.
const MAX_COLUMN_LIST_CHARS: usize = 200;

/// One row of a source, read through the job's `fields`.
pub(super) struct Item<'a> {
    pub row: Value,
    pub context: &'a Context,
    /// Whether the row is from a table, in which all rows have the same columns.
    pub tabular: bool,
}

/// The result of reading a field: its value, `None` if the item gives none, or what is wrong with it.
pub(super) type Field<T> = Result<Option<T>, String>;

impl Item<'_> {
    /// Returns the variables that the job's expressions see for this item.
    pub fn scope(&self) -> Scope {
        self.context.scope.with("item", self.row.clone())
    }

    /// Tells whether `fields` defines this field or the row has such a column, even an empty one.
    pub fn has(&self, name: &str) -> bool {
        self.context.listing.fields.contains_key(name) || column(&self.row, name).is_some()
    }

    /// Returns the name to read a field by: `name`, or `name_in_files` for a file that has no such field.
    pub fn field_name<'n>(&self, name: &'n str, name_in_files: &'n str) -> &'n str {
        if self.context.listing.lists_files() && !self.has(name) { name_in_files } else { name }
    }

    /// Tells whether the job's `where` holds for the item.
    pub fn is_selected(&self) -> Result<bool, String> {
        match &self.context.listing.filter {
            Some(filter) => filter.holds(&self.scope()),
            None => Ok(true),
        }
    }

    /// Tells whether the item is a file that is smaller than `min_size`.
    pub fn is_undersized(&self) -> bool {
        let Some(min_size) = self.context.listing.min_file_size() else { return false };
        let Some(size) = column(&self.row, "size") else { return false };
        f64::try_from(size).is_ok_and(|size| size < min_size)
    }

    /// Returns the value of the field's expression in `fields`, or else of the column with its name.
    fn value(&self, name: &str) -> Field<Value> {
        let value = match self.context.listing.fields.get(name) {
            Some(expr) => expr.eval(&self.scope()).map_err(|cause| format!("`{name}`: {cause}"))?,
            None => column(&self.row, name).unwrap_or(Value::UNDEFINED),
        };
        if let Some(cause) = why_unreadable(&value) {
            return Err(format!("`{name}`: {cause}"));
        }
        Ok(is_given(&value).then_some(value))
    }

    /// Reads a field with `convert`, whose error continues a sentence that starts with the field and its value.
    pub fn read<T>(&self, name: &str, convert: impl FnOnce(&Value) -> Result<T, String>) -> Field<T> {
        let Some(value) = self.value(name)? else { return Ok(None) };
        match convert(&value) {
            Ok(converted) => Ok(Some(converted)),
            Err(cause) => Err(format!("`{name}` {} {cause}", quote(&value))),
        }
    }

    pub fn text(&self, name: &str) -> Field<String> {
        self.read(name, |value| as_text(value).map(|text| text.trim().to_owned()))
    }

    /// Reads text that only decorates a finding, and so never makes the item bad.
    pub fn remark(&self, name: &str) -> Option<String> {
        let value = self.value(name).ok().flatten()?;
        let remark = as_text(&value).unwrap_or_else(|_| quote(&value));
        Some(text::excerpt(&remark, MAX_REMARK_CHARS))
    }

    /// Reads a time that has passed. A time in the future is an error, because it would put off every alert.
    pub fn time(&self, name: &str) -> Field<ReadTime> {
        self.time_with(name, &self.context.times)
    }

    /// Reads a time that has passed, with another reader than the source's own.
    pub fn time_with(&self, name: &str, times: &TimeReader) -> Field<ReadTime> {
        let time = self.read(name, |value| self.as_past_time(value, times))?;
        Ok(time.flatten())
    }

    fn as_past_time(&self, value: &Value, times: &TimeReader) -> Field<ReadTime> {
        let Some(read) = as_time(value, times)? else { return Ok(None) };
        let ahead = read.time - self.context.now;
        if ahead <= CLOCK_SKEW {
            return Ok(Some(read));
        }

        let ahead = Span(ahead);
        Err(match read.assumed_zone {
            Some(zone) => format!("is {ahead} in the future when read in {zone}; set the source's `timezone`"),
            None => format!("is {ahead} in the future; check the clock and time zone of what wrote it"),
        })
    }

    /// Returns the item's `url`. An item that is only text is its own URL.
    pub fn url(&self) -> Field<String> {
        let url = self.text("url")?;
        Ok(url.or_else(|| self.row.as_str().map(str::to_owned)))
    }

    /// Returns the item's subject: its `id`, or else its `name`, `key` or `url`.
    pub fn subject(&self) -> Result<String, String> {
        let job_defines_id = self.context.listing.fields.contains_key("id");
        if !job_defines_id && self.row.kind() != ValueKind::Map {
            return self.subject_of_plain_value();
        }

        let id_fields: &[&str] = if job_defines_id { &["id"] } else { &["id", "name", "key", "url"] };
        for name in id_fields {
            if let Some(id) = self.text(name)? {
                return Ok(self.as_subject(id));
            }
        }
        Err(if self.has("id") { "`id` is empty".into() } else { self.lacks("id") })
    }

    /// Returns the subject of a row that has no columns, such as a line of text. Such a row is its own id.
    fn subject_of_plain_value(&self) -> Result<String, String> {
        match as_text(&self.row) {
            Ok(id) if is_given(&self.row) => Ok(self.as_subject(id)),
            _ => Err(format!("{} is not an item with an `id`", quote(&self.row))),
        }
    }

    /// Makes an id fit to store and show: short, with no NUL, and with no secret.
    pub fn as_subject(&self, id: String) -> String {
        let masked = self.context.redactor.mask_id(&id);
        let shown = masked.as_ref().map_or(&id, |masked| &masked.shown);
        let redacted = if id.contains("://") { credentials::hide(shown) } else { shown.into() };
        if redacted == id && id.len() <= MAX_SUBJECT_BYTES && !id.contains('\0') {
            return id;
        }

        // The hash keeps two ids apart when they differ only in a part that is removed.
        let identity = masked.as_ref().map_or(&id, |masked| &masked.identity);
        let hash = hex::encode(&Sha256::digest(identity)[..4]);
        let printable = redacted.replace('\0', " ");
        let shortened = text::clip_bytes(&printable, MAX_SUBJECT_BYTES - HASH_SUFFIX_BYTES);
        format!("{shortened} #{hash}")
    }

    /// Returns the error for a field that the audit needs and the item does not have, with what to do about it.
    pub fn lacks(&self, name: &str) -> String {
        let columns = self.column_names();
        let is_list = |name: &String| column(&self.row, name).is_some_and(|value| value.kind() == ValueKind::Seq);
        // A row that holds a list may be the wrapper around the real items.
        let rows_hint =
            if columns.iter().any(is_list) { ", or pick the list of items with the source's `rows`" } else { "" };

        let columns = columns.join(", ");
        let columns = text::clip(&columns, MAX_COLUMN_LIST_CHARS);
        format!("there is no `{name}` among {columns}; name it in `fields`{rows_hint}")
    }

    /// Returns the names of the row's columns, without the `_file` that a source adds.
    fn column_names(&self) -> Vec<String> {
        let Ok(keys) = self.row.try_iter() else { return Vec::new() };
        keys.map(|key| key.to_string()).filter(|name| name != "_file").collect()
    }
}

/// Returns the finding for a subject whose item cannot be judged.
pub(super) fn bad_item(subject: &str, cause: &str, context: &Context) -> Finding {
    let summary = say!(
        context.language,
        "{subject} cannot be judged: {cause}",
        "{subject} 无法判定：{cause}",
        translate = [cause]
    );
    let details = Details::new().with("problem", cause);
    Finding::new(subject, Verdict::Unknown, "bad_item", summary).with_details(details)
}

/// Adds to the details which zone was assumed, if the time named none.
pub(super) fn with_assumed_zone(details: Details, read: Option<ReadTime>) -> Details {
    details.with_some("read_in_zone", read.and_then(|read| read.assumed_zone))
}
