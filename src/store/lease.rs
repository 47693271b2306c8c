//! What this instance may do, as far as it knows. The store has the last word, at every commit.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Write, write::args};

/// Something that one instance does at a time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LeaseKey<'a> {
    Job(&'a str),
    Sink(&'a str),
}

impl<'a> LeaseKey<'a> {
    pub fn name(self) -> String {
        match self {
            LeaseKey::Job(job) => format!("job/{job}"),
            LeaseKey::Sink(sink) => format!("sink/{sink}"),
        }
    }

    pub fn named(name: &'a str) -> LeaseKey<'a> {
        name.strip_prefix("sink/")
            .map_or_else(|| LeaseKey::Job(name.strip_prefix("job/").unwrap_or(name)), LeaseKey::Sink)
    }
}

/// A stretch of unbroken contact with the store. One that has lapsed is never taken up again.
pub(super) struct Term {
    began: Instant,
    ends: Mutex<Instant>,
}

impl Term {
    pub fn until(ends: Instant) -> Arc<Term> {
        Arc::new(Term { began: Instant::now(), ends: ends.into() })
    }

    /// Returns false if it has lapsed.
    pub fn extend(&self, until: Instant) -> bool {
        let mut ends = self.ends.lock();
        let is_current = Instant::now() < *ends;
        *ends = if is_current { until.max(*ends) } else { *ends };
        is_current
    }

    pub fn is_current(&self) -> bool {
        self.extend(self.began)
    }

    pub fn age(&self) -> Duration {
        if self.is_current() { self.began.elapsed() } else { Duration::ZERO }
    }
}

pub(super) struct Grant {
    pub name: String,
    pub owner: Arc<str>,
    pub epoch: i64,
    pub term: Arc<Term>,
}

/// It is not handed to another instance while a copy is in use. With SQLite, every duty is ours.
#[derive(Clone, Default)]
pub struct Lease(pub(super) Option<Arc<Grant>>);

impl Lease {
    pub fn is_current(&self) -> bool {
        self.0.as_ref().is_none_or(|grant| grant.term.is_current())
    }
}

impl Write {
    /// The write is refused if the lease has passed to another instance.
    pub fn under(&mut self, lease: &Lease) {
        let Some(grant) = &lease.0 else { return };
        let sql = "SELECT 1 FROM leases WHERE name = $1 AND owner = $2 AND epoch = $3 FOR SHARE";
        self.guards.push((sql, args![grant.name.as_str(), &*grant.owner, grant.epoch]));
    }
}

#[derive(Default)]
pub(super) struct Grants {
    pub held: HashMap<String, Arc<Grant>>,
    /// No longer offered, and given back once nothing uses them.
    pub retiring: HashMap<String, Arc<Grant>>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_that_has_lapsed_stays_so() {
        let (now, hour) = (Instant::now(), Duration::from_secs(3600));
        let (lapsed, current) = (Term::until(now), Term::until(now + hour));
        assert!(!lapsed.extend(now + hour) && !lapsed.is_current() && lapsed.age().is_zero());
        assert!(current.extend(now) && current.is_current());
    }
}
