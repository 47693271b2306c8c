//! What is read for a run before its rule judges, so that judging needs no I/O while the job's state is locked.

use std::collections::{HashMap, HashSet};

use super::{Context, item::Item};
use crate::{
    formats::Rows,
    model::Time,
    sources::log::{LogExcerpt, Logs},
};

/// Everything that a rule judges, apart from its memory and the answers to its probes.
pub struct Inputs {
    /// The source's rows, or `None` for a job that has no source.
    pub(super) rows: Option<Rows>,
    pub(super) logs: LogExcerpts,
}

impl Inputs {
    /// Returns the logs of the items that the job's `where` selects.
    pub fn log_paths(rows: &Rows, context: &Context) -> HashSet<String> {
        let mut paths = HashSet::new();
        for row in &rows.items {
            // The rule reports an item whose `log` or `where` cannot be evaluated.
            let item = Item { row: row.clone(), context, tabular: rows.tabular };
            let Ok(Some(path)) = item.text("log") else { continue };
            if matches!(item.is_selected(), Ok(true)) {
                paths.insert(path);
            }
        }
        paths
    }

    /// Takes the rows, and what was read of each of their `log_paths`.
    pub fn with_logs(rows: Rows, by_path: HashMap<String, LogExcerpt>) -> Inputs {
        Inputs { rows: Some(rows), logs: LogExcerpts { by_path } }
    }
}

impl From<Option<Rows>> for Inputs {
    fn from(rows: Option<Rows>) -> Inputs {
        Inputs { rows, logs: LogExcerpts::default() }
    }
}

/// The logs as they were read before judging. A path that was not read counts as a file that does not exist.
#[derive(Default)]
pub(super) struct LogExcerpts {
    by_path: HashMap<String, LogExcerpt>,
}

impl Logs for LogExcerpts {
    fn last_change(&self, path: &str) -> Result<Option<Time>, String> {
        match self.by_path.get(path) {
            Some(excerpt) => excerpt.last_change.clone(),
            None => Ok(None),
        }
    }

    fn tail(&self, path: Option<&str>) -> Result<Vec<String>, String> {
        match path.and_then(|path| self.by_path.get(path)) {
            Some(excerpt) => excerpt.tail.clone(),
            None => Ok(Vec::new()),
        }
    }
}
