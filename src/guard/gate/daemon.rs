//! The gate's requests to the daemon.

use std::{convert::Infallible, sync::Arc, time::Duration};

use parking_lot::Mutex;
use reqwest::{Method, StatusCode};
use serde::de::DeserializeOwned;

use crate::{
    api::{
        CallReceipt, DaemonClient, Heartbeat, NO_BODY, RETRY_BEGIN_FOR, Reply, SendError, Terms, ToolLookup, segment,
    },
    tasks::{BeginCall, CallEnding, EndCall},
};

/// How long the daemon may be away before the agent is told that there is no verdict.
const RETRY_VERDICT_FOR: Duration = Duration::from_secs(120);

/// Finds the daemon's address and the report token, or says why it cannot.
pub type FindDaemon = Box<dyn Fn() -> Result<DaemonClient, String> + Send + Sync>;

/// Why the daemon gave no usable answer.
#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("{0}")]
    NotFound(String),
    #[error(transparent)]
    Send(#[from] SendError),
    #[error("{0}")]
    Refused(String),
}

/// The answer to a request for a go-ahead. Each has the receipt of the run that it is about.
pub enum Admission {
    /// The go-ahead has been confirmed, so the tool may be called once.
    GoAhead(CallReceipt, Terms),
    Replay(CallReceipt),
    FailedPrecheck(CallReceipt),
    Refused(CallReceipt),
}

pub struct Daemon {
    find: FindDaemon,
    client: Mutex<Option<Arc<DaemonClient>>>,
}

impl Daemon {
    pub fn new(find: FindDaemon) -> Daemon {
        Daemon { find, client: Mutex::default() }
    }

    /// The daemon is looked for when it is first needed, because an agent may start before it has made its tokens.
    fn client(&self) -> Result<Arc<DaemonClient>, DaemonError> {
        let mut known = self.client.lock();
        if let Some(client) = &*known {
            return Ok(client.clone());
        }
        let client = Arc::new((self.find)().map_err(DaemonError::NotFound)?);
        *known = Some(client.clone());
        Ok(client)
    }

    /// Asks which task guards a tool, among `tasks` if there are any.
    pub async fn look_up(&self, tool: &str, tasks: &[String]) -> Result<ToolLookup, DaemonError> {
        let mut path = format!("guarded-tool?name={}", segment(tool));
        if !tasks.is_empty() {
            path = format!("{path}&tasks={}", segment(&tasks.join(",")));
        }

        let reply = self.client()?.send_with_retry(Method::GET, &path, NO_BODY, None, RETRY_BEGIN_FOR).await;
        let lookup = reply.map_err(DaemonError::from).and_then(|reply| read_success(&reply));
        if lookup.is_err() {
            // The daemon's address or its token may have changed, so the next call looks for them again.
            *self.client.lock() = None;
        }
        lookup
    }

    pub async fn begin(&self, call: &BeginCall) -> Result<Admission, DaemonError> {
        let reply = self.client()?.get_go_ahead("tool-calls", call, RETRY_BEGIN_FOR).await?;
        let Some(receipt) = reply.parse() else { return Err(unusable(&reply)) };
        match reply.status {
            StatusCode::CREATED => Ok(Admission::GoAhead(receipt, read_success(&reply)?)),
            StatusCode::OK => Ok(Admission::Replay(receipt)),
            StatusCode::PRECONDITION_FAILED => Ok(Admission::FailedPrecheck(receipt)),
            _ => Ok(Admission::Refused(receipt)),
        }
    }

    /// Renews a run's lease for as long as it is polled. A renewal that fails is made good by the next.
    pub async fn keep_lease(&self, run: &str, terms: &Terms) -> Infallible {
        let path = format!("runs/{run}/report");
        loop {
            tokio::time::sleep(terms.renewal_interval()).await;
            if let Ok(client) = self.client() {
                let _ = client.send(Method::POST, &path, Some(&Heartbeat { text: None }), None).await;
            }
        }
    }

    /// Reports how a round ended, and waits for what comes of it.
    pub async fn end(&self, run: &str, mut end: EndCall) -> Result<CallReceipt, DaemonError> {
        let client = self.client()?;
        let path = format!("tool-calls/{run}/end");
        let mut reply = client.post_with_retry(&path, &end, None, RETRY_VERDICT_FOR).await?;
        if reply.status.is_client_error()
            && let CallEnding::Returned { result_json, .. } = &mut end.ending
            && result_json.take().is_some()
        {
            // The daemon did not take the result. The run must end all the same.
            reply = client.post_with_retry(&path, &end, None, RETRY_VERDICT_FOR).await?;
        }
        read_success(&reply)
    }

    /// Waits until another call's run has its verdict, or waits for input.
    pub async fn wait(&self, run: &str) -> Result<CallReceipt, DaemonError> {
        let path = format!("tool-calls/{run}/wait");
        read_success(&self.client()?.send_with_retry(Method::POST, &path, NO_BODY, None, RETRY_VERDICT_FOR).await?)
    }
}

fn read_success<T: DeserializeOwned>(reply: &Reply) -> Result<T, DaemonError> {
    reply.parse().filter(|_| reply.status.is_success()).ok_or_else(|| unusable(reply))
}

fn unusable(reply: &Reply) -> DaemonError {
    if reply.status.is_success() { SendError::UnexpectedBody.into() } else { DaemonError::Refused(reply.error()) }
}
