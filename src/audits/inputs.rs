//! What is read for a run before its rule judges, so that judging needs no I/O while the job's state is locked.

use std::collections::HashMap;

use super::{Context, item::Item};
use crate::{formats::Rows, model::Time, sources::log::Logs};

/// Everything that a rule judges, apart from its memory and the answers to its probes.
pub struct Inputs {
    /// The source's rows, or `None` for a job that has no source.
    pub(super) rows: Option<Rows>,
    pub(super) logs: LogExcerpts,
}

impl Inputs {
    /// Takes the rows, and reads the log of each item that the job's `where` selects. It blocks.
    pub fn with_logs(rows: Rows, logs: &dyn Logs, context: &Context) -> Inputs {
        let mut by_path = HashMap::new();
        for row in &rows.items {
            // The rule reports an item whose `log` or `where` cannot be evaluated.
            let item = Item { row: row.clone(), context, tabular: rows.tabular };
            let Ok(Some(path)) = item.text("log") else { continue };
            if matches!(item.is_selected(), Ok(true)) {
                by_path.entry(path).or_insert_with_key(|path: &String| LogExcerpt::read(logs, path));
            }
        }
        Inputs { rows: Some(rows), logs: LogExcerpts { by_path } }
    }
}

impl From<Option<Rows>> for Inputs {
    fn from(rows: Option<Rows>) -> Inputs {
        Inputs { rows, logs: LogExcerpts::default() }
    }
}

/// What was read of one log. An error is kept, because it matters only if the rule asks for that part.
struct LogExcerpt {
    last_change: Result<Option<Time>, String>,
    tail: Result<Vec<String>, String>,
}

impl LogExcerpt {
    fn read(logs: &dyn Logs, path: &str) -> LogExcerpt {
        LogExcerpt { last_change: logs.last_change(path), tail: logs.tail(Some(path)) }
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
