//! Turns a source's rows into subjects: applies `where`, groups the rows by id, and reports the rows that have none.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, KindDefaults, Outcome, WhenEmpty, item::Item};
use crate::{
    expr::{Expr, Value, unreadable, value::sample},
    formats::Rows,
    model::{
        Details, Finding, say,
        setting::{ByteSize, ValidationErrors},
        text::suggest,
    },
    sources::Source,
};

/// Where a job's items come from, and what their fields are.
#[derive(Default, Deserialize, JsonSchema)]
pub struct Listing {
    pub source: Option<Source>,
    /// Audit only the items for which this holds.
    #[serde(rename = "where")]
    filter: Option<Expr>,
    /// An expression for each field that is not a column of the same name.
    #[serde(default)]
    pub(super) fields: BTreeMap<String, Expr>,
    /// Whether a source with no items is fine. Default: never for staleness, for 7 days for content
    /// and expect, and always for the other kinds.
    allow_empty: Option<bool>,
    /// From a `files` source, smaller files count for nothing. Default: 1 byte and, for staleness,
    /// a hundredth of the subject's usual size.
    min_size: Option<ByteSize>,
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

    /// Tells whether `where` holds for an item.
    pub(super) fn selects(&self, item: &Item<'_>) -> Result<bool, String> {
        match &self.filter {
            Some(filter) => filter.holds(&item.scope()),
            None => Ok(true),
        }
    }

    /// Tells whether the items are written in the configuration itself.
    pub(super) fn has_inline_source(&self) -> bool {
        self.source.as_ref().is_some_and(Source::is_inline)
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
    pub fn explain(&self, row: &Value, context: &Context) -> Details {
        let scope = context.scope.with("item", row.clone());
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
    pub fn columns(&self, kind: &KindDefaults) -> Arc<[String]> {
        let mut columns = kind.fields.to_vec();
        // These stand in for a missing `id`.
        columns.extend(["name", "key", "url"]);
        for expr in self.filter.iter().chain(self.fields.values()) {
            columns.extend(expr.paths().filter_map(column_in_path));
        }
        columns.into_iter().map(str::to_owned).collect()
    }
}

/// Returns the column that a path such as `item.size` or `item['size'].unit` reads.
fn column_in_path(path: &str) -> Option<&str> {
    const SEPARATORS: [char; 3] = ['.', '[', '\''];
    let after_item = path.strip_prefix("item")?.trim_start_matches(SEPARATORS);
    after_item.split(SEPARATORS).next()
}

/// The rows that share an id.
pub(super) struct Group<'a> {
    pub subject: String,
    /// A row is an error if `where` could not be evaluated for it.
    pub rows: Vec<Result<Item<'a>, String>>,
}

impl<'a> Group<'a> {
    /// Returns the group's one row, for the kinds of audit that do not combine several.
    pub fn only(&self) -> Result<&Item<'a>, String> {
        match &self.rows[..] {
            [row] => row.as_ref().map_err(String::clone),
            rows => Err(format!("{} items have this id; make `id` unique", rows.len())),
        }
    }
}

/// Groups rows by subject, in the source's order.
///
/// Also starts the run's outcome, with the subjects that `where` excludes and the rows that cannot be read.
pub(super) fn group<'a>(
    mut rows: Rows,
    context: &'a Context,
    subject_of: impl Fn(&Item<'a>) -> Result<String, String>,
) -> (Vec<Group<'a>>, Outcome) {
    let mut outcome = Outcome::default();
    let mut groups: Vec<Group<'a>> = Vec::new();
    let mut index_by_subject: HashMap<String, usize> = HashMap::new();

    for (row, number) in std::mem::take(&mut rows.items).into_iter().zip(1..) {
        let item = Item { row, context, tabular: rows.tabular };
        let selected = context.listing.selects(&item);
        let subject = subject_of(&item);

        // A row that `where` leaves out need not have an id.
        if selected == Ok(false) {
            if let Ok(subject) = subject {
                outcome.excluded.insert(subject);
            }
            continue;
        }
        let subject = match subject {
            Ok(subject) => subject,
            Err(cause) => {
                rows.add_flaw(format!("item {number}: {cause}"));
                continue;
            }
        };

        let index = match index_by_subject.entry(subject) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                groups.push(Group { subject: new.key().clone(), rows: Vec::with_capacity(1) });
                *new.insert(groups.len() - 1)
            }
        };
        groups[index].rows.push(match selected {
            Ok(_) => Ok(item),
            Err(cause) => Err(format!("`where`: {cause}")),
        });
    }

    outcome.is_complete = rows.flaw_count == 0 && !rows.unfinished;
    outcome.trouble = flaws(&rows, context);
    (groups, outcome)
}

/// Returns one finding about the whole job for all the rows that cannot be read, if there are any.
pub(super) fn flaws(rows: &Rows, context: &Context) -> Option<Finding> {
    let first = rows.flaws.first()?;
    let job = &context.job;
    let count = rows.flaw_count;
    let summary = if count == 1 {
        say!(context.language, "{job} cannot read one of its items: {first}", "{job} 有一条记录无法读取：{first}")
    } else {
        say!(
            context.language,
            "{job} cannot read {count} of its items; the first: {first}",
            "{job} 有 {count} 条记录无法读取，第一条：{first}"
        )
    };
    let details = Details::new().with("count", count).with("problems", &rows.flaws);
    Some(Finding::blind("bad_item", summary).with_details(details))
}
