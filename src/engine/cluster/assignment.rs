//! Which instance should have which duty. Pure, and each instance works it out for itself.

use std::collections::{HashMap, HashSet};

use sha2::{Digest, Sha256};

use crate::{
    config::Config,
    store::{LeaseKey, Member},
};

struct Assignable {
    name: String,
    /// Duties with the same one go to the same instance.
    group: u64,
    node: Option<String>,
}

/// The duties of one configuration.
pub struct Assignment {
    all: Vec<Assignable>,
    pub digest: String,
}

/// The same in every release, so that instances agree during an upgrade.
fn hash(text: &str) -> u64 {
    Sha256::digest(text).first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// Rendezvous hashing: when an instance comes or goes, only its own duties move.
fn weight(group: u64, member: u64) -> u64 {
    let mixed = (group ^ member).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// A job waits for a dependency that is due with it, which it can do only on the same instance.
fn leaders<'a>(links: impl Iterator<Item = (&'a str, &'a str)>) -> impl Fn(&'a str) -> &'a str {
    fn root<'a>(parents: &HashMap<&'a str, &'a str>, job: &'a str) -> &'a str {
        std::iter::successors(Some(job), |job| parents.get(job).copied()).last().unwrap_or(job)
    }
    let mut parents = HashMap::new();
    for (job, dependency) in links {
        let (a, b) = (root(&parents, job), root(&parents, dependency));
        parents.extend((a != b).then_some((a.max(b), a.min(b))));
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
        Assignment::new(jobs.chain(sinks).collect())
    }

    fn new(all: Vec<Assignable>) -> Assignment {
        let listed: String =
            all.iter().map(|share| format!("{} {} {:?}\n", share.name, share.group, share.node)).collect();
        Assignment { digest: format!("{:016x}", hash(&listed)), all }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.all.iter().map(|share| share.name.as_str())
    }

    /// The pinned duties that no live instance has been pinned to.
    pub fn unplaced(&self, me: &Member, members: &[Member]) -> impl Iterator<Item = &str> {
        let placed: HashSet<String> = members.iter().chain([me]).flat_map(|member| member.pinned.clone()).collect();
        self.all
            .iter()
            .filter(move |share| share.node.is_some() && !placed.contains(&share.name))
            .map(|share| share.name.as_str())
    }

    pub fn pinned_to(&self, node: &str) -> Vec<String> {
        self.all.iter().filter(|share| share.node.as_deref() == Some(node)).map(|share| share.name.clone()).collect()
    }

    /// Work is spread only among instances with the same duties, since another may not have this job at
    /// all. A pinned duty whose node is away goes to one of the others, to be reported as undone.
    pub fn wanted(&self, me: &Member, members: &[Member]) -> HashSet<&str> {
        let everyone = members.iter().filter(|member| member.id != me.id).chain([me]);
        let placed: HashSet<&str> = everyone.clone().flat_map(|member| &member.pinned).map(String::as_str).collect();
        let peers: Vec<_> = everyone
            .filter(|member| member.digest == me.digest)
            .map(|member| (member, hash(&member.address)))
            .collect();
        let is_mine = |share: &&Assignable| {
            let can_do = |member: &Member| !placed.contains(share.name.as_str()) || member.pinned.contains(&share.name);
            let able = peers.iter().filter(|(member, _)| can_do(member));
            able.max_by_key(|(member, address)| (weight(share.group, *address), &member.id))
                .is_some_and(|(best, _)| best.id == me.id)
        };
        self.all.iter().filter(is_mine).map(|share| share.name.as_str()).collect()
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
        Assignment::new((0..900).map(share).collect())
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
    fn every_duty_has_one_taker_and_few_move_when_one_leaves() {
        let assignment = assignment();
        let members = ["a", "b", "c"].map(|node| member(node, &assignment));
        let [a, b, c] = [0, 1, 2].map(|place| assignment.wanted(&members[place], &members));
        assert!(
            a.len() + b.len() + c.len() == 900 && a.iter().chain(&b).chain(&c).collect::<HashSet<_>>().len() == 900
        );
        assert!([&a, &b, &c].iter().all(|share| (240..360).contains(&share.len())) && a.contains("job/0"));
        let [b_after, c_after] = [1, 2].map(|place| assignment.wanted(&members[place], &members[1..]));
        assert!(b.is_subset(&b_after) && c.is_subset(&c_after) && b_after.len() + c_after.len() == 900);
    }

    #[test]
    fn nothing_is_left_to_an_instance_with_other_duties_but_what_is_pinned_to_it() {
        let assignment = assignment();
        let (other, me) = (Member { digest: "other".into(), ..member("a", &assignment) }, member("b", &assignment));
        let wanted = assignment.wanted(&me, &[other]);
        assert!(wanted.len() == 899 && !wanted.contains("job/0"));
    }

    #[test]
    fn jobs_that_depend_on_each_other_stay_together() {
        let leader = leaders([("d", "b"), ("d", "c"), ("c", "a")].into_iter());
        assert_eq!(["a", "b", "c", "d", "e"].map(leader), ["a", "a", "a", "a", "e"]);
    }
}
