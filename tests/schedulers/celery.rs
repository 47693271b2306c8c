use std::{fs, process::Command};

use chrono::{DateTime, Datelike, Timelike, Weekday};

use crate::support::{
    own_address, repository,
    scheduler::{Audit, Scheduler, isolated, program_in, serve, wait_long},
    servers::{Database, Spawned},
    site::Ran,
};

struct Celery {
    home: tempfile::TempDir,
    database_url: String,
    broker_url: String,
    beat: Option<Spawned>,
}

impl Celery {
    fn command(&self, program: &str) -> Command {
        let mut command = isolated(program_in("ROUNDSMAN_TEST_CELERY", program), self.home.path());
        command.env("DATABASE_URL", &self.database_url).env("BROKER_URL", &self.broker_url);
        command
    }

    fn manage(&self, args: &[&str]) {
        Ran::of(self.command("python").arg("celery_app.py").args(args)).exits(0);
    }

    fn worker(&self) -> Command {
        let mut command = self.command("celery");
        command.args(["--app=celery_app", "worker", "--concurrency=3", "--without-mingle", "--without-gossip"]);
        command
    }
}

impl Scheduler for Celery {
    fn break_tasks(&mut self) {
        fs::write(self.home.path().join("broken"), "").unwrap();
        self.manage(&["shell", "-c", "import celery_app; celery_app.pause()"]);
    }

    fn stop(&mut self) {
        self.beat = None;
    }

    fn start_again(&mut self) {
        self.beat = Some(serve(self.command("celery").args(["--app=celery_app", "beat"])));
    }
}

fn audit_celery_on(database: Option<Database>) {
    let home = tempfile::tempdir().unwrap();
    fs::copy(repository("tests/schedulers/celery_app.py"), home.path().join("celery_app.py")).unwrap();
    let sqlite_url = format!("sqlite:{}/db.sqlite3", home.path().display());
    let database_url = database.as_ref().map_or(sqlite_url, |database| database.url.clone());
    let audit = Audit::new("celery", &format!("{{ url = '{database_url}' }}"), "10s");
    audit.assert_blind("the preset reads the tables of django-celery-beat");

    let address = own_address().to_string();
    let _redis = serve(isolated("redis-server", home.path()).args(["--bind", &address, "--port", "16379"]));
    let mut celery = Celery { home, database_url, broker_url: format!("redis://{address}:16379"), beat: None };
    celery.manage(&["migrate"]);
    celery.manage(&["shell", "-c", "import celery_app; celery_app.create_tasks()"]);
    celery.start_again();

    // By default, a result says neither which task it is of, nor that the task has started.
    let plain_worker = serve(celery.worker().env("PLAIN_RESULTS", "1"));
    wait_long("a result", || audit.site.reasons(&[]) == ["- source_error"; 2]);
    audit.assert_blind("set CELERY_");
    drop(plain_worker);

    let _worker = serve(&mut celery.worker());
    audit.play(&mut celery, "");

    // Beat has sent the clocked task and switched it off. No worker took it, so it is still awaited.
    assert_eq!(audit.found("lost", "/reason"), "not_due");

    // A success from before its new time does not finish a clocked task, and does not make a paused one count.
    celery.manage(&["shell", "-c", "import celery_app; celery_app.move_clocked_tasks()"]);
    wait_long("an early success", || !audit.found("moved", "/details/last_success").is_empty());
    assert_eq!(audit.found("moved", "/reason"), "not_due");
    assert_eq!(audit.found("withdrawn", "/reason"), "");

    // 09:00 in Shanghai, on a day that is both a 13th and a Friday.
    let next: DateTime<chrono::Utc> = audit.found("rare", "/details/expected_at").parse().unwrap();
    assert_eq!((next.day(), next.weekday(), next.hour()), (13, Weekday::Fri, 1));
}

#[test]
#[ignore = "needs Celery with django-celery-beat, and Redis"]
fn celery_on_sqlite() {
    audit_celery_on(None);
}

#[test]
#[ignore = "needs Celery with django-celery-beat, Redis and PostgreSQL"]
fn celery_on_postgres() {
    audit_celery_on(Some(Database::postgres()));
}

#[test]
#[ignore = "needs Celery with django-celery-beat, Redis and MariaDB"]
fn celery_on_mariadb() {
    audit_celery_on(Some(Database::mariadb()));
}
