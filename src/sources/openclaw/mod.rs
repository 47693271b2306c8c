//! An OpenClaw installation, read without its help and shaped for the job's kind.

mod database;
mod files;
mod rows;
mod silence;
mod store;

pub use silence::SILENCES;

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Limits;
use crate::{formats::Rows, model::setting::ConfigPath, time::Zone, transport::blocking};

const DATABASE: &str = "state/openclaw.sqlite";
const SETTINGS: &str = "openclaw.json";
pub const KINDS: [&str; 3] = ["staleness", "stuck", "purpose"];

#[derive(Clone, Deserialize, JsonSchema)]
pub struct OpenClawReader {
    /// Its state folder, usually "~/.openclaw".
    path: ConfigPath,
}

pub fn is_installation(folder: &Path) -> bool {
    [SETTINGS, DATABASE, "agents", "cron/jobs.json"].iter().any(|part| folder.join(part).exists())
}

impl OpenClawReader {
    /// `zone` is the gateway's, for cron lines that name none.
    pub(super) async fn list(&self, kind: &str, zone: Option<Zone>, limits: Limits) -> Result<Rows, String> {
        let (folder, wants_runs) = (self.path.0.clone(), kind != "stuck");
        let settings = blocking({
            let folder = folder.clone();
            move || files::settings(&folder, limits)
        })
        .await?;
        // The database comes first: a stale jobs.json can outlive the move into it.
        let store = match database::read(&folder.join(DATABASE), wants_runs, limits).await? {
            Some(store) => store,
            None => {
                let jobs_file = settings.jobs_file.clone();
                blocking(move || files::read(&folder, &jobs_file, wants_runs, limits)).await?
            }
        };
        Ok(match kind {
            "staleness" => rows::scheduled(store, &settings, zone.unwrap_or_else(Zone::of_host)),
            "stuck" => rows::running(store, &settings),
            _ => rows::finished(store, &settings),
        })
    }
}
