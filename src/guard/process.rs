//! The stdio transport: one life of the server's process, and the requests that wait for it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    process::{ChildStdin, ChildStdout},
    sync::{mpsc, oneshot, watch},
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    agent::AgentLink,
    error::{Ending, ServerError},
    lines::{Line, Lines, write_line},
    message::{Id, Message, read_messages},
    process_group::{ProcessGroup, ServerCommand},
};
use crate::model::setting::ByteSize;

const MAX_QUEUED_MESSAGES: usize = 64;
/// Many servers print a banner and then work. Junk may also be what is left of the answer, so the wait is cut short.
const ANSWER_AFTER_JUNK: Duration = Duration::from_secs(5);
/// How long the pipes are still served at the end. A process that has left the group could hold them open for ever.
const DRAIN_WITHIN: Duration = Duration::from_secs(1);

/// A running server. Dropping it stops the server.
pub struct Process {
    input: mpsc::Sender<Message>,
    shared: Arc<Shared>,
}

struct Shared {
    waiting: Mutex<HashMap<Id, Waiting>>,
    /// The error for the last line that was no message.
    junk: watch::Sender<ServerError>,
    /// Cancelled once the server takes no more requests.
    lost: CancellationToken,
    /// Set once no process is left and all output has been read.
    ending: watch::Sender<Option<Ending>>,
}

struct Waiting {
    response: oneshot::Sender<Result<Message, ServerError>>,
    /// Whether the server may have read the request.
    is_written: bool,
}

/// Forgets a request when the wait for it ends in any way.
struct ForgetOnDrop<'a> {
    shared: &'a Shared,
    id: &'a Id,
}

impl Drop for ForgetOnDrop<'_> {
    fn drop(&mut self) {
        self.shared.waiting.lock().remove(self.id);
    }
}

impl Process {
    pub fn start(command: &ServerCommand, max_size: ByteSize, link: Arc<AgentLink>) -> Result<Process, ServerError> {
        let group = ProcessGroup::start(command)?;
        let (input, queued) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let shared = Arc::new(Shared {
            waiting: Mutex::default(),
            junk: watch::Sender::new(ServerError::NoAnswer),
            lost: CancellationToken::new(),
            ending: watch::Sender::new(None),
        });
        tokio::spawn(shared.clone().supervise(group, queued, max_size, link));
        Ok(Process { input, shared })
    }

    pub async fn request(&self, request: &Message) -> Result<Message, ServerError> {
        let id = request.id().expect("a request has an id");
        let (response, responded) = oneshot::channel();
        self.shared.waiting.lock().insert(id.clone(), Waiting { response, is_written: false });
        let _forget = ForgetOnDrop { shared: &self.shared, id };

        let mut junk = self.shared.junk.subscribe();
        let junk_and_no_answer = async {
            let _ = junk.changed().await;
            let error = junk.borrow().clone();
            sleep(ANSWER_AFTER_JUNK).await;
            error
        };

        self.send(request).await?;
        tokio::select! {
            biased;
            Ok(outcome) = responded => outcome,
            ending = self.shared.wait_for_ending() => {
                let is_written = self.shared.waiting.lock().get(id).is_none_or(|waiting| waiting.is_written);
                Err(if is_written { ServerError::Ended(ending) } else { ServerError::EndedBefore(ending) })
            }
            error = junk_and_no_answer, if !request.is_subscription() => Err(error),
        }
    }

    pub async fn send(&self, message: &Message) -> Result<(), ServerError> {
        if self.input.send(message.clone()).await.is_err() {
            return Err(ServerError::EndedBefore(self.shared.wait_for_ending().await));
        }
        Ok(())
    }

    pub fn is_lost(&self) -> bool {
        self.shared.lost.is_cancelled()
    }

    pub async fn close(&self) {
        self.shared.lost.cancel();
        self.shared.wait_for_ending().await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.shared.lost.cancel();
    }
}

impl Shared {
    /// Serves the pipes until the server is lost, and then ends all of its processes.
    async fn supervise(
        self: Arc<Self>,
        mut group: ProcessGroup,
        queued: mpsc::Receiver<Message>,
        max_size: ByteSize,
        link: Arc<AgentLink>,
    ) {
        let stdin = group.server.stdin.take().expect("the input is a pipe");
        let stdout = group.server.stdout.take().expect("the output is a pipe");
        let mut writer = tokio::spawn(self.clone().write_input(stdin, queued));
        let mut reader = tokio::spawn(self.clone().read_output(stdout, max_size, link));
        self.lost.run_until_cancelled(group.server.wait()).await;
        self.lost.cancel();

        let _ = timeout(DRAIN_WITHIN, &mut writer).await;
        writer.abort();
        let ending = group.stop().await;
        let _ = timeout(DRAIN_WITHIN, &mut reader).await;
        reader.abort();
        self.ending.send_replace(Some(ending));
    }

    async fn wait_for_ending(&self) -> Ending {
        let mut ending = self.ending.subscribe();
        let seen = ending.wait_for(Option::is_some).await;
        seen.ok().and_then(|ending| *ending).expect("the sender lives as long as `self`")
    }

    async fn write_input(self: Arc<Self>, mut stdin: ChildStdin, mut queued: mpsc::Receiver<Message>) {
        loop {
            let message = tokio::select! {
                biased;
                Some(message) = queued.recv() => message,
                () = self.lost.cancelled() => return,
            };

            let request_id = message.id().filter(|_| !message.is_response()).cloned();
            // A request that was given up on while it was queued must not run later.
            if request_id.as_ref().is_some_and(|id| !self.mark_written(id, true)) {
                continue;
            }
            if write_line(&mut stdin, message.into_text()).await.is_err() {
                if let Some(id) = &request_id {
                    self.mark_written(id, false);
                }
                return self.lost.cancel();
            }
        }
    }

    /// Returns false if nobody waits for the request any more.
    fn mark_written(&self, id: &Id, is_written: bool) -> bool {
        let mut waiting = self.waiting.lock();
        let Some(request) = waiting.get_mut(id) else { return false };
        request.is_written = is_written;
        true
    }

    async fn read_output(self: Arc<Self>, stdout: ChildStdout, max_size: ByteSize, link: Arc<AgentLink>) {
        let mut lines = Lines::new(stdout, max_size);
        while let Some(line) = lines.next().await {
            match line {
                Line::TooLong(id) => self.fail(id.as_ref(), &ServerError::TooLarge(max_size)),
                Line::Whole(bytes) => match read_messages(bytes) {
                    Ok(messages) => self.route(messages, &link).await,
                    Err(junk) => self.note_junk(junk),
                },
            }
        }
        self.lost.cancel();
    }

    async fn route(&self, messages: Vec<Message>, link: &AgentLink) {
        for message in messages {
            let answered = message.id().filter(|_| message.is_response());
            let waiting = answered.and_then(|id| self.waiting.lock().remove(id));
            match waiting {
                Some(waiting) => drop(waiting.response.send(Ok(message))),
                None => link.deliver(message).await,
            }
        }
    }

    /// Only the first junk is logged, because a server can write it without end.
    fn note_junk(&self, junk: ServerError) {
        let previous = self.junk.send_replace(junk.clone());
        if let ServerError::Junk(line) = junk
            && !matches!(previous, ServerError::Junk(_))
        {
            tracing::warn!("the MCP server's standard output is for messages only, but has: {line}");
        }
    }

    /// Fails the request with this id. With no id, it fails all that the server may have been answering.
    fn fail(&self, id: Option<&Id>, error: &ServerError) {
        let mut waiting = self.waiting.lock();
        let failed = waiting.extract_if(|key, request| request.is_written && id.is_none_or(|id| id == key));
        for (_, request) in failed {
            let _ = request.response.send(Err(error.clone()));
        }
    }
}
