//! OpenClaw installations in each storage layout, and the sink that hands an alert to an agent.

use std::{collections::BTreeMap, fs, path::PathBuf};

use crate::support::{
    site::{LOG_SINK, TASKS_JOB},
    *,
};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Layout {
    OneFile,
    StateFile,
    WideTable,
    TaskRuns,
}

const LAYOUTS: [Layout; 4] = [Layout::OneFile, Layout::StateFile, Layout::WideTable, Layout::TaskRuns];

fn ago(minutes: i64) -> i64 {
    now().timestamp_millis() - minutes * 60_000
}

/// Hourly unless `more` says otherwise. Its next run is always ahead.
fn job(name: &str, more: Value) -> Value {
    let mut job = json!({
        "id": format!("j-{name}"), "name": name, "enabled": true, "createdAtMs": ago(9000), "state": {},
        "schedule": { "kind": "every", "everyMs": 3_600_000 }, "payload": { "kind": "agentTurn" },
    });
    more.as_object().unwrap().iter().for_each(|(key, value)| job[key] = value.clone());
    job["state"]["nextRunAtMs"] = ago(-30).into();
    job
}

fn run(name: &str, minutes: i64, status: &str, summary: &str) -> Value {
    json!({ "ts": ago(minutes), "jobId": format!("j-{name}"), "action": "finished", "status": status, "summary": summary })
}

fn sql(value: &Value) -> String {
    match value {
        Value::Null | Value::Number(_) | Value::Bool(_) => value.to_string(),
        Value::String(text) => format!("'{}'", text.replace('\'', "''")),
        other => sql(&other.to_string().into()),
    }
}

fn install(site: &Site, layout: Layout, jobs: &[Value], runs: &[Value]) {
    let _ = fs::remove_dir_all(site.path("claw"));
    site.write(
        "claw/openclaw.json",
        "// JSON5\n{ agents: { list: [{ id: 'idle' }, { id: 'main', default: true }, { id: 'beats' },] } }",
    );
    let stateless = |job: &Value| {
        let mut job = job.clone();
        job["state"] = json!({});
        job
    };
    if matches!(layout, Layout::OneFile | Layout::StateFile) {
        let listed: Vec<Value> =
            jobs.iter().map(|job| if layout == Layout::OneFile { job.clone() } else { stateless(job) }).collect();
        site.write("claw/cron/jobs.json", json!({ "version": 1, "jobs": listed }).to_string());
        if layout == Layout::StateFile {
            let states: BTreeMap<_, _> =
                jobs.iter().map(|job| (job["id"].as_str().unwrap(), json!({ "state": job["state"] }))).collect();
            site.write("claw/cron/jobs-state.json", json!({ "version": 1, "jobs": states }).to_string());
        }
        for run in runs {
            let log = format!("claw/cron/runs/{}.jsonl", run["jobId"].as_str().unwrap());
            site.write(&log, format!("{}{run}\n", site.read(&log)));
        }
        return;
    }
    // What the move into the database left behind.
    site.write("claw/cron/jobs.json", json!({ "version": 1, "jobs": [job("ghost", json!({}))] }).to_string());
    fs::create_dir_all(site.path("claw/state")).unwrap();
    let mut database = site.sqlite("claw/state/openclaw.sqlite");
    let mut insert = |table: &str, row: Value| {
        let (columns, values): (Vec<_>, Vec<_>) =
            row.as_object().unwrap().iter().map(|(name, value)| (name.as_str(), sql(value))).unzip();
        let (columns, values) = (columns.join(", "), values.join(", "));
        database.execute(&format!("PRAGMA journal_mode = WAL; CREATE TABLE IF NOT EXISTS {table} ({columns}); INSERT INTO {table} VALUES ({values})"));
    };
    for job in jobs {
        let (schedule, state) = (&job["schedule"], &job["state"]);
        let mut row = json!({ "job_id": job["id"], "name": job["name"], "enabled": job["enabled"], "agent_id": job["agentId"], "job_json": stateless(job), "state_json": state });
        if layout == Layout::WideTable {
            // The columns are the authority.
            (row["job_json"]["schedule"], row["state_json"]["runningAtMs"]) =
                (json!({ "kind": "stream" }), Value::Null);
            for (column, value) in
                [("schedule_kind", "kind"), ("schedule_expr", "expr"), ("every_ms", "everyMs"), ("at", "at")]
            {
                row[column] = schedule[value].clone();
            }
            row["running_at_ms"] = state["runningAtMs"].clone();
        }
        insert("cron_jobs", row);
    }
    for run in runs {
        if layout == Layout::WideTable {
            insert(
                "cron_run_logs",
                json!({ "job_id": run["jobId"], "ts": run["ts"], "status": run["status"], "entry_json": run }),
            );
        } else {
            let mut detail = run.clone();
            detail["kind"] = "cron-run".into();
            let row = json!({ "runtime": "cron", "source_id": run["jobId"], "status": "succeeded", "created_at": 1, "ended_at": run["ts"], "detail_json": detail });
            insert("task_runs", row);
        }
    }
}

fn contents(site: &Site) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = glob::glob(site.path("claw/**/*").to_str().unwrap()).unwrap().flatten().filter(|path| path.is_file());
    files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// The starter file, switched on as it says, for the tests that do not ask the gateway.
fn starter(sinks: &str) -> Site {
    let site = Site::new(&format!("include = ['openclaw.toml']\n{sinks}"));
    write_starter(&site, &site.url(""));
    site
}

pub fn write_starter(site: &Site, gateway_url: &str) {
    let default_url = "http://127.0.0.1:${OPENCLAW_GATEWAY_PORT:-18789}";
    let text = fs::read_to_string(repository("jobs/openclaw.toml")).unwrap();
    assert!(text.contains(default_url), "no test may ask the default port");
    let switched_on = text.replace("\nenabled = false\n", "\n").replace(default_url, gateway_url);
    site.write("openclaw.toml", switched_on.replace("${OPENCLAW_STATE_DIR:-~/.openclaw}", "claw"));
}

#[test]
fn a_dead_gateway_is_one_alert_that_names_the_cause() {
    let gateway = Server::new(|_| Reply::json(200, json!({ "ok": true })));
    gateway.stop();
    let hook = Hook::new();
    let site = starter(&hook.sink("hook"));
    write_starter(&site, &gateway.url(""));
    let late = |name| job(name, json!({ "state": { "lastRunAtMs": ago(300), "lastStatus": "ok" } }));
    install(&site, Layout::TaskRuns, &[late("digest"), late("backup")], &[run("digest", 300, "ok", "Sent.")]);

    for _ in 0..2 {
        site.run(&["run", "--once"]);
    }
    assert_eq!(lines(&hook.alerts(), &["job", "event", "level"]), ["openclaw-gateway opened P2"]);

    // The jobs that are still late with the gateway back have a trouble of their own.
    gateway.start();
    for _ in 0..2 {
        site.run(&["run", "--once"]);
    }
    let events = hook.events();
    for event in ["openclaw-gateway resolved", "digest opened", "backup opened"] {
        assert!(events.iter().any(|seen| seen == event), "{events:?}");
    }
}

#[test]
fn every_layout_shows_what_its_scheduler_does_not_say() {
    let jobs = [
        job("healthy", json!({ "schedule": { "kind": "cron", "expr": "0 * * * *" } })),
        job("skipping", json!({ "state": { "lastRunAtMs": ago(300), "lastStatus": "ok" } })),
        job("failing", json!({ "state": { "lastRunAtMs": ago(2), "lastRunStatus": "error" } })),
        job("never", json!({ "schedule": { "kind": "cron", "expr": "0 9 1-7 * +MON" }, "createdAtMs": ago(200_000) })),
        job(
            "leftover",
            json!({ "state": { "runningAtMs": ago(180), "lastRunAtMs": ago(240), "lastRunStatus": "ok" } }),
        ),
        job(
            "tripped",
            json!({ "enabled": false, "state": { "autoDisabled": { "reason": "consecutive-failures", "consecutiveErrors": 10 } } }),
        ),
        job("paused", json!({ "enabled": false })),
        job("watcher", json!({ "schedule": { "kind": "on-exit", "command": "x" } })),
        job("missed", json!({ "schedule": { "kind": "at", "at": minutes_ago(120) } })),
        job("pulse", json!({ "agentId": "beats", "payload": { "kind": "heartbeat" } })),
        job("quiet", json!({ "agentId": "beats" })),
    ];
    let runs = [
        run("healthy", 1, "ok", "Digest written."),
        run("failing", 200, "ok", "Sent."),
        run("failing", 2, "error", ""),
        run("pulse", 5, "ok", "Nothing needs attention."),
        run("quiet", 9, "ok", "NO_REPLY"),
        run("quiet", 5, "ok", "HEARTBEAT_OK"),
    ];
    for layout in LAYOUTS {
        let site = starter(LOG_SINK);
        install(&site, layout, &jobs, &runs);
        let before = contents(&site);
        let expected = [
            "healthy on_time",
            "skipping stale",
            "failing stale",
            "never never_ran",
            "leftover stale",
            "tripped auto_disabled",
            "missed never_ran",
            "pulse on_time",
            "quiet on_time",
        ];
        assert_eq!(site.reasons(&["openclaw-cron"]), expected, "{layout:?}");
        assert_eq!(site.reasons(&["openclaw-running"]), ["leftover overrun"], "{layout:?}");
        assert_eq!(
            sorted(site.reasons(&["openclaw-output"])),
            ["beats zero_output", "idle zero_output", "main productive"],
            "{layout:?}"
        );
        site.run(&["check", "openclaw-promises", "openclaw-claims"]).exits(0);
        assert!(contents(&site) == before, "{layout:?}");
    }
}

fn with(mut entry: Value, field: &str, value: impl Into<Value>) -> Value {
    entry[field] = value.into();
    entry
}

#[test]
fn a_quiet_trigger_and_a_skipped_heartbeat_task_are_on_time_and_a_failure_gives_its_cause() {
    let trigger = |name, errors: u32| {
        let state = json!({
            "lastRunAtMs": ago(300), "lastRunStatus": "error", "consecutiveErrors": errors, "lastTriggerEvalAtMs": ago(1),
        });
        job(name, json!({ "trigger": { "script": "x" }, "state": state }))
    };
    let event = json!({ "payload": { "kind": "systemEvent" } });
    let jobs = [
        trigger("recovered", 0),
        trigger("failing", 4),
        job("night", with(event.clone(), "declarationKey", "heartbeat-task:main:1f")),
        job("skipped", event),
        job("undelivered", json!({ "agentId": "beats", "state": { "lastRunAtMs": ago(5), "lastRunStatus": "ok" } })),
    ];
    let runs = [
        with(run("failing", 3, "error", ""), "error", "the model is overloaded"),
        with(run("night", 2, "skipped", ""), "error", "quiet-hours"),
        run("skipped", 5, "skipped", ""),
        with(with(run("undelivered", 5, "ok", "Hi."), "completionStatus", "failed"), "deliveryError", "no such chat"),
    ];
    for layout in LAYOUTS {
        let site = starter(LOG_SINK);
        install(&site, layout, &jobs, &runs);
        let expected =
            ["recovered on_time", "failing never_ran", "night on_time", "skipped never_ran", "undelivered never_ran"];
        assert_eq!(site.reasons(&["openclaw-cron"]), expected, "{layout:?}");

        for job in ["openclaw-cron", "openclaw-output"] {
            let summaries = lines(&site.findings(&[job]), &["summary"]).join("\n");
            assert!(summaries.contains("the model is overloaded") && summaries.contains("no such chat"), "{summaries}");
            assert!(!summaries.contains("quiet-hours"), "{summaries}");
        }
    }
}

#[test]
fn silence_system_events_and_upkeep_are_no_output() {
    let jobs = [
        job("quiet", json!({})),
        job("nudge", json!({ "payload": { "kind": "systemEvent" } })),
        job("dream", json!({ "declarationKey": "memory-core:memory-dreaming-promotion" })),
        job("talk", json!({ "agentId": "Beats" })),
    ];
    let silences =
        ["no_reply", r#"{"action":"NO_REPLY"}"#, "NO_REPLY NO_REPLY.", "<think>Nothing new.</think>NO_REPLY"];
    let mut runs: Vec<Value> = (1..).zip(silences).map(|(minutes, text)| run("quiet", minutes, "ok", text)).collect();
    runs.extend([
        run("nudge", 1, "ok", "Check the inbox."),
        run("deleted-nudge", 1, "ok", "Call the dentist."),
        run("dream", 1, "ok", "Promoted 2 memories."),
        run("talk", 1, "ok", "The bot answers NO_REPLY too often."),
        with(with(run("deleted-turn", 1, "ok", "Booked."), "sessionId", "s"), "agentId", "idle"),
    ]);
    for layout in LAYOUTS {
        let site = starter(LOG_SINK);
        install(&site, layout, &jobs, &runs);
        let expected = ["beats productive", "idle productive", "main zero_output"];
        assert_eq!(sorted(site.reasons(&["openclaw-output"])), expected, "{layout:?}");
    }
}

#[test]
fn background_tasks_can_overrun_and_chat_is_no_output() {
    let site = starter(LOG_SINK);
    install(&site, Layout::TaskRuns, &[job("digest", json!({}))], &[run("digest", 1, "ok", "NO_REPLY")]);
    let mut database = site.sqlite("claw/state/openclaw.sqlite");
    for column in ["task_id", "agent_id", "task_kind", "terminal_summary", "progress_summary"] {
        database.execute(&format!("ALTER TABLE task_runs ADD {column}"));
    }
    let old = ago(200);
    let new = ago(1);
    database.execute(&format!(
        "INSERT INTO task_runs
           (task_id, runtime, status, created_at, agent_id, task_kind, terminal_summary, progress_summary)
         VALUES ('t1', 'cli', 'succeeded', {new}, 'main', NULL, 'completed', NULL),
                ('t2', 'cli', 'succeeded', {new}, 'main', 'exec', 'Command completed', NULL),
                ('t3', 'cli', 'succeeded', {new}, 'idle', 'image_generation', 'Generated 1 image.', NULL),
                ('t4', 'subagent', 'succeeded', {new}, 'beats', NULL, NULL, 'Found three.'),
                ('t5', 'subagent', 'running', {old}, 'main', NULL, NULL, NULL),
                ('t6', 'cli', 'running', {old}, 'main', NULL, NULL, NULL),
                ('t7', 'cli', 'running', {new}, 'main', NULL, NULL, NULL)"
    ));
    assert_eq!(site.reasons(&["openclaw-running"]), ["t5 overrun", "t6 overrun", "t7 moving"]);
    assert_eq!(sorted(site.reasons(&["openclaw-output"])), ["beats productive", "idle productive", "main zero_output"]);
}

#[test]
fn agents_are_found_behind_includes_under_the_ids_that_openclaw_gives_them() {
    let site = starter(LOG_SINK);
    install(
        &site,
        Layout::OneFile,
        &[job("digest", json!({ "agentId": "writer" }))],
        &[run("digest", 1, "ok", "Sent.")],
    );
    site.write("claw/openclaw.json", "{ $include: 'parts/all.json5', channels: { $include: 'unreadable.json5' } }");
    site.write(
        "claw/parts/all.json5",
        "{ agents: { $include: ['a.json5', 'b.json5'], list: [{ id: 'Night Shift!' }] } }",
    );
    site.write("claw/parts/a.json5", "{ list: [{ id: 'Writer' }] }");
    site.write("claw/parts/b.json5", "{ list: [{ $include: '../scout.json5' }] }");
    let is_unknown = |cause: &str| {
        let ran = site.run(&["check", "openclaw-output"]).exits(3);
        assert!(ran.stdout.contains(cause), "{}", ran.stdout);
    };
    is_unknown("scout.json5, which does not exist");
    site.write("claw/scout.json5", "{ $include: 'scout.json5' }");
    is_unknown("is circular");

    site.write("claw/scout.json5", "{ id: 'scout' }");
    let expected = ["night-shift zero_output", "scout zero_output", "writer productive"];
    assert_eq!(sorted(site.reasons(&["openclaw-output"])), expected);
}

#[test]
fn a_job_that_vanishes_is_news_and_a_success_outlives_its_history() {
    for layout in LAYOUTS {
        let hook = Hook::new();
        let site = Site::new(&format!(
            "{}[jobs.cron]\nkind = 'staleness'\nsource = {{ kind = 'openclaw', path = 'claw' }}",
            hook.sink("hook")
        ));
        let once = job("once", json!({ "schedule": { "kind": "at", "at": minutes_ago(5) } }));
        let early = job("early", json!({ "schedule": { "kind": "at", "at": minutes_ago(-600) } }));
        install(
            &site,
            layout,
            &[job("kept", json!({})), job("lost", json!({})), once, early],
            &[run("kept", 5, "ok", "x"), run("lost", 5, "ok", "x")],
        );
        site.run(&["run", "--once"]).exits(0);
        install(&site, layout, &[job("kept", json!({}))], &[run("kept", 1, "error", "")]);
        for _read in 0..2 {
            site.run(&["run", "--once"]).exits(0);
        }
        assert_eq!(
            lines(&hook.alerts(), &["subject", "event", "reason"]),
            ["early dropped left_source", "lost dropped left_source"],
            "{layout:?}"
        );
    }
}

#[test]
fn an_unknown_layout_is_unknown_for_every_kind() {
    let site = starter(LOG_SINK);
    let is_unknown = |cause: &str| {
        for job in ["openclaw-cron", "openclaw-running", "openclaw-output"] {
            let ran = site.run(&["check", job]).exits(3);
            assert!(ran.stdout.contains("source_error") && ran.stdout.contains(cause), "{}", ran.stdout);
        }
    };
    is_unknown("cannot read");
    site.write("claw/state/readme", "");
    is_unknown("there is no");
    site.write("claw/cron/jobs.json", r#"{"version": 2, "jobs": []}"#);
    is_unknown("of version 1");
    site.write("claw/cron/jobs.json", r#"{"version": 1, "jobs": []}"#);
    site.sqlite("claw/state/openclaw.sqlite").execute("CREATE TABLE automations (id TEXT)");
    is_unknown("has no table cron_jobs");
    site.sqlite("claw/state/openclaw.sqlite").execute("CREATE TABLE cron_jobs (job_id TEXT, spec BLOB)");
    is_unknown("no column job_json");
    site.write("claw/openclaw.json", "{ token: hunter2-secret");
    is_unknown("neither JSON nor JSON5");
}

#[test]
fn the_sink_hands_a_failure_to_the_agent_once_admitted() {
    let gateway = Server::new(|request| match (request.path.as_str(), request.header("authorization")) {
        ("/hooks/agent", "Bearer hook-token-1") if request.json()["message"].is_string() => {
            Reply::json(200, json!({ "ok": true, "runId": "r" }))
        }
        ("/hooks/agent", _) => Reply::new(401, "Unauthorized"),
        _ => Reply::new(200, "<html>the gateway's own page</html>"),
    });
    let hook = Hook::new();
    let config = |path: &str, token: &str| {
        let sink = format!(
            "[sinks.claw]\nkind = 'openclaw'\nurl = '{}'\ntoken = '{token}'\nagent = '{{{{ alert.subject }}}}'\n",
            gateway.url(path)
        );
        format!("{}{sink}{TASKS_JOB}also_sinks = 'claw'\nrunbook = 'Switch to real work.'", hook.sink("hook"))
    };
    let site = Site::new(&config("", "wrong-token"));
    site.tasks(&["main"], &[]);
    let unsent = || site.run(&["run", "--once", "--json"]).json()["unsent"].clone();
    assert_eq!(unsent(), 1);
    site.configure(&config("/elsewhere", "hook-token-1"));
    assert_eq!(unsent(), 1);
    site.configure(&config("", "hook-token-1"));
    assert_eq!(unsent(), 0);
    site.tasks(&[] as &[&str], &["main"]);
    assert_eq!(unsent(), 0);
    let requests = gateway.requests();
    let (body, key) = (requests[2].json(), requests[0].header("idempotency-key"));
    assert!(requests.len() == 3 && body["agentId"] == "main" && body["idempotencyKey"] == key, "{requests:?}");
    assert!(
        ["main has not succeeded", "Switch to real work."]
            .iter()
            .all(|words| body["message"].as_str().unwrap().contains(words)),
        "{body}"
    );
}
