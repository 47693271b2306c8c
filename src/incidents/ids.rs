//! Numbers for new incidents.
//!
//! Lasting ids come from the store, which on PostgreSQL takes a round trip. So that the incident logic does no I/O,
//! it is given provisional ids, and the engine replaces them all at once before it stores the changes.

use std::cell::Cell;

use super::{Change, JobState};

/// Far above any lasting id, so that new incidents still sort after the older ones.
const FIRST_PROVISIONAL_ID: i64 = i64::MAX / 2;

#[derive(Default)]
pub struct ProvisionalIds {
    given: Cell<i64>,
}

impl ProvisionalIds {
    pub fn next(&self) -> i64 {
        let id = FIRST_PROVISIONAL_ID + self.given.get();
        self.given.set(self.given.get() + 1);
        id
    }

    /// How many lasting ids are needed.
    pub fn count(&self) -> usize {
        self.given.get() as usize
    }

    /// Replaces the provisional ids, in order, with the `count()` ids that begin at `first_lasting_id`.
    pub fn replace(self, first_lasting_id: i64, job_state: &mut JobState, changes: &mut [Change]) {
        let replace_id = |id: &mut i64| {
            if *id >= FIRST_PROVISIONAL_ID {
                *id = first_lasting_id + (*id - FIRST_PROVISIONAL_ID);
            }
        };

        for open in job_state.states.values_mut().filter_map(|state| state.incident.open_mut()) {
            replace_id(&mut open.id);
        }
        for change in changes {
            if let Some(ended) = &mut change.ended {
                replace_id(&mut ended.incident.id);
            }
            if let Some(notice) = &mut change.notice {
                replace_id(&mut notice.incident);
            }
        }
    }
}
