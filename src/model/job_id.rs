//! The name under which a job or a task stands in alerts, in the store and in the API.

use std::fmt;

/// Jobs and tasks share one set of names, in which a task's name has this prefix.
const TASK_PREFIX: &str = "tasks.";

/// Each variant holds the name of its table in the configuration: `backup` for `[tasks.backup]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobId<'a> {
    Job(&'a str),
    Task(&'a str),
}

impl<'a> JobId<'a> {
    /// Reads the form that `Display` writes.
    pub fn parse(id: &'a str) -> JobId<'a> {
        match id.strip_prefix(TASK_PREFIX) {
            Some(name) => JobId::Task(name),
            None => JobId::Job(id),
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            JobId::Job(name) | JobId::Task(name) => name,
        }
    }

    /// Returns the name of the task, or `None` for a job.
    pub fn task(self) -> Option<&'a str> {
        match self {
            JobId::Task(name) => Some(name),
            JobId::Job(_) => None,
        }
    }
}

impl fmt::Display for JobId<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            JobId::Job(name) => f.write_str(name),
            JobId::Task(name) => write!(f, "{TASK_PREFIX}{name}"),
        }
    }
}
