//! The state that the readers of files and of databases share during one scan.

use super::turn::Turn;
use crate::{model::Time, sources::Limits, time::TimeReader};

/// A scan in progress. `ScanRequest` describes the fields of the same name.
pub(super) struct Scan<'a> {
    pub each: &'a mut dyn FnMut(&Turn, Time),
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
