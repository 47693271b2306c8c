//! The sinks that act.

use std::process::Command;

use crate::support::{
    site::{LOG_SINK, Ran, TASKS_JOB},
    *,
};

#[test]
fn the_stop_loss_example_acts_once() {
    let site = Site::new("").with_env("ROUNDSMAN_CONFIG", "stop-loss/roundsman.toml");
    Ran::of(Command::new("cp").arg("-r").arg(repository("examples/stop-loss")).arg(site.path(""))).exits(0);
    let task = site.read("stop-loss/queue/running/import-orders.json");
    site.run(&["run", "--once"]).exits(1);
    assert_eq!(site.read("stop-loss/queue/pending/import-orders.json"), task);

    // The task is picked up again, and a crash has lost the record of the deliveries.
    std::fs::rename(
        site.path("stop-loss/queue/pending/import-orders.json"),
        site.path("stop-loss/queue/running/import-orders.json"),
    )
    .unwrap();
    site.sqlite("stop-loss/state/roundsman.db").execute("UPDATE deliveries SET state = 'pending', done_at = NULL");
    assert_eq!(site.run(&["run", "--once"]).exits(1).stdout.lines().count(), 2);
    assert!(!site.path("stop-loss/queue/pending/import-orders.json").exists());

    let recorded: Value = serde_json::from_str(&site.read("stop-loss/stuck_tasks.json")).unwrap();
    let [entry] = list(&recorded["stuck_tasks"]) else { panic!("{recorded}") };
    assert_eq!(entry["details"]["snapshot"]["log_tail"][1], "waiting for a lock on orders");
    let nudge: Value = serde_json::from_str(&site.read("stop-loss/inbox/writer.jsonl")).unwrap();
    assert!(nudge["mode"] == "work" && nudge["text"].as_str().unwrap().starts_with("writer has produced nothing"));
}

#[test]
fn by_default_only_a_failures_opening_acts_and_only_for_jobs_that_ask() {
    let sinks = "[sinks.act]\nkind = 'command'\nargv = ['sh', '-c', 'cat >> calls.jsonl']\n\
                 [sinks.ends]\nkind = 'file'\npath = 'ends.txt'\nevents = ['resolved']\nbody = '{{ alert.subject }} is back'\n\
                 [sinks.unasked]\nkind = 'file'\npath = 'unasked.jsonl'\n";
    let site = Site::new(&format!("{LOG_SINK}{sinks}{TASKS_JOB}also_sinks = ['act', 'ends']\nunknown_runs = 1"));
    site.tasks(&["a", "b"], &[]);
    site.run(&["run", "--once"]).exits(1);
    site.tasks(&["b"], &["a"]);
    site.run(&["run", "--once"]).exits(1);
    site.write("tasks.json", "broken");
    site.run(&["run", "--once"]).exits(3);
    site.run(&["test-sink"]).exits(0);
    let calls: Vec<_> = site
        .read("calls.jsonl")
        .lines()
        .map(|call| lines(list(&serde_json::from_str::<Value>(call).unwrap()["data"]["alerts"]), &["subject", "event"]))
        .collect();
    assert_eq!(calls, [["a opened"], ["b opened"]]);
    assert_eq!(site.read("ends.txt"), "a is back\n");
    assert!(!site.path("unasked.jsonl").exists());
}

#[test]
fn one_alert_that_cannot_be_acted_on_holds_up_no_other() {
    let sinks = "[sinks.act]\nkind = 'command'\nargv = ['./act', '{{ alert.subject }}']\n[sinks.note]\nkind = 'file'\npath = 'notes/{{ alert.subject }}.json'\nkey = 'items'\n";
    let site = Site::new(&format!("{LOG_SINK}{sinks}{TASKS_JOB}also_sinks = ['act', 'note']"));
    site.script(
        "act",
        "[ \"$1\" = good ] || [ -e mended ] || { echo no such task >&2; exit 1; }\necho \"$1\" >> acted",
    );
    site.write("notes/good.json", "{ \"mine\": 1.50 }");
    site.tasks(&["../escape", "good"], &[]);
    let daemon = site.start();
    wait_until("the good one", || {
        site.read("acted") == "good\n" && site.read("notes/good.json").starts_with("{ \"mine\": 1.50, \"items\": [{")
    });
    assert_eq!(daemon.entry("sinks", "act")["last_error"], "exit status 1: no such task");
    assert!(daemon.entry("sinks", "note")["parked"] == 1 && !site.path("escape.json").exists());
    site.write("mended", "");
    wait_until("the retry", || site.read("acted") == "good\n../escape\n");
}
