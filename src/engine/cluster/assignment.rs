//! Works out which instance should hold the lease of each job and sink.
//!
//! This is a pure function of the configuration and the live instances, so every instance gets the same answer
//! without asking the others.

use std::collections::{HashMap, HashSet};

use sha2::{Digest, Sha256};

use crate::{
    config::Config,
    store::{LeaseKey, Member},
};

/// A job or a sink.
struct Assignable {
    /// The name of its lease.
    name: String,
    /// Leases with the same group go to the same instance.
    group: u64,
    /// The node that it is pinned to.
    node: Option<String>,
}

/// The jobs and sinks of one configuration.
pub struct Assignment {
    all: Vec<Assignable>,
    /// A digest of the names of the jobs and sinks, a dot, and a digest of their definitions.
    pub digest: String,
}

/// Returns the part of an instance's digest that is about the names of its jobs and sinks.
pub fn names_digest(member: &Member) -> &str {
    member.digest.split_once('.').map_or(&member.digest, |(names, _)| names)
}

/// This hash must be the same in every release, so that instances agree during an upgrade.
fn hash(text: &str) -> u64 {
    Sha256::digest(text).first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// Rendezvous hashing: a group goes to the member with the highest weight for it.
/// When an instance comes or goes, only its own leases move.
fn weight(group: u64, member: u64) -> u64 {
    let mixed = (group ^ member).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// Takes pairs of a job and its dependency, and returns a function that gives one name for all jobs that are linked.
/// They must be on one instance, because only there can a job wait for a dependency that is due at the same time.
fn leaders<'a>(links: impl Iterator<Item = (&'a str, &'a str)>) -> impl Fn(&'a str) -> &'a str {
    fn root<'a>(parents: &HashMap<&'a str, &'a str>, job: &'a str) -> &'a str {
        std::iter::successors(Some(job), |job| parents.get(job).copied()).last().unwrap_or(job)
    }
    let mut parents = HashMap::new();
    for (job, dependency) in links {
        let job_root = root(&parents, job);
        let dependency_root = root(&parents, dependency);
        if job_root != dependency_root {
            parents.insert(job_root.max(dependency_root), job_root.min(dependency_root));
        }
    }
    move |job| root(&parents, job)
}

impl Assignment {
    pub fn of(config: &Config) -> Assignment {
        let links =
            config.profiles().flat_map(|profile| profile.depends_on.iter().map(|on| (&*profile.name, on.job.as_str())));
        let leader = leaders(links);
        let jobs = config.profiles().map(|profile| Assignable {
            name: LeaseKey::Job(&profile.name).name(),
            group: hash(leader(&profile.name)),
            node: config.jobs.get(&profile.name).and_then(|job| job.node.clone()),
        });
        let sinks = config.sinks.values().map(|sink| {
            let name = LeaseKey::Sink(&sink.name).name();
            Assignable { group: hash(&name), name, node: sink.keys.node.clone() }
        });
        Assignment::new(jobs.chain(sinks).collect(), &config.settings.digests.whole())
    }

    fn new(all: Vec<Assignable>, definitions_digest: &str) -> Assignment {
        let listed: String =
            all.iter().map(|lease| format!("{} {} {:?}\n", lease.name, lease.group, lease.node)).collect();
        Assignment { digest: format!("{:016x}.{definitions_digest}", hash(&listed)), all }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|lease| lease.name.as_str())
    }

    /// The leases that are pinned to a node on which no instance is running.
    pub fn unplaced(&self, me: &Member, members: &[Member]) -> impl Iterator<Item = &str> {
        let placed: HashSet<String> = members.iter().chain([me]).flat_map(|member| member.pinned.clone()).collect();
        self.all
            .iter()
            .filter(move |lease| lease.node.is_some() && !placed.contains(&lease.name))
            .map(|lease| lease.name.as_str())
    }

    pub fn pinned_to(&self, node: &str) -> Vec<String> {
        self.all.iter().filter(|lease| lease.node.as_deref() == Some(node)).map(|lease| lease.name.clone()).collect()
    }

    /// The leases that `me` should hold.
    ///
    /// Work is spread only among instances with the same digest. Another may not have a job at all, or may resolve
    /// its incidents by other rules, so it gets only what nobody holds.
    /// A pinned lease whose node is away goes to one of the others, which reports the work as undone.
    pub fn wanted(&self, me: &Member, members: &[Member]) -> HashSet<&str> {
        let everyone = members.iter().filter(|member| member.id != me.id).chain([me]);
        let placed: HashSet<&str> = everyone.clone().flat_map(|member| &member.pinned).map(String::as_str).collect();
        let peers: Vec<_> = everyone
            .filter(|member| member.digest == me.digest)
            .map(|member| (member, hash(&member.address)))
            .collect();
        let is_mine = |lease: &&Assignable| {
            let can_do = |member: &Member| !placed.contains(lease.name.as_str()) || member.pinned.contains(&lease.name);
            let able = peers.iter().filter(|(member, _)| can_do(member));
            able.max_by_key(|(member, address_hash)| (weight(lease.group, *address_hash), &member.id))
                .is_some_and(|(best, _)| best.id == me.id)
        };
        self.all.iter().filter(is_mine).map(|lease| lease.name.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assignment() -> Assignment {
        let share = |n| Assignable {
            name: format!("job/{n}"),
            group: hash(&format!("{n}")),
            node: (n == 0).then(|| "a".into()),
        };
        Assignment::new((0..900).map(share).collect(), "rules")
    }

    fn member(node: &str, assignment: &Assignment) -> Member {
        Member {
            id: node.into(),
            address: node.into(),
            digest: assignment.digest.clone(),
            pinned: assignment.pinned_to(node),
        }
    }

    #[test]
    fn every_lease_has_one_taker_and_few_move_when_one_leaves() {
        let assignment = assignment();
        let members = ["a", "b", "c"].map(|node| member(node, &assignment));
        let [a, b, c] = [0, 1, 2].map(|place| assignment.wanted(&members[place], &members));
        assert!(
            a.len() + b.len() + c.len() == 900 && a.iter().chain(&b).chain(&c).collect::<HashSet<_>>().len() == 900
        );
        assert!([&a, &b, &c].iter().all(|lease| (240..360).contains(&lease.len())) && a.contains("job/0"));
        let [b_after, c_after] = [1, 2].map(|place| assignment.wanted(&members[place], &members[1..]));
        assert!(b.is_subset(&b_after) && c.is_subset(&c_after) && b_after.len() + c_after.len() == 900);
    }

    #[test]
    fn nothing_is_left_to_an_instance_with_other_jobs_but_what_is_pinned_to_it() {
        let assignment = assignment();
        let other = Member { digest: "other".into(), ..member("a", &assignment) };
        let me = member("b", &assignment);
        let wanted = assignment.wanted(&me, &[other]);
        assert!(wanted.len() == 899 && !wanted.contains("job/0"));
    }

    #[test]
    fn jobs_that_depend_on_each_other_stay_together() {
        let leader = leaders([("d", "b"), ("d", "c"), ("c", "a")].into_iter());
        assert_eq!(["a", "b", "c", "d", "e"].map(leader), ["a", "a", "a", "a", "e"]);
    }
}
