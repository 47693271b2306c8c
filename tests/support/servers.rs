//! Throwaway servers from the system's packages. Each listens on a loopback address of its own.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, TcpStream},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use chrono::{DateTime, Utc};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;
use sqlx::{AnyConnection, Connection};

use super::{RUNTIME, Site, now, own_address, repository, site::Ran, wait_for, wait_until};

/// Databases refuse to run as root.
const NOBODY: u32 = 65_534;

/// A server's process, and its folder. Both go when it is dropped.
pub struct Spawned {
    child: Child,
    pub dir: tempfile::TempDir,
    stop_with: Signal,
}

fn spawn_in(dir: &Path, command: &mut Command) -> Child {
    let log = File::options().create(true).append(true).open(dir.join("server.log")).unwrap();
    command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).process_group(0).spawn().unwrap()
}

impl Spawned {
    pub fn new(command: &mut Command, dir: tempfile::TempDir, stop_with: Signal) -> Spawned {
        Spawned { child: spawn_in(dir.path(), command), dir, stop_with }
    }

    fn stop(&mut self) {
        let _ = (kill_process_group(Pid::from_child(&self.child), self.stop_with), self.child.wait());
    }

    #[allow(dead_code, reason = "the benchmarks use it")]
    pub fn id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Spawned {
    fn drop(&mut self) {
        self.stop();
        if std::thread::panicking() {
            eprintln!(
                "the server's log:\n{}",
                fs::read_to_string(self.dir.path().join("server.log")).unwrap_or_default()
            );
        }
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn unprivileged(command: &mut Command) -> &mut Command {
    if is_root() { command.uid(NOBODY).gid(NOBODY) } else { command }
}

/// The last match of a pattern, which for versions is the newest.
fn installed(pattern: &str) -> Option<PathBuf> {
    glob::glob(pattern).unwrap().flatten().last()
}

/// Writes ca.pem, and cert.pem with key.pem for this address.
pub fn write_certificates(dir: &Path, address: Ipv4Addr) {
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority = rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate =
        rcgen::CertificateParams::new([address.to_string()]).unwrap().signed_by(&key, &authority).unwrap();
    for (name, pem) in [("ca.pem", authority.pem()), ("cert.pem", certificate.pem()), ("key.pem", key.serialize_pem())]
    {
        fs::write(dir.join(name), pem).unwrap();
    }
}

pub struct Database {
    pub url: String,
    pub server: Spawned,
    command: Command,
}

impl Database {
    fn folder(address: Ipv4Addr) -> tempfile::TempDir {
        let dir = tempfile::tempdir().unwrap();
        write_certificates(dir.path(), address);
        fs::set_permissions(dir.path().join("key.pem"), PermissionsExt::from_mode(0o600)).unwrap();
        for path in [dir.path(), &dir.path().join("key.pem")].into_iter().filter(|_| is_root()) {
            std::os::unix::fs::chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
        dir
    }

    fn start(url: String, mut command: Command, dir: tempfile::TempDir, stop_with: Signal) -> Database {
        let database = Database { url, server: Spawned::new(&mut command, dir, stop_with), command };
        database.wait_until_ready();
        database
    }

    fn wait_until_ready(&self) {
        sqlx::any::install_default_drivers();
        wait_until("the database to start", || RUNTIME.block_on(AnyConnection::connect(&self.url)).is_ok());
    }

    /// Stops it with no checkpoint, so that it starts again by recovering.
    pub fn crash_and(&mut self, meanwhile: impl FnOnce()) {
        self.server.stop();
        meanwhile();
        self.server.child = spawn_in(self.server.dir.path(), &mut self.command);
        self.wait_until_ready();
    }

    pub fn postgres() -> Database {
        Database::postgres_with("")
    }

    /// `settings` are lines of postgresql.conf. In them, ADDRESS stands for the server's own address.
    pub fn postgres_with(settings: &str) -> Database {
        let address = own_address();
        let dir = Database::folder(address);
        let program = |name: &str| {
            let mut command =
                Command::new(installed(&format!("/usr/lib/postgresql/*/bin/{name}")).unwrap_or(name.into()));
            unprivileged(&mut command).current_dir(dir.path()).args(["-D", "data"]);
            command
        };
        Ran::of(program("initdb").args([
            "--username=app",
            "--auth=trust",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]))
        .exits(0);
        fs::write(dir.path().join("data/pg_hba.conf"), "host all all 127.0.0.0/8 trust\n").unwrap();
        fs::write(dir.path().join("data/postgresql.auto.conf"), settings.replace("ADDRESS", &address.to_string()))
            .unwrap();
        let mut server = program("postgres");
        server.args([
            "-h",
            &address.to_string(),
            "-p",
            "15432",
            "-k",
            "",
            "-F",
            "-l",
            "--ssl_cert_file=../cert.pem",
            "--ssl_key_file=../key.pem",
        ]);
        Database::start(format!("postgres://app@{address}:15432/postgres"), server, dir, Signal::QUIT)
    }

    pub fn mariadb() -> Database {
        let address = own_address();
        let dir = Database::folder(address);
        let program = |name: &str| {
            let mut command = Command::new(installed(&format!("/usr/*bin/{name}")).unwrap_or(name.into()));
            let folder = dir.path().display();
            unprivileged(&mut command).current_dir(dir.path()).args([
                "--no-defaults",
                &format!("--datadir={folder}/data"),
                &format!("--tmpdir={folder}"),
                "--innodb-log-file-size=4M",
                "--character-set-server=utf8mb4",
            ]);
            command
        };
        Ran::of(&mut program("mariadb-install-db")).exits(0);
        let mut server = program("mariadbd");
        server.args([
            &format!("--bind-address={address}"),
            "--port=13306",
            "--socket=socket",
            "--skip-grant-tables",
            "--skip-name-resolve",
        ]);
        let database = Database::start(format!("mysql://app@{address}:13306/test"), server, dir, Signal::KILL);
        database.execute("ALTER DATABASE test CHARACTER SET utf8mb4");
        database
    }

    /// MariaDB also installs a `mysqld`, so MySQL's is named by `$ROUNDSMAN_TEST_MYSQLD`.
    pub fn mysql() -> Database {
        let mysqld = std::env::var_os("ROUNDSMAN_TEST_MYSQLD").expect("ROUNDSMAN_TEST_MYSQLD names MySQL's mysqld");
        let address = own_address();
        let dir = Database::folder(address);
        let folder = dir.path().display();
        let program = || {
            let mut command = Command::new(&mysqld);
            command.current_dir(dir.path()).args(["--no-defaults", "--innodb-redo-log-capacity=8M"]);
            command.args([format!("--datadir={folder}/data"), format!("--tmpdir={folder}")]);
            // It may be installed where no other user can read it.
            command.args(is_root().then_some("--user=root"));
            command
        };
        Ran::of(program().arg("--initialize-insecure")).exits(0);

        let setup = "CREATE DATABASE test;\nCREATE USER app;\nGRANT ALL ON *.* TO app;\n";
        fs::write(dir.path().join("setup.sql"), setup).unwrap();
        let mut server = program();
        server.args([format!("--bind-address={address}"), format!("--init-file={folder}/setup.sql")]);
        server.args(["--port=13306", "--socket=socket", "--mysqlx=OFF", "--skip-name-resolve"]);
        Database::start(format!("mysql://app@{address}:13306/test"), server, dir, Signal::KILL)
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        RUNTIME
            .block_on(async {
                sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&mut AnyConnection::connect(&self.url).await?).await
            })
            .unwrap();
    }

    #[track_caller]
    pub fn count(&self, sql: &str) -> i64 {
        RUNTIME
            .block_on(async {
                sqlx::query_scalar(sqlx::AssertSqlSafe(sql))
                    .fetch_one(&mut AnyConnection::connect(&self.url).await?)
                    .await
            })
            .unwrap()
    }
}

/// nginx with a bare `proxy_pass`, which adds no header that would tell its requests from local ones.
pub struct Proxy {
    address: Ipv4Addr,
    _server: Spawned,
}

impl Proxy {
    pub fn nginx(location: &str, upstream: &str) -> Proxy {
        let address = own_address();
        let dir = tempfile::tempdir().unwrap();
        let folders =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path temp;"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}} http {{ {} access_log off; \
             server {{ listen {address}:18081; location {location} {{ proxy_pass {upstream}; }} }} }}",
            folders.concat()
        );
        fs::write(dir.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new("/usr/sbin/nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
        let _server = Spawned::new(&mut command, dir, Signal::KILL);
        wait_until("nginx", || TcpStream::connect((address, 18_081)).is_ok());
        Proxy { address, _server }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}:18081{path}", self.address)
    }
}

pub struct Smtp {
    address: Ipv4Addr,
    mode: &'static str,
    pub server: Spawned,
}

impl Smtp {
    pub fn start(mode: &'static str) -> Smtp {
        let (address, dir) = (own_address(), tempfile::tempdir().unwrap());
        write_certificates(dir.path(), address);
        let mut command = Command::new("/usr/bin/python3");
        command.arg(repository("tests/support/smtp_server.py")).arg(dir.path()).args([
            &address.to_string(),
            "12525",
            mode,
        ]);
        let server = Spawned::new(&mut command, dir, Signal::KILL);
        wait_until("the mail server to start", || TcpStream::connect((address, 12_525)).is_ok());
        Smtp { address, mode, server }
    }

    pub fn sink(&self) -> String {
        let login = if self.mode == "none" { "" } else { "username = 'audit'\npassword = 'smtp-pa$word'\n" };
        let (address, mode, ca) = (self.address, self.mode, self.server.dir.path().join("ca.pem"));
        format!(
            "[sinks.mail]\nkind = 'email'\nhost = '{address}'\nport = 12525\ntls = '{mode}'\nca_file = {ca:?}\n{login}from = 'Audit <audit@example.com>'\nto = ['oncall@example.com']\n"
        )
    }

    pub fn refuse(&self, answer: Option<&str>) {
        let file = self.server.dir.path().join("refuse");
        answer.map_or_else(|| fs::remove_file(&file), |answer| fs::write(&file, answer)).unwrap();
    }

    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Value> {
        wait_for("mail", || {
            let mailbox = fs::read_to_string(self.server.dir.path().join("mail.jsonl")).unwrap_or_default();
            Some(mailbox.lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<_>>())
                .filter(|mails| mails.len() >= count)
        })
    }
}

impl Site {
    /// Lets `set_clock` move the program's wall clock, through libfaketime.
    pub fn with_movable_clock(self) -> Site {
        let (library, file) = (
            installed("/usr/lib/*/faketime/libfaketimeMT.so.1").expect("libfaketime is not installed"),
            self.path("clock"),
        );
        self.write("clock", "+0");
        let site = self.with_env("LD_PRELOAD", library.display()).with_env("FAKETIME_TIMESTAMP_FILE", file.display());
        site.with_env("FAKETIME_NO_CACHE", 1).with_env("FAKETIME_DONT_FAKE_MONOTONIC", 1).with_env("NO_FAKE_STAT", 1)
    }

    /// The clock runs on from there.
    pub fn set_clock(&self, time: DateTime<Utc>) {
        self.write("clock", format!("{:+}", (time - now()).num_seconds() + 1));
    }
}
