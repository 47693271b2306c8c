//! Works out whether the instances' configurations have drifted apart, and in which tables. Nothing here does I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use super::first_seen::FirstSeen;
use crate::{config::Digests, store::Member};

/// Whether the instances judge and route alike.
#[derive(Clone, Default)]
pub enum Agreement {
    /// They have not been compared, have differed only briefly, or one that differed may be restarting.
    #[default]
    Unsettled,
    Agreed,
    Differs {
        /// The names of the tables, such as `jobs.backups`.
        tables: Vec<String>,
        /// The addresses of the instances, in groups that have the same configuration.
        groups: Vec<Vec<String>>,
    },
}

pub struct Drift {
    /// The instances that `differing` is about.
    compared: Vec<Member>,
    differing: BTreeSet<String>,
    first_seen: FirstSeen,
    /// How many instances there were when some last differed. At the start, one other may have.
    instances_when_differing: usize,
    /// Since when the live instances have had no difference.
    alike_since: Option<Instant>,
}

impl Default for Drift {
    fn default() -> Drift {
        Drift {
            compared: Vec::new(),
            differing: BTreeSet::new(),
            first_seen: FirstSeen::default(),
            instances_when_differing: 2,
            alike_since: None,
        }
    }
}

impl Drift {
    /// Tells whether these very instances, with these very configurations, were the last to be compared.
    pub fn has_compared(&self, instances: &[Member]) -> bool {
        self.compared == instances
    }

    /// Takes in the digests of the instances' configurations. If all have the same one, none need be given.
    pub fn compare(&mut self, instances: Vec<Member>, configurations: &[Digests], now: Instant) {
        self.differing.clear();
        for one in configurations {
            for other in configurations {
                self.differing.extend(one.differing_in(other).map(str::to_owned));
            }
        }
        self.first_seen.note(self.differing.iter().map(String::as_str), now);

        if self.differing.is_empty() {
            self.alike_since.get_or_insert(now);
        } else {
            self.alike_since = None;
            self.instances_when_differing = instances.len();
        }
        self.compared = instances;
    }

    /// A difference counts once it has lasted for `grace`, which lets a reload reach every instance. It is over
    /// once all are alike, or once those that are missing have been away for `grace`.
    pub fn agreement(&self, grace: Duration, now: Instant) -> Agreement {
        if let Some(alike_since) = self.alike_since {
            let is_settled = self.compared.len() >= self.instances_when_differing || now - alike_since >= grace;
            return if is_settled { Agreement::Agreed } else { Agreement::Unsettled };
        }

        let lasting = self.differing.iter().filter(|table| self.first_seen.has_lasted(table, grace, now));
        let tables: Vec<String> = lasting.cloned().collect();
        if tables.is_empty() { Agreement::Unsettled } else { Agreement::Differs { tables, groups: self.groups() } }
    }

    fn groups(&self) -> Vec<Vec<String>> {
        let mut by_digest: BTreeMap<&str, Vec<String>> = BTreeMap::new();
        for instance in &self.compared {
            by_digest.entry(&instance.digest).or_default().push(instance.address.clone());
        }
        let mut groups: Vec<_> = by_digest.into_values().collect();
        groups.sort_unstable();
        groups
    }
}
