//! The audited subjects. Each of the failing ones fails once, and recovers once the store is seen to have its incident.
//! The healthy ones never fail, so any alert about them is false.

use serde_json::{Value, json};

use super::client;
use crate::support::{Site, list, minutes_ago, site::ADMIN};

pub const JOBS: usize = 4;
/// The job whose source is made to hang, and that source.
pub const HANGING_JOB: &str = "hanging";
pub const HANGING_FILE: &str = "hanging.json";
const TASKS_FILE: &str = "tasks.json";

/// Returns the jobs' configuration. Their files are in the folder of `site`, for all instances.
pub fn jobs(site: &Site) -> String {
    let job = |name: &str, file: &str| {
        let path = site.path(file);
        format!(
            "[jobs.{name}]\nkind = 'staleness'\nschedule = '1s'\ninterval = '10d'\n\
             source = {{ kind = 'file', path = {path:?} }}\n"
        )
    };

    let mut config = job(HANGING_JOB, HANGING_FILE) + "timeout = '1s'\n";
    for number in 0..JOBS {
        config += &job(&format!("job{number}"), TASKS_FILE);
        config += &format!("where = 'item.job == {number}'\n");
    }
    config
}

pub struct Subjects<'a> {
    sites: &'a [Site],
    has_recovered: Vec<bool>,
}

impl<'a> Subjects<'a> {
    pub fn new(sites: &'a [Site]) -> Subjects<'a> {
        let subjects = Subjects { sites, has_recovered: Vec::new() };
        subjects.write_hanging_file();
        subjects
    }

    pub fn write_hanging_file(&self) {
        self.sites[0].write(HANGING_FILE, json!([healthy_row(0)]).to_string());
    }

    /// Lists the subjects that have been made to fail.
    pub fn names(&self) -> Vec<String> {
        (0..self.has_recovered.len()).map(|number| format!("s{number}")).collect()
    }

    /// Lets the subjects with an open incident recover, and adds `more` that fail.
    /// Returns how many incidents were open, if an instance answered.
    pub fn advance(&mut self, more: usize) -> Option<usize> {
        let open = self.with_open_incident();
        for &number in open.iter().flatten() {
            self.has_recovered[number] = true;
        }
        self.has_recovered.resize(self.has_recovered.len() + more, false);

        let mut rows: Vec<Value> = (0..JOBS).map(healthy_row).collect();
        for (number, &has_recovered) in self.has_recovered.iter().enumerate() {
            let last_success = minutes_ago(if has_recovered { 120 } else { 99_999 });
            rows.push(json!({ "id": format!("s{number}"), "job": number % JOBS, "last_success": last_success }));
        }
        self.sites[0].write(TASKS_FILE, Value::from(rows).to_string());
        open.map(|open| open.len())
    }

    pub fn have_all_recovered(&mut self) -> bool {
        self.advance(0) == Some(0) && !self.has_recovered.contains(&false)
    }

    /// Returns the numbers of the subjects whose incident is open, if an instance answers.
    fn with_open_incident(&self) -> Option<Vec<usize>> {
        let ask = |site| client::get(site, "status", ADMIN).filter(|answer| answer.status == 200);
        let status = self.sites.iter().find_map(ask)?.body;
        let number = |incident: &Value| incident["subject"].as_str()?.strip_prefix('s')?.parse().ok();
        Some(list(&status["incidents"]).iter().filter_map(number).collect())
    }
}

fn healthy_row(job: usize) -> Value {
    json!({ "id": format!("healthy{job}"), "job": job, "last_success": minutes_ago(120) })
}
