//! What a rule knows about the job and the run, apart from its inputs and its memory.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use chrono::TimeDelta;

use super::Listing;
use crate::{
    expr::Scope,
    model::{Language, Secrets, Time, Zone},
    sources::ReadContext,
    time::{self, Calendar, TimeReader},
    transport::reach::PrivateHosts,
};

/// One run of one job, as a rule sees it.
#[derive(Clone)]
pub struct Context {
    pub job: Arc<str>,
    pub now: Time,
    /// The job's zone, in which times are shown.
    pub zone: Zone,
    pub language: Language,
    pub calendar: Arc<Calendar>,
    pub listing: Arc<Listing>,
    /// Reads the times in the source's items, which may have a zone and a format of their own.
    pub times: TimeReader,
    pub scope: Scope,
    /// Every secret of the configuration.
    pub redactor: Arc<Secrets>,
    /// The job file's folder.
    pub dir: Arc<Path>,
    /// The folder of the file that defines the probe.
    pub probe_dir: Arc<Path>,
    /// Files and folders that hold our own secrets.
    pub private_paths: Arc<[PathBuf]>,
    pub private_hosts: Arc<PrivateHosts>,
}

impl Context {
    /// Makes the context of a task, which has no source.
    pub fn of_task(
        job: &Arc<str>,
        now: Time,
        zone: Zone,
        language: Language,
        calendar: &Arc<Calendar>,
        dir: &Arc<Path>,
        secrets: &Arc<Secrets>,
    ) -> Context {
        let times = TimeReader::in_zone(zone);
        Context {
            job: job.clone(),
            now,
            zone,
            language,
            calendar: calendar.clone(),
            listing: Arc::default(),
            scope: Scope::new(now, times.clone()),
            times,
            redactor: secrets.clone(),
            dir: dir.clone(),
            probe_dir: dir.clone(),
            private_paths: Arc::default(),
            private_hosts: Arc::default(),
        }
    }

    /// Returns what a source or a probe needs in order to read, with relative paths starting at `dir`.
    pub fn read_context(&self, dir: &Arc<Path>) -> ReadContext {
        ReadContext {
            scope: self.scope.clone(),
            dir: dir.clone(),
            zone: self.times.zone,
            private_hosts: self.private_hosts.clone(),
        }
    }

    pub(super) fn show_time(&self, time: Time) -> String {
        self.zone.show(time)
    }

    pub(super) fn show_span(&self, span: TimeDelta) -> String {
        time::show_span(span, self.language)
    }
}
