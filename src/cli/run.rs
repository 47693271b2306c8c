//! `roundsman run`: starts the daemon, or with `--once` runs every job one time.

use std::{io::IsTerminal, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use rustix::process::{Signal, getpid, kill_process};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use super::{CliError, Common, Done, Exit, output};
use crate::{
    config::{self, Config, Listen, Loaded, Needs, Problems, SavedCopy, SavedFiles, reporters},
    engine::Engine,
    model::Verdict,
    scheduler::{self, Health, Order},
    server,
    store::{LeaseKey, state_dir::token_or_new},
    tasks::Tasks,
};

const LISTEN_BACKLOG: u32 = 4096;
/// A store that hangs must not keep a daemon that has failed from ending.
const CLOSE_AFTER_FAILURE_WITHIN: Duration = Duration::from_secs(5);

/// What signals have asked of us.
type Orders = mpsc::UnboundedReceiver<Order>;

#[derive(clap::Args)]
pub struct Run {
    /// Run every job once, record, try each unsent alert once, and exit
    #[arg(long)]
    once: bool,
    /// If the configuration does not load, start on the last one that did, and raise an alert
    #[arg(long, conflicts_with = "once")]
    keep_going: bool,
    /// This instance's name, for jobs and sinks that are pinned to one [default: the host's name]
    #[arg(long, value_name = "NAME", env = "ROUNDSMAN_NODE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: Option<String>,
}

impl Run {
    pub(super) async fn run(self, common: &Common) -> Done {
        // This comes first, because a SIGHUP would end the process until it is handled.
        let mut orders = listen_for_signals()?;
        let node = self.node.clone().unwrap_or_else(super::reporting::host_name);
        if !self.once {
            return run_daemon(self.load_for_daemon(common)?, node, orders).await;
        }

        let config = common.load(Needs::Everything)?;
        tokio::select! {
            done = run_once(config, node, common) => done,
            () = wait_for_stop(&mut orders) => Err(CliError::Unreachable("stopped before the runs were over".into())),
        }
    }

    fn load_for_daemon(&self, common: &Common) -> Result<Start, CliError> {
        let path = common.config_path()?;
        let problems = match config::load_for_daemon(&path) {
            Ok(Loaded { config, files }) => return Ok(Start { config, origin: Origin::Files(files) }),
            Err(problems) if self.keep_going => problems,
            Err(problems) => return Err(CliError::Config(problems)),
        };

        match config::load_saved(&path) {
            Ok(config) => Ok(Start { config, origin: Origin::SavedCopy { rejected: problems } }),
            Err(error) => {
                output::remark(format_args!("roundsman: cannot keep going: {error}"));
                output::remark("roundsman: the files as they are now do not load:");
                Err(CliError::Config(problems))
            }
        }
    }
}

/// The configuration that the daemon starts on.
struct Start {
    config: Config,
    origin: Origin,
}

enum Origin {
    Files(SavedFiles),
    SavedCopy { rejected: Problems },
}

impl Origin {
    /// Records which configuration is in force, for clients and for the next start. Returns the daemon's first health.
    fn record(self, config: &Config) -> Health {
        reporters::publish(config, token_or_new);
        let copy = SavedCopy::of_daemon(&config.path);
        match self {
            Origin::Files(files) => {
                copy.save(&files);
                Health::default()
            }
            Origin::SavedCopy { rejected } => {
                copy.note_rejection();
                let problems: Vec<String> = rejected.iter().map(ToString::to_string).collect();
                for problem in &problems {
                    tracing::error!("{problem}");
                }
                tracing::error!("the configuration does not load; starting on the last one that did");
                Health::with_rejected_reload(problems)
            }
        }
    }
}

async fn run_daemon(start: Start, node: String, mut orders: Orders) -> Done {
    let Start { config, origin } = start;
    let Some(engine) = open_unless_stopped(config, node, &mut orders).await? else { return Ok(Exit::Success) };

    let served = serve(engine.clone(), origin, orders).await;
    if served.is_err() {
        // Closing saves a store that was removed during the start.
        let _ = tokio::time::timeout(CLOSE_AFTER_FAILURE_WITHIN, engine.store.close()).await;
    }
    served
}

async fn serve(engine: Arc<Engine>, origin: Origin, orders: Orders) -> Done {
    let listener = bind(&engine.config())?;
    let address = listener.local_addr().context("cannot listen")?;
    engine.join(Some(address)).await.context("cannot read the store")?;

    // This waits for the store and the port, so that a daemon which cannot start replaces nothing of one that could.
    let health = Arc::new(origin.record(&engine.config()));
    let tasks = Tasks::start(engine.clone()).await;
    let app = server::start(listener, engine.clone(), tasks, health.clone())?;
    announce_start(&engine, &app, address).await;

    scheduler::serve(engine, health, orders).await?;
    Ok(Exit::Success)
}

/// Opens the engine, which waits while the store is locked. Returns `None` if we are told to stop meanwhile.
async fn open_unless_stopped(config: Config, node: String, orders: &mut Orders) -> anyhow::Result<Option<Arc<Engine>>> {
    let mut opening = std::pin::pin!(Engine::open(config, node));
    let mut reload_was_asked = false;
    let engine = loop {
        tokio::select! {
            engine = &mut opening => break engine?,
            order = orders.recv() => {
                let Some(Order::Reload) = order else { return Ok(None) };
                reload_was_asked = true;
            }
        }
    };

    if reload_was_asked {
        // This puts the order back in the queue, for the scheduler.
        let _ = kill_process(getpid(), Signal::HUP);
    }
    Ok(Some(engine))
}

async fn announce_start(engine: &Engine, app: &server::App, address: SocketAddr) {
    // The daemon is taking reports by now, so a store that fails is for the self-watch to report, and ends nothing.
    let open_by_level = engine.store.open_by_level().await.unwrap_or_default();
    let open_incidents: i64 = open_by_level.iter().map(|(_, count)| count).sum();

    let config = engine.config();
    tracing::info!(
        "roundsman {} has {} and {}; status page at http://{address}/",
        env!("CARGO_PKG_VERSION"),
        output::count(config.jobs.len(), "job"),
        output::count(config.tasks.len(), "task")
    );
    offer_sign_in(app, address);
    if open_incidents > 0 {
        tracing::info!(
            "{} still open from before, and not announced again; see `roundsman status`",
            output::count(open_incidents as usize, "incident")
        );
    }
}

/// Prints a sign-in link, but only to a terminal. Anything else may be a log, and whoever read it could sign in.
fn offer_sign_in(app: &server::App, address: SocketAddr) {
    let Some(link) = app.sign_in_link(&Listen(address).local_url()) else { return };
    if std::io::stdout().is_terminal() {
        output::line(format_args!("Sign in with this link, which works once and for 5 minutes:\n{}", link.url));
    } else {
        tracing::info!("`roundsman open` prints a link that signs in");
    }
}

fn bind(config: &Config) -> anyhow::Result<TcpListener> {
    let address = config.server.listen.0;
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)
    };
    listen().with_context(|| format!("cannot listen on {address} (`listen` under [server])"))
}

async fn run_once(config: Config, node: String, common: &Common) -> Done {
    for warning in config.warnings.iter() {
        tracing::warn!("{warning}");
    }
    if common.json {
        crate::sinks::divert_log_to_stderr();
    }

    let engine = Engine::open(config, node).await?;
    engine.join(None).await.context("cannot read the store")?;
    let left_to_others = engine.config().jobs.keys().filter(|job| !engine.holds_lease(LeaseKey::Job(job))).count();
    if left_to_others > 0 {
        tracing::warn!("{} left to other instances, which hold their leases", output::count(left_to_others, "job"));
    }

    let tally = scheduler::once(engine.clone()).await;
    let backlogs = engine.store.backlogs().await.context("cannot read the store")?;
    let unsent: i64 = backlogs.values().map(|backlog| backlog.pending + backlog.parked).sum();
    engine.store.close().await;
    // The process is about to end, which frees the state of a million subjects much faster than dropping it would.
    std::mem::forget(engine);

    if common.json {
        output::json(
            &serde_json::json!({ "pass": tally.pass, "fail": tally.fail, "unknown": tally.unknown, "unsent": unsent }),
        );
    }
    tracing::info!(
        "{} fail, {} unknown, {} pass; {} unsent",
        tally.fail,
        tally.unknown,
        tally.pass,
        output::count(unsent as usize, "alert")
    );

    // A job that was not run has not passed, so the result is at best unknown.
    let verdict = if left_to_others > 0 { tally.worst().min(Verdict::Unknown) } else { tally.worst() };
    Ok(verdict.into())
}

/// Turns SIGHUP into an order to reload, and SIGTERM or SIGINT into one to stop. A second stop exits at once.
fn listen_for_signals() -> anyhow::Result<Orders> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    // With a handler, a write past a file size limit is an error, and does not kill the process.
    let _ = signal(SignalKind::from_raw(libc::SIGXFSZ))?;

    let (sender, orders) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut is_stopping = false;
        loop {
            let order = tokio::select! {
                _ = hangup.recv() => Order::Reload,
                _ = terminate.recv() => Order::Stop,
                _ = interrupt.recv() => Order::Stop,
            };
            if matches!(order, Order::Stop) {
                if is_stopping {
                    std::process::exit(0);
                }
                is_stopping = true;
            }
            let _ = sender.send(order);
        }
    });
    Ok(orders)
}

/// Waits for an order to stop, and ignores those to reload.
async fn wait_for_stop(orders: &mut Orders) {
    while let Some(Order::Reload) = orders.recv().await {}
}
