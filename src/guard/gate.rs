//! Decides what becomes of each `tools/call`: it passes, it is refused, or it is a run of a task's contract.
//!
//! The gate keeps nothing about keys or tools. The daemon knows both, so any number of guards agree, and a guard
//! that is killed loses nothing that the checks cannot find out.

mod daemon;
mod guarded_call;
mod results;
mod wording;

use parking_lot::Mutex;

pub use self::daemon::FindDaemon;
use self::{daemon::Daemon, guarded_call::GuardedCall, wording::NotCalled};
use super::{agent::Agent, message::Message, server::Server};
use crate::model::Language;

pub struct Gate {
    daemon: Daemon,
    /// The tasks that this guard is limited to. If it is empty, any task may guard a tool.
    tasks: Vec<String>,
    /// This machine's name, which chooses among a task's `instances`.
    host: String,
    /// The language that the daemon last named. It is needed when the daemon is away.
    language: Mutex<Language>,
}

impl Gate {
    pub fn new(find_daemon: FindDaemon, tasks: Vec<String>, host: String) -> Gate {
        Gate { daemon: Daemon::new(find_daemon), tasks, host, language: Mutex::default() }
    }

    /// Returns the response to a `tools/call`.
    pub async fn call(&self, request: Message, server: &Server, agent: &Agent) -> Message {
        let Some(tool) = request.string(&["params", "name"]) else {
            return self.refuse(&request, &NotCalled::NoToolName);
        };

        // The daemon is asked every time, because a list that was kept would let a newly guarded tool through.
        let lookup = match self.daemon.look_up(&tool, &self.tasks).await {
            Ok(lookup) => lookup,
            Err(error) => return self.refuse(&request, &NotCalled::NoLookup(error)),
        };
        let language = lookup.language;
        *self.language.lock() = language;

        let Some(task) = lookup.task else { return server.pass(request, agent).await };
        let call = GuardedCall { daemon: &self.daemon, server, agent, request: &request, tool: &tool, language };
        match call.run(task, &self.host).await {
            Ok(response) => response,
            Err(why) => self.refuse(&request, &why),
        }
    }

    fn refuse(&self, request: &Message, why: &NotCalled) -> Message {
        results::error(request, &why.describe(*self.language.lock()))
    }
}
