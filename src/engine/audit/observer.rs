//! Lets `roundsman check` follow a run while it is under way.

use crate::{expr::Value, formats::Rows, model::Details};

/// Is told of each step of a run.
pub trait Observer: Send + Sync {
    /// Is called when the source has been read. `explain` shows how the job reads one of the rows.
    fn listed(&self, rows: &Rows, explain: &dyn Fn(&Value) -> Details);

    /// Returns whether `probed` wants each answer in full.
    fn is_verbose(&self) -> bool;

    /// Is called before the first probe, with the number of subjects that will be probed.
    fn probing(&self, subjects: usize);

    /// Is called when a subject's probe has ended.
    fn probed(&self, subject: &str, answer: Option<Details>);
}
