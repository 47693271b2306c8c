//! Leases, which keep two instances from running the same job or sending to the same sink.
//!
//! These types are what this instance believes that it holds. That may be out of date, so each commit checks its
//! lease in the store too.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::write::{Write, args};

/// What a lease is for: work that only one instance may do at a time.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum LeaseKey<'a> {
    Job(&'a str),
    Sink(&'a str),
}

impl<'a> LeaseKey<'a> {
    /// Returns the lease's name in the store.
    pub fn name(self) -> String {
        match self {
            LeaseKey::Job(job) => format!("job/{job}"),
            LeaseKey::Sink(sink) => format!("sink/{sink}"),
        }
    }

    /// Parses what `name` returns.
    pub fn parse(name: &'a str) -> LeaseKey<'a> {
        match name.strip_prefix("sink/") {
            Some(sink) => LeaseKey::Sink(sink),
            None => LeaseKey::Job(name.strip_prefix("job/").unwrap_or(name)),
        }
    }
}

/// A stretch of unbroken contact with the store, which each heartbeat extends.
///
/// A term that has lapsed is never extended: another instance may have held its leases in the gap.
pub(super) struct Term {
    began: Instant,
    ends: Mutex<Instant>,
}

impl Term {
    pub fn until(ends: Instant) -> Arc<Term> {
        Arc::new(Term { began: Instant::now(), ends: Mutex::new(ends) })
    }

    /// Makes the term last at least until the given time. Returns false, and changes nothing, if it has lapsed.
    pub fn extend(&self, until: Instant) -> bool {
        let mut ends = self.ends.lock();
        let is_current = Instant::now() < *ends;
        if is_current {
            *ends = until.max(*ends);
        }
        is_current
    }

    pub fn is_current(&self) -> bool {
        // The clock is read under the lock, so that `extend` cannot revive a term that was just seen to have lapsed.
        let ends = self.ends.lock();
        Instant::now() < *ends
    }

    /// Returns how long the term has lasted, or zero if it has lapsed.
    pub fn age(&self) -> Duration {
        if self.is_current() { self.began.elapsed() } else { Duration::ZERO }
    }
}

/// A row of the `leases` table that this instance owns.
pub(super) struct Grant {
    pub name: String,
    pub owner: Arc<str>,
    /// The fencing token. It changes each time that the lease is taken, so a write from an earlier holding fails.
    pub epoch: i64,
    /// The term in which the lease was gained. The grant lapses with it.
    pub term: Arc<Term>,
}

/// The right to run a job or to send to a sink.
///
/// A lease is not given back while a clone of it exists, so that the next owner does not start beside unfinished
/// work. With SQLite, every lease is the default one, which has no grant and never lapses.
#[derive(Clone, Default)]
pub struct Lease {
    pub(super) grant: Option<Arc<Grant>>,
}

impl Lease {
    pub fn is_current(&self) -> bool {
        self.grant.as_ref().is_none_or(|grant| grant.term.is_current())
    }
}

impl Write {
    /// Makes the write fail with `Fenced` if the lease has passed to another instance.
    pub fn require_lease(&mut self, lease: &Lease) {
        let Some(grant) = &lease.grant else { return };
        // `FOR SHARE` keeps the lease from changing hands between this check and the commit.
        let sql = "SELECT 1 FROM leases WHERE name = $1 AND owner = $2 AND epoch = $3 FOR SHARE";
        self.guard(sql, args![grant.name.as_str(), &*grant.owner, grant.epoch]);
    }
}

/// This instance's grants, by the name of their lease.
#[derive(Default)]
pub(super) struct Grants {
    /// New work may start under these.
    pub held: HashMap<String, Arc<Grant>>,
    /// These are no longer wanted. Each is given back once no `Lease` refers to it.
    pub retiring: HashMap<String, Arc<Grant>>,
}

impl Grants {
    /// Tells whether work may be going on under a lease.
    pub fn is_in_use(&self, name: &str) -> bool {
        self.held.contains_key(name) || self.retiring.contains_key(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_term_that_has_lapsed_stays_so() {
        let now = Instant::now();
        let in_an_hour = now + Duration::from_secs(3600);

        let lapsed = Term::until(now);
        assert!(!lapsed.extend(in_an_hour));
        assert!(!lapsed.is_current());
        assert!(lapsed.age().is_zero());

        let current = Term::until(in_an_hour);
        assert!(current.extend(now));
        assert!(current.is_current());
    }
}
