use std::{io::IsTerminal, net::SocketAddr, sync::Arc};

use anyhow::Context;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
    sync::mpsc,
};

use super::{CliError, Common, Done, Exit, output};
use crate::{
    config::{Config, Listen, Needs},
    engine::Engine,
    model::Verdict,
    scheduler::{self, Health, Order},
    server,
    store::LeaseKey,
    tasks::Tasks,
};

#[derive(clap::Args)]
pub struct Run {
    /// Run every job once, record, try each unsent alert once, and exit
    #[arg(long)]
    once: bool,
    /// This instance's name, for jobs and sinks that are pinned to one [default: the host's name]
    #[arg(long, value_name = "NAME", env = "ROUNDSMAN_NODE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: Option<String>,
}

/// SIGHUP reloads, and SIGTERM or SIGINT stops. A second stop does not wait for the first.
fn listen_for_signals() -> anyhow::Result<mpsc::UnboundedReceiver<Order>> {
    let (mut hangup, mut terminate, mut interrupt) =
        (signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // Handled, so that a write past a file size limit is an error and not the end of us.
    let _ = signal(SignalKind::from_raw(libc::SIGXFSZ))?;
    let (orders, inbox) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut stopping = false;
        loop {
            let order = tokio::select! {
                _ = hangup.recv() => Order::Reload,
                _ = terminate.recv() => Order::Stop,
                _ = interrupt.recv() => Order::Stop,
            };
            if matches!(order, Order::Stop) && std::mem::replace(&mut stopping, true) {
                std::process::exit(0);
            }
            let _ = orders.send(order);
        }
    });
    Ok(inbox)
}

async fn told_to_stop(orders: &mut mpsc::UnboundedReceiver<Order>) {
    while let Some(Order::Reload) = orders.recv().await {}
}

fn bind(config: &Config) -> anyhow::Result<TcpListener> {
    let address = config.server.listen.0;
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    listen().with_context(|| format!("cannot listen on {address} (`listen` under [server])"))
}

/// Only a terminal gets the link itself. Anything else may be a log, and whoever read it could sign in.
fn offer_sign_in(app: &server::App, address: SocketAddr) {
    let Some(link) = app.sign_in_link(&Listen(address).local_url()) else { return };
    let offer = format!("Sign in with this link, which works once and for 5 minutes:\n{}", link.url);
    if std::io::stdout().is_terminal() {
        output::line(offer);
    } else {
        tracing::info!("`roundsman open` prints a link that signs in");
    }
}

impl Run {
    pub(super) async fn run(self, common: &Common) -> Done {
        // First of all: until then, a SIGHUP would end the process.
        let mut orders = listen_for_signals()?;
        let config = common.load(Needs::Everything)?;
        let node = self.node.unwrap_or_else(super::reporting::host_name);
        if self.once {
            return tokio::select! {
                done = once(config, node, common.json) => done,
                () = told_to_stop(&mut orders) => Err(CliError::Unreachable("stopped before the runs were over".into())),
            };
        }
        // Opening waits for a store that is locked, and that must not make us deaf.
        let (mut opening, mut reload_later) = (std::pin::pin!(Engine::open(config, node)), false);
        let engine = loop {
            tokio::select! {
                engine = &mut opening => break engine?,
                order = orders.recv() => if let Some(Order::Reload) = order { reload_later = true } else { return Ok(Exit::Success) },
            }
        };
        if reload_later {
            let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::HUP);
        }
        let (health, listener) = (Arc::new(Health::default()), bind(&engine.config())?);
        let address = listener.local_addr().context("cannot listen")?;
        engine.join(Some(address)).await.context("cannot read the store")?;
        let app = server::start(listener, engine.clone(), Tasks::start(engine.clone()).await, health.clone())?;

        let open: i64 =
            engine.store.open_by_level().await.context("cannot read the store")?.iter().map(|(_, count)| count).sum();
        tracing::info!(
            "roundsman {} has {} and {}; status page at http://{address}/",
            env!("CARGO_PKG_VERSION"),
            output::count(engine.config().jobs.len(), "job"),
            output::count(engine.config().tasks.len(), "task")
        );
        offer_sign_in(&app, address);
        if open > 0 {
            tracing::info!(
                "{} still open from before, and not announced again; see `roundsman status`",
                output::count(open as usize, "incident")
            );
        }
        scheduler::serve(engine, health, orders).await?;
        Ok(Exit::Success)
    }
}

async fn once(config: Config, node: String, as_json: bool) -> Done {
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    if as_json {
        crate::sinks::divert_log_to_stderr();
    }
    let engine = Engine::open(config, node).await?;
    engine.join(None).await.context("cannot read the store")?;
    let taken = engine.config().jobs.keys().filter(|job| !engine.holds_lease(LeaseKey::Job(job))).count();
    if taken > 0 {
        tracing::warn!("{} left to other instances, which hold their leases", output::count(taken, "job"));
    }
    let tally = scheduler::once(engine.clone()).await;
    let backlogs = engine.store.backlogs().await.context("cannot read the store")?;
    let unsent: i64 = backlogs.values().map(|backlog| backlog.pending + backlog.parked).sum();
    engine.store.close().await;
    if as_json {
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
    // A job that was not run has not been shown to be well.
    Ok(if taken > 0 { tally.worst().min(Verdict::Unknown) } else { tally.worst() }.into())
}
