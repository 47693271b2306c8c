//! The state that the readers of files and of databases share during one scan.

use super::turn::Turn;
use crate::{model::Time, sources::Limits, time::TimeReader};

/// How a scan hands turns over.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Delivery {
    /// Each call and each answer comes once, as soon as it is read, so a turn may come in several parts.
    Parts,
    /// A turn comes when it has ended, with its request and all its calls. If the agent then goes on with no new
    /// request, the turn comes again under the same `Turn::key`, with all its calls and the new answer.
    WholeTurns,
}

/// A scan in progress. `ScanRequest` describes the fields of the same name.
pub(super) struct Scan<'a> {
    pub each: &'a mut dyn FnMut(&Turn, Time),
    pub delivery: Delivery,
    pub horizon: Time,
    pub settled_before: Time,
    pub times: TimeReader,
    pub limits: Limits,
    pub is_cut_short: bool,
}

impl Scan<'_> {
    pub fn is_out_of_time(&mut self) -> bool {
        self.is_cut_short |= self.limits.check_time().is_err();
        self.is_cut_short
    }
}
