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
}

impl Silence {
    pub fn is_active(&self, now: Time) -> bool {
        (self.from..self.until).contains(&now)
    }

    pub fn describe(&self) -> String {
        let name = self.job.iter().chain(&self.subject).cloned().collect::<Vec<_>>().join("/");
        let labels = self.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let parts: Vec<String> = [name].into_iter().filter(|name| !name.is_empty()).chain(labels).collect();
        if parts.is_empty() { "every job".into() } else { parts.join(" ") }
    }

    /// roundsman's own troubles are silenced only by name: maintenance is when a dead sink matters.
    pub fn covers(&self, job: &str, labels: &Labels) -> bool {
        self.job.as_deref().map_or(job != OWN_JOB, |named| named == job)
            && self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

/// A job, or one subject of it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Dependency {
    pub job: String,
    pub subject: Option<String>,
}

text_setting!(Dependency, "\"job\" or \"job/subject\"");

impl FromStr for Dependency {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (job, subject) = text.split_once('/').map_or((text, None), |(job, subject)| (job, Some(subject)));
        if job.is_empty() || subject == Some("") {
            return Err(format!("`{text}` is not \"job\" or \"job/subject\""));
        }
        Ok(Dependency { job: job.to_owned(), subject: subject.map(str::to_owned) })
    }
}
