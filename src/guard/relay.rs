//! Reads the agent's messages, gives each to the gate or the server, and ends in order when the agent hangs up.

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    agent::{Agent, AgentLink},
    error::{INTERNAL_ERROR, MessageError},
    gate::Gate,
    lines::{Line, Lines, write_line},
    message::{CANCELLED, Frame, INITIALIZE, Id, Message, TOOL_CALL},
    server::{Server, ServerSettings},
};
use crate::model::setting::ByteSize;

/// When this many lines wait for the agent to read them, the guard stops reading from the server.
const MAX_QUEUED_LINES: usize = 16;
/// After a hang-up, guarded calls get the server's timeout and this much more, in which to be reported.
const REPORT_WITHIN: Duration = Duration::from_secs(60);
/// How long guarded calls may go on after a signal.
const STOP_WITHIN: Duration = Duration::from_secs(10);
const FLUSH_WITHIN: Duration = Duration::from_secs(2);

struct Relay {
    gate: Gate,
    server: Server,
    link: Arc<AgentLink>,
    /// Everything that is finished before the server is stopped.
    work: TaskTracker,
}

/// A message that must reach the server after those before it.
enum Queued {
    Request(Message, Agent, ReplyTo),
    Notification(Message),
}

/// Where a response goes.
#[derive(Clone)]
enum ReplyTo {
    Agent,
    Batch(mpsc::UnboundedSender<Message>),
}

/// Serves the agent on standard input and output, until it hangs up or `stop` is cancelled.
pub async fn relay(gate: Gate, settings: ServerSettings, stop: CancellationToken) {
    let max_size = settings.max_size;
    let finish_within = settings.timeout.to_std() + REPORT_WITHIN;
    let (output, lines) = mpsc::channel(MAX_QUEUED_LINES);
    let link = Arc::new(AgentLink::new(output));
    let last_line = CancellationToken::new();
    let writer = tokio::spawn(write_output(lines, link.hang_up.clone(), last_line.clone()));

    let server = Server::new(settings, link.clone());
    let relay = Arc::new(Relay { gate, server, link, work: TaskTracker::new() });
    // On a worker thread, a message goes from task to task without waking another thread.
    let reader = relay.work.spawn(relay.clone().read_input(max_size));
    tokio::select! {
        _ = reader => {}
        () = stop.cancelled() => {}
    }

    relay.link.hang_up.cancel();
    relay.work.close();
    let has_finished = tokio::select! {
        () = relay.work.wait() => true,
        () = relay.refuse_questions() => false,
        () = sleep(finish_within) => false,
        () = stop.cancelled().then(|()| sleep(STOP_WITHIN)) => false,
    };
    if !has_finished {
        tracing::warn!("stopping with calls in flight; the daemon settles their runs");
    }

    relay.server.close().await;
    last_line.cancel();
    let _ = timeout(FLUSH_WITHIN, writer).await;
}

/// Writes lines to standard output, which nothing else in the guard does.
async fn write_output(mut lines: mpsc::Receiver<String>, hang_up: CancellationToken, last_line: CancellationToken) {
    let mut stdout = tokio::io::stdout();
    loop {
        let line = tokio::select! {
            biased;
            Some(line) = lines.recv() => line,
            () = last_line.cancelled() => return,
        };
        if write_line(&mut stdout, line).await.is_err() {
            return hang_up.cancel();
        }
    }
}

impl Relay {
    async fn read_input(self: Arc<Self>, max_size: ByteSize) {
        let (queue, queued) = mpsc::unbounded_channel();
        self.work.spawn(self.clone().send_in_order(queued));

        let mut lines = Lines::new(tokio::io::stdin(), max_size);
        while let Some(line) = self.link.hang_up.run_until_cancelled(lines.next()).await.flatten() {
            match line {
                Line::TooLong(id) => self.refuse(id.as_ref(), &MessageError::TooLarge(max_size), ReplyTo::Agent),
                Line::Whole(bytes) => match Frame::parse(bytes) {
                    Ok(Frame::Single(message)) => self.accept(message, ReplyTo::Agent, &queue),
                    Ok(Frame::Batch(messages)) => self.accept_batch(messages, &queue),
                    Err(error) => self.refuse(None, &error, ReplyTo::Agent),
                },
            }
        }
    }

    /// Relays a batch's messages one by one, so that each call meets the gate, and answers with one array.
    fn accept_batch(
        self: &Arc<Self>,
        messages: Vec<Result<Message, MessageError>>,
        queue: &mpsc::UnboundedSender<Queued>,
    ) {
        let (batch, mut responses) = mpsc::unbounded_channel();
        for message in messages {
            let reply_to = ReplyTo::Batch(batch.clone());
            match message {
                Ok(message) => self.accept(message, reply_to, queue),
                Err(error) => self.refuse(None, &error, reply_to),
            }
        }

        let link = self.link.clone();
        self.work.spawn(async move {
            let mut texts = Vec::new();
            while let Some(response) = responses.recv().await {
                texts.push(response.into_text());
            }
            if !texts.is_empty() {
                link.write(format!("[{}]", texts.join(","))).await;
            }
        });
    }

    /// Takes one message. Responses and cancellations skip the queue, because what holds it up may wait for them.
    fn accept(self: &Arc<Self>, message: Message, reply_to: ReplyTo, queue: &mpsc::UnboundedSender<Queued>) {
        if let Err(error) = message.check_unambiguous() {
            return self.refuse(message.id().filter(|_| !message.is_response()), &error, reply_to);
        }

        let queued = match (message.method(), message.id()) {
            (None, id) => {
                if id.is_some_and(|id| self.link.close_question(id)) {
                    let relay = self.clone();
                    self.work.spawn(async move { relay.server.send(&message).await });
                }
                return;
            }
            (Some(CANCELLED), _) => return self.link.cancel(message),
            (Some(_), None) => Queued::Notification(message),
            (Some(_), Some(id)) => match self.link.open(id, &message) {
                Ok(agent) => Queued::Request(message, agent, reply_to),
                Err(error) => return self.refuse(Some(id), &error, reply_to),
            },
        };
        // The queue is read for as long as it has a sender.
        let _ = queue.send(queued);
    }

    fn refuse(self: &Arc<Self>, id: Option<&Id>, error: &MessageError, reply_to: ReplyTo) {
        tracing::warn!("refused a message from the agent: {error}");
        let response = Message::error(id, error.code(), &format!("roundsman: {error}"));
        let relay = self.clone();
        self.work.spawn(async move { relay.reply(response, reply_to).await });
    }

    async fn send_in_order(self: Arc<Self>, mut queued: mpsc::UnboundedReceiver<Queued>) {
        while let Some(next) = queued.recv().await {
            match next {
                Queued::Notification(notification) => self.server.send(&notification).await,
                // What follows the handshake needs the session that it opens.
                Queued::Request(request, agent, reply_to) if request.has_method(INITIALIZE) => {
                    self.clone().answer(request, agent, reply_to).await;
                }
                Queued::Request(request, agent, reply_to) => {
                    // The first poll hands the request over, so requests keep their order although each is a task.
                    let mut answering = Box::pin(self.clone().answer(request, agent, reply_to));
                    if answering.as_mut().now_or_never().is_none() {
                        self.work.spawn(answering);
                    }
                }
            }
        }
    }

    async fn answer(self: Arc<Self>, request: Message, agent: Agent, reply_to: ReplyTo) {
        let response = if request.has_method(TOOL_CALL) {
            self.gate.call(request, &self.server, &agent).await
        } else {
            self.server.pass(request, &agent).await
        };

        let was_cancelled = agent.cancellation().is_some();
        // The id is free again before the agent can see the response.
        drop(agent);
        if !was_cancelled {
            self.reply(response, reply_to).await;
        }
    }

    async fn reply(&self, response: Message, reply_to: ReplyTo) {
        match reply_to {
            ReplyTo::Agent => self.link.write(response.into_text()).await,
            ReplyTo::Batch(batch) => drop(batch.send(response)),
        }
    }

    /// Answers the server's requests in place of an agent that has gone, so that no tool waits for ever. Never returns.
    async fn refuse_questions(&self) {
        loop {
            for question in self.link.take_questions() {
                self.server.send(&question.reply_error(INTERNAL_ERROR, "roundsman: the agent has hung up")).await;
            }
            self.link.wait_for_question().await;
        }
    }
}
