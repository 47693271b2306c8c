//! `import crontab`: the tables that it prints, and what its wrapped lines do when they run.

use std::{fs::File, process::Command};

use crate::support::{site::Ran, *};

const UUID: &str = "5bf66975-d4c7-4bf5-bcc8-b8d8a82ea278";

fn import(site: &Site, crontab: &str) -> Value {
    site.feed(&["import", "crontab", "--json"], crontab).exits(0).json()
}

fn nightly(commands: &[&str]) -> String {
    commands.iter().map(|command| format!("30 2 * * * {command}\n")).collect()
}

/// Imports the commands and runs each wrapped line as cron does. Asserts the state of the run that each reports, and
/// whether it did its work. `./job` and `./broken` stand for the work, and the file `held` is locked.
fn assert_runs(cases: &[(&str, &str, bool)]) {
    let site = Site::new("");
    site.script("job", "touch worked");
    site.script("broken", "touch worked; exit 1");
    site.script("bin/curl", "true");
    let lock = File::create(site.path("held")).unwrap();
    lock.lock().unwrap();

    let crontab = nightly(&cases.iter().map(|(command, ..)| *command).collect::<Vec<_>>());
    let hook = Hook::new();
    site.configure(&format!("{}{}", hook.sink("hook"), site.feed(&["import", "crontab"], &crontab).exits(0).stdout));
    let _daemon = site.start();

    let imported = import(&site, &crontab);
    for (index, (_, state, works)) in cases.iter().enumerate() {
        let line =
            imported["crontab"][index].as_str().unwrap().strip_prefix("30 2 * * * ").unwrap().replace("\\%", "%");
        let mut cron = Command::new("/bin/sh");
        cron.args(["-c", &line]).current_dir(site.path("")).env_clear();
        cron.env("PATH", format!("{}:/usr/bin:/bin", site.path("bin").display())).env("HOME", site.path("home"));
        Ran::of(cron.env("ROUNDSMAN_CONFIG", site.path("roundsman.toml")));

        let runs = site.run(&["runs", "--json"]).json();
        let own: Vec<_> =
            list(&runs["runs"]).iter().filter(|run| run["task"] == imported["tasks"][index]["name"]).cloned().collect();
        assert_eq!(lines(&own, &["state"]).join(" "), *state, "{line}");
        assert_eq!(std::fs::remove_file(site.path("worked")).is_ok(), *works, "{line}");
    }
}

#[test]
fn a_skip_is_no_failure_and_a_failure_is_no_skip() {
    assert_runs(&[
        (r"[ $(date +\%d) -le 0 ] && ./job", "completed", false),
        (r#"[ "$(date '+\%d')" -le 31 ] && ./job"#, "completed", true),
        (r"[ $(date +\%d) -le 31 ] && ./broken", "failed", true),
        (r"date +\%d | grep -q 99 && ./job", "completed", false),
        ("test -x missing && ./job > log 2>&1", "completed", false),
        ("cd . && command -v missing > /dev/null && ./job # if installed", "completed", false),
        ("( test -x missing && ./job ) > log", "completed", false),
        ("sh -c \"test -x missing && ./job\"", "completed", false),
        ("test -x job && if [ ! -d . ]; then ./job; fi", "completed", false),
        ("test -x missing || { cd . && ./broken; }", "failed", true),
        ("test -x missing && ./broken; ./job", "completed", true),
        ("./job | grep -v noise >> log", "completed", true),
        ("./job | grep -q result", "failed", true),
        ("cd missing && ./job", "failed", false),
        ("[ 1 -le ] && ./job", "failed", false),
        ("./job && test -s missing && true", "failed", true),
    ]);
}

#[test]
#[ignore = "needs flock"]
fn a_held_lock_is_no_failure() {
    assert_runs(&[
        ("flock -n held ./job", "", false),
        ("cd . && /usr/bin/flock -w 0.1 held -c './job && true' >> log 2>&1", "", false),
        ("flock -xn free ./job", "completed", true),
        ("flock --nonblock free -c './broken'", "failed", true),
        ("timeout 1m flock -n held ./job", "completed", false),
        ("test -x job && flock -n free ./broken", "failed", true),
        ("flock -n held true && ./job", "completed", false),
        ("flock -n free false && ./job", "failed", false),
        ("flock -n free true && ./job", "completed", true),
    ]);
}

#[test]
fn a_ping_keeps_its_uuid_and_hides_no_failure() {
    // The `curl` of these lines is a script that does nothing.
    let ping = format!("curl -fsS http://127.0.0.1:1/ping/{UUID}");
    assert_runs(&[
        (&format!("./broken; {ping}/$?"), "failed", true),
        (&format!("./broken && {ping} || {ping}/fail"), "failed", true),
        (&format!("{ping}/start; ./job && {ping}"), "completed", true),
    ]);

    let pinging = format!("./job && curl https://hc-ping.com/{UUID}");
    let imported = import(&Site::new(""), &nightly(&[&format!("./restore {UUID}"), &pinging, &pinging]));
    let uuids: Vec<_> = list(&imported["tasks"]).iter().map(|task| task["uuid"].as_str()).collect();
    assert_eq!(uuids, [None, Some(UUID), None]);
}

#[test]
fn a_task_is_named_after_its_work() {
    let cases = [
        ("/opt/月结.sh", "月结"),
        ("sleep 30 && job", "job"),
        ("cd app && python manage.py clean", "manage-clean"),
        ("cd app && .venv/bin/python3.12 manage.py send_mail >> log 2>&1", "manage-send_mail"),
        ("php -d memory_limit=1G artisan schedule:run", "artisan-schedule-run"),
        ("flock -w 5 /run/lock/a -c 'cd /srv && nice -n 5 ./Sync.sh'", "sync"),
        ("sudo -u postgres timeout 1h pg_dump shop | gzip > shop.gz", "pg_dump"),
        (". ~/.profile; echo start; A=1 npm run digest", "digest"),
        ("if [ -x /usr/bin/rotate ]; then /usr/bin/rotate; fi", "rotate"),
        ("perl -e 'sleep int(rand(60))' && certbot -q renew", "certbot-renew"),
    ];
    let site = Site::new("");
    let crontab = nightly(&cases.map(|(command, _)| command));
    assert_eq!(lines(list(&import(&site, &crontab)["tasks"]), &["name"]), cases.map(|(_, name)| name));
    assert_runs(&[("./月结.sh", "failed", false)]);
}

#[test]
fn lines_that_name_a_user_are_detected_or_refused() {
    let site = Site::new("");
    let first_line = |ran: Ran| ran.exits(0).stdout.lines().next().unwrap().to_owned();
    assert_eq!(first_line(site.feed(&["import", "crontab"], nightly(&["root /opt/sync.sh"]))), "[tasks.sync]");

    site.write("cron.d/app", nightly(&["deploy /opt/sync.sh"]));
    assert_eq!(first_line(site.run(&["import", "crontab", "cron.d/app"])), "[tasks.sync]");
    assert!(site.feed(&["import", "crontab"], site.read("cron.d/app")).exits(2).stderr.contains("--system"));
    assert_eq!(first_line(site.run(&["import", "crontab", "cron.d/app", "--user"])), "[tasks.deploy]");
    assert_eq!(first_line(site.feed(&["import", "crontab"], nightly(&["php /opt/sync.php"]))), "[tasks.sync]");
}

#[test]
fn cron_tz_gets_a_warning() {
    let imported = import(&Site::new(""), "CRON_TZ=Asia/Tokyo\n@daily a\nCRON_TZ=Mars\n@daily b\n");
    assert!(imported["warnings"][0].as_str().unwrap().contains("Debian"));
    assert!(imported["warnings"][1].as_str().unwrap().contains("`Mars` is not a time zone"));
    assert_eq!(imported["tasks"][0]["timezone"], "Asia/Tokyo");
    assert_eq!(imported["tasks"][1]["timezone"], Value::Null);
}

#[test]
fn a_grace_is_written_where_the_default_would_not_suit() {
    let site = Site::new("");
    let crontab = "30 2 * * * a\n*/5 * * * * b\n@daily sleep $((RANDOM \\% 1800)) && c\n* * * * * sleep 45; d\n* * * * * flock -n lock e\n@reboot f\n";
    let imported = import(&site, crontab);
    let graces: Vec<_> = list(&imported["tasks"]).iter().map(|task| task["grace"].as_str()).collect();
    assert_eq!(graces, [Some("1h"), None, Some("1h 30m"), Some("1m 15s"), Some("1h"), None]);
    assert!(site.feed(&["import", "crontab"], crontab).stdout.contains("grace = \"1h\" # It is stale"));
}
