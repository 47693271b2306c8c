//! Whether an `after` check that passes says anything about the run. Yesterday's file passes `result.exists` too.

use serde::{Deserialize, Serialize};

use crate::audits::Observation;

/// What a passing check shows about a run. It is stored with each check, so variants are only ever added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// The check looked for this very run, by its key, its params or its start.
    OfThisRun,
    /// What the check sees is new since the work began.
    New,
    /// The check has no probe, and so reads only what the run handed in. A worker that failed is no witness to its work.
    OfClaim,
    /// The check held before the work, and only something that its condition does not read has changed. A dump
    /// that fails also changes its file, so this confirms a worker's success but does not outweigh its failure.
    Touched,
    /// The check held before the work, and sees the same now.
    Unchanged,
    /// The check held before the work, and what it sees changes by itself, as a page with a clock does.
    Unsteady,
    /// It is not known whether the check held before the work.
    NoBaseline,
}

impl Proof {
    pub fn proves_work(self) -> bool {
        matches!(self, Proof::OfThisRun | Proof::New | Proof::OfClaim | Proof::Touched)
    }

    /// Judges a file that passed the check before the work, and has been written since. One that has lost half its
    /// size may be what a failed run left.
    pub fn of_rewritten_file(before: &Observation, after: &Observation) -> Proof {
        match (before, after) {
            (Observation::Held { size: Some(before), .. }, Observation::Held { size: Some(after), .. })
                if *after > before / 2 =>
            {
                Proof::New
            }
            _ => Proof::Touched,
        }
    }

    /// Judges a check that held before the work, holds after it with another answer, and has been made `again`.
    /// A difference is the run's doing only if it stays put when nothing is working.
    pub fn of_difference(before: &Observation, after: &Observation, again: &Observation) -> Proof {
        let Observation::Held { answer: answer_before, values: values_before, .. } = before else {
            return Proof::Unsteady;
        };
        let Observation::Held { answer, values, .. } = after else { return Proof::Unsteady };
        let Observation::Held { answer: answer_again, values: values_again, .. } = again else {
            return Proof::Unsteady;
        };

        if values != values_before && values == values_again {
            Proof::New
        } else if answer != answer_before && answer == answer_again {
            Proof::Touched
        } else {
            Proof::Unsteady
        }
    }
}
