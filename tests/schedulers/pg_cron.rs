use rustix::process::{Pid, Signal, kill_process};

use crate::support::{
    scheduler::{Audit, Scheduler},
    servers::Database,
};

/// The server's zone is not GMT, in which pg_cron reads its schedules.
const SETTINGS: &str = "shared_preload_libraries = 'pg_cron'
cron.database_name = 'postgres'
cron.host = 'ADDRESS'
timezone = 'Asia/Shanghai'";

struct PgCron {
    database: Database,
    stopped_launcher: Option<Pid>,
}

impl Scheduler for PgCron {
    fn break_tasks(&mut self) {
        self.database.execute(
            "UPDATE control SET divisor = 0, seconds = 3600;
             SELECT cron.alter_job(jobid, active := false) FROM cron.job WHERE jobname = 'paused'",
        );
    }

    fn stop(&mut self) {
        let launcher = "SELECT pid::bigint FROM pg_stat_activity WHERE backend_type = 'pg_cron launcher'";
        let launcher = Pid::from_raw(self.database.count(launcher) as i32).unwrap();
        kill_process(launcher, Signal::STOP).unwrap();
        self.stopped_launcher = Some(launcher);
    }

    fn start_again(&mut self) {
        if let Some(launcher) = self.stopped_launcher.take() {
            kill_process(launcher, Signal::CONT).unwrap();
        }
    }
}

/// The server cannot shut down while its launcher is stopped.
impl Drop for PgCron {
    fn drop(&mut self) {
        self.start_again();
    }
}

#[test]
#[ignore = "needs PostgreSQL with pg_cron"]
fn pg_cron() {
    let database = Database::postgres_with(SETTINGS);
    let source = format!("{{ url = '{}' }}", database.url.replace("app@", "auditor@"));
    let audit = Audit::new("pg_cron", &source, "20s");

    audit.assert_blind("role \"auditor\" does not exist");
    database.execute("CREATE ROLE auditor LOGIN");
    audit.assert_blind("cron.job_run_details\" does not exist");
    database.execute(
        "CREATE EXTENSION pg_cron;
         CREATE TABLE control AS SELECT 1 AS divisor, 0 AS seconds;
         SELECT cron.schedule('steady', '* * * * *', 'SELECT 1');
         SELECT cron.schedule('failing', '* * * * *', 'SELECT 1 / divisor FROM control');
         SELECT cron.schedule('hanging', '* * * * *', 'SELECT pg_sleep(seconds) FROM control');
         SELECT cron.schedule('paused', '* * * * *', 'SELECT 1');
         SELECT cron.schedule('0 3 1 1 *', 'SELECT 1')",
    );
    audit.assert_blind("permission denied for schema cron");
    database.execute("GRANT USAGE ON SCHEMA cron TO auditor");
    audit.assert_blind("ALTER ROLE auditor BYPASSRLS");
    database.execute("ALTER ROLE auditor BYPASSRLS");
    audit.assert_blind("GRANT pg_read_all_settings TO auditor");
    database.execute("GRANT pg_read_all_settings TO auditor");

    let mut pg_cron = PgCron { database, stopped_launcher: None };
    audit.play(&mut pg_cron, "");
    assert!(audit.found("failing", "/summary").contains("division by zero"));
    assert!(audit.found("job 5", "/details/expected_at").ends_with("-01-01T03:00:00Z"));
}

#[test]
#[ignore = "needs PostgreSQL with pg_cron"]
fn pg_cron_that_records_no_runs_is_unknown() {
    let database = Database::postgres_with(&format!("{SETTINGS}\ncron.log_run = off"));
    database.execute(
        "CREATE EXTENSION pg_cron;
         CREATE ROLE auditor LOGIN BYPASSRLS IN ROLE pg_read_all_settings;
         GRANT USAGE ON SCHEMA cron TO auditor",
    );
    let source = format!("{{ url = '{}' }}", database.url.replace("app@", "auditor@"));
    Audit::new("pg_cron", &source, "20s").assert_blind("cron.log_run is off");
}
