//! `/healthz` and the heartbeat, when a loop stops that nothing outside the process can stop.

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use tokio::{
    net::TcpListener,
    sync::mpsc,
    time::{sleep, timeout},
};

use crate::{
    config::{self, Config, Needs},
    engine::{Engine, Loop, StoppedLoop},
    scheduler::{self, Health, Stall},
    tasks::Tasks,
    transport::{http, reach::Reach},
};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);
/// A heartbeat that is due is sent at the next tick.
const SEVERAL_TICKS: Duration = Duration::from_secs(3);

struct Fixture {
    engine: Arc<Engine>,
    health: Arc<Health>,
    /// The listener of the dead man's switch.
    monitor: TcpListener,
    folder: tempfile::TempDir,
}

fn load(folder: &tempfile::TempDir, settings: &str) -> Config {
    let path = folder.path().join("roundsman.toml");
    std::fs::write(&path, format!("store = 'sqlite:store.db'\n{settings}\n[sinks.log]\nkind = 'log'\n")).unwrap();
    config::load(&path, Needs::Everything).unwrap_or_else(|problems| panic!("{problems}"))
}

impl Fixture {
    async fn new() -> Fixture {
        let folder = tempfile::tempdir().unwrap();
        let engine = Engine::open(load(&folder, ""), "node".into()).await.unwrap();
        let monitor = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Fixture { engine, health: Arc::default(), monitor, folder }
    }

    async fn start_server(&self, tasks: Arc<Tasks>) -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        super::start(listener, self.engine.clone(), tasks, self.health.clone()).unwrap();
        address
    }

    /// Returns the scheduler's loop, which turns for as long as it is polled.
    fn scheduler(&self) -> impl Future<Output = ()> + use<> {
        let engine = self.engine.clone();
        let health = self.health.clone();
        async move {
            let (_orders, inbox) = mpsc::unbounded_channel();
            scheduler::serve(engine, health, inbox).await.unwrap();
        }
    }

    /// Sets `heartbeat_url`, which makes a heartbeat due at once.
    async fn make_heartbeat_due(&self) {
        let setting = format!("heartbeat_url = 'http://{}/'", self.monitor.local_addr().unwrap());
        self.engine.adopt_config(load(&self.folder, &setting)).await.unwrap();
    }

    async fn hears_heartbeat_within(&self, limit: Duration) -> bool {
        timeout(limit, self.monitor.accept()).await.is_ok()
    }
}

async fn wait_for_healthz(server: SocketAddr, status: u16) {
    let url = url::Url::parse(&format!("http://{server}/healthz")).unwrap();
    let client = http::client_for(&url, None, Reach::Anywhere).unwrap();
    let poll = async {
        while client.get(url.clone()).send().await.unwrap().status() != status {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENCE, poll).await.unwrap_or_else(|_| panic!("/healthz never answered {status}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scheduler_that_has_stopped_turning_is_not_healthy() {
    let fixture = Fixture::new().await;
    let server = fixture.start_server(Tasks::start(fixture.engine.clone()).await).await;
    let mut scheduler = pin!(fixture.scheduler());
    assert!(timeout(SEVERAL_TICKS, &mut scheduler).await.is_err());
    wait_for_healthz(server, 200).await;

    // Nothing polls the loop now, so it stands still as a blocked one does.
    fixture.make_heartbeat_due().await;
    wait_for_healthz(server, 503).await;
    assert_eq!(fixture.health.verdict(), Some(Stall::Scheduler));
    assert!(!fixture.hears_heartbeat_within(Duration::ZERO).await);

    let recovery = async {
        wait_for_healthz(server, 200).await;
        assert!(fixture.hears_heartbeat_within(PATIENCE).await);
    };
    tokio::select! {
        () = scheduler => panic!("the scheduler ended"),
        () = recovery => {}
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_self_watch_that_hangs_is_not_healthy() {
    let fixture = Fixture::new().await;
    let server = fixture.start_server(Tasks::start(fixture.engine.clone()).await).await;
    let own_job = fixture.engine.config().own_profile.name.clone();
    let lock_that_self_watch_needs = fixture.engine.begin(&own_job).await;
    tokio::spawn(fixture.scheduler());

    // These ticks stand for the seconds that the hang lasts. Every other loop gets to turn between them.
    let hung = StoppedLoop::Hung(Loop::SelfWatch);
    while !fixture.engine.loops.stopped().contains(&hung) {
        fixture.engine.loops.tick();
        sleep(Duration::from_millis(100)).await;
    }
    wait_for_healthz(server, 503).await;
    assert_eq!(fixture.health.verdict(), Some(Stall::Loop(hung)));
    fixture.make_heartbeat_due().await;
    assert!(!fixture.hears_heartbeat_within(SEVERAL_TICKS).await);

    drop(lock_that_self_watch_needs);
    wait_for_healthz(server, 200).await;
    assert!(fixture.hears_heartbeat_within(PATIENCE).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn task_loops_that_have_died_are_not_healthy_and_are_reported() {
    let fixture = Fixture::new().await;
    // Ending this runtime drops the tasks' loops, as a panic would.
    let doomed = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let engine = fixture.engine.clone();
    let start_and_die = move || {
        let tasks = doomed.block_on(Tasks::start(engine));
        doomed.block_on(async { sleep(Duration::from_millis(10)).await });
        tasks
    };
    let server = fixture.start_server(tokio::task::spawn_blocking(start_and_die).await.unwrap()).await;
    fixture.make_heartbeat_due().await;
    tokio::spawn(fixture.scheduler());

    wait_for_healthz(server, 503).await;
    assert!(fixture.engine.loops.stopped().contains(&StoppedLoop::Ended(Loop::TaskTimers)));
    assert!(!fixture.hears_heartbeat_within(SEVERAL_TICKS).await);

    let own_job = fixture.engine.config().own_profile.name.clone();
    let reported = async {
        while fixture.engine.begin(&own_job).await.job_state().open_reason("loop") != Some("loop_stopped") {
            sleep(Duration::from_millis(100)).await;
        }
    };
    timeout(PATIENCE, reported).await.unwrap();
}
