//! The `openclaw` reader's settings, and the choice of what to read and which items to list.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{database, files, rows, settings::read_settings, store::History};
use crate::{
    formats::Rows,
    model::{JobKind, Zone, setting::ConfigPath},
    sources::{
        error::{OpenClawError, ReadError},
        limits::Limits,
    },
    transport::isolation::{Need, Permit, block_on},
};

#[derive(Clone, Deserialize, JsonSchema)]
pub struct OpenClawReader {
    /// Its state folder, usually "~/.openclaw".
    path: ConfigPath,
}

/// The items that an installation is listed as.
#[derive(Clone, Copy)]
pub enum ItemKind {
    ScheduledJobs,
    RunningJobs,
    FinishedRuns,
}

impl ItemKind {
    /// Returns the items that a kind of job audits, or `None` if it cannot audit OpenClaw.
    pub fn for_job_kind(job_kind: JobKind) -> Option<ItemKind> {
        match job_kind {
            JobKind::Staleness => Some(ItemKind::ScheduledJobs),
            JobKind::Stuck => Some(ItemKind::RunningJobs),
            JobKind::Purpose => Some(ItemKind::FinishedRuns),
            JobKind::Content | JobKind::Expect | JobKind::Promises | JobKind::Claims => None,
        }
    }

    fn history(self) -> History {
        match self {
            ItemKind::ScheduledJobs | ItemKind::FinishedRuns => History::Read,
            ItemKind::RunningJobs => History::Skip,
        }
    }
}

impl OpenClawReader {
    pub fn need(&self) -> Need {
        Need::path(self.path.0.clone())
    }

    /// Lists the items for a job of the kind `job_kind`. `gateway_zone` applies to cron lines that name no zone.
    pub async fn list(
        &self,
        job_kind: JobKind,
        gateway_zone: Option<Zone>,
        permit: &Permit,
        limits: Limits,
    ) -> Result<Rows, ReadError> {
        let reader = self.clone();
        permit.run(move || reader.list_blocking(job_kind, gateway_zone, limits)).await
    }

    fn list_blocking(&self, job_kind: JobKind, gateway_zone: Option<Zone>, limits: Limits) -> Result<Rows, ReadError> {
        let item_kind = ItemKind::for_job_kind(job_kind).ok_or(OpenClawError::UnsupportedJobKind)?;
        let history = item_kind.history();

        let folder = &self.path.0;
        let settings = read_settings(folder, limits)?;

        // The database comes first, because a stale jobs.json can outlive the move into it.
        let store = match block_on(database::read(&folder.join(files::DATABASE), history, limits))? {
            Some(store) => store,
            None => files::read_store(folder, &settings.jobs_file, history, limits)?,
        };

        let rows = match item_kind {
            ItemKind::ScheduledJobs => {
                rows::scheduled_jobs(store, &settings, gateway_zone.unwrap_or_else(Zone::of_host))
            }
            ItemKind::RunningJobs => rows::running_jobs(store, &settings),
            ItemKind::FinishedRuns => rows::finished_runs(store, &settings),
        };
        Ok(rows)
    }
}
