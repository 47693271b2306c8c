use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    path::Path,
    sync::Arc,
};

use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Config, Problems, de,
    node::{Node, Place},
    secrets, written_hosts,
};
use crate::{
    audits::{Audit, Listing, UrlPreset},
    incidents::{Dependency, Policy},
    model::{
        JobId, Labels, Level, OWN_JOB, Secrets,
        setting::{List, ValidationErrors},
        text::{clip_bytes, is_unprintable},
    },
    sources::Source,
    time::{Schedule, Span, Window, Zone},
    transport::reach::PrivateHosts,
};

const DEFAULT_TIMEOUT: Span = Span::minutes(10);
/// Labels, description and runbook travel with every alert, which must fit one request.
const MAX_CARRIED_BYTES: usize = 2000;

/// The keys of every job, other than those of its `Policy`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobKeys {
    /// Default: by kind.
    schedule: Option<Schedule>,
    /// For the schedule, windows and "today". Default: the configuration's.
    timezone: Option<Zone>,
    /// Default: by kind.
    level: Option<Level>,
    /// Replaces routing by `levels` and `match_labels`.
    sinks: Option<List<String>>,
    /// Adds to that routing.
    also_sinks: List<String>,
    labels: Labels,
    description: Option<String>,
    /// A link, or what to do.
    runbook: Option<String>,
    /// Default: true.
    enabled: Option<bool>,
    /// For a whole run. Default: "10m".
    timeout: Option<Span>,
    /// While one of these is failing, this job's alerts are held.
    depends_on: List<Dependency>,
    /// Windows in which alerts are held.
    mute: List<Window>,
    /// Only the instance started with this `--node` runs it.
    pub(super) node: Option<String>,
}

impl JobKeys {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        conflicts.add_if(self.timeout.is_some_and(Span::is_zero), "timeout", "`timeout` must be above zero");
        conflicts.add_if(self.node.as_ref().is_some_and(|node| node.trim().is_empty()), "node", "`node` is empty");
        let labels_size: usize = self.labels.iter().map(|(key, value)| key.len() + value.len()).sum();
        conflicts.add_if(
            labels_size > MAX_CARRIED_BYTES,
            "labels",
            "`labels` go into every alert, and may have 2,000 bytes in all",
        );
    }

    pub(super) fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }

    pub(super) fn level(&self) -> Option<Level> {
        self.level
    }
}

/// The part of a job that turns findings into alerts.
pub struct Profile {
    pub name: Arc<str>,
    pub kind: String,
    pub level: Level,
    /// For a task: the level of a run that failed.
    pub failure_level: Option<Level>,
    pub zone: Tz,
    pub policy: Policy,
    pub sinks: Option<Vec<String>>,
    pub also_sinks: Vec<String>,
    pub labels: Labels,
    pub description: Option<String>,
    pub runbook: Option<String>,
    pub depends_on: Vec<Dependency>,
    pub mute: Vec<Window>,
}

impl Profile {
    /// For a job that has no table: our own, and one that has left the configuration.
    pub fn plain(name: &str, kind: &str, zone: Tz) -> Profile {
        Profile::new(name, kind, Level::P2, zone, Policy::default(), JobKeys::default())
    }

    pub(super) fn new(name: &str, kind: &str, level: Level, zone: Tz, policy: Policy, keys: JobKeys) -> Profile {
        let carried = |text: String| clip_bytes(text.trim(), MAX_CARRIED_BYTES).into_owned();
        Profile {
            name: name.into(),
            kind: kind.to_owned(),
            level: keys.level.unwrap_or(level),
            zone: keys.timezone.map_or(zone, |zone| zone.0),
            failure_level: None,
            policy,
            sinks: keys.sinks.map(|names| names.0),
            also_sinks: keys.also_sinks.0,
            labels: keys.labels,
            description: keys.description.map(carried),
            runbook: keys.runbook.map(carried),
            depends_on: keys.depends_on.0,
            mute: keys.mute.0,
        }
    }

    /// The levels that it can raise, each with the key that sets it.
    pub fn levels(&self) -> impl Iterator<Item = (&'static str, Level)> {
        let escalation = self.policy.escalate.map(|escalation| ("escalate", escalation.to));
        [("level", self.level), ("unknown_level", self.policy.unknown_level)]
            .into_iter()
            .chain(self.failure_level.map(|level| ("level", level)))
            .chain(escalation)
    }
}

pub struct Job {
    pub profile: Arc<Profile>,
    pub audit: Audit,
    pub listing: Arc<Listing>,
    pub schedule: Schedule,
    pub timeout: Span,
    pub node: Option<String>,
    pub secrets: Arc<Secrets>,
    pub private_hosts: Arc<PrivateHosts>,
    /// Where relative paths start: the job's own, and its probe's, which a preset may have given.
    pub dir: Arc<Path>,
    pub probe_dir: Arc<Path>,
    /// Differs when the definition does.
    pub fingerprint: i64,
}

/// The presets that URLs choose, read once for all the jobs that use them.
pub(super) struct UrlPresets {
    pub presets: Arc<[UrlPreset]>,
    /// The configuration's shared secrets, and the presets' own.
    pub secrets: Arc<Secrets>,
    /// Differs when a preset's definition does.
    pub fingerprint: i64,
}

impl Job {
    pub(super) fn choose_presets_by_url(&mut self, by_url: &UrlPresets) {
        if let Audit::Content(content) = &mut self.audit {
            content.url_presets = by_url.presets.clone();
            self.secrets = Secrets::clone(&self.secrets).joined_with(&by_url.secrets);
            self.fingerprint ^= by_url.fingerprint;
        }
    }

    /// The node that it is pinned to, if that is not this one.
    pub fn elsewhere(&self, here: &str) -> Option<&str> {
        self.node.as_deref().filter(|node| *node != here)
    }
}

/// What a job takes from the main file.
pub(super) struct Inherited<'a> {
    pub zone: Tz,
    pub secrets: &'a Arc<Secrets>,
    pub private_hosts: &'a PrivateHosts,
}

impl<'a> From<&'a Config> for Inherited<'a> {
    fn from(config: &'a Config) -> Self {
        Inherited { zone: config.zone, secrets: &config.secrets, private_hosts: &config.private_hosts }
    }
}

/// What could be read of a job: links to sinks and other jobs are checked even if the rest is wrong.
pub(super) struct ReadJob {
    pub profile: Arc<Profile>,
    pub job: Option<Job>,
    pub enabled: bool,
    pub node: Node,
}

pub(super) fn check_name(name: &str, place: &Place, problems: &mut Problems) {
    if name == OWN_JOB || name == crate::agents::review::REVIEW_JOB || JobId::parse(name).task().is_some() {
        problems.add(place, format!("the name `{name}` is reserved"));
    } else if name.trim() != name
        || name.trim_matches('.').is_empty()
        || name.len() > 200
        || name.contains(|c| c == '/' || is_unprintable(c))
    {
        problems.add(place, "a name cannot be empty, be over 200 bytes, or have a slash in it");
    }
}

/// `node` has its defaults and preset, and is expanded.
pub(super) fn read(name: &str, node: Node, inherited: &Inherited<'_>, problems: &mut Problems) -> ReadJob {
    let (audit, listing) = (de::read::<Audit>(&node, problems), de::read::<Listing>(&node, problems));
    let mut keys: JobKeys = de::read(&node, problems).unwrap_or_default();
    let policy: Policy = de::read(&node, problems).unwrap_or_default();
    de::report_unknown_keys(&node, problems);

    let mut conflicts = ValidationErrors::default();
    keys.check(&mut conflicts);
    let (schedule, timeout, enabled) =
        (keys.schedule.take(), keys.timeout.unwrap_or(DEFAULT_TIMEOUT), keys.is_enabled());
    let pinned_to = keys.node.take();
    let kind = audit.as_ref().map(Audit::kind);
    let (kind_name, level) = kind.as_ref().map_or(("", policy.unknown_level), |kind| (kind.name, kind.level));
    let profile = Arc::new(Profile::new(name, kind_name, level, inherited.zone, policy, keys));

    let job = audit.zip(listing).zip(kind).map(|((audit, listing), kind)| {
        audit.check(&listing, &mut conflicts);
        profile.policy.check(profile.level, &mut conflicts);
        let mut own = Secrets::default();
        secrets::collect(&node, &mut own);
        let dir = node.place.file.dir.clone();
        let located = node.get("probe").and_then(|probe| ["argv", "path", "url"].iter().find_map(|key| probe.get(key)));
        let mut private_hosts = written_hosts::add_to(inherited.private_hosts, &node);
        private_hosts.trusts_items = listing.source.as_ref().is_some_and(Source::is_inline);
        Job {
            profile: profile.clone(),
            audit,
            listing: listing.into(),
            schedule: schedule.unwrap_or(kind.schedule),
            timeout,
            node: pinned_to,
            secrets: own.joined_with(inherited.secrets),
            probe_dir: located
                .map(|key| key.place.file.dir.clone())
                .filter(|dir| dir.is_absolute())
                .unwrap_or_else(|| dir.clone()),
            // Should a new compiler hash otherwise, every job runs once at the upgrade; no more.
            fingerprint: BuildHasherDefault::<DefaultHasher>::default().hash_one((
                &node,
                &dir,
                profile.zone,
                &private_hosts,
            )) as i64,
            private_hosts: private_hosts.into(),
            dir,
        }
    });
    node.report(conflicts, problems);
    ReadJob { profile, job, enabled, node }
}
