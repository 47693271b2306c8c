use std::{fs, net::Ipv4Addr, process::Command};

use crate::support::{
    own_address, repository,
    scheduler::{Audit, Scheduler, isolated, program_in, serve, wait_long},
    servers::{Database, Spawned},
    site::Ran,
    sorted,
};

struct Airflow {
    home: tempfile::TempDir,
    /// The metadata database, as SQLAlchemy spells it.
    connection: String,
    api_address: Ipv4Addr,
    scheduler: Option<Spawned>,
}

impl Airflow {
    fn command(&self, args: &[&str]) -> Command {
        let mut command = isolated(program_in("ROUNDSMAN_TEST_AIRFLOW", "airflow"), self.home.path());
        let api_url = format!("http://{}:18080", self.api_address);
        command.args(args).env("AIRFLOW_HOME", self.home.path()).envs([
            ("AIRFLOW__DATABASE__SQL_ALCHEMY_CONN", self.connection.as_str()),
            ("AIRFLOW__API__BASE_URL", &api_url),
            ("AIRFLOW__CORE__EXECUTION_API_SERVER_URL", &format!("{api_url}/execution/")),
            ("AIRFLOW__CORE__LOAD_EXAMPLES", "false"),
            ("AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION", "false"),
            ("AIRFLOW__CORE__PARALLELISM", "6"),
            ("AIRFLOW__API_AUTH__JWT_SECRET", &"for a test ".repeat(8)),
        ]);
        command
    }

    fn run(&self, args: &[&str]) {
        Ran::of(&mut self.command(args)).exits(0);
    }
}

impl Scheduler for Airflow {
    fn break_tasks(&mut self) {
        fs::write(self.home.path().join("broken"), "").unwrap();
        self.run(&["dags", "pause", "paused"]);
    }

    fn stop(&mut self) {
        self.scheduler = None;
    }

    fn start_again(&mut self) {
        self.scheduler = Some(serve(&mut self.command(&["scheduler", "--skip-serve-logs"])));
    }
}

fn audit_airflow_on(database: Option<Database>) {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("dags")).unwrap();
    let dag_file = home.path().join("dags/dags.py");
    fs::copy(repository("tests/schedulers/airflow_dags.py"), &dag_file).unwrap();

    let sqlite_url = format!("sqlite:///{}/airflow.db", home.path().display());
    let url = database.as_ref().map_or(sqlite_url, |database| database.url.clone());
    let connection = url.replace("postgres://", "postgresql+psycopg2://").replace("mysql://", "mysql+mysqldb://");
    // The job is given Airflow's own connection string, as a user would copy it.
    let audit = Audit::new("airflow", &format!("{{ url = '{connection}' }}"), "45s");
    audit.assert_blind("of Airflow 3");

    let mut airflow = Airflow { home, connection, api_address: own_address(), scheduler: None };
    airflow.run(&["db", "migrate"]);
    let address = airflow.api_address.to_string();
    let _api = serve(&mut airflow.command(&["api-server", "--apps=execution", "--host", &address, "--port=18080"]));
    let _processor = serve(&mut airflow.command(&["dag-processor"]));
    airflow.start_again();
    audit.play(&mut airflow, "");

    // 09:00 in Shanghai. The DAGs that no clock starts, and the one whose only run has succeeded, are not audited.
    // The one whose only run has failed has an hour from when that was queued, though its `start_date` is long past.
    assert!(audit.found("daily", "/details/expected_at").ends_with("T01:00:00Z"));
    assert_eq!(
        sorted(audit.site.reasons(&["late"])),
        [
            "(scheduler) on_time",
            "daily on_time",
            "failing stale",
            "future not_due",
            "hanging on_time",
            "once_failing not_due",
            "steady on_time",
            "twice_daily on_time"
        ]
    );

    fs::write(dag_file, "from airflow.sdk import DAG\nraise RuntimeError('broken on purpose')").unwrap();
    wait_long("the import error", || audit.found("daily", "/reason") == "auto_disabled");
}

#[test]
#[ignore = "needs Airflow"]
fn airflow_on_sqlite() {
    audit_airflow_on(None);
}

#[test]
#[ignore = "needs Airflow and PostgreSQL"]
fn airflow_on_postgres() {
    audit_airflow_on(Some(Database::postgres()));
}

#[test]
#[ignore = "needs Airflow and MySQL"]
fn airflow_on_mysql() {
    audit_airflow_on(Some(Database::mysql()));
}
