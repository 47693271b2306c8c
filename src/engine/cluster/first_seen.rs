//! Measures how long a condition has lasted. In a cluster, a job or node that seems to be gone is often only
//! restarting, or waiting for a reload to reach every instance.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

/// For each name that meets some condition: since when it has met it without a break.
#[derive(Default)]
pub struct FirstSeen(HashMap<String, Instant>);

impl FirstSeen {
    /// Takes the names that meet the condition now, and forgets the others.
    pub fn note<'a>(&mut self, names: impl Iterator<Item = &'a str>, now: Instant) {
        self.0 = names.map(|name| (name.to_owned(), self.0.get(name).copied().unwrap_or(now))).collect();
    }

    pub fn has_lasted(&self, name: &str, span: Duration, now: Instant) -> bool {
        self.0.get(name).is_some_and(|since| now - *since >= span)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_break_starts_the_count_again() {
        let mut first_seen = FirstSeen::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        for (names, seconds) in [(&["a", "b"][..], 0), (&["a"], 5), (&["a", "b"], 6)] {
            first_seen.note(names.iter().copied(), at(seconds));
        }
        assert_eq!(
            ["a", "b", "c"].map(|name| first_seen.has_lasted(name, Duration::from_secs(10), at(10))),
            [true, false, false]
        );
    }
}
