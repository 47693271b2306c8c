//! What this instance knows about the cluster, and which leases it wants. Nothing here does I/O.

use std::{
    collections::HashSet,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use tokio::sync::mpsc;

use super::{
    assignment::{Assignment, names_digest},
    drift::{Agreement, Drift},
    first_seen::FirstSeen,
};
use crate::{config::Config, store::Member};

/// What one sync found out about this instance's jobs and tasks.
#[derive(Default)]
pub struct ClusterUpdate {
    /// Those that have just become this instance's.
    pub gained: HashSet<Arc<str>>,
    /// Those that another instance has changed, as when it took a ping or an ack.
    pub changed: HashSet<Arc<str>>,
}

/// The live instances, as of the last sync.
#[derive(Clone, Default)]
pub struct ClusterView {
    /// This instance's node and listening address. It is `None` for `run --once`.
    pub address: Option<String>,
    pub members: Vec<Member>,
    /// Whether all instances have jobs and sinks of the same names. Until they do, a job that this instance lacks
    /// may be another's.
    pub agrees: bool,
    /// Whether they also define them alike.
    pub agreement: Agreement,
}

#[derive(Default)]
pub struct Membership {
    pub(super) view: ClusterView,
    /// The configuration that `view.agrees` is about.
    compared_config: Weak<Config>,
    pub(super) is_leaving: bool,
    /// The assignment, and the configuration that it was worked out for.
    assignment: Option<(Arc<Config>, Arc<Assignment>)>,
    /// The name of every lease that this instance's configuration has had since the start.
    ever_configured: HashSet<String>,
    /// The leases that are pinned to a node which is away.
    node_away: FirstSeen,
    /// The jobs and sinks that the store has, and no live instance's configuration.
    orphaned: FirstSeen,
    pub(super) drift: Drift,
    subscribers: Vec<mpsc::UnboundedSender<Arc<ClusterUpdate>>>,
}

impl Membership {
    /// Whether all instances are known to have this very configuration.
    pub(super) fn agrees_on(&self, config: &Arc<Config>) -> bool {
        self.view.agrees && self.compared_config.as_ptr() == Arc::as_ptr(config)
    }

    /// Whether a job or sink that this configuration lacks has really been removed. One that this instance has
    /// never had may be new, and the instance that has it may only be restarting, so that is given `grace`.
    pub(super) fn is_removed(&self, lease: &str, config: &Arc<Config>, grace: Duration, now: Instant) -> bool {
        self.agrees_on(config) && (self.ever_configured.contains(lease) || self.orphaned.has_lasted(lease, grace, now))
    }

    /// The assignment for this configuration, which is worked out once.
    pub(super) fn assignment(&mut self, config: &Arc<Config>) -> Arc<Assignment> {
        if let Some((made_for, assignment)) = &self.assignment
            && Arc::ptr_eq(made_for, config)
        {
            return assignment.clone();
        }
        let assignment = Arc::new(Assignment::of(config));
        self.ever_configured.extend(assignment.names().map(str::to_owned));
        self.assignment = Some((config.clone(), assignment.clone()));
        assignment
    }

    /// How this instance describes itself to the others.
    pub(super) fn member_info(&self, id: &str, node: &str, assignment: &Assignment) -> Member {
        // Work is spread among the instances that have the same digest. With its id as its digest, an instance that
        // is leaving, or that runs only once, is given no work by the others.
        let takes_work = self.view.address.is_some() && !self.is_leaving;
        Member {
            id: id.to_owned(),
            address: self.view.address.as_deref().unwrap_or(id).to_owned(),
            digest: if takes_work { assignment.digest.clone() } else { id.to_owned() },
            pinned: assignment.pinned_to(node),
        }
    }

    /// Takes the leases whose node is away now. Returns those whose node has not been away for `grace` yet.
    pub(super) fn awaiting_node<'a>(
        &mut self,
        away: &HashSet<&'a str>,
        grace: Duration,
        now: Instant,
    ) -> HashSet<&'a str> {
        self.node_away.note(away.iter().copied(), now);
        away.iter().copied().filter(|lease| !self.node_away.has_lasted(lease, grace, now)).collect()
    }

    /// Takes in the live instances, and the leases of what the store has and `config` lacks.
    pub(super) fn note_members(
        &mut self,
        me: &Member,
        members: Vec<Member>,
        config: &Arc<Config>,
        unconfigured: &[String],
        now: Instant,
    ) {
        let agrees = members.iter().all(|member| names_digest(member) == names_digest(me) || !member.takes_work());
        if self.view.agrees && !agrees && !self.is_leaving {
            tracing::info!("another instance has other jobs or sinks; work is spread again once they agree");
        }

        // While the instances disagree, what this one lacks may be another's.
        let orphaned = if agrees { unconfigured } else { &[] };
        self.orphaned.note(orphaned.iter().map(String::as_str), now);
        self.view.agrees = agrees;
        self.view.members = members;
        self.compared_config = Arc::downgrade(config);
    }

    pub(super) fn subscribe(&mut self) -> mpsc::UnboundedReceiver<Arc<ClusterUpdate>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.subscribers.push(sender);
        receiver
    }

    /// Sends an update to the subscribers, and forgets those that have gone.
    pub(super) fn publish(&mut self, update: ClusterUpdate) {
        if update.gained.is_empty() && update.changed.is_empty() {
            return;
        }
        let update = Arc::new(update);
        self.subscribers.retain(|subscriber| subscriber.send(update.clone()).is_ok());
    }
}
