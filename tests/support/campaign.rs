//! Seeded faults against running daemons, while subjects fail and recover and clients race for keys.
//! The seed fixes the faults and their lengths; where each one strikes is up to the machine.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::atomic::{AtomicBool, Ordering},
    thread::sleep,
    time::Duration,
};

use chrono::TimeDelta;
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};
use serde_json::{Value, json};

use super::{
    Daemon, RUNTIME, Site, list, minutes_ago, now,
    receiver::{Mood, Receiver},
    servers::Database,
    site::{ADMIN, REPORTER},
    wait_until,
};

const JOBS: usize = 4;

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Kill,
    /// For longer than its leases last.
    Pause,
    Lock,
    /// No file of the daemon's may be written.
    FullDisk,
    RestartPostgres,
    ClockAhead,
    ClockBack,
    Receiver(Mood),
}

/// What can happen with either store, but for kills.
pub const COMMON_FAULTS: [Fault; 6] = [
    Fault::Lock,
    Fault::ClockAhead,
    Fault::ClockBack,
    Fault::Receiver(Mood::Hangs),
    Fault::Receiver(Mood::Resets),
    Fault::Receiver(Mood::Babbles),
];

#[derive(Debug, Default, PartialEq)]
pub struct Harm {
    pub lost: usize,
    pub out_of_order: usize,
    /// Under a new id, as from a second incident, or under the same id with other content.
    pub repeated_as_new: usize,
    pub keys_run_twice: usize,
}

#[derive(Debug)]
pub struct Outcome {
    pub harm: Harm,
    pub expected: usize,
    pub repeated_under_one_id: usize,
    pub keys: usize,
}

/// `None` if the daemon is down, stalled or slow.
fn ask(site: &Site, path: &str, token: &str, body: Option<Value>) -> Option<(u16, Value)> {
    let request = super::http::CLIENT
        .request(if body.is_some() { "POST" } else { "GET" }.parse().unwrap(), site.url(&format!("/api/v1/{path}")));
    let request = body
        .iter()
        .fold(request, |request, body| request.json(body))
        .bearer_auth(token)
        .timeout(Duration::from_secs(1));
    RUNTIME.block_on(async {
        let response = request.send().await.ok()?;
        Some((response.status().as_u16(), response.json().await.ok()?))
    })
}

/// Asks every instance twice for each key. Returns each key's go-aheads, and whether its failure was taken.
fn race_for_keys(sites: &[Site], is_over: &AtomicBool) -> Vec<(usize, bool)> {
    let race = |key: usize| {
        let begin = |site: &Site| {
            let (status, run) =
                ask(site, "runs", REPORTER, Some(json!({ "task": "publish", "key": format!("k{key}") })))?;
            let finish =
                || ask(site, &format!("runs/{}/finish", run["run"].as_str()?), REPORTER, Some(json!({ "ok": false })));
            (status == 201).then(|| finish().is_some_and(|(status, _)| status == 200))
        };
        sleep(Duration::from_millis(40));
        let ends: Vec<bool> = std::thread::scope(|scope| {
            let clients: Vec<_> = sites.iter().chain(sites).map(|site| scope.spawn(move || begin(site))).collect();
            clients.into_iter().filter_map(|client| client.join().unwrap()).collect()
        });
        (ends.len(), ends.contains(&true))
    };
    (0..).take_while(|_| !is_over.load(Ordering::Relaxed)).map(race).collect()
}

/// Each subject fails once, and recovers once the store is seen to have its incident.
struct Subjects<'a> {
    sites: &'a [Site],
    recovered: Vec<bool>,
}

impl Subjects<'_> {
    /// Returns how many incidents are open, if an instance answers.
    fn advance(&mut self, more: usize) -> Option<usize> {
        let open = self
            .sites
            .iter()
            .find_map(|site| ask(site, "status", ADMIN, None).filter(|(status, _)| *status == 200))
            .map(|(_, status)| {
                let number = |incident: &Value| incident["subject"].as_str()?.strip_prefix('s')?.parse::<usize>().ok();
                list(&status["incidents"]).iter().filter_map(number).collect::<Vec<_>>()
            });
        open.iter().flatten().for_each(|&subject| self.recovered[subject] = true);
        self.recovered.resize(self.recovered.len() + more, false);
        let task = |(n, &is_well): (usize, &bool)| json!({ "id": format!("s{n}"), "job": n % JOBS, "last_success": minutes_ago(if is_well { 120 } else { 99_999 }) });
        self.sites[0].write("tasks.json", self.recovered.iter().enumerate().map(task).collect::<Value>().to_string());
        open.map(|open| open.len())
    }
}

fn count(alerts: &[(Value, bool)], expected: &[(String, &str)], keys: &[(usize, bool)]) -> Outcome {
    let (mut harm, mut first, mut acknowledged, mut repeats) = (Harm::default(), HashMap::new(), HashSet::new(), 0);
    for (alert, is_acknowledged) in alerts.iter().filter(|(alert, _)| alert["job"] != "roundsman") {
        let [subject, event] = ["subject", "event"].map(|key| alert[key].as_str().unwrap_or_default());
        harm.repeated_as_new += usize::from(*first.entry((subject, event)).or_insert(alert) != alert);
        if *is_acknowledged {
            harm.out_of_order += usize::from(event == "resolved" && !acknowledged.contains(&(subject, "opened")));
            repeats += usize::from(!acknowledged.insert((subject, event)));
        }
    }
    harm.lost = expected.iter().filter(|(subject, event)| !acknowledged.contains(&(subject.as_str(), *event))).count();
    harm.keys_run_twice = keys.iter().filter(|(go_aheads, _)| *go_aheads > 1).count();
    Outcome {
        harm,
        expected: expected.len(),
        repeated_under_one_id: repeats,
        keys: keys.iter().filter(|(go_aheads, _)| *go_aheads > 0).count(),
    }
}

/// With a database, two instances share it. Without, one has a SQLite store.
pub fn run(mut database: Option<Database>, mut faults: Vec<Fault>, seed: u64) -> Outcome {
    let (receiver, mut random) = (Receiver::start(), fastrand::Rng::with_seed(seed));
    let site = |_| {
        database.as_ref().map_or_else(|| Site::new(""), |database| Site::on(&database.url, "")).with_movable_clock()
    };
    let sites: Vec<Site> = (0..if database.is_some() { 2 } else { 1 }).map(site).collect();
    let job = |n| {
        let source = format!("source = {{ kind = 'file', path = {:?} }}", sites[0].path("tasks.json"));
        format!(
            "[jobs.job{n}]\nkind = 'staleness'\nschedule = '1s'\ninterval = '10d'\nallow_empty = true\n{source}\nwhere = 'item.job == {n}'\n"
        )
    };
    let config = format!(
        "[defaults]\nremind = 'never'\n[sinks.hook]\nkind = 'webhook'\nurl = 'http://{}/'\ntimeout = '1s'\n[tasks.publish]\nonce = true\n{}",
        receiver.address,
        (0..JOBS).map(job).collect::<String>()
    );
    sites.iter().for_each(|site| site.configure(&config));
    let (mut subjects, is_over) = (Subjects { sites: &sites, recovered: Vec::new() }, AtomicBool::new(false));
    subjects.advance(JOBS);
    let mut daemons: BTreeMap<usize, Daemon<'_>> = sites.iter().map(Site::start).enumerate().collect();

    random.shuffle(&mut faults);
    let keys = std::thread::scope(|scope| {
        let racing = scope.spawn(|| race_for_keys(&sites, &is_over));
        let _ends_the_race = super::OnDrop(|| is_over.store(true, Ordering::Relaxed));
        for fault in faults {
            let (victim, calm, length) = (random.usize(..sites.len()), random.u64(20..700), random.u64(1000..3000));
            let (site, length) = (&sites[victim], Duration::from_millis(length));
            subjects.advance(3);
            sleep(Duration::from_millis(calm));
            let mut meanwhile = |length| (subjects.advance(3), sleep(length));
            match fault {
                Fault::Kill => drop(daemons.remove(&victim)),
                Fault::Pause => {
                    daemons[&victim].signal(Signal::STOP);
                    meanwhile(length + Duration::from_secs(9));
                    daemons[&victim].signal(Signal::CONT);
                }
                Fault::Lock => site.with_store_locked(|| _ = meanwhile(length)),
                Fault::FullDisk => {
                    let process = Pid::from_raw(daemons[&victim].id().cast_signed());
                    let limit = |current| prlimit(process, Resource::Fsize, Rlimit { current, maximum: None });
                    let _ = (limit(Some(0)), meanwhile(length), limit(None));
                }
                Fault::RestartPostgres => database.as_mut().unwrap().crash_and(|| _ = meanwhile(length)),
                Fault::ClockAhead => site.set_clock(now() + TimeDelta::hours(1)),
                Fault::ClockBack => site.set_clock(now() - TimeDelta::hours(1)),
                Fault::Receiver(mood) => _ = (receiver.set(mood), meanwhile(length), receiver.set(Mood::Well)),
            }
            // As systemd would, also for one that started while its database was down.
            daemons.retain(|_, daemon| daemon.is_running());
            sites.iter().enumerate().for_each(|(place, site)| _ = daemons.entry(place).or_insert_with(|| site.spawn()));
        }
        is_over.store(true, Ordering::Relaxed);
        racing.join().unwrap()
    });

    wait_until("every subject to fail and recover", || {
        subjects.advance(0) == Some(0) && !subjects.recovered.contains(&false)
    });
    wait_until("every instance", || sites.iter().all(|site| ask(site, "resend", ADMIN, Some(json!({}))).is_some()));
    daemons[&0].drains();
    let both = (0..subjects.recovered.len()).flat_map(|n| ["opened", "resolved"].map(|event| (format!("s{n}"), event)));
    let failed =
        keys.iter().enumerate().filter(|(_, (_, was_taken))| *was_taken).map(|(n, _)| (format!("k{n}"), "opened"));
    count(&receiver.alerts(), &both.chain(failed).collect::<Vec<_>>(), &keys)
}
