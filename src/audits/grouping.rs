//! Turns a source's rows into subjects: applies `where`, groups the rows by id, and reports the rows that have none.

use std::collections::{HashMap, hash_map::Entry};

use super::{Context, Outcome, item::Item};
use crate::{
    formats::Rows,
    model::{Details, Finding, say},
};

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
        let selected = item.is_selected();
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
        say!(
            context.language,
            "{job} cannot read one of its items: {first}",
            "{job} 有一条记录无法读取：{first}",
            translate = [first]
        )
    } else {
        say!(
            context.language,
            "{job} cannot read {count} of its items; the first: {first}",
            "{job} 有 {count} 条记录无法读取，第一条：{first}",
            translate = [first]
        )
    };
    let details = Details::new().with("count", count).with("problems", &rows.flaws);
    Some(Finding::blind("bad_item", summary).with_details(details))
}
