//! The store and a `sql` source, behind the real PgBouncer.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt, process::Command};

use rustix::process::Signal;

use crate::{
    contracts::{POST, exec},
    support::{
        servers::{Database, Spawned, unprivileged},
        site::{LOG_SINK, TASKS_JOB},
        *,
    },
};

struct PgBouncer {
    url: String,
    _server: Spawned,
}

impl PgBouncer {
    /// Starts one whose settings are the defaults, but for its address, its users and `more_settings`.
    fn before(database: &Database, more_settings: &str) -> PgBouncer {
        let address = own_address();
        let upstream = url::Url::parse(&database.url).unwrap();
        let settings = format!(
            "[databases]\npostgres = host={} port={}\n[pgbouncer]\nlisten_addr = {address}\nlisten_port = 16432\n\
             unix_socket_dir =\nauth_type = trust\nauth_file = users.txt\n{more_settings}\n",
            upstream.host_str().unwrap(),
            upstream.port().unwrap()
        );
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o755)).unwrap();
        fs::write(dir.path().join("pgbouncer.ini"), settings).unwrap();
        fs::write(dir.path().join("users.txt"), "\"app\" \"\"\n").unwrap();

        let mut command = Command::new("/usr/sbin/pgbouncer");
        unprivileged(&mut command).current_dir(dir.path()).arg("pgbouncer.ini");
        let server = Spawned::new(&mut command, dir, Signal::KILL);
        wait_until("PgBouncer", || TcpStream::connect((address, 16_432)).is_ok());
        PgBouncer { url: format!("postgres://app@{address}:16432/postgres"), _server: server }
    }
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn the_store_works_behind_pgbouncer_and_transaction_pooling_is_refused_by_name() {
    let database = Database::postgres();
    let pooler = PgBouncer::before(&database, "");
    let hook = Hook::new();
    let site = Site::on(&pooler.url, &format!("{}{TASKS_JOB}[tasks.publish]\nonce = true\n", hook.sink("hook")));
    site.tasks(&["a"], &[]);
    for _ in 0..2 {
        let daemon = site.start();
        exec(&site, "k", POST).exits(0);
        daemon.settles("cron");
        site.run(&["check"]).exits(1);
        daemon.stop();
    }
    hook.expect(&["a opened"]);
    assert_eq!(site.read("posts"), "k\n");

    let sharing = PgBouncer::before(&database, "pool_mode = transaction");
    let refused = Site::on(&sharing.url, LOG_SINK).run(&["run", "--once"]).exits(2);
    assert!(refused.stderr.contains("pool_mode = session"), "{}", refused.stderr);
}

#[test]
#[ignore = "needs PostgreSQL and PgBouncer"]
fn a_sql_source_reads_through_pgbouncer() {
    let database = Database::postgres();
    database.execute("CREATE TABLE backups AS SELECT 'a' AS id, now() - interval '5 hours' AS last_success");
    for settings in ["", "pool_mode = transaction"] {
        let pooler = PgBouncer::before(&database, settings);
        let source = format!("{{ kind = 'sql', url = '{}', query = 'SELECT * FROM backups' }}", pooler.url);
        let site = Site::new(&format!("{LOG_SINK}[jobs.cron]\nkind = 'staleness'\ninterval = '1h'\nsource = {source}"));
        // The second reader gets the server session that the first one left.
        for _ in 0..2 {
            assert_eq!(site.reasons(&[]), ["a stale"], "{settings}: {:?}", site.findings(&[]));
        }
    }
}
