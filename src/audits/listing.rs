//! From a source's rows to subjects: `where`, ids, and the rows that have none.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Context, Kind, Outcome, WhenEmpty, item::Item};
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
    pub(super) fn check(&self, kind: &Kind, source_is_optional: bool, conflicts: &mut ValidationErrors) {
        match &self.source {
            Some(source) => conflicts.within("source", |conflicts| source.check(kind.name, conflicts)),
            None if source_is_optional => {
                conflicts.add_if(self.filter.is_some(), "where", "`where` needs a `source`");
                conflicts.add_if(!self.fields.is_empty(), "fields", "`fields` needs a `source`");
            }
            None => conflicts.add("source", format!("a {} job needs a `source`", kind.name)),
        }
        if let Some(filter) = &self.filter {
            filter.check("where", &["item"], conflicts);
        }
        for (name, expr) in &self.fields {
            let key = format!("fields.{name}");
            if !kind.fields.contains(&name.as_str()) {
                conflicts.add(
                    &key,
                    format!("a {} job has no field `{name}`{}", kind.name, suggest(name, kind.fields.iter().copied())),
                );
            }
            expr.check(&key, &["item"], conflicts);
        }
    }

    pub(super) fn selects(&self, item: &Item<'_>) -> Result<bool, String> {
        self.filter.as_ref().map_or(Ok(true), |filter| filter.holds(&item.scope()))
    }

    fn allow_empty(&self) -> Option<bool> {
        self.allow_empty.or_else(|| self.source.as_ref()?.keys.allow_empty)
    }

    pub(super) fn forbids_empty(&self) -> bool {
        self.allow_empty() == Some(false)
    }

    pub fn when_empty(&self, kind: &Kind) -> WhenEmpty {
        let is_listed_by_hand = self.source.as_ref().is_none_or(Source::is_inline);
        match self.allow_empty() {
            Some(true) => WhenEmpty::Fine,
            Some(false) => WhenEmpty::Blind,
            None if is_listed_by_hand && kind.when_empty == WhenEmpty::Suspect => WhenEmpty::Fine,
            None => kind.when_empty,
        }
    }

    /// From a `files` source, the size below which a file counts for nothing.
    pub(super) fn min_file_size(&self) -> Option<f64> {
        let source = self.source.as_ref().filter(|source| source.lists_files())?;
        Some(self.min_size.or(source.keys.min_size).map_or(1.0, |size| size.0 as f64))
    }

    pub(super) fn has_min_size(&self) -> bool {
        self.min_size.is_some() || self.source.as_ref().is_some_and(|source| source.keys.min_size.is_some())
    }

    /// What `where` and each of `fields` make of a row.
    pub fn explain(&self, row: &Value, context: &Context) -> Details {
        let scope = context.scope.with("item", row.clone());
        let filter = self.filter.iter().map(|filter| ("where".to_owned(), filter.holds(&scope).map(Value::from)));
        let fields = self.fields.iter().map(|(name, expr)| (format!("fields.{name}"), expr.eval(&scope)));
        filter
            .chain(fields)
            .fold(Details::new(), |details, (key, value)| details.with(&key, sample(&value.unwrap_or_else(unreadable))))
    }

    /// The column names that the job may read.
    pub fn columns(&self, kind: &Kind) -> Arc<[String]> {
        let paths = self.filter.iter().chain(self.fields.values()).flat_map(Expr::paths);
        let named = paths.filter_map(|path| {
            path.strip_prefix("item")?.trim_start_matches(['.', '[', '\'']).split(['.', '[', '\'']).next()
        });
        kind.fields.iter().copied().chain(["name", "key", "url"]).chain(named).map(str::to_owned).collect()
    }
}

/// The rows that share an id. A row is an error where `where` could not be evaluated for it.
pub(super) struct Group<'a> {
    pub subject: String,
    pub rows: Vec<Result<Item<'a>, String>>,
}

impl<'a> Group<'a> {
    /// The one row, for kinds that do not combine several.
    pub fn only(&self) -> Result<&Item<'a>, String> {
        match &self.rows[..] {
            [row] => row.as_ref().map_err(String::clone),
            rows => Err(format!("{} items have this id; make `id` unique", rows.len())),
        }
    }
}

/// Sorts rows into subjects, in the source's order, and starts the run's outcome.
pub(super) fn group<'a>(
    mut rows: Rows,
    context: &'a Context,
    subject_of: impl Fn(&Item<'a>) -> Result<String, String>,
) -> (Vec<Group<'a>>, Outcome) {
    let mut outcome = Outcome::default();
    let mut groups: Vec<Group<'a>> = Vec::new();
    let mut places: HashMap<String, usize> = HashMap::new();
    for (row, number) in std::mem::take(&mut rows.items).into_iter().zip(1..) {
        let item = Item { row, context, tabular: rows.tabular };
        match (context.listing.selects(&item), subject_of(&item)) {
            (Ok(false), subject) => outcome.excluded.extend(subject.ok()),
            (_, Err(cause)) => rows.add_flaw(format!("item {number}: {cause}")),
            (wanted, Ok(subject)) => {
                let place = *places.entry(subject).or_insert_with_key(|subject| {
                    groups.push(Group { subject: subject.clone(), rows: Vec::with_capacity(1) });
                    groups.len() - 1
                });
                groups[place].rows.push(wanted.map(|_| item).map_err(|cause| format!("`where`: {cause}")));
            }
        }
    }
    outcome.whole = rows.flaw_count == 0 && !rows.unfinished;
    outcome.trouble = flaws(&rows, context);
    (groups, outcome)
}

pub(super) fn flaws(rows: &Rows, context: &Context) -> Option<Finding> {
    rows.flaws.first().map(|first| {
        let (job, count) = (&context.job, rows.flaw_count);
        let summary = match count {
            1 => say!(
                context.language,
                "{job} cannot read one of its items: {first}",
                "{job} 有一条记录无法读取：{first}"
            ),
            _ => say!(
                context.language,
                "{job} cannot read {count} of its items; the first: {first}",
                "{job} 有 {count} 条记录无法读取，第一条：{first}"
            ),
        };
        Finding::blind("bad_item", summary)
            .with_details(Details::new().with("count", count).with("problems", &rows.flaws))
    })
}
