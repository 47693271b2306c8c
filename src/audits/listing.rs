//! The settings that say where a job's items come from, and what their fields are.

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{KindDefaults, WhenEmpty};
use crate::{
    expr::{Expr, Scope, Value, unreadable, value::sample},
    model::{
        Details, JobKind,
        setting::{ByteSize, ValidationErrors},
        text::suggest,
    },
    sources::Source,
    time::Span,
};

/// Where a job's items come from, and what their fields are.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Listing {
    pub source: Option<Source>,
    /// Audit only the items for which this holds.
    #[serde(rename = "where")]
    pub(super) filter: Option<Expr>,
    /// An expression for each field that is not a column of the same name.
    #[serde(default)]
    pub(super) fields: BTreeMap<String, Expr>,
    /// Whether a source with no items is fine. Default: never for staleness, for 7 days for content
    /// and expect, and always for the other kinds.
    allow_empty: Option<bool>,
    /// From a `files` source, smaller files count for nothing. Default: 1 byte and, for staleness,
    /// a hundredth of the subject's usual size.
    min_size: Option<ByteSize>,
    /// How long an item is still audited after it leaves the source. Default: "24h" for content, and "0s" for
    /// staleness.
    keep: Option<Span>,
    /// For staleness: a task that turns disabled raises no `dropped` alert, unless it has an open incident.
    #[serde(default)]
    pub(super) allow_pause: bool,
    /// Supplies the keys that the job leaves out; `roundsman presets` lists the names. For content, the default is by
    /// each item's URL, if the job has no probe and no conditions. "none" for no preset.
    #[allow(dead_code, reason = "the loader merges the preset in; this declares the key")]
    preset: Option<String>,
}

impl Listing {
    pub(super) fn check(&self, kind: &KindDefaults, source_is_optional: bool, errors: &mut ValidationErrors) {
        match &self.source {
            Some(source) => errors.within("source", |errors| source.check(kind.job_kind, errors)),
            None if source_is_optional => {
                errors.add_if(self.filter.is_some(), "where", "`where` needs a `source`");
                errors.add_if(!self.fields.is_empty(), "fields", "`fields` needs a `source`");
            }
            None => errors.add("source", format!("a {} job needs a `source`", kind.job_kind.name())),
        }

        let can_keep = matches!(kind.job_kind, JobKind::Content | JobKind::Staleness);
        errors.add_if(self.keep.is_some() && !can_keep, "keep", "`keep` is for content and staleness jobs");
        let can_pause = kind.job_kind == JobKind::Staleness;
        errors.add_if(self.allow_pause && !can_pause, "allow_pause", "`allow_pause` is for staleness jobs");

        if let Some(filter) = &self.filter {
            filter.check("where", &["item"], errors);
        }

        for (name, expr) in &self.fields {
            let key = format!("fields.{name}");
            if !kind.fields.contains(&name.as_str()) {
                let suggestion = suggest(name, kind.fields.iter().copied());
                errors.add(&key, format!("a {} job has no field `{name}`{suggestion}", kind.job_kind.name()));
            }
            expr.check(&key, &["item"], errors);
        }
    }

    /// Tells whether the items are written in the configuration itself.
    pub(super) fn has_inline_source(&self) -> bool {
        self.source.as_ref().is_some_and(Source::is_inline)
    }

    /// Returns how long an item is audited after it leaves the source, or `None` if items are not kept at all.
    pub(super) fn keep_for(&self, default: TimeDelta) -> Option<TimeDelta> {
        // An item that leaves an inline source was removed from the configuration on purpose.
        if self.has_inline_source() {
            return None;
        }
        let keep = self.keep.map_or(default, |Span(keep)| keep);
        (!keep.is_zero()).then_some(keep)
    }

    /// Tells whether each item is a file.
    pub(super) fn lists_files(&self) -> bool {
        self.source.as_ref().is_some_and(Source::lists_files)
    }

    pub(super) fn forbids_empty(&self) -> bool {
        self.allow_empty == Some(false)
    }

    pub fn when_empty(&self, kind: &KindDefaults) -> WhenEmpty {
        // A list that is written in the configuration cannot be a broken export.
        let is_listed_by_hand = self.source.is_none() || self.has_inline_source();
        match self.allow_empty {
            Some(true) => WhenEmpty::Allow,
            Some(false) => WhenEmpty::Report,
            None if is_listed_by_hand && kind.when_empty == WhenEmpty::ReportIfLasting => WhenEmpty::Allow,
            None => kind.when_empty,
        }
    }

    pub(super) fn has_min_size(&self) -> bool {
        self.min_size.is_some()
    }

    /// Returns the size in bytes below which a file counts for nothing, or `None` if the items are not files.
    pub(super) fn min_file_size(&self) -> Option<f64> {
        if !self.lists_files() {
            return None;
        }
        let ByteSize(bytes) = self.min_size.unwrap_or(ByteSize(1));
        Some(bytes as f64)
    }

    /// Shows what `where` and each of `fields` evaluate to for a row.
    pub fn explain(&self, row: &Value, scope: &Scope) -> Details {
        let scope = scope.with("item", row.clone());
        let mut details = Details::new();
        if let Some(filter) = &self.filter {
            let value = filter.holds(&scope).map_or_else(unreadable, Value::from);
            details = details.with("where", sample(&value));
        }
        for (name, expr) in &self.fields {
            let value = expr.eval(&scope).unwrap_or_else(unreadable);
            details = details.with(&format!("fields.{name}"), sample(&value));
        }
        details
    }

    /// Returns the names of the columns that the job may read.
    pub(super) fn columns(&self, kind: &KindDefaults, condition: Option<&Expr>) -> Arc<[String]> {
        let mut columns = kind.fields.to_vec();
        // These stand in for a missing `id`.
        columns.extend(["name", "key", "url"]);
        for expr in self.filter.iter().chain(self.fields.values()).chain(condition) {
            columns.extend(expr.fields_of("item"));
        }
        columns.into_iter().map(str::to_owned).collect()
    }
}
