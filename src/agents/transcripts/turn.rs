//! One turn of a conversation, whichever runtime wrote it down.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    call::{Call, CallResult, Tool},
    call_list::MOST_CALLS,
    topic::{Topic, is_nudge},
};
use crate::model::Time;

const LONGEST_ANSWER: usize = 1 << 20;

#[derive(Debug, Clone, Default)]
pub struct Turn {
    pub conversation: Conversation,
    pub request: String,
    pub requested_at: Option<Time>,
    /// Where the request is in the transcript.
    pub position: u64,
    /// The transcript has nothing before this turn's request.
    pub is_first: bool,
    pub todos: Vec<Todo>,
    pub calls: Vec<Call>,
    /// What the agent said after its last call.
    pub answer: String,
    pub answered_at: Option<Time>,
    /// The answer went to the user through a tool, so a later call does not clear it.
    pub is_sent: bool,
    pub called_at: Option<Time>,
    /// When anything last happened.
    pub active_at: Option<Time>,
    /// `calls` has all that the turn did.
    pub is_whole: bool,
    /// A line of the turn is broken, or is a message in an unknown format. Such a turn is not whole either.
    pub is_damaged: bool,
    pub cwd: Option<String>,
}

/// What outlasts a scan that stops in the middle of a turn. It holds none of the transcript's text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conversation {
    pub id: String,
    pub owner: Option<String>,
    /// The topic of the request.
    pub topic: Topic,
    /// The request only urges the agent on.
    pub is_nudge: bool,
    /// The topic of what has been set to run later, or in the background, since the request.
    pub scheduled: Option<Topic>,
    /// The agent has ended on words since the request, so what it does now it does unasked.
    pub has_answered: bool,
}

impl Conversation {
    pub(super) fn of_agent(agent: Option<&str>, session: &str) -> Conversation {
        let id = format!("{}/{session}", agent.unwrap_or_default());
        Conversation { id, owner: agent.map(str::to_owned), ..Conversation::default() }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Todo {
    pub id: String,
    pub content: String,
    pub status: String,
}

impl Todo {
    pub fn is_open(&self) -> bool {
        !matches!(self.status.as_str(), "completed" | "done" | "deleted" | "cancelled" | "canceled" | "skipped")
    }
}

/// How something said stands to what was said just before it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Speech {
    Continues,
    Replaces,
    /// It went to the user through a tool, so it stands whatever calls follow.
    Sent,
    /// A reply in its own right, in a format that marks no ends.
    StandsAlone,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Request(String),
    Said(String, Speech),
    Call(Call),
    /// The record of a call that has ended, which may be the only one.
    Ran(Call),
    /// The calls that the wrapper with this id makes have records of their own.
    Unwrapped {
        id: String,
    },
    /// A call that only collects the outcome of the background work with this handle.
    Poll {
        call: Call,
        handle: String,
    },
    /// The runtime says by itself that the background work with this handle has ended.
    Finished {
        handle: String,
        result: CallResult,
    },
    Result {
        id: String,
        result: CallResult,
    },
    Todos(Vec<Todo>),
    NewTodo(Todo),
    TodoStatus {
        id: String,
        status: String,
    },
    /// What was said is not the turn's last word: a hook sent it back, or the user cut it off.
    Unsaid,
    End,
    /// A line is broken, or is a message in an unknown format.
    Damage,
}

/// A gateway puts the channel, the sender and the time in brackets before every request.
fn without_envelope(request: &str) -> &str {
    request.strip_prefix('[').and_then(|rest| rest.split_once(']')).map_or(request, |(_, words)| words)
}

impl Turn {
    /// Returns what tells this turn from all others. It is the same at every scan, and holds none of the turn's text.
    pub fn key(&self) -> String {
        // A runtime may copy a turn to another position, but it keeps the time.
        let place = self.requested_at.map_or(self.position.cast_signed(), |at| at.timestamp_millis());
        let digest = Sha256::digest(format!("{}\n{place}\n{}", self.conversation.id, self.request));
        digest[..6].iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Whether this entry shows that the turn so far has ended.
    pub(super) fn is_ended_by(&self, entry: &Entry) -> bool {
        match entry {
            Entry::Request(_) | Entry::End => true,
            Entry::Said(_, Speech::StandsAlone) => !self.answer.is_empty(),
            _ => false,
        }
    }

    /// Starts a new turn in the same conversation and folder.
    fn begin(&mut self, request: String, at: Option<Time>) {
        let words = without_envelope(&request);
        let topic = Topic::of(words);
        let conversation = Conversation {
            id: self.conversation.id.clone(),
            owner: self.conversation.owner.take(),
            is_nudge: topic.is_empty() && is_nudge(words),
            topic,
            ..Conversation::default()
        };
        let cwd = self.cwd.take();
        *self = Turn { conversation, request, requested_at: at, is_whole: true, cwd, ..Turn::default() };
    }

    /// Applies the transcript's next entry to the turn.
    pub(super) fn take(&mut self, entry: Entry, at: Option<Time>) {
        match entry {
            Entry::Request(request) => self.begin(request, at),
            Entry::Said(text, Speech::Continues | Speech::Sent) if self.is_speaking() => {
                self.answer.extend(["\n\n", &text]);
            }
            Entry::Said(text, speech) => {
                self.answer = text;
                self.answered_at = at;
                self.is_sent = speech == Speech::Sent;
            }
            Entry::Call(call) => {
                if !self.is_sent {
                    self.answer.clear();
                }
                // A message is speech, and not work that follows speech.
                if call.tool != Tool::Message {
                    self.called_at = at;
                }
                self.add_call(call);
            }
            Entry::Ran(call) => self.add_ended_call(call),
            Entry::Unwrapped { id } => self.unwrap_call(&id),
            Entry::Poll { call, handle } => {
                if !self.is_sent {
                    self.answer.clear();
                }
                self.called_at = at;
                self.poll(call, &handle);
            }
            Entry::Finished { handle, result } => self.finish_call(&handle, result),
            Entry::Result { id, result } => {
                self.number_todo(&id, &result.output);
                self.conclude_call(&id, result);
            }
            Entry::Todos(todos) => {
                self.answer.clear();
                self.todos = todos;
            }
            Entry::NewTodo(todo) => {
                self.answer.clear();
                if self.todos.len() < MOST_CALLS {
                    self.todos.push(todo);
                }
            }
            Entry::TodoStatus { id, status } => {
                self.answer.clear();
                for todo in self.todos.iter_mut().filter(|todo| todo.id == id) {
                    todo.status.clone_from(&status);
                }
            }
            Entry::Unsaid => self.answer.clear(),
            Entry::End => return,
            Entry::Damage => {
                self.is_damaged = true;
                self.is_whole = false;
            }
        }
        self.active_at = at.or(self.active_at);
    }

    /// Whether more words extend the answer, rather than replace it.
    fn is_speaking(&self) -> bool {
        (1..LONGEST_ANSWER).contains(&self.answer.len()) && !(self.is_sent && self.called_at > self.answered_at)
    }

    /// Gives a todo its number, which only the result of the call that made it has.
    fn number_todo(&mut self, call_id: &str, output: &str) {
        if let Some(todo) = self.todos.iter_mut().find(|todo| !call_id.is_empty() && todo.id == call_id) {
            let number = output.split('#').nth(1).unwrap_or_default();
            todo.id = number.chars().take_while(char::is_ascii_alphanumeric).collect();
        }
    }
}
