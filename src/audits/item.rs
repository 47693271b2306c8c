//! Reading an item's fields. Every error names the field and its value.

use minijinja::value::ValueKind;
use sha2::{Digest, Sha256};

use super::Context;
use crate::{
    expr::{
        Scope, Value, column,
        value::{as_text, as_time, is_given, quote, why_unreadable},
    },
    model::{Details, Finding, Verdict, say, text},
    time::{CLOCK_SKEW, ReadTime, TimeReader},
};

const MAX_SUBJECT_BYTES: usize = 1000;

pub(super) struct Item<'a> {
    pub row: Value,
    pub context: &'a Context,
    pub tabular: bool,
}

pub(super) type Field<T> = Result<Option<T>, String>;

impl Item<'_> {
    pub fn scope(&self) -> Scope {
        self.context.scope.with("item", self.row.clone())
    }

    /// Whether `fields` names it or the row has such a column, even an empty one.
    pub fn has(&self, name: &str) -> bool {
        self.context.listing.fields.contains_key(name) || column(&self.row, name).is_some()
    }

    /// The first of these that the item has; for fields that a `files` source calls something else.
    pub fn name_among<'n>(&self, name: &'n str, in_files: &'n str) -> &'n str {
        if self.context.listing.min_file_size().is_some() && !self.has(name) { in_files } else { name }
    }

    /// Whether this is a file too small to count.
    pub fn is_undersized(&self) -> bool {
        let size = || f64::try_from(column(&self.row, "size")?).ok();
        self.context.listing.min_file_size().is_some_and(|least| size().is_some_and(|size| size < least))
    }

    fn value(&self, name: &str) -> Field<Value> {
        let value = match self.context.listing.fields.get(name) {
            Some(expr) => expr.eval(&self.scope()).map_err(|cause| format!("`{name}`: {cause}"))?,
            None => column(&self.row, name).unwrap_or_default(),
        };
        match why_unreadable(&value) {
            Some(why) => Err(format!("`{name}`: {why}")),
            None => Ok(Some(value).filter(is_given)),
        }
    }

    pub fn read<T>(&self, name: &str, reading: impl FnOnce(&Value) -> Result<T, String>) -> Field<T> {
        let read = |value: Value| reading(&value).map_err(|wrong| format!("`{name}` {} {wrong}", quote(&value)));
        self.value(name)?.map(read).transpose()
    }

    pub fn text(&self, name: &str) -> Field<String> {
        self.read(name, |value| as_text(value).map(|text| text.trim().to_owned()))
    }

    /// Text that only decorates a finding, and so cannot make an item bad.
    pub fn remark(&self, name: &str) -> Option<String> {
        let value = self.value(name).ok()??;
        Some(text::excerpt(&as_text(&value).unwrap_or_else(|_| quote(&value)), 300))
    }

    /// A time that has passed.
    pub fn time(&self, name: &str) -> Field<ReadTime> {
        self.time_by(name, &self.context.times)
    }

    pub fn time_by(&self, name: &str, times: &TimeReader) -> Field<ReadTime> {
        let in_the_past = |value: &Value| match as_time(value, times)? {
            Some(read) if read.time - self.context.now > CLOCK_SKEW => {
                let ahead = crate::time::Span(read.time - self.context.now);
                Err(match read.assumed {
                    Some(zone) => format!("is {ahead} in the future when read in {zone}; set the source's `timezone`"),
                    None => format!("is {ahead} in the future; check the clock and time zone of what wrote it"),
                })
            }
            read => Ok(read),
        };
        Ok(self.read(name, in_the_past)?.flatten())
    }

    /// The item's `url`. An item that is only text is its own.
    pub fn url(&self) -> Field<String> {
        Ok(self.text("url")?.or_else(|| self.row.as_str().map(str::to_owned)))
    }

    /// `id`, else `name`, `key` or `url`.
    pub fn subject(&self) -> Result<String, String> {
        let named = self.context.listing.fields.contains_key("id");
        if !named && self.row.kind() != ValueKind::Map {
            let own = as_text(&self.row).ok().filter(|_| is_given(&self.row));
            return own
                .map(|id| self.as_subject(id))
                .ok_or_else(|| format!("{} is not an item with an `id`", quote(&self.row)));
        }
        for name in &["id", "name", "key", "url"][..if named { 1 } else { 4 }] {
            if let Some(id) = self.text(name)? {
                return Ok(self.as_subject(id));
            }
        }
        Err(if self.has("id") { "`id` is empty".into() } else { self.lacks("id") })
    }

    /// Makes an id fit to store and show, keeping different ids different.
    pub fn as_subject(&self, id: String) -> String {
        let shown = if id.contains("://") { self.context.secrets.redact(&id) } else { id.as_str().into() };
        if shown == id && id.len() <= MAX_SUBJECT_BYTES && !id.contains('\0') {
            return id;
        }
        let mark = hex::encode(&Sha256::digest(&id)[..4]);
        format!("{} #{mark}", text::clip_bytes(&shown.replace('\0', " "), MAX_SUBJECT_BYTES - 16))
    }

    /// Why a field that the rule needs is not there, and what to do.
    pub fn lacks(&self, name: &str) -> String {
        let keys: Vec<String> =
            self.row.try_iter().into_iter().flatten().map(|key| key.to_string()).filter(|key| key != "_file").collect();
        let holds_list =
            keys.iter().any(|key| column(&self.row, key).is_some_and(|value| value.kind() == ValueKind::Seq));
        let or_rows = if holds_list { ", or pick the list of items with the source's `rows`" } else { "" };
        format!("there is no `{name}` among {}; name it in `fields`{or_rows}", text::clip(&keys.join(", "), 200))
    }
}

pub(super) fn bad_item(subject: &str, cause: &str, context: &Context) -> Finding {
    let summary = say!(context.language, "{subject} cannot be judged: {cause}", "{subject} 无法判定：{cause}");
    Finding::new(subject, Verdict::Unknown, "bad_item", summary).with_details(Details::new().with("problem", cause))
}

/// Says how a time without a zone was read.
pub(super) fn note_zone(details: Details, read: Option<ReadTime>) -> Details {
    details.with_some("read_in_zone", read.and_then(|read| read.assumed))
}
