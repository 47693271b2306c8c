//! `[jobs.NAME]`: an audit that roundsman runs on a schedule.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::Path,
    sync::Arc,
};

use super::{
    de,
    node::Node,
    place::Place,
    problem::Problems,
    profile::{JobKeys, Profile},
    written_hosts,
};
use crate::{
    agents::review::REVIEW_JOB,
    audits::{Audit, Listing, UrlPreset, WhenEmpty},
    incidents::Policy,
    model::{JobId, Level, OWN_JOB, Tally, Zone, setting::ValidationErrors, text::is_unprintable},
    sources::Source,
    time::{Schedule, Span},
    transport::reach::PrivateHosts,
};

const DEFAULT_TIMEOUT: Span = Span::minutes(10);
pub(super) const MAX_NAME_BYTES: usize = 200;

pub struct Job {
    pub profile: Arc<Profile>,
    pub audit: Audit,
    pub listing: Arc<Listing>,
    pub schedule: Schedule,
    pub timeout: Span,
    /// The only instance that may run the job, if it is pinned to one.
    pub node: Option<String>,
    pub private_hosts: Arc<PrivateHosts>,
    /// Where the job's relative paths start.
    pub dir: Arc<Path>,
    /// Where the probe's relative paths start. A preset in another file may have given the probe.
    pub probe_dir: Arc<Path>,
    /// Whether the job's one subject is the job itself, and has its name.
    pub is_own_subject: bool,
    /// A hash that changes when the job's definition does.
    pub fingerprint: i64,
}

/// The presets that URLs choose, read once for all the jobs that use them.
pub(super) struct UrlPresets {
    pub presets: Arc<[UrlPreset]>,
    /// A hash that changes when a preset's definition does.
    pub fingerprint: i64,
}

/// What every job and task takes from the main file.
pub(super) struct Inherited {
    pub zone: Zone,
    /// What `allow_private` lists.
    pub private_hosts: PrivateHosts,
}

/// What can be read of any job or task, so that its links to sinks and jobs are checked even if the rest is wrong.
pub(super) struct Parsed {
    pub profile: Arc<Profile>,
    pub enabled: bool,
    pub table: Node,
}

impl Job {
    /// Tells whether a run with these verdicts had no subject, although the job should have some.
    pub fn audits_nothing(&self, tally: Tally) -> bool {
        tally == Tally::default() && self.listing.when_empty(&self.audit.kind()) == WhenEmpty::ReportIfLasting
    }

    /// Lets each item's URL choose its preset, if this is a content audit.
    pub(super) fn choose_presets_by_url(&mut self, url_presets: &UrlPresets) {
        if let Audit::Content(content) = &mut self.audit {
            content.url_presets = url_presets.presets.clone();
            self.fingerprint ^= url_presets.fingerprint;
        }
    }

    /// Returns the node that the job is pinned to, if that is not the node `here`.
    pub fn pinned_elsewhere(&self, here: &str) -> Option<&str> {
        self.node.as_deref().filter(|node| *node != here)
    }
}

/// Reports a name that a job, task or sink cannot have.
pub(super) fn check_name(name: &str, place: &Place, problems: &mut Problems) {
    let is_reserved = name == OWN_JOB || name == REVIEW_JOB || JobId::parse(name).task().is_some();
    let is_malformed = name.trim() != name
        || name.trim_matches('.').is_empty()
        || name.len() > MAX_NAME_BYTES
        || name.contains(|c| c == '/' || is_unprintable(c));

    if is_reserved {
        problems.add(place, format!("the name `{name}` is reserved"));
    } else if is_malformed {
        problems.add(place, "a name cannot be empty, be over 200 bytes, or have a slash in it");
    }
}

/// Reads a job from a table that already has its defaults and preset and is expanded. The job is `None` if it is
/// too wrong to be built.
pub(super) fn read(name: &str, table: Node, inherited: &Inherited, problems: &mut Problems) -> (Parsed, Option<Job>) {
    let audit = de::read::<Audit>(&table, problems);
    let listing = de::read::<Listing>(&table, problems);
    let mut keys: JobKeys = de::read(&table, problems).unwrap_or_default();
    let policy: Policy = de::read(&table, problems).unwrap_or_default();
    de::report_unknown_keys(&table, problems);

    let mut errors = ValidationErrors::default();
    keys.check(&mut errors);

    let schedule = keys.schedule.take();
    let pinned_to = keys.node.take();
    let timeout = keys.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let enabled = keys.is_enabled();
    let kind = audit.as_ref().map(Audit::kind);
    let kind_name = kind.as_ref().map_or("", |kind| kind.job_kind.name());
    let default_level = kind.as_ref().map_or(policy.unknown_level, |kind| kind.level);
    let mut profile = Profile::new(name, kind_name, default_level, inherited.zone, policy, keys);
    if matches!(audit, Some(Audit::Claims(_))) {
        // Nobody is woken for a guess, however urgent the job's own level is.
        profile.inferred_level = Some(profile.level.max(Level::P3));
        profile.policy.tells_failures_once = true;
    }
    let profile = Arc::new(profile);

    let mut job = None;
    if let (Some(audit), Some(listing), Some(kind)) = (audit, listing, kind) {
        audit.check(&listing, &mut errors);
        profile.policy.check(profile.level, &mut errors);

        let mut private_hosts = written_hosts::add_to(&inherited.private_hosts, &table);
        private_hosts.trusts_items = listing.source.as_ref().is_some_and(Source::is_inline);
        let dir = &table.place.file.dir;
        job = Some(Job {
            profile: profile.clone(),
            is_own_subject: listing.source.is_none() || (matches!(audit, Audit::Purpose(_)) && !names_owners(&table)),
            audit,
            listing: listing.into(),
            schedule: schedule.unwrap_or(kind.schedule),
            timeout,
            node: pinned_to,
            fingerprint: fingerprint(&table, profile.zone, &private_hosts),
            private_hosts: private_hosts.into(),
            dir: dir.clone(),
            probe_dir: probe_dir(&table).unwrap_or(dir).clone(),
        });
    }
    table.report(errors, problems);
    (Parsed { profile, enabled, table }, job)
}

/// Tells whether a `purpose` job's table says who its owners are.
fn names_owners(job: &Node) -> bool {
    job.get("subjects").is_some() || job.get("fields").is_some_and(|fields| fields.get("owner").is_some())
}

/// Returns the folder of the file that says what the job's probe runs or reads. A built-in preset has no folder.
fn probe_dir(job: &Node) -> Option<&Arc<Path>> {
    let probe = job.get("probe")?;
    let target = ["argv", "path", "url"].iter().find_map(|key| probe.get(key))?;
    let dir = &target.place.file.dir;
    dir.is_absolute().then_some(dir)
}

/// Hashes a job's definition. Should a new compiler hash otherwise, every job only runs once more at the upgrade.
fn fingerprint(job: &Node, zone: Zone, private_hosts: &PrivateHosts) -> i64 {
    let definition = (job, &job.place.file.dir, zone, private_hosts);
    BuildHasherDefault::<DefaultHasher>::default().hash_one(definition) as i64
}
