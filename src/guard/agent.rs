//! The guard's side towards the agent: what is written to it, and which requests are open in either direction.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    error::MessageError,
    message::{CANCELLED, Id, Message, PROGRESS},
};

/// Progress must increase. The guard's own does so by little, to stay below what the server reports next.
const PROGRESS_STEP: f64 = 0.001;

/// The connection to the agent.
pub struct AgentLink {
    output: mpsc::Sender<String>,
    /// The agent's requests that the guard is working on.
    requests: Mutex<HashMap<Id, Arc<OpenRequest>>>,
    /// The server's requests that the agent has not answered.
    questions: Mutex<HashMap<Id, Message>>,
    new_question: Notify,
    pub hang_up: CancellationToken,
}

struct OpenRequest {
    id: Id,
    progress_token: Option<Id>,
    progress: Mutex<Progress>,
    /// When the server last reported progress, or was last given an answer that it may have waited for.
    active_at: Mutex<Instant>,
    /// The agent's notification, which is set before `cancelled` fires.
    cancellation: OnceLock<Message>,
    cancelled: CancellationToken,
}

/// What the agent has been told of a request's progress.
#[derive(Default)]
struct Progress {
    highest: Option<f64>,
    /// Whether the guard has reported some of it. Until then, the server's numbers are none of the guard's business.
    is_shared: bool,
}

impl Progress {
    /// Returns a number just above the highest, which then is the highest.
    fn step(&mut self) -> f64 {
        let next = self.highest.map_or(0.0, |highest| (highest + PROGRESS_STEP).max(highest.next_up()));
        self.highest = Some(next);
        self.is_shared = true;
        next
    }

    /// Takes the server's number, and returns a higher one if the guard's own reports have overtaken it.
    fn raise(&mut self, reported: f64) -> Option<f64> {
        if Some(reported) > self.highest {
            self.highest = Some(reported);
            return None;
        }
        self.is_shared.then(|| self.step())
    }
}

impl AgentLink {
    /// Makes a link whose lines are put into `output`.
    pub fn new(output: mpsc::Sender<String>) -> AgentLink {
        AgentLink {
            output,
            requests: Mutex::default(),
            questions: Mutex::default(),
            new_question: Notify::new(),
            hang_up: CancellationToken::new(),
        }
    }

    pub async fn write(&self, line: String) {
        // This fails only once the agent has stopped reading, and then nobody is left to tell.
        let _ = self.output.send(line).await;
    }

    /// Notes a request of the agent's as open, until the handle is dropped.
    pub fn open(self: &Arc<Self>, id: &Id, request: &Message) -> Result<Agent, MessageError> {
        let mut requests = self.requests.lock();
        if requests.contains_key(id) {
            return Err(MessageError::IdInUse);
        }
        let request = Arc::new(OpenRequest {
            id: id.clone(),
            progress_token: request.id_at(&["params", "_meta", "progressToken"]),
            progress: Mutex::default(),
            active_at: Mutex::new(Instant::now()),
            cancellation: OnceLock::new(),
            cancelled: CancellationToken::new(),
        });
        requests.insert(id.clone(), request.clone());
        Ok(Agent { link: self.clone(), request })
    }

    /// Takes the agent's cancellation. Whoever works on the request decides whether the server hears of it.
    pub fn cancel(&self, notification: Message) {
        let Some(id) = notification.id_at(&["params", "requestId"]) else { return };
        if let Some(request) = self.requests.lock().get(&id) {
            request.cancellation.get_or_init(|| notification);
            request.cancelled.cancel();
        }
    }

    /// Passes on a message from the server that no request of the guard's was waiting for.
    pub async fn deliver(&self, mut message: Message) {
        match (message.method(), message.id()) {
            // The request was cancelled or has timed out, so the agent expects no response, or has had one.
            (None, Some(_)) => return,
            (Some(_), Some(id)) => {
                self.questions.lock().insert(id.clone(), message.clone());
                self.new_question.notify_one();
            }
            (Some(PROGRESS), None) => {
                if let Some(raised) = self.note_progress(&message) {
                    message = message.with(&["params", "progress"], &raised);
                }
            }
            (Some(CANCELLED), None) => {
                if let Some(id) = message.id_at(&["params", "requestId"]) {
                    self.close_question(&id);
                }
            }
            (_, None) => {}
        }
        self.write(message.into_text()).await;
    }

    /// Returns the number that must replace the server's, if any.
    fn note_progress(&self, notification: &Message) -> Option<f64> {
        let token = notification.id_at(&["params", "progressToken"])?;
        let requests = self.requests.lock();
        let request = requests.values().find(|open| open.progress_token.as_ref() == Some(&token))?;

        *request.active_at.lock() = Instant::now();
        let reported = notification.get(&["params", "progress"])?.as_f64()?;
        request.progress.lock().raise(reported)
    }

    /// Notes that a request of the server's is settled. Returns whether it was open.
    pub fn close_question(&self, id: &Id) -> bool {
        let Some(question) = self.questions.lock().remove(id) else { return false };
        if may_hold_up_work(&question) {
            for request in self.requests.lock().values() {
                *request.active_at.lock() = Instant::now();
            }
        }
        true
    }

    /// Removes and returns the server's open requests.
    pub fn take_questions(&self) -> Vec<Message> {
        self.questions.lock().drain().map(|(_, question)| question).collect()
    }

    pub async fn wait_for_question(&self) {
        self.new_question.notified().await;
    }

    /// Returns when the server last showed that it works on a request. A server that waits for the agent is working.
    pub fn active_at(&self, request: &Message) -> Option<Instant> {
        if self.questions.lock().values().any(may_hold_up_work) {
            return Some(Instant::now());
        }
        self.requests.lock().get(request.id()?).map(|open| *open.active_at.lock())
    }
}

/// A server whose tool hangs can still send pings.
fn may_hold_up_work(question: &Message) -> bool {
    !question.has_method("ping")
}

/// The agent, as the work on one of its requests sees it.
pub struct Agent {
    link: Arc<AgentLink>,
    request: Arc<OpenRequest>,
}

impl Agent {
    /// Sends a notification, unless the agent has stopped waiting or is behind with its reading.
    pub fn notify(&self, notification: Message) {
        if self.is_waiting() {
            let _ = self.link.output.try_send(notification.into_text());
        }
    }

    /// Reports progress on the request, if the agent asked for that.
    pub fn progress(&self, text: &str) {
        let Some(token) = &self.request.progress_token else { return };
        let progress = self.request.progress.lock().step();
        let notification = Message::notification(PROGRESS, json!({ "progress": progress, "message": text }));
        self.notify(notification.with(&["params", "progressToken"], token));
    }

    /// Waits until the agent cancels the request.
    pub async fn cancelled(&self) {
        self.request.cancelled.cancelled().await;
    }

    /// Returns the agent's notification, if it has cancelled the request.
    pub fn cancellation(&self) -> Option<&Message> {
        self.request.cancellation.get()
    }

    /// Waits until the agent closes the connection, or the guard is told to stop.
    pub async fn hung_up(&self) {
        self.link.hang_up.cancelled().await;
    }

    pub fn is_waiting(&self) -> bool {
        self.cancellation().is_none() && !self.link.hang_up.is_cancelled()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.link.requests.lock().remove(&self.request.id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open_call(link: &Arc<AgentLink>) -> (Message, Agent) {
        let call = Message::notification("tools/call", json!({ "_meta": { "progressToken": "t" } })).with_new_id();
        let agent = link.open(call.id().unwrap(), &call).unwrap();
        (call, agent)
    }

    fn server_progress(progress: f64) -> Message {
        Message::notification(PROGRESS, json!({ "progressToken": "t", "progress": progress }))
    }

    #[tokio::test]
    async fn progress_increases_once_the_guard_has_added_its_own() {
        let (output, mut lines) = mpsc::channel(16);
        let link = Arc::new(AgentLink::new(output));
        let (_, agent) = open_call(&link);
        link.deliver(server_progress(0.0)).await;
        link.deliver(server_progress(0.0)).await;
        agent.progress("checking");
        link.deliver(server_progress(0.0)).await;
        link.deliver(server_progress(5.0)).await;
        agent.progress("checking");

        for expected in [0.0, 0.0, 0.001, 0.002, 5.0, 5.001] {
            let told = Message::parse(lines.try_recv().unwrap().into()).unwrap();
            assert_eq!(told.get(&["params", "progress"]), Some(expected.into()));
            assert_eq!(told.string(&["params", "progressToken"]).unwrap(), "t");
        }
    }

    #[tokio::test]
    async fn progress_and_open_questions_put_off_the_timeout_and_pings_do_not() {
        let (output, _lines) = mpsc::channel(16);
        let link = Arc::new(AgentLink::new(output));
        let (call, _agent) = open_call(&link);
        let opened_at = link.active_at(&call);
        link.deliver(Message::notification("ping", json!({})).with_new_id()).await;
        assert_eq!(link.active_at(&call), opened_at);

        let before_progress = Instant::now();
        link.deliver(server_progress(1.0)).await;
        assert!(link.active_at(&call) >= Some(before_progress));

        link.deliver(Message::notification("elicitation/create", json!({})).with_new_id()).await;
        let after_question = Instant::now();
        assert!(link.active_at(&call) >= Some(after_question));
    }
}
