//! A temporary installation, and the program running in it.

use std::{
    cell::RefCell,
    fs::{self, File},
    io::Write,
    net::SocketAddr,
    path::PathBuf,
    process::{Child, Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sqlx::{AnyConnection, ConnectOptions, Connection, SqliteConnection, sqlite::SqliteConnectOptions};

use super::{RUNTIME, http, lines, list, minutes_ago, own_address, servers::Database, wait_for, wait_until};

pub const ADMIN: &str = "admin-token-for-tests";
pub const READER: &str = "read-token-for-tests";
pub const REPORTER: &str = "report-token-for-tests";
pub const LOG_SINK: &str = "[sinks.log]\nkind = 'log'\n";

/// A staleness job over the file that `Site::tasks` writes.
pub const TASKS_JOB: &str = "[jobs.cron]\nkind = 'staleness'\nschedule = '1s'\ninterval = '1h'\nsource = { kind = 'file', path = 'tasks.json' }\n";

thread_local! {
    /// While one is set, each new site of this thread gets a database in it, and no SQLite store.
    pub static POSTGRES: RefCell<Option<Database>> = const { RefCell::new(None) };
}

pub struct Site {
    dir: tempfile::TempDir,
    store: String,
    pub address: SocketAddr,
    pub env: Vec<(String, String)>,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Ran {
        let output = command.output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ran { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, code, "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}\n{}", self.stdout, self.stderr))
    }
}

impl Site {
    pub fn new(config: &str) -> Site {
        let own_database = |server: &Database| {
            let name = format!("site{}", fastrand::u64(..));
            server.execute(&format!("CREATE DATABASE {name}"));
            server.url.replace("15432/postgres", &format!("15432/{name}"))
        };
        Site::on(
            &POSTGRES
                .with_borrow(|server| server.as_ref().map(own_database))
                .unwrap_or("sqlite:state/roundsman.db".into()),
            config,
        )
    }

    pub fn on(store: &str, config: &str) -> Site {
        let site = Site {
            dir: tempfile::tempdir().unwrap(),
            store: store.into(),
            address: (own_address(), 18_787).into(),
            env: Vec::new(),
        };
        site.configure(config);
        site
    }

    /// Adds the store and, unless they are there, a `[server]` and leave to probe the tests' servers on loopback.
    pub fn configure(&self, config: &str) {
        let zone = if config.starts_with("timezone") { "" } else { "timezone = 'UTC'\n" };
        let loopback = if config.contains("allow_private") { "" } else { "allow_private = '127.0.0.0/8'\n" };
        let server = format!(
            "[server]\nlisten = '{}'\npublic_url = '{}'\nadmin_token = '{ADMIN}'\nread_token = '{READER}'\nreport_token = '{REPORTER}'",
            self.address,
            self.url("")
        );
        self.write(
            "roundsman.toml",
            format!(
                "store = '{}'\n{zone}{loopback}{config}\n{}",
                self.store,
                if config.contains("[server]") { "" } else { &server }
            ),
        );
    }

    pub fn with_env(mut self, name: &str, value: impl ToString) -> Site {
        self.env.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// In one step, so that a run never sees half of it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(".draft"), contents).unwrap();
        fs::rename(self.path(".draft"), self.path(name)).unwrap();
    }

    /// Written by a shell: a file that this process has open for writing cannot be run by a sibling test's child.
    pub fn script(&self, name: &str, body: &str) {
        let script = "mkdir -p \"$(dirname \"$0\")\" && cat > \"$0\" && chmod +x \"$0\"";
        let mut writer =
            Command::new("sh").args(["-c", script]).arg(self.path(name)).stdin(Stdio::piped()).spawn().unwrap();
        writeln!(writer.stdin.take().unwrap(), "#!/bin/sh\n{body}").unwrap();
        assert!(writer.wait().unwrap().success());
    }

    pub fn append(&self, name: &str, contents: impl AsRef<[u8]>) {
        File::options().append(true).open(self.path(name)).unwrap().write_all(contents.as_ref()).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Writes the tasks of `TASKS_JOB`.
    pub fn tasks<S: AsRef<str>>(&self, stale: &[S], fresh: &[&str]) {
        let task = |id: &str, minutes| json!({ "id": id, "last_success": minutes_ago(minutes) });
        let tasks: Value =
            stale.iter().map(|id| task(id.as_ref(), 200)).chain(fresh.iter().map(|id| task(id, 1))).collect();
        self.write("tasks.json", tasks.to_string());
    }

    pub fn sqlite(&self, name: &str) -> Sqlite {
        let options = SqliteConnectOptions::new().filename(self.path(name)).create_if_missing(true);
        Sqlite(Some(RUNTIME.block_on(options.connect()).unwrap()))
    }

    /// As another program might, for a backup.
    pub fn with_store_locked(&self, meanwhile: impl FnOnce()) {
        let (url, lock) = match self.store.strip_prefix("sqlite:") {
            Some(file) => (format!("sqlite:{}", self.path(file).display()), "BEGIN IMMEDIATE"),
            None => (self.store.clone(), "BEGIN; LOCK TABLE jobs, subjects, deliveries IN EXCLUSIVE MODE"),
        };
        sqlx::any::install_default_drivers();
        let intruder = wait_for("the lock", || {
            let mut intruder = RUNTIME.block_on(AnyConnection::connect(&url)).ok()?;
            RUNTIME.block_on(sqlx::raw_sql(lock).execute(&mut intruder)).ok().map(|_| intruder)
        });
        meanwhile();
        RUNTIME.block_on(intruder.close()).unwrap();
    }

    /// With a home of its own, and nothing of this process's environment but `PATH`.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_roundsman"));
        command.args(args).env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.path("home"));
        command.env("ROUNDSMAN_CONFIG", self.path("roundsman.toml")).envs(self.env.iter().cloned());
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command
    }

    pub fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ran {
        self.write(".input", input);
        Ran::of(self.command(args).stdin(File::open(self.path(".input")).unwrap()))
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// A sign-in link.
    #[track_caller]
    pub fn link(&self) -> String {
        self.run(&["open"]).exits(0).stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn findings(&self, args: &[&str]) -> Vec<Value> {
        let report = self.run(&[&["check", "--json"], args].concat()).json();
        report["findings"].as_array().unwrap_or_else(|| panic!("{report}")).clone()
    }

    /// Each finding as `subject reason`.
    #[track_caller]
    pub fn reasons(&self, args: &[&str]) -> Vec<String> {
        lines(&self.findings(args), &["subject", "reason"])
    }

    /// Starts the daemon, and does not wait for it to be ready.
    pub fn spawn_with(&self, args: &[&str]) -> Daemon<'_> {
        let log = |name| File::options().create(true).append(true).open(self.path(name)).unwrap();
        self.spawn_command(self.command(args).stdout(log("stdout.log")).stderr(log("stderr.log")))
    }

    /// Starts a daemon from a `Site::command` that the test has adjusted, such as with pipes of its own.
    pub fn spawn_command(&self, command: &mut Command) -> Daemon<'_> {
        Daemon { site: self, child: command.spawn().unwrap() }
    }

    pub fn start(&self) -> Daemon<'_> {
        self.start_with(&["run"])
    }

    pub fn start_with(&self, args: &[&str]) -> Daemon<'_> {
        let starts = || self.read("stderr.log").matches("status page at").count();
        let before = starts();
        let mut daemon = self.spawn_with(args);
        wait_until("the daemon to start", || {
            assert!(daemon.is_running(), "the daemon exited");
            starts() > before
        });
        daemon
    }
}

pub struct Sqlite(Option<SqliteConnection>);

impl Sqlite {
    #[track_caller]
    pub fn execute(&mut self, sql: &str) {
        RUNTIME.block_on(sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(self.0.as_mut().unwrap())).unwrap();
    }

    pub fn count(&mut self, sql: &str) -> i64 {
        RUNTIME.block_on(sqlx::query_scalar(sqlx::AssertSqlSafe(sql)).fetch_one(self.0.as_mut().unwrap())).unwrap()
    }
}

impl Drop for Sqlite {
    fn drop(&mut self) {
        let _ = RUNTIME.block_on(self.0.take().unwrap().close());
    }
}

/// Killed with SIGKILL when dropped.
pub struct Daemon<'a> {
    site: &'a Site,
    child: Child,
}

pub fn signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_child(child), signal).unwrap();
}

/// `VmRSS` or `VmHWM`.
pub fn memory_kib(process: u32, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    status.split(&format!("{name}:")).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

impl Daemon<'_> {
    pub fn api(&self, method: &str, path: &str, body: &str) -> http::Fetched {
        http::fetch(
            method,
            &self.site.url(&format!("/api/v1/{path}")),
            &[("authorization", &format!("Bearer {ADMIN}"))],
            body,
        )
    }

    /// Fetches it with the read token, whether that is configured or generated.
    pub fn page(&self, path: &str) -> http::Fetched {
        let generated = self.site.read("state/read-token");
        let token = if generated.is_empty() { READER } else { generated.trim() };
        http::fetch("GET", &self.site.url(path), &[("authorization", &format!("Bearer {token}"))], "")
    }

    pub fn status(&self) -> Value {
        serde_json::from_str(&self.page("/api/v1/status").body).unwrap()
    }

    pub fn entry(&self, group: &str, name: &str) -> Value {
        list(&self.status()[group]).iter().find(|entry| entry["name"] == name).cloned().unwrap_or_default()
    }

    /// The id of the subject's incident, once it is open.
    #[track_caller]
    pub fn incident(&self, subject: &str) -> String {
        wait_for("an incident", || {
            Some(
                list(&self.status()["incidents"]).iter().find(|incident| incident["subject"] == subject)?["id"]
                    .as_str()?
                    .to_owned(),
            )
        })
    }

    /// Waits until a job has run this many more times.
    #[track_caller]
    pub fn runs(&self, job: &str, count: usize) {
        let mut seen = vec![self.entry("jobs", job)["last_run"].clone()];
        wait_until("more runs", || {
            seen.push(self.entry("jobs", job)["last_run"].clone());
            seen.dedup();
            seen.len() > count
        });
    }

    #[track_caller]
    pub fn drains(&self) {
        wait_until("the outbox to drain", || list(&self.status()["sinks"]).iter().all(|sink| sink["pending"] == 0));
    }

    /// After this, whatever was going to be sent about the job's present state has been.
    #[track_caller]
    pub fn settles(&self, job: &str) {
        self.runs(job, 2);
        self.drains();
    }

    #[track_caller]
    pub fn reload(&self) {
        let outcomes =
            || ["reloaded:", "reload rejected"].map(|words| self.site.read("stderr.log").matches(words).count());
        let before = outcomes();
        signal(&self.child, Signal::HUP);
        wait_until("the reload", || outcomes() != before);
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    pub fn signal(&self, which: Signal) {
        signal(&self.child, which);
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn memory_mib(&self, name: &str) -> u64 {
        memory_kib(self.id(), name) / 1024
    }

    #[track_caller]
    pub fn stop(mut self) {
        signal(&self.child, Signal::TERM);
        assert_eq!(self.child.wait().unwrap().code(), Some(0));
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
        if std::thread::panicking() {
            eprintln!("the daemon's log:\n{}", self.site.read("stderr.log"));
        }
    }
}
