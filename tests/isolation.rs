//! One target that hangs or is crowded must not hurt the others.

use std::{
    ffi::CString,
    fs::{self, File},
    io,
    net::TcpListener,
    os::{
        fd::AsRawFd,
        unix::{fs::symlink, process::CommandExt},
    },
    path::Path,
    process::Command,
    ptr,
    time::Duration,
};

use rustix::process::{Resource, Rlimit, setrlimit};

use crate::support::{
    servers::Database,
    site::{LOG_SINK, Ran, TASKS_JOB},
    *,
};

/// Returns jobs named `PREFIX0`, `PREFIX1` and so on, with the keys that `keys` gives for each number.
fn jobs(prefix: &str, count: usize, keys: impl Fn(usize) -> String) -> String {
    (0..count).map(|number| format!("[jobs.{prefix}{number}]\n{}\n", keys(number))).collect()
}

/// Returns the keys of a job that passes if its probe gives a row.
fn expect_rows(probe: &str) -> String {
    format!("kind = 'expect'\nexpect = 'result.rows | length > 0'\nprobe = {{ {probe} }}")
}

/// Returns the keys of a job that lists the rows of a query, and passes for each.
fn list_rows(url: &str, query: &str, source_keys: &str) -> String {
    let source = format!("kind = 'sql', url = '{url}', query = '''{query}''', {source_keys}");
    format!(
        "kind = 'expect'\nexpect = 'item.id == 1'\nsource = {{ {source} }}\nprobe = {{ kind = 'inline', items = [] }}"
    )
}

/// Returns the keys of a job that passes if its command succeeds.
fn expect_success(command: &str) -> String {
    format!("kind = 'expect'\nexpect = 'result.exit_code == 0'\nprobe = {{ kind = 'command', {command} }}")
}

/// Counts the jobs with this prefix whose last run had nothing but this verdict.
fn count(daemon: &Daemon<'_>, prefix: &str, verdict: &str) -> usize {
    let has_only_verdict =
        |job: &Value| ["pass", "fail", "unknown"].iter().all(|&key| (job[key] != 0) == (key == verdict));
    let status = daemon.status();
    let named = list(&status["jobs"]).iter().filter(|job| job["name"].as_str().unwrap().starts_with(prefix));
    named.filter(|job| has_only_verdict(job)).count()
}

/// Counts the daemon's threads that wait in the kernel function of this name.
fn threads_waiting_in(daemon: &Daemon<'_>, function: &str) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", daemon.id())).unwrap().flatten();
    threads
        .filter(|thread| fs::read_to_string(thread.path().join("wchan")).is_ok_and(|name| name.contains(function)))
        .count()
}

fn threads(daemon: &Daemon<'_>) -> usize {
    fs::read_dir(format!("/proc/{}/task", daemon.id())).unwrap().count()
}

/// Runs every job once, in a process that may have no more than 256 files open.
fn run_once_with_few_files(site: &Site) -> Ran {
    let mut command = site.command(&["run", "--once"]);
    let limit = Rlimit { current: Some(256), maximum: Some(256) };
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::Nofile, limit)?)) };
    Ran::of(&mut command)
}

#[test]
fn with_few_open_files_commands_requests_and_queries_take_turns() {
    let hook = Hook::new();
    let servers: Vec<Server> = (0..8).map(|_| Server::new(|_| Reply::new(200, "here"))).collect();
    let commands = jobs("command", 400, |number| expect_success(&format!("argv = ['sleep', '0.2{number}']")));
    let requests = jobs("request", 400, |number| {
        format!(
            "kind = 'expect'\nexpect = 'result.status == 200'\nprobe = {{ kind = 'http', url = '{}' }}",
            servers[number % 8].url("/")
        )
    });
    let queries = jobs("query", 200, |number| list_rows(&format!("sqlite:{}.db", number % 40), "SELECT 1 AS id", ""));
    let site = Site::new(&format!("{}{commands}{requests}{queries}", hook.sink("hook")));
    for number in 0..40 {
        site.sqlite(&format!("{number}.db")).execute("CREATE TABLE t (n)");
    }

    run_once_with_few_files(&site).exits(0);
    assert_eq!(hook.events(), [""; 0]);
}

#[test]
fn waiting_for_a_turn_counts_against_no_timeout() {
    // Ten of these run at once, so the last ones wait for twice their `timeout`.
    let sleep = expect_success("argv = ['sleep', '1'], timeout = '4s'");
    let sleepers = jobs("sleep", 90, |_| format!("timeout = '4s'\n{sleep}"));
    let site = Site::new(&format!("{LOG_SINK}{sleepers}"));
    run_once_with_few_files(&site).exits(0);
}

#[test]
fn jobs_on_a_database_that_hangs_go_blind_together_and_cost_another_job_no_run() {
    // The kernel completes each connection, and nobody ever answers.
    let listener = TcpListener::bind((own_address(), 0)).unwrap();
    let url = format!("postgres://audit@{}/app", listener.local_addr().unwrap());
    // In rounds of eight, the last of them would be reached after three minutes.
    let hanging = jobs("hanging", 300, |_| list_rows(&url, "SELECT 1 AS id", "timeout = '5s'"));
    let healthy = format!("[jobs.healthy]\nschedule = '1s'\n{}\n", list_rows("sqlite:app.db", "SELECT 1 AS id", ""));
    let site = Site::new(&format!("{LOG_SINK}{hanging}{healthy}"));
    site.sqlite("app.db").execute("CREATE TABLE t (n)");

    let daemon = site.start();
    daemon.runs("healthy", 3);
    assert!(count(&daemon, "hanging", "unknown") < 300, "the healthy job had to wait for the others");
    wait_until("all jobs on the database to be blind", || count(&daemon, "hanging", "unknown") == 300);
    assert_eq!(count(&daemon, "healthy", "pass"), 1);
    daemon.stop();
}

#[test]
fn a_read_that_still_hangs_is_not_started_again_and_recovers() {
    let query = |file: &str| format!("schedule = '1s'\n{}", list_rows(file, "SELECT 1 AS id FROM t", "timeout = '1s'"));
    let hanging = jobs("hanging", 10, |number| query(&format!("sqlite:{number}.db")));
    let site = Site::new(&format!("{LOG_SINK}{hanging}{TASKS_JOB}"));
    site.tasks(&[] as &[&str], &["a"]);
    let journals: Vec<_> = (0..10).map(|number| site.path(&format!("{number}.db-journal"))).collect();
    for (number, journal) in journals.iter().enumerate() {
        site.sqlite(&format!("{number}.db")).execute("CREATE TABLE t (n); INSERT INTO t VALUES (1)");
        // SQLite opens a journal that it finds, and opening a pipe waits for a writer.
        Ran::of(Command::new("mkfifo").arg(journal)).exits(0);
    }
    assert_eq!(site.reasons(&["hanging0"]), ["- source_error"]);

    let daemon = site.start();
    wait_until("the jobs to be blind", || count(&daemon, "hanging", "unknown") == 10);
    wait_until("a read to be refused", || daemon.page("/jobs/hanging9").body.contains("was not started"));
    daemon.runs("hanging0", 6);
    // Each read that hangs keeps our thread and the driver's. A new read for each run would make more than 120.
    assert!(threads(&daemon) < 70, "{} threads", threads(&daemon));
    assert_eq!(count(&daemon, "cron", "pass"), 1);

    for journal in &journals {
        let moved = journal.with_extension("pipe");
        fs::rename(journal, &moved).unwrap();
        File::options().read(true).write(true).open(moved).unwrap();
    }
    wait_until("the jobs to recover", || count(&daemon, "hanging", "pass") == 10);
}

/// A FUSE mount that nobody serves, so that every call on it hangs.
struct HungMount {
    point: CString,
    /// Closing this ends the calls that hang.
    _device: File,
}

#[track_caller]
fn succeeded(returned: libc::c_int) {
    assert_eq!(returned, 0, "{}", io::Error::last_os_error());
}

impl HungMount {
    /// Runs a test on a thread whose mounts only it and its children see, and which end with them.
    fn in_private_namespace(test: fn()) {
        let thread = std::thread::spawn(move || {
            // SAFETY: the path is a C string, and the other pointers may be null.
            unsafe {
                succeeded(libc::unshare(libc::CLONE_NEWNS));
                succeeded(libc::mount(
                    ptr::null(),
                    c"/".as_ptr(),
                    ptr::null(),
                    libc::MS_REC | libc::MS_PRIVATE,
                    ptr::null(),
                ));
            }
            test();
        });
        thread.join().unwrap();
    }

    fn over(folder: &Path) -> HungMount {
        let device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        let point = CString::new(folder.to_str().unwrap()).unwrap();
        let options = CString::new(format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd())).unwrap();
        // SAFETY: all four pointers are C strings.
        succeeded(unsafe {
            libc::mount(c"hung".as_ptr(), point.as_ptr(), c"fuse".as_ptr(), 0, options.as_ptr().cast())
        });
        HungMount { point, _device: device }
    }
}

impl Drop for HungMount {
    fn drop(&mut self) {
        // SAFETY: the path is a C string.
        unsafe { libc::umount2(self.point.as_ptr(), libc::MNT_DETACH) };
    }
}

/// Returns a job of each kind that can touch the folder `disks/nas`, directly, by a link or by a glob.
fn jobs_on_the_mount() -> Vec<String> {
    let files = |path: &str| expect_rows(&format!("kind = 'files', path = '{path}', timeout = '1s'"));
    let command = |keys: &str| expect_success(&format!("timeout = '1s', {keys}"));
    let mut keys: Vec<String> = (0..60).map(|number| files(&format!("disks/nas/[a{number}]*"))).collect();
    keys.extend([
        files("link/*"),
        files("disks/*/a.txt"),
        files("links/*/a.txt"),
        list_rows("sqlite:disks/nas/app.db", "SELECT 1 AS id", "timeout = '1s'"),
        command("argv = ['disks/nas/tool']"),
        command("argv = ['true'], cwd = 'disks/nas'"),
        "kind = 'expect'\nexpect = 'result.text | length > 0'\nprobe = { kind = 'file', path = 'link/a.txt', timeout = '1s' }"
            .into(),
    ]);
    keys
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn a_mount_that_hangs_blinds_only_its_own_jobs_until_it_is_back() {
    HungMount::in_private_namespace(|| {
        let hook = Hook::new();
        let keys = jobs_on_the_mount();
        let mounted = jobs("nas", keys.len(), |number| format!("schedule = '4s'\n{}", keys[number]));
        let config = format!("{}{mounted}{TASKS_JOB}", hook.sink("hook"));
        let site = Site::new(&config);
        site.tasks(&[] as &[&str], &["a"]);
        site.write("disks/nas/a.txt", "text");
        site.write("links/.keep", "");
        site.script("disks/nas/tool", "true");
        site.sqlite("disks/nas/app.db").execute("CREATE TABLE t (n)");
        symlink("disks/nas", site.path("link")).unwrap();
        symlink("../link", site.path("links/nas")).unwrap();

        let mount = HungMount::over(&site.path("disks/nas"));
        assert_eq!(site.findings(&["nas0"])[0]["verdict"], "unknown");
        let daemon = site.start();
        wait_until("the mount's jobs to be blind", || count(&daemon, "nas", "unknown") == keys.len());
        daemon.runs("nas0", 2);
        assert_eq!(threads_waiting_in(&daemon, "fuse"), 32);

        site.tasks(&["a"], &[]);
        wait_until("the healthy job's alert", || hook.alerts().iter().any(|alert| alert["subject"] == "a"));
        site.configure(&format!("{config}{}", TASKS_JOB.replace("cron", "added")));
        daemon.reload();
        daemon.runs("added", 1);

        drop(mount);
        wait_until("the mount's jobs to recover", || count(&daemon, "nas", "pass") == keys.len());
    });
}

#[test]
#[ignore = "needs root and /dev/fuse"]
fn logs_transcripts_and_checks_on_a_mount_that_hangs_are_unknown_and_hold_up_nothing() {
    HungMount::in_private_namespace(|| {
        let site = Site::new(&format!(
            "{LOG_SINK}[jobs.work]\nkind = 'stuck'\nschedule = '3s'\nsource = {{ kind = 'file', path = 'work.json', timeout = '1s' }}\n\
             [jobs.agents]\nkind = 'promises'\nsource = {{ kind = 'transcripts', path = 'nas/chats', timeout = '1s' }}\n\
             [jobs.claw]\nkind = 'staleness'\nsource = {{ kind = 'openclaw', path = 'nas/claw', timeout = '1s' }}\n\
             [tasks.backup]\nbefore = [{{ probe = {{ kind = 'file', path = 'nas/ready', timeout = '1s' }}, expect = 'result.exists' }}]\n"
        ));
        let work = |id: &str, log: &str| json!({ "id": id, "started_at": minutes_ago(60), "log": log });
        let items = json!([work("hung", "nas/a.log"), work("moving", "new.log"), work("silent", "old.log")]);
        site.write("work.json", items.to_string());
        site.write("new.log", "");
        site.write("nas/.keep", "");
        let long_ago = std::time::SystemTime::from(now()) - Duration::from_secs(3000);
        File::create(site.path("old.log")).unwrap().set_modified(long_ago).unwrap();

        let _mount = HungMount::over(&site.path("nas"));
        assert_eq!(sorted(site.reasons(&["work"])), ["hung bad_item", "moving moving", "silent silent"]);
        let daemon = site.start();
        site.run(&["ack", &daemon.incident("silent")]).exits(0);
        wait_until("both folders to be unknown", || {
            count(&daemon, "agents", "unknown") + count(&daemon, "claw", "unknown") == 2
        });

        assert_ne!(site.run(&["exec", "backup", "--", "touch", "ran"]).code, 0);
        assert!(!site.path("ran").exists());
        daemon.stop();
    });
}

/// A query that takes this many seconds, and gives the id 1 only if no more than `limit` queries are running.
fn crowd_query(seconds: f64, limit: usize) -> String {
    format!(
        "SELECT (count(*) <= {limit})::int AS id, pg_sleep({seconds})::text AS slept FROM pg_stat_activity \
         WHERE usename = current_user AND wait_event = 'PgSleep' "
    )
}

/// Returns the URL of a new account that may have this many connections.
fn limited_account(database: &Database, connections: usize) -> String {
    database.execute(&format!("CREATE ROLE audit LOGIN PASSWORD 'audit' CONNECTION LIMIT {connections}"));
    format!("postgres://audit:audit@{}", database.url.split_once('@').unwrap().1)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn jobs_that_are_due_together_share_eight_connections() {
    let database = Database::postgres();
    // The two spare ones are for sessions that have been closed, but whose process has not ended yet.
    let url = limited_account(&database, 10);
    let hook = Hook::new();
    let sources =
        jobs("source", 120, |_| format!("timeout = '5s'\n{}", list_rows(&url, &crowd_query(0.5, 7), "timeout = '5s'")));
    // These keep their connections idle between their probes.
    let probes = jobs("probe", 20, |_| {
        let probe = format!("kind = 'sql', url = '{url}', query = 'SELECT $1::text', params = ['item.id']");
        format!("rate = 1\nsource = {{ kind = 'inline', items = ['a', 'b', 'c'] }}\n{}", expect_rows(&probe))
    });
    let site = Site::new(&format!("{}{sources}{probes}", hook.sink("hook")));
    site.run(&["run", "--once"]).exits(0);
    assert_eq!(hook.events(), [""; 0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn slots_that_are_skipped_while_waiting_for_a_connection_raise_no_alert() {
    let database = Database::postgres();
    let url = limited_account(&database, 4);
    let hook = Hook::new();
    let query = list_rows(&url, &crowd_query(0.2, 1), "max_connections = 2");
    let site = Site::new(&format!("{}{}", hook.sink("hook"), jobs("job", 40, |_| format!("schedule = '2s'\n{query}"))));

    let daemon = site.start();
    daemon.runs("job0", 5);
    daemon.drains();
    assert_eq!(count(&daemon, "job", "pass"), 40);
    assert_eq!(hook.events(), [""; 0]);
}
