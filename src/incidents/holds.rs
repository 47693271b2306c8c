//! Two of the things that hold alerts back: silences, and the jobs that a job depends on.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::model::{Labels, OWN_JOB, Time, serialize_stamp, setting::text_setting};

/// Holds the alerts that match, for a time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub id: String,
    pub job: Option<String>,
    pub subject: Option<String>,
    pub labels: Labels,
    #[serde(serialize_with = "serialize_stamp")]
    pub from: Time,
    #[serde(serialize_with = "serialize_stamp")]
    pub until: Time,
    pub note: Option<String>,
    #[serde(default)]
    pub by: Option<String>,
}

impl Silence {
    pub fn is_active(&self, now: Time) -> bool {
        (self.from..self.until).contains(&now)
    }

    /// What the silence holds, as in `backups/db team=data`.
    pub fn describe(&self) -> String {
        let path: Vec<&str> = self.job.iter().chain(&self.subject).map(String::as_str).collect();
        let mut parts = Vec::new();
        if !path.is_empty() {
            parts.push(path.join("/"));
        }
        parts.extend(self.labels.iter().map(|(key, value)| format!("{key}={value}")));
        if parts.is_empty() { "every job".into() } else { parts.join(" ") }
    }

    /// Whether the silence applies to a job. Alerts about roundsman itself are held only by a silence that names
    /// that job, because a dead sink matters during maintenance too.
    pub fn covers(&self, job: &str, labels: &Labels) -> bool {
        let covers_job = match &self.job {
            Some(named) => named == job,
            None => job != OWN_JOB,
        };
        covers_job && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

/// What a job depends on: another job, or one subject of it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Dependency {
    pub job: String,
    pub subject: Option<String>,
}

text_setting!(Dependency, "\"job\" or \"job/subject\"");

impl FromStr for Dependency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (job, subject) = match text.split_once('/') {
            Some((job, subject)) => (job, Some(subject)),
            None => (text, None),
        };
        if job.is_empty() || subject == Some("") {
            return Err(format!("`{text}` is not \"job\" or \"job/subject\""));
        }
        Ok(Dependency { job: job.to_owned(), subject: subject.map(str::to_owned) })
    }
}
