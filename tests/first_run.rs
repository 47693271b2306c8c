use std::{fs, net::TcpListener, process::Command};

use crate::support::{
    site::{LOG_SINK, Ran},
    *,
};

#[test]
fn init_gives_an_alert_of_each_kind_with_nothing_else_running() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let site = Site::new("").with_env("ROUNDSMAN_PORT", port).with_env("ROUNDSMAN_CONFIG", "new/config/roundsman.toml");
    assert!(site.run(&["init", "new"]).exits(0).stdout.contains("roundsman run --config new/config/roundsman.toml"));
    let daemon = site.start();
    wait_until("four alerts", || site.read("stdout.log").lines().count() >= 4);
    // A generated token is found through the configuration.
    site.run(&["ack", "1"]).exits(0);
    assert!(site.run(&["status"]).exits(1).stdout.contains("backup has not succeeded"));
    daemon.stop();

    let alerts = site.read("stdout.log");
    assert_eq!(alerts.lines().filter(|line| !line.ends_with("acked)")).count(), 4, "{alerts}");
    for (level, kind) in [
        ("[P2]", "(content: gone"),
        ("[P3]", "(staleness: stale"),
        ("[P3]", "(stuck: slow"),
        ("[P3]", "(purpose: zero_output"),
    ] {
        assert!(alerts.lines().any(|line| line.contains(level) && line.contains(kind)), "{alerts}");
    }
    assert!(site.run(&["status"]).exits(3).stderr.contains("cannot reach the daemon"));
}

#[test]
fn init_writes_every_starter_file_and_overwrites_none() {
    let site = Site::new("");
    site.write("jobs/stuck.toml", "# mine");
    assert_eq!(site.run(&["init", "--json"]).exits(0).json()["kept"], json!(["jobs/stuck.toml"]));
    assert_eq!(site.read("jobs/stuck.toml"), "# mine");
    for file in glob::glob(repository("jobs/**/*.*").to_str().unwrap()).unwrap().flatten() {
        assert!(site.path("").join(file.strip_prefix(repository("")).unwrap()).exists(), "{}", file.display());
    }
}

#[test]
fn the_current_folder_is_never_searched_for_a_configuration() {
    let site = Site::new(LOG_SINK);
    site.write("home/.config/roundsman/roundsman.toml", "[sinks.a]\nkind = 'log'\n[sinks.b]\nkind = 'log'");
    let ran = Ran::of(site.command(&["validate"]).env_remove("ROUNDSMAN_CONFIG")).exits(0);
    assert!(ran.stdout.contains("2 sinks"), "{}", ran.stdout);
}

#[test]
fn validate_lists_sinks_and_next_runs_across_a_clock_change() {
    let job = "[jobs.daily]\nkind = 'stuck'\nschedule = '0 7 * * *'\ntimezone = 'America/New_York'\nsource = { kind = 'inline', items = [] }";
    let site = Site::new(&format!("{LOG_SINK}{job}"));
    let listed = site.run(&["validate", "--json", "--at", "2024-03-08T13:00:00Z", "--next", "2"]).exits(0).json();
    assert_eq!(lines(list(&listed["jobs"]), &["name", "kind", "sinks"]), [r#"daily stuck ["log"]"#]);
    assert_eq!(listed["jobs"][0]["next"], json!(["2024-03-09T12:00:00Z", "2024-03-10T11:00:00Z"]));
    assert!(!site.path("state").exists());
}

#[test]
fn a_bad_job_in_an_included_file_stops_every_command_that_loads_it() {
    let site = Site::new(&format!("include = ['jobs']\n{LOG_SINK}"));
    site.write(
        "jobs/posts.toml",
        "[jobs.posts]\nkind = 'content'\nsource = { kind = 'inline', items = [] }\nsinks = ['lg']\nschedule = '5M'",
    );
    for command in ["validate", "run"] {
        let stderr = site.run(&[command]).exits(2).stderr;
        assert!(
            stderr.contains("jobs/posts.toml:4: no sink `lg`; did you mean `log`?")
                && stderr.contains("jobs/posts.toml:5:"),
            "{stderr}"
        );
    }
    assert_eq!(lines(list(&site.run(&["check", "--json"]).exits(2).json()["problems"]), &["line"]), ["5"]);
}

#[test]
fn schema_and_completions_describe_the_program() {
    let site = Site::new("");
    let schema = site.run(&["schema"]).exits(0).stdout;
    for key in ["gone_when", "stall_after", "match_labels", "time_format", "escalate", "heartbeat_url"] {
        assert!(schema.contains(&format!("\"{key}\"")), "{key}");
    }
    assert!(site.run(&["completions", "bash"]).exits(0).stdout.contains("test-sink"));
}

fn install_under(site: &Site) {
    Ran::of(
        Command::new(repository("deploy/install.sh"))
            .arg(env!("CARGO_BIN_EXE_roundsman"))
            .env("DESTDIR", site.path("root")),
    )
    .exits(0);
}

#[test]
fn a_system_install_has_no_sample_jobs_and_an_upgrade_keeps_the_configuration() {
    let site = Site::new("");
    install_under(&site);
    let config = site.path("root/etc/roundsman/roundsman.toml");
    assert_eq!(
        site.run(&["validate", "--json", "--config", config.to_str().unwrap()]).exits(0).json()["jobs"],
        json!([])
    );
    fs::write(&config, "# mine").unwrap();
    install_under(&site);
    assert_eq!(fs::read_to_string(&config).unwrap(), "# mine");
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_user_unit_is_valid() {
    let site = site_with_unit("user");
    let mut verify = Command::new("systemd-analyze");
    verify.args(["--user", "verify"]).arg(site.path("roundsman.service"));
    let verified = Ran::of(verify.env("XDG_RUNTIME_DIR", site.path("")).env("HOME", site.path("home"))).exits(0);
    assert!(!verified.stderr.contains("roundsman"), "{}", verified.stderr);
}

/// Returns a site with the installed unit of the `system` or of a `user`, changed to run the program under test.
fn site_with_unit(manager: &str) -> Site {
    let site = Site::new("");
    install_under(&site);
    let unit = site.read(&format!("root/etc/systemd/{manager}/roundsman.service"));
    assert!(unit.contains("\nExecStart=roundsman run --keep-going\n"));
    site.write("roundsman.service", unit.replace("=roundsman ", concat!("=", env!("CARGO_BIN_EXE_roundsman"), " ")));
    site
}

#[test]
#[ignore = "needs systemd-analyze"]
fn the_unit_is_valid_and_hardened() {
    let site = site_with_unit("system");
    let analyze = |args: &[&str]| {
        Ran::of(Command::new("systemd-analyze").args(args).arg(site.path("roundsman.service"))).exits(0)
    };
    let verified = analyze(&["verify"]);
    assert!(!verified.stderr.contains("roundsman"), "{}", verified.stderr);
    analyze(&["security", "--offline=true", "--threshold=25"]);
}
