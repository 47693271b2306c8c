//! Keeps a copy of an item, so that it is still audited for a while after it leaves the source.

use std::collections::HashSet;

use chrono::TimeDelta;

use super::{Context, Outcome, Past, grouping::Group, item::Item, memory::KeptItem};
use crate::{
    expr::{Record, Value, parse_json, unreadable, value::why_unreadable},
    model::{SealedJson, Secrets},
};

/// Columns longer than this, such as a post's body, are left out of a kept item, so that the store stays small.
const MAX_KEPT_COLUMN_BYTES: usize = 2048;

/// A subject that the source no longer lists, and that is still audited.
pub(super) struct Departed<'a> {
    /// The subject, with its kept row.
    pub group: Group<'a>,
    /// The copy to remember from now on.
    pub kept: KeptItem,
}

/// Returns the subjects that left the source less than `keep_for` ago, sorted. `listed` and `outcome` are those of the
/// present read, and `tabular` says whether its rows are those of a table.
pub(super) fn departed<'a>(
    listed: &[Group<'_>],
    outcome: &Outcome,
    tabular: bool,
    keep_for: TimeDelta,
    past: &dyn Past,
    context: &'a Context,
) -> Vec<Departed<'a>> {
    let listed: HashSet<&str> = listed.iter().map(|group| group.subject.as_str()).collect();
    let mut departed = Vec::new();
    for (subject, memory) in past.subjects() {
        let Some(kept) = memory.kept_item() else { continue };
        if listed.contains(subject) || outcome.excluded.contains(subject) {
            continue;
        }
        // Only a complete read of the source proves that an item has left, so only that starts the clock.
        let left_at = kept.left_at.or(outcome.is_complete.then_some(context.now));
        let has_expired = left_at.is_some_and(|left_at| context.now - left_at >= keep_for);
        if has_expired {
            continue;
        }

        let item = kept.row(&context.redactor).map(|row| Item { row, context, tabular });
        departed.push(Departed {
            group: Group { subject: subject.to_owned(), rows: vec![item] },
            kept: KeptItem { item: kept.item.resealed(&context.redactor), left_at },
        });
    }
    departed.sort_unstable_by(|first, second| first.group.subject.cmp(&second.group.subject));
    departed
}

impl KeptItem {
    pub(super) fn of(item: &Item<'_>) -> KeptItem {
        KeptItem { item: SealedJson::new(json_without_long_columns(&item.row), &item.context.redactor), left_at: None }
    }

    /// Returns the row, with the values that its secrets have now.
    fn row(&self, secrets: &Secrets) -> Result<Value, String> {
        const LOST: &str = "it held a secret that the configuration no longer has";

        let json = self.item.open(secrets);
        let row = parse_json(&json)?;
        if !json.contains(SealedJson::LOST) {
            return Ok(row);
        }

        // A probe without the secret would be refused, and the post would seem to be gone. So a column that lacks
        // one is an error, but only for a job that reads it.
        let lacks_secret =
            |value: &Value| serde_json::to_string(value).is_ok_and(|json| json.contains(SealedJson::LOST));
        let columns = row.as_object().and_then(|map| map.try_iter_pairs()).ok_or(LOST)?;
        let (names, values): (Vec<String>, Vec<Value>) = columns
            .map(|(name, value)| (name.to_string(), if lacks_secret(&value) { unreadable(LOST) } else { value }))
            .unzip();
        Ok(Record::row(&Record::columns(names), values))
    }
}

/// Serializes a row, leaving out the columns that are too long to keep or cannot be read.
fn json_without_long_columns(row: &Value) -> String {
    // The JSON is empty if some column cannot be serialized.
    let whole_row = serde_json::to_string(row).unwrap_or_default();
    if !whole_row.is_empty() && whole_row.len() <= MAX_KEPT_COLUMN_BYTES {
        return whole_row;
    }
    let Some(columns) = row.as_object().and_then(|map| map.try_iter_pairs()) else { return whole_row };

    let short_columns = Value::from_pairs(columns.filter(|(_, value)| is_worth_keeping(value)));
    serde_json::to_string(&short_columns).unwrap_or_default()
}

fn is_worth_keeping(column: &Value) -> bool {
    why_unreadable(column).is_none()
        && serde_json::to_string(column).is_ok_and(|json| json.len() <= MAX_KEPT_COLUMN_BYTES)
}
