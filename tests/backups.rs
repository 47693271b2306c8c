//! The presets that read when work last succeeded, against the real restic, borg and Prometheus.

use std::{fs, net::TcpStream, process::Command};

use crate::support::{
    scheduler::{isolated, serve},
    site::Ran,
    *,
};

/// The job is stale after 36 hours. Its zone is not UTC, so that a time that is misread changes the verdict.
fn site_with(hook: &Hook, preset: &str, source: &str) -> Site {
    let job = format!("[jobs.backups]\nkind = 'staleness'\npreset = '{preset}'\ninterval = '24h'\nsource = {source}");
    // On a busy machine, restic and borg take over a second to list. A shorter schedule would raise `behind_schedule`.
    let schedule = if preset == "prometheus" { "1s" } else { "5s" };
    Site::new(&format!("timezone = 'Asia/Shanghai'\n{}[defaults]\nschedule = '{schedule}'\n{job}", hook.sink("hook")))
}

#[track_caller]
fn assert_blind(site: &Site, words: &str) {
    let findings = lines(&site.findings(&[]), &["verdict", "reason", "summary"]);
    let is_right = |finding: &String| finding.starts_with("unknown source_error") && finding.contains(words);
    assert!(findings.len() == 1 && is_right(&findings[0]), "{findings:?}");
}

fn hours_ago(hours: i64, format: &str) -> String {
    (now() - chrono::TimeDelta::hours(hours)).format(format).to_string()
}

#[test]
#[ignore = "needs restic"]
fn restic_snapshots_are_audited_by_host_and_path() {
    let hook = Hook::new();
    let site = site_with(&hook, "restic", "{ env = { RESTIC_REPOSITORY = 'repo', RESTIC_PASSWORD = '${file:pass}' } }");
    site.write("pass", "the-right-password");
    site.write("data/a.txt", "a");
    let restic = |args: &[&str]| {
        let mut command = isolated("restic", &site.path(""));
        Ran::of(command.env("TZ", "UTC").args(["--repo=repo", "--password-file=pass"]).args(args))
    };
    let back_up =
        |host: &str, path: &str, hours| restic(&["backup", "--host", host, "--time", &hours_ago(hours, "%F %T"), path]);

    assert_blind(&site, "repo");
    restic(&["init"]).exits(0);
    assert_eq!(site.reasons(&[]), ["- empty_source"]);
    back_up("web", "data", 35).exits(0);
    back_up("db", "data", 37).exits(0);
    // A backup that fails leaves no snapshot.
    back_up("db", "missing", 0).exits(1);

    let subject = format!("db:{}", site.path("data").display());
    let daemon = site.start();
    hook.wait_for(1);
    back_up("db", "data", 0).exits(0);
    hook.wait_for(2);
    daemon.settles("backups");
    assert_eq!(
        lines(&hook.alerts(), &["event", "subject"]),
        [format!("opened {subject}"), format!("resolved {subject}")]
    );

    site.write("pass", "a-wrong-password");
    assert_blind(&site, "wrong password");
}

#[test]
#[ignore = "needs borg"]
fn borg_archives_are_read_in_the_right_zone_and_a_checkpoint_is_no_backup() {
    let hook = Hook::new();
    let site = site_with(&hook, "borg", "{ env = { BORG_REPO = 'repo', BORG_PASSPHRASE = '${file:pass}' } }");
    let site = site.with_env("TZ", "America/Los_Angeles");
    site.write("pass", "the-right-password");
    site.write("data/a.txt", "a");
    let borg = |args: &[&str]| {
        let mut command = isolated("borg", &site.path(""));
        Ran::of(command.env("BORG_REPO", "repo").env("BORG_PASSPHRASE", "the-right-password").args(args)).exits(0);
    };
    let back_up = |name: &str, hours| borg(&["create", "--timestamp", &hours_ago(hours, "%FT%T"), name, "data"]);

    assert_blind(&site, "does not exist");
    borg(&["init", "--encryption=repokey"]);
    assert_eq!(site.reasons(&[]), ["- empty_source"]);
    back_up("::first", 37);
    back_up("::interrupted", 0);
    borg(&["rename", "::interrupted", "interrupted.checkpoint"]);

    let daemon = site.start();
    hook.wait_for(1);
    back_up("::second", 35);
    hook.wait_for(2);
    daemon.settles("backups");
    assert_eq!(lines(&hook.alerts(), &["event", "reason"]), ["opened stale", "resolved on_time"]);

    site.write("pass", "a-wrong-password");
    assert_blind(&site, "passphrase");
}

#[test]
#[ignore = "needs Prometheus and its node exporter"]
fn a_series_that_vanishes_keeps_its_incident() {
    let hook = Hook::new();
    let address = own_address();
    let query = format!("http://{address}:19090/api/v1/query?query=backup_last_success_seconds");
    let site = site_with(&hook, "prometheus", &format!("{{ url = '{query}' }}"));
    let publish = |tasks: &[(&str, i64)]| {
        let line = |(task, hours): &(&str, i64)| {
            format!("backup_last_success_seconds{{task=\"{task}\"}} {}\n", hours_ago(*hours, "%s"))
        };
        site.write("metrics/backup.prom", tasks.iter().map(line).collect::<String>());
    };
    publish(&[("db", 1), ("web", 1)]);
    assert_blind(&site, "refused");

    let _exporter = serve(Command::new("prometheus-node-exporter").args([
        "--collector.disable-defaults".to_owned(),
        "--collector.textfile".to_owned(),
        format!("--collector.textfile.directory={}", site.path("metrics").display()),
        format!("--web.listen-address={address}:19100"),
    ]));
    let target = json!({ "targets": [format!("{address}:19100")], "labels": { "instance": "host" } });
    let scrape = json!({ "job_name": "node", "scrape_interval": "1s", "static_configs": [target] });
    fs::write(site.path("prometheus.yml"), json!({ "scrape_configs": [scrape] }).to_string()).unwrap();
    let mut command = isolated("prometheus", &site.path(""));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    let prometheus = serve(command.arg(format!("--web.listen-address={address}:19090")));
    wait_until("both series", || site.findings(&[]).len() == 2);

    let daemon = site.start();
    daemon.settles("backups");
    publish(&[("db", 37), ("web", 1)]);
    hook.wait_for(1);
    publish(&[]);
    wait_until("the series to vanish", || {
        lines(&site.findings(&[]), &["summary"]).concat().contains("no longer lists")
    });
    daemon.runs("backups", 5);
    let opened = "opened instance=host,job=node,task=db stale";
    assert_eq!(lines(&hook.alerts(), &["event", "subject", "reason"]), [opened]);

    drop(prometheus);
    wait_until("Prometheus to stop", || TcpStream::connect((address, 19_090)).is_err());
    hook.wait_for(2);
    daemon.settles("backups");
    assert_eq!(lines(&hook.alerts(), &["event", "subject", "reason"]), [opened, "opened - source_error"]);
}
