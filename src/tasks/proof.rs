//! Whether an `after` check that passes says anything about the run. Yesterday's file passes `result.exists` too.

use serde::{Deserialize, Serialize};

use crate::audits::Observation;

/// Stored with each check, so variants are only ever added.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// It looked for this very run, by its key, its params or its start.
    OfThisRun,
    /// What it sees is new since the work began, or it reads only what the run handed in.
    New,
    /// It held before the work, and only something that its condition does not read has changed. A dump that
    /// fails also changes its file, so this confirms a doer's success but does not outweigh its failure.
    Touched,
    /// It held before the work, and sees the same now.
    Unchanged,
    /// It held before the work, and what it sees changes by itself, as a page with a clock does.
    Unsteady,
    /// It is not known whether it held before the work.
    NoBaseline,
}

impl Proof {
    pub fn proves_work(self) -> bool {
        matches!(self, Proof::OfThisRun | Proof::New | Proof::Touched)
    }

    /// For a file that passed the check before the work, and has been written since.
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

    /// For a check that held before the work, holds after it with another answer, and has been made once more.
    /// A difference is the run's doing only if it stays put when nothing is working.
    pub fn of_difference(before: &Observation, after: &Observation, again: &Observation) -> Proof {
        let digests = [before, after, again].map(|observation| match observation {
            Observation::Held { answer, values, .. } => Some([answer, values]),
            _ => None,
        });
        let [Some(before), Some(after), Some(again)] = digests else { return Proof::Unsteady };
        let is_lasting_change = |part: usize| before[part] != after[part] && after[part] == again[part];
        match [0, 1].map(is_lasting_change) {
            [_, true] => Proof::New,
            [true, false] => Proof::Touched,
            [false, false] => Proof::Unsteady,
        }
    }
}
