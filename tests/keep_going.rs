//! Starting on the last configuration that loaded.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use crate::support::{
    site::{Ran, TASKS_JOB},
    *,
};

const KEEP_GOING: [&str; 2] = ["run", "--keep-going"];
const HALF_EDITED: &str = "[jobs.cron]\nkind = 'staleness'\nschedule = ";

/// Returns a site whose job is in `jobs/`, and reads a file beside it. Its daemon has run once, and found all well.
fn site_that_has_run(hook: &Hook, settings: &str) -> Site {
    let site = Site::new(&format!("include = ['jobs']\n{settings}\n{}", hook.sink("hook")));
    site.write("jobs/cron.toml", TASKS_JOB.replace("tasks.json", "../tasks.json"));
    site.tasks(&[] as &[&str], &["a"]);
    site.start_with(&KEEP_GOING).stop();
    site
}

fn saved_copies(site: &Site, state_dir: &str) -> Vec<PathBuf> {
    let pattern = site.path(state_dir).join("last-loaded/*.json");
    glob::glob(pattern.to_str().unwrap()).unwrap().flatten().collect()
}

fn summary_of_first(hook: &Hook) -> String {
    hook.wait_for(1)[0]["summary"].as_str().unwrap().to_owned()
}

#[test]
fn a_restart_on_a_half_edited_file_keeps_auditing_and_says_so() {
    let hook = Hook::new();
    let site = site_that_has_run(&hook, "");
    let whole = site.read("jobs/cron.toml");
    site.write("jobs/cron.toml", HALF_EDITED);
    site.run(&["run"]).exits(2);

    let daemon = site.start_with(&KEEP_GOING);
    hook.expect(&["reload opened"]);
    assert_eq!(hook.alerts()[0]["reason"], "reload_rejected");
    assert!(summary_of_first(&hook).contains(" jobs/cron.toml:3: "), "{}", summary_of_first(&hook));
    site.tasks(&["a"], &[]);
    hook.expect(&["reload opened", "a opened"]);
    daemon.drains();
    daemon.stop();

    // A second restart neither loses the copy nor wakes anyone again.
    let daemon = site.start_with(&KEEP_GOING);
    daemon.settles("cron");
    hook.expect(&["reload opened", "a opened"]);
    site.write("jobs/cron.toml", whole);
    daemon.reload();
    hook.expect(&["reload opened", "a opened", "reload resolved"]);
}

#[test]
fn an_emptied_job_file_keeps_its_jobs_and_a_deleted_one_ends_them() {
    let hook = Hook::new();
    let site = site_that_has_run(&hook, "");
    site.write("jobs/cron.toml", "");
    site.write("jobs/placeholder.toml", "");

    let daemon = site.start_with(&KEEP_GOING);
    assert!(summary_of_first(&hook).contains("cron.toml: it has been emptied"), "{}", summary_of_first(&hook));
    daemon.settles("cron");

    fs::remove_file(site.path("jobs/cron.toml")).unwrap();
    daemon.reload();
    hook.expect(&["reload opened", "reload resolved"]);
    assert_eq!(daemon.status()["jobs"], json!([]));
}

#[test]
fn clients_reach_a_daemon_whose_main_file_is_broken_empty_gone_or_moved_on() {
    let elsewhere = format!("[server]\nlisten = '{}:18787'\n[jobs.cron]\nkind = 'nonsense'", own_address());
    for main_file in [Some("store = 'sqli"), Some(""), Some("\0\0\0\0"), None, Some(elsewhere.as_str())] {
        let hook = Hook::new();
        let site = site_that_has_run(&hook, "[tasks.backup]\n[tasks.publish]\nonce = true");
        match main_file {
            Some(text) => site.write("roundsman.toml", text),
            None => fs::remove_file(site.path("roundsman.toml")).unwrap(),
        }

        let daemon = site.start_with(&KEEP_GOING);
        assert!(summary_of_first(&hook).contains("roundsman.toml"), "{main_file:?}");
        site.run(&["ack", &daemon.incident("reload")]).exits(0);
        assert_eq!(site.run(&["status", "--json"]).json()["jobs"][0]["name"], "cron");
        site.run(&["exec", "backup", "--", "true"]).exits(0);
        assert!(site.run(&["runs", "backup"]).exits(0).stdout.contains("completed"));
        daemon.stop();

        assert_eq!(site.run(&["exec", "publish", "--", "echo", "ran"]).exits(3).stdout, "", "{main_file:?}");
    }
}

#[test]
fn a_jobs_folder_or_preset_that_is_gone_is_taken_from_the_copy() {
    let post = Server::new(|_| Reply::json(200, json!({ "id": 1 })));
    for gone in ["jobs", "presets"] {
        let hook = Hook::new();
        let site = Site::new(&format!("include = ['jobs', 'presets/*.toml']\n{}", hook.sink("hook")));
        site.write("presets/own.toml", "[presets.own]\nlive_when = 'result.json.id is defined'");
        let source = format!("source = {{ kind = 'inline', items = ['{}'] }}", post.url("/"));
        site.write("jobs/a.toml", format!("[jobs.there]\nkind = 'content'\npreset = 'own'\nschedule = '1s'\n{source}"));
        site.start_with(&KEEP_GOING).stop();

        fs::remove_dir_all(site.path(gone)).unwrap();
        let daemon = site.start_with(&KEEP_GOING);
        daemon.settles("there");
        hook.expect(&["reload opened"]);
        let problems = hook.alerts()[0]["details"]["problems"].to_string();
        assert!(problems.contains("`include`") && problems.contains(gone), "{problems}");
        assert_eq!(daemon.entry("jobs", "there")["pass"], 1);
    }
}

#[test]
fn the_copy_follows_reloads_and_saving_the_mended_file_resolves() {
    let hook = Hook::new();
    let site = site_that_has_run(&hook, "reload_on_save = true");
    let daemon = site.start_with(&KEEP_GOING);
    site.write("jobs/later.toml", "[tasks.later]");
    wait_until("the reload", || site.read("stderr.log").contains("reloaded:"));
    daemon.stop();

    // Only the rejected configuration includes the broken file.
    site.write("more/new.toml", "[tasks.new");
    site.write("roundsman.toml", site.read("roundsman.toml").replace("['jobs']", "['jobs', 'more']"));
    let daemon = site.start_with(&KEEP_GOING);
    assert_eq!(lines(list(&daemon.status()["jobs"]), &["name"]), ["cron", "tasks.later"]);
    hook.expect(&["reload opened"]);
    site.write("more/new.toml", "[tasks.new]");
    hook.expect(&["reload opened", "reload resolved"]);
}

#[test]
fn the_copy_is_private_and_unexpanded_and_a_lost_variable_gives_both_causes() {
    let site = Site::new("include = ['jobs']\n[sinks.log]\nkind = 'log'");
    let state_dir = site.path("var");
    let site = site.with_env("STATE_DIRECTORY", state_dir.display()).with_env("NOTE", "from-a-variable");
    site.write("note", "from-a-file");
    site.write("jobs/a.toml", "[tasks.a]\nrunbook = '${NOTE} ${file:../note}'");
    site.start_with(&KEEP_GOING).stop();

    let [copy] = &saved_copies(&site, "var")[..] else { panic!("there must be one copy") };
    assert_eq!(fs::metadata(copy).unwrap().permissions().mode() & 0o777, 0o600);
    let text = fs::read_to_string(copy).unwrap();
    assert!(text.contains("${NOTE} ${file:../note}") && !text.contains("from-a-"), "{text}");

    site.write("jobs/a.toml", HALF_EDITED);
    let stderr = Ran::of(site.command(&KEEP_GOING).env_remove("NOTE")).exits(2).stderr;
    assert!(stderr.contains("a.toml:2: the environment variable NOTE") && stderr.contains("a.toml:3: "), "{stderr}");
}

#[test]
fn a_copy_that_is_missing_damaged_or_of_another_main_file_is_not_used() {
    let site = site_that_has_run(&Hook::new(), "");
    let copy = saved_copies(&site, "home/.local/state/roundsman").remove(0);
    let refusal = |main_file: &str| {
        let stderr = site.run(&["run", "--keep-going", "--config", main_file]).exits(2).stderr;
        assert!(stderr.contains(&format!("{main_file}:3: not valid TOML")), "{stderr}");
        stderr
    };

    site.write("other.toml", HALF_EDITED);
    assert!(refusal("other.toml").contains("no earlier configuration was saved"));

    site.write("roundsman.toml", HALF_EDITED);
    let text = fs::read_to_string(&copy).unwrap();
    fs::write(&copy, text.replace("roundsman.toml", "other.toml")).unwrap();
    assert!(refusal("roundsman.toml").contains("was made for another main file"));
    fs::write(&copy, &text[..text.len() / 2]).unwrap();
    assert!(refusal("roundsman.toml").contains("is damaged"));
}

#[test]
fn a_deleted_main_file_is_still_found_in_its_default_place() {
    let hook = Hook::new();
    let site = Site::new(&hook.sink("hook")).with_env("ROUNDSMAN_CONFIG", "");
    let store = format!("sqlite:{}/", site.path("state").display());
    site.write("home/.config/roundsman/roundsman.toml", site.read("roundsman.toml").replace("sqlite:state/", &store));
    site.start_with(&KEEP_GOING).stop();

    fs::remove_dir_all(site.path("home/.config")).unwrap();
    let daemon = site.start_with(&KEEP_GOING);
    hook.expect(&["reload opened"]);
    site.run(&["ack", &daemon.incident("reload")]).exits(0);
}
