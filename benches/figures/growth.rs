//! The daemon's cost at a usual size and at ten times that, for each thing that an installation can have many of.

use std::{thread::sleep, time::Duration};

use crate::{
    agents::claiming_turns,
    measure::cpu,
    support::{
        site::{ADMIN, LOG_SINK, REPORTER, TASKS_JOB},
        transcript::{Format, Transcript},
        *,
    },
};

/// After its work, the daemon runs on for this long, so that what it does every second counts too.
const AFTERWARDS: Duration = Duration::from_secs(10);

/// Sets up an installation of some size, and returns what its daemon cost.
type Scenario = fn(usize) -> Cost;

const SCENARIOS: [(&str, usize, Scenario); 8] = [
    ("jobs", 1_000, jobs),
    ("tasks", 1_000, tasks),
    ("subjects", 10_000, subjects),
    ("open incidents", 1_000, open_incidents),
    ("silences of subjects", 200, silenced_subjects),
    ("silences of jobs", 200, silenced_jobs),
    ("past incidents", 20_000, history),
    ("transcripts", 500, transcripts),
];

struct Cost {
    cpu: Duration,
    peak_mib: u64,
}

pub fn tenfold() {
    for (name, size, scenario) in SCENARIOS {
        let [usual, large] = [size, size * 10].map(scenario);
        let [usual_cpu, large_cpu] = [&usual, &large].map(|cost| cost.cpu.as_secs_f64());
        println!(
            "  {size} {name}: {usual_cpu:.2} s, {} MiB; ten times as many: {large_cpu:.2} s ({:.1} times), {} MiB",
            usual.peak_mib,
            large_cpu / usual_cpu,
            large.peak_mib,
        );
    }
}

/// Starts the daemon, does the work, and then reads the pages and the API as a person and Prometheus would.
fn cost_of(site: &Site, work: impl FnOnce(&Daemon)) -> Cost {
    let daemon = site.start();
    work(&daemon);
    sleep(AFTERWARDS);
    for path in ["/", "/history", "/metrics", "/api/v1/status"] {
        assert_eq!(daemon.page(path).status, 200);
    }
    Cost { cpu: cpu(daemon.id()), peak_mib: daemon.memory_mib("VmHWM") }
}

/// Waits by reading the store, because asking the daemon would add to its cost.
fn wait_for_count(site: &Site, count: usize, from: &str) {
    let sql = format!("SELECT COUNT(*) FROM {from}");
    let is_reached = || (site.sqlite("state/roundsman.db").count(&sql) >= count as i64).then_some(());
    wait_up_to(Duration::from_secs(600), Duration::from_millis(500), from, is_reached);
}

/// Sends requests one after another, on one connection.
fn post_each(site: &Site, token: &str, requests: impl Iterator<Item = (String, Value)>) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for (path, body) in requests {
        let answer = RUNTIME.block_on(client.post(site.url(&path)).bearer_auth(token).json(&body).send()).unwrap();
        assert!(answer.status().is_success(), "{path}: {}", answer.status());
    }
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("n{number}")).collect()
}

/// Each job reads `tasks.json` every five seconds.
fn site_with_jobs(names: &[String]) -> Site {
    let job = |name: &String| TASKS_JOB.replace("cron", name).replace("'1s'", "'5s'");
    Site::new(&format!("{LOG_SINK}{}", names.iter().map(job).collect::<String>()))
}

/// Waits until every job has run twice, so that the daemon is measured over the same number of rounds at any size.
fn wait_for_second_runs(site: &Site, jobs: usize) {
    wait_for_count(site, jobs, "jobs WHERE runs >= 2");
}

fn jobs(count: usize) -> Cost {
    let site = site_with_jobs(&names(count));
    site.tasks(&[] as &[&str], &["fresh"]);
    cost_of(&site, |_| wait_for_second_runs(&site, count))
}

fn tasks(count: usize) -> Cost {
    let task = |name: &String| format!("[tasks.{name}]\ncron = '0 2 * * *'\nuuid = '{}'\n", uuid::Uuid::new_v4());
    let site = Site::new(&format!("{LOG_SINK}{}", names(count).iter().map(task).collect::<String>()));
    let config = site.read("roundsman.toml");
    let uuids = config.lines().filter_map(|line| line.strip_prefix("uuid = '")?.strip_suffix('\''));
    cost_of(&site, |_| post_each(&site, REPORTER, uuids.map(|uuid| (format!("/ping/{uuid}"), json!({})))))
}

fn subjects(count: usize) -> Cost {
    let site = site_with_jobs(&names(1));
    site.tasks(&[] as &[&str], &names(count).iter().map(String::as_str).collect::<Vec<_>>());
    cost_of(&site, |_| wait_for_second_runs(&site, 1))
}

fn open_incidents(count: usize) -> Cost {
    let site = site_with_jobs(&names(1));
    site.tasks(&names(count), &[]);
    cost_of(&site, |_| wait_for_second_runs(&site, 1))
}

/// Makes the silences while all is well, and then lets all that they cover fail.
fn cost_of_silences(site: &Site, silences: Vec<Value>, failing: &[String]) -> Cost {
    site.tasks(&[] as &[&str], &["fresh"]);
    cost_of(site, |_| {
        let count = silences.len();
        post_each(site, ADMIN, silences.into_iter().map(|silence| ("/api/v1/silences".to_owned(), silence)));
        site.tasks(failing, &["fresh"]);
        wait_for_count(site, count, "incidents");
    })
}

fn silenced_subjects(count: usize) -> Cost {
    let silences = names(count).iter().map(|name| json!({ "job": "n0", "subject": name, "for": "1h" })).collect();
    cost_of_silences(&site_with_jobs(&names(1)), silences, &names(count))
}

fn silenced_jobs(count: usize) -> Cost {
    let silences = names(count).iter().map(|name| json!({ "job": name, "for": "1h" })).collect();
    cost_of_silences(&site_with_jobs(&names(count)), silences, &names(1))
}

fn history(count: usize) -> Cost {
    let site = site_with_jobs(&names(1));
    site.tasks(&[] as &[&str], &["fresh"]);
    site.run(&["run", "--once"]).exits(0);
    site.sqlite("state/roundsman.db").execute(&format!(
        "INSERT INTO incidents (id, job, subject, level, verdict, reason, summary, details, since, told, acked, flapping, ended_at, ended_as) \
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count}) \
         SELECT i, 'n0', 'task-' || i, 'P3', 'fail', 'stale', 'it was late', '{{}}', unixepoch() * 1000 - 9000000 + i, 1, 0, 0, \
         unixepoch() * 1000 - 8000000 + i, 'resolved' FROM n"
    ));
    cost_of(&site, |daemon| {
        for path in ["/jobs/n0", "/history?subject=nothing-matches", "/api/v1/history", "/api/v1/summary"] {
            assert_eq!(daemon.page(path).status, 200, "{path}");
        }
    })
}

/// Each transcript has 200 KB. Both kinds of job read them all, and then look for more every five seconds.
fn transcripts(count: usize) -> Cost {
    let job = |kind| {
        format!("[jobs.{kind}]\nkind = '{kind}'\nschedule = '5s'\nsource = {{ kind = 'transcripts', path = 'logs' }}\n")
    };
    let site = Site::new(&format!("{LOG_SINK}{}{}", job("claims"), job("promises")));
    for name in names(count) {
        site.write(
            &format!("logs/{name}.jsonl"),
            claiming_turns(&mut Transcript::new(Format::Claude, &name, 600), 200_000),
        );
    }
    cost_of(&site, |_| wait_for_second_runs(&site, 2))
}
