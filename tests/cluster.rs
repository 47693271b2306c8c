//! Several instances on one PostgreSQL store, and moving a store there.

use rustix::process::Signal;

use crate::{
    contracts::post,
    support::{
        servers::Database,
        site::{LOG_SINK, REPORTER, TASKS_JOB},
        *,
    },
};

const JOBS: usize = 24;

/// Two instances with the same configuration, in which `TASKS_JOB` reads the first one's file.
fn pair(database: &Database, config: &str) -> [Site; 2] {
    let sites = ["a", "b"].map(|node| Site::on(&database.url, "").with_env("ROUNDSMAN_NODE", node));
    sites
        .iter()
        .for_each(|site| site.configure(&config.replace("tasks.json", sites[0].path("tasks.json").to_str().unwrap())));
    sites
}

fn many_jobs() -> String {
    (0..JOBS).map(|n| TASKS_JOB.replace("cron", &format!("job{n}"))).collect()
}

/// The node that has this lease.
fn holder(database: &Database, lease: &str) -> Option<usize> {
    let holds = |node: &str| {
        format!(
            "SELECT COUNT(*) FROM leases l JOIN live_instances i ON i.id = l.owner WHERE name = '{lease}' AND seat LIKE '{node}/%'"
        )
    };
    ["a", "b"].iter().position(|node| database.count(&holds(node)) == 1)
}

/// Until both have work, and none of it is moving.
fn wait_for_spread(database: &Database, leases: usize) {
    let state = || {
        ["COUNT(DISTINCT owner)", "COUNT(*)", "MAX(epoch)"].map(|what| {
            database.count(&format!(
                "SELECT COALESCE({what}, 0) FROM leases WHERE owner IN (SELECT id FROM live_instances)"
            ))
        })
    };
    wait_until("the work to be spread", || {
        let (before, beat) = (state(), database.count("SELECT MAX(expires_at) FROM instances"));
        wait_until("two beats of each", || database.count("SELECT MIN(expires_at) FROM live_instances") > beat + 2000);
        before == state() && before[..2] == [2, leases as i64]
    });
}

fn events(hook: &Hook) -> Vec<String> {
    let mut alerts = hook.alerts();
    let mut seen = std::collections::HashSet::new();
    alerts.retain(|alert| seen.insert(alert["id"].to_string()));
    // On a loaded machine, jobs that run every second do fall behind.
    alerts.retain(|alert| !alert["subject"].as_str().is_some_and(|subject| subject.starts_with("schedule/")));
    sorted(lines(&alerts, &["job", "subject", "event"]))
}

fn each_job(events: &[&str]) -> Vec<String> {
    sorted((0..JOBS).flat_map(|n| events.iter().map(move |event| format!("job{n} {event}"))).collect())
}

#[test]
#[ignore = "needs PostgreSQL"]
fn either_instance_takes_over_from_the_other_with_no_second_incident() {
    for (victim, signal) in [(0, Signal::KILL), (1, Signal::KILL), (0, Signal::STOP)] {
        let (database, hook) = (Database::postgres(), Hook::new());
        let sites = pair(&database, &(hook.sink("hook") + &many_jobs()));
        sites[0].tasks(&["x"], &["y"]);
        let daemons = sites.each_ref().map(Site::start);
        wait_for_spread(&database, JOBS + 2);
        assert_eq!(list(&daemons[victim].status()["instances"]).len(), 2);
        hook.wait_for(JOBS);

        daemons[victim].signal(signal);
        sites[0].tasks(&["y"], &["x"]);
        let expected = each_job(&["x opened", "x resolved", "y opened"]);
        wait_until("the other to do it all", || events(&hook).len() >= expected.len());
        // One that was only paused wakes with stale state, which it must not act on.
        if signal == Signal::STOP {
            daemons[victim].signal(Signal::CONT);
            wait_for_spread(&database, JOBS + 2);
        }
        daemons[1 - victim].settles("job0");
        assert_eq!(events(&hook), expected);
        assert_eq!(database.count("SELECT COUNT(*) FROM incidents WHERE job <> 'roundsman'"), 2 * JOBS as i64);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_that_wakes_after_its_lease_has_moved_is_not_recorded() {
    let (database, hook) = (Database::postgres(), Hook::new());
    let job = "[jobs.slow]\nkind = 'expect'\nschedule = '1h'\nexpect = 'result.exit_code == 0'\nprobe = { kind = 'command', argv = ['./probe'], timeout = '5m' }";
    let sites = pair(&database, &format!("{}{job}", hook.sink("hook")));
    sites[0].script("probe", "touch began; for i in $(seq 900); do test -e go && break; sleep 0.1; done; exit 1");
    sites[1].script("probe", "exit 0");
    let first = sites[0].start();
    wait_until("the first run", || sites[0].path("began").exists());
    first.signal(Signal::STOP);
    let second = sites[1].start();
    wait_until("the other's run", || second.entry("jobs", "slow")["pass"] == 1);
    sites[0].write("go", "");
    first.signal(Signal::CONT);
    wait_until("the refusal", || {
        sites[0].read("stderr.log").contains("job slow: another instance has taken over")
            || holder(&database, "job/slow") == Some(0)
    });
    first.stop();
    assert_eq!(
        (database.count("SELECT COUNT(*) FROM incidents"), database.count("SELECT runs FROM jobs WHERE name = 'slow'")),
        (0, 1)
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn verbs_and_reports_are_taken_by_the_instance_that_does_not_have_the_job() {
    let (database, hook) = (Database::postgres(), Hook::new());
    let tasks = "[tasks.beat]\ninterval = '1h'\nmax_runtime = '3s'\n[tasks.publish]\nonce = true\nlease = '6s'\n";
    let idle = many_jobs().replace("'1s'", "'1h'").replace("interval = '1h'", "interval = '9d'");
    let sites = pair(&database, &format!("startup_grace = '0s'\n{}{tasks}{TASKS_JOB}{idle}", hook.sink("hook")));
    sites[0].tasks(&["x"], &["y"]);
    let daemons = sites.each_ref().map(Site::start);
    wait_for_spread(&database, JOBS + 5);
    let other = |lease| 1 - holder(&database, lease).unwrap();

    let (site, daemon) = (&sites[other("job/cron")], &daemons[other("job/cron")]);
    site.run(&["dismiss", &daemon.incident("x")]).exits(0);
    site.run(&["silence", "cron", "y", "--for", "1h"]).exits(0);
    wait_until("the silence to spread", || daemons.iter().all(|daemon| list(&daemon.status()["silences"]).len() == 1));
    sites[0].tasks(&["x", "y"], &[]);
    daemon.settles("cron");
    hook.expect(&["x opened", "x dropped"]);

    // The deadline is kept by the task's own instance, which never saw the start.
    assert_eq!(daemons[other("job/tasks.beat")].page(&format!("/ping/{REPORTER}/beat/start")).status, 200);
    hook.expect(&["x opened", "x dropped", "beat opened"]);

    let site = &sites[other("job/tasks.publish")];
    let answers: Vec<http::Fetched> = std::thread::scope(|scope| {
        let race = |site| scope.spawn(move || post(site, "runs", r#"{"task": "publish", "key": "k"}"#));
        sites
            .iter()
            .cycle()
            .take(50)
            .map(race)
            .collect::<Vec<_>>()
            .into_iter()
            .map(|client| client.join().unwrap())
            .collect()
    });
    let [winner] = &answers.iter().filter(|answer| answer.status != 409).collect::<Vec<_>>()[..] else {
        panic!("not one go-ahead")
    };
    let (run, lapsed) = (winner.json()["run"].as_str().unwrap().to_owned(), now() + chrono::TimeDelta::seconds(9));
    wait_until("the lease's length to pass", || {
        assert_eq!(post(site, &format!("runs/{run}/report"), "{}").status, 200);
        now() > lapsed
    });
    hook.expect(&["x opened", "x dropped", "beat opened", "k opened"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_begun_elsewhere_is_watched_even_if_its_keeper_first_hears_of_it_from_a_client() {
    let (database, hook) = (Database::postgres(), Hook::new());
    let sites = pair(
        &database,
        &format!(
            "{}[tasks.publish]\nonce = true\nlease = '2s'\n{}",
            hook.sink("hook"),
            many_jobs().replace("'1s'", "'1h'")
        ),
    );
    sites[0].tasks(&[] as &[&str], &["x"]);
    let _daemons = sites.each_ref().map(Site::start);
    wait_for_spread(&database, JOBS + 3);
    let keeper = holder(&database, "job/tasks.publish").unwrap();
    let statuses =
        [1 - keeper, keeper].map(|place| post(&sites[place], "runs", r#"{"task": "publish", "key": "k"}"#).status);
    assert_eq!(statuses, [201, 409]);
    hook.expect(&["k opened"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_instance_that_cannot_read_the_store_gives_way() {
    let database = Database::postgres();
    database.execute("CREATE ROLE second SUPERUSER LOGIN");
    let sites = ["app", "second"].map(|user| {
        Site::on(&database.url.replace("app@", &format!("{user}@")), &(LOG_SINK.to_owned() + &many_jobs()))
    });
    sites.iter().for_each(|site| site.tasks(&[] as &[&str], &["x"]));
    let daemons = sites.each_ref().map(Site::start);
    wait_for_spread(&database, JOBS + 2);
    // It can still say that it is alive.
    database.execute("GRANT ALL ON instances TO second; ALTER ROLE second NOSUPERUSER");
    wait_until("the first to have it all", || {
        lines(list(&daemons[0].status()["instances"]), &["leases"]) == [(JOBS + 2).to_string()]
    });
    database.execute("ALTER ROLE second SUPERUSER");
    wait_for_spread(&database, JOBS + 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pinned_job_runs_only_on_its_node_and_is_blind_without_it() {
    let (database, hook) = (Database::postgres(), Hook::new());
    let job = "[jobs.local]\nkind = 'expect'\nschedule = '1s'\nnode = 'b'\nprobe = { kind = 'file', path = 'only-on-b' }\nexpect = 'result.exists'";
    let sites = pair(&database, &format!("startup_grace = '1s'\n{}{job}", hook.sink("hook")));
    sites[1].write("only-on-b", "x");
    let first = sites[0].start();
    assert!(hook.wait_for(1)[0]["summary"].as_str().unwrap().contains("pinned to the node b"));
    let second = sites[1].start();
    hook.expect(&["- opened", "- resolved"]);
    second.stop();
    hook.expect(&["- opened", "- resolved", "- opened"]);
    assert_eq!(lines(&hook.alerts(), &["verdict", "reason"])[2], "unknown node_absent");
    assert!(sites[1].run(&["run", "--once"]).exits(3).stderr.contains("1 job left to other instances"));
    first.stop();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_is_dropped_only_once_it_has_left_every_configuration() {
    let (database, hook) = (Database::postgres(), Hook::new());
    let other = TASKS_JOB.replace("cron", "other").replace("'1h'", "'9d'");
    let sites = ["a", "b"].map(|_| Site::on(&database.url, &format!("{}{TASKS_JOB}{other}", hook.sink("hook"))));
    sites.iter().for_each(|site| site.tasks(&["x"], &[]));
    let daemons = sites.each_ref().map(Site::start);
    hook.expect(&["x opened"]);
    // One that never had the job must not drop it while the other restarts.
    let newcomer = Site::on(&database.url, &format!("{}{other}", hook.sink("hook")));
    newcomer.tasks(&["x"], &[]);
    daemons.into_iter().for_each(Daemon::stop);
    let alone = newcomer.start();
    alone.runs("other", 3);
    alone.stop();
    let daemons = sites.each_ref().map(Site::start);
    let remove =
        |place: usize| (sites[place].configure(&format!("{}{other}", hook.sink("hook"))), daemons[place].reload());
    remove(0);
    daemons[1].runs("cron", 4);
    assert_eq!(events(&hook), ["cron x opened"]);
    remove(1);
    wait_until("the drop", || events(&hook).len() > 1);
    assert_eq!(events(&hook), ["cron x dropped", "cron x opened"]);
}

#[test]
#[ignore = "needs PostgreSQL and libfaketime"]
fn a_database_that_stays_away_is_reported_and_its_password_never_shown() {
    let (mut database, hook) = (Database::postgres(), Hook::new());
    let site = Site::on(&database.url.replace("app@", "app:hunter2-secret@"), &(hook.sink("hook") + TASKS_JOB))
        .with_movable_clock();
    site.tasks(&[] as &[&str], &["x"]);
    let daemon = site.start();
    database.crash_and(|| {
        wait_until("a failed write", || site.read("stderr.log").contains("cannot write to the store"));
        site.set_clock(now() + chrono::TimeDelta::minutes(1));
        hook.expect(&["store opened"]);
        let refused = site.run(&["run", "--once"]).exits(2).stderr;
        assert!(refused.contains("cannot open the store in PostgreSQL") && !refused.contains("hunter2"), "{refused}");
    });
    hook.expect(&["store opened", "store resolved"]);
    site.tasks(&["x"], &[]);
    hook.expect(&["store opened", "store resolved", "x opened"]);
    daemon.stop();
    assert!(!site.read("stderr.log").contains("hunter2"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_of_each_format_is_copied_whole_and_only_into_an_empty_database() {
    for dump in crate::store::old_dumps("sqlite") {
        let (database, hook) = (Database::postgres(), Hook::new());
        let site = crate::store::with_old_sqlite(Site::on(&database.url, ""), &hook, &dump);
        let before = std::fs::read(site.path("state/roundsman.db")).unwrap();
        assert!(site.run(&["store", "copy", "tasks.json"]).exits(2).stderr.contains("tasks.json"));
        assert_eq!(site.run(&["store", "copy", "state/roundsman.db", "--json"]).exits(0).json()["rows"]["silences"], 1);
        assert!(site.run(&["store", "copy", "state/roundsman.db"]).exits(2).stderr.contains("already in use"));
        assert!(std::fs::read(site.path("state/roundsman.db")).unwrap() == before);
        crate::store::continues_old_store(&site, &hook, &dump);

        let theirs = "SELECT COUNT(*) FROM information_schema.columns WHERE table_schema = 'public' AND table_name NOT IN ('leases', 'instances', 'live_instances', 'claims', 'run_leases')";
        let fresh = Site::new(LOG_SINK);
        fresh.run(&["run", "--once"]).exits(0);
        let ours = "SELECT COUNT(*) FROM sqlite_master m, pragma_table_xinfo(m.name) WHERE m.type = 'table' AND m.name <> 'leases'";
        assert_eq!(database.count(theirs), fresh.sqlite("state/roundsman.db").count(ours), "the two schemas differ");
    }
}

/// Waits until each instance has had `seconds` more in which to compare itself with the others.
fn let_instances_sync(database: &Database, seconds: i64) {
    let latest_beat = database.count("SELECT MAX(expires_at) FROM instances");
    wait_until("more beats of each", || {
        database.count("SELECT MIN(expires_at) FROM live_instances") > latest_beat + seconds * 1000
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn instances_with_other_rules_or_sinks_give_one_alert_and_no_false_resolution() {
    let database = Database::postgres();
    let hook = Hook::new();
    let jobs = many_jobs().replace("'1s'", "'1d'");
    let right = format!("startup_grace = '2s'\n{}[tasks.beat]\ninterval = '1h'\n{jobs}", hook.sink("hook"));
    // By these rules nothing is stale, and a job that changes hands runs by them at once.
    let wrong = right.replace("interval = '1h'", "interval = '9d'") + LOG_SINK;
    let sites = [Site::on(&database.url, &right), Site::on(&database.url, &wrong)];
    for site in &sites {
        site.tasks(&["x"], &[]);
    }
    let _first = sites[0].start();
    hook.wait_for(JOBS);

    let second = sites[1].start();
    let alert = hook.wait_for(JOBS + 1).remove(JOBS);
    assert_eq!(alert["reason"], "configuration_differs");
    assert!(alert["summary"].as_str().unwrap().contains("jobs.job0, jobs.job1, "), "{alert}");
    let differing = list(&alert["details"]["differing"]);
    assert_eq!(differing[JOBS..], [json!("sinks.log"), json!("tasks.beat")]);

    sites[1].configure(&right);
    second.reload();
    hook.wait_for(JOBS + 2);
    wait_for_spread(&database, JOBS + 3);
    let mut expected = each_job(&["x opened"]);
    expected.extend(["roundsman configuration opened".into(), "roundsman configuration resolved".into()]);
    assert_eq!(events(&hook), expected);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_sink_with_another_address_is_a_difference_that_outlasts_a_restart() {
    let database = Database::postgres();
    let hook = Hook::new();
    let config = format!("startup_grace = '6s'\n{}", hook.sink("hook"));
    let sites = pair(&database, &config);
    sites[1].configure(&config.replace("/alerts", "/other"));
    let _first = sites[0].start();
    let second = sites[1].start();
    assert_eq!(hook.wait_for(1)[0]["details"]["differing"], json!(["sinks.hook"]));

    second.stop();
    let_instances_sync(&database, 1);
    let second = sites[1].start();
    let_instances_sync(&database, 2);
    hook.expect(&["configuration opened"]);
    second.stop();
    hook.expect(&["configuration opened", "configuration resolved"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_rolling_reload_wakes_nobody() {
    let database = Database::postgres();
    let hook = Hook::new();
    let before = format!("startup_grace = '1m'\n{}[tasks.beat]\ninterval = '1h'\n", hook.sink("hook"));
    let sites = pair(&database, &before);
    let daemons = sites.each_ref().map(Site::start);
    for (site, daemon) in sites.iter().zip(&daemons) {
        site.configure(&before.replace("'1h'", "'2h'"));
        daemon.reload();
        let_instances_sync(&database, 3);
    }
    assert_eq!(database.count("SELECT COUNT(DISTINCT digest) FROM live_instances"), 1);
    hook.expect(&[]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn layout_variables_and_secrets_make_no_difference_between_instances() {
    let database = Database::postgres();
    let hook = Hook::new();
    let url = hook.server.url("/alerts");
    let first = format!(
        "startup_grace = '0s'
         [sinks.hook]
         kind = 'webhook'
         url = '{url}?key=hunter2'
         headers = {{ authorization = 'Bearer letmein' }}
         [jobs.cron]
         kind = 'staleness'
         interval = '1h'
         sinks = ['hook']
         description = 'Nightly work'
         source = {{ kind = 'file', path = '${{DATA:-tasks.json}}' }}"
    );
    let second = format!(
        "startup_grace = '0s'
         include = 'more.toml'
         # The same sink, with other secrets.
         [sinks.hook]
         headers.authorization = 'Bearer sesame'
         url = '{url}?key=qwerty'
         kind = 'webhook'"
    );
    let sites = [Site::on(&database.url, &first), Site::on(&database.url, &second).with_env("DATA", "./tasks.json")];
    sites[1].write(
        "more.toml",
        "[jobs.cron]\nsinks = 'hook'\ninterval = '1h'\nkind = 'staleness'\nsource = { path = '${DATA:-tasks.json}', kind = 'file' }",
    );
    for site in &sites {
        site.tasks(&[] as &[&str], &["x"]);
    }
    let _daemons = sites.each_ref().map(Site::start);
    let_instances_sync(&database, 3);

    // The digests are equal although the secrets are not, so the store holds nothing that depends on a secret.
    assert_eq!(database.count("SELECT COUNT(DISTINCT digest) FROM live_instances"), 1);
    hook.expect(&[]);
}
