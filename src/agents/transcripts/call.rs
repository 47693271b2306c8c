//! The record of one tool call, whichever runtime made it.

use super::{results::output_ends, turn::Entry};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Call {
    pub id: String,
    /// The tool's own name, such as `Bash` or `xhs__like_note`, and not that of a wrapper which called it.
    pub name: String,
    pub tool: Tool,
    /// The `action` argument of a tool that does several things, such as `send` or `add`.
    pub action: String,
    /// The command, or the text among the arguments. The middle of a long one is left out.
    pub input: String,
    /// The argument that names what the call acts on, such as a path, an address or an id.
    pub named_target: String,
    /// A hash of all the arguments, which tells whether two calls of a tool are the same. It is not for storing.
    pub arguments_hash: u64,
    /// The files that it writes, as it names them.
    pub paths: Vec<String>,
    pub schedules: bool,
    pub status: Status,
    /// The caller gave up waiting. Whatever its status, the call may have had its effect.
    pub timed_out: bool,
    /// The output, or the error that it states. The middle of a long one is left out.
    pub output: String,
    /// What the runtime calls the work that went on in the background. Polls and notifications name it.
    pub handle: String,
    /// How many of a script's own calls have no record.
    pub unrecorded_calls: usize,
}

impl Call {
    /// Returns what the call acts on, without the content that it writes or sends.
    pub fn target(&self) -> &str {
        match self.tool {
            Tool::Shell | Tool::Script => &self.input,
            Tool::Edit | Tool::Look | Tool::Message | Tool::Other => self.paths.first().unwrap_or(&self.named_target),
        }
    }

    /// Takes the call's result, or a later word on a call that was running.
    pub(super) fn conclude(&mut self, mut result: CallResult) {
        // What a command prints or a file holds is not the tool's own word, so it cannot overrule the runtime.
        let is_own_word = !matches!(self.tool, Tool::Shell | Tool::Look) || result.status == Status::Unknown;
        if let Some(failure) = result.stated_failure.take().filter(|_| is_own_word) {
            result = *failure;
        }

        let was_running = self.status == Status::Running;
        self.status = match (result.status, self.tool) {
            // It is the poll that failed, as when the runtime has forgotten the handle.
            (Status::Failed(None), Tool::Shell) if was_running && !result.timed_out => Status::Unknown,
            // A script ends well whatever became of its calls.
            (Status::Succeeded, Tool::Script) => Status::Unknown,
            // Only a command can fail without saying so.
            (Status::Unknown, Tool::Edit | Tool::Look | Tool::Message | Tool::Other) if !result.timed_out => {
                Status::Succeeded
            }
            (status, _) => status,
        };
        self.timed_out = result.timed_out;
        self.schedules |= result.reports_back;
        // A poll gives only what is new since the last one.
        self.output =
            if was_running { output_ends(&format!("{}\n{}", self.output, result.output)) } else { result.output };
        if self.handle.is_empty() {
            self.handle = result.handle;
        }
    }
}

/// What a transcript says of how a call went. `Call` describes the fields of the same name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CallResult {
    pub status: Status,
    pub timed_out: bool,
    pub output: String,
    pub handle: String,
    /// The work goes on in the background, and the runtime will wake the agent when it ends.
    pub reports_back: bool,
    /// The result as it is if the output's own word counts: the runtime marks no failure, but the output states one.
    pub stated_failure: Option<Box<CallResult>>,
}

impl CallResult {
    /// Makes this the result of the call with this id.
    pub fn of(self, id: &str) -> Entry {
        Entry::Result { id: id.to_owned(), result: self }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Tool {
    Shell,
    Edit,
    /// Reads or searches, and changes nothing.
    Look,
    /// OpenClaw's `message` tool, when it sends words. They are also part of the turn's answer.
    Message,
    /// A script whose own calls were not recorded, or which failed between them. Its input is its code.
    Script,
    /// A subagent, or a tool that may have done anything.
    #[default]
    Other,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Status {
    /// The transcript has no result, or one that does not say how the call went.
    #[default]
    Unknown,
    /// The call went on in the background, and the turn did not see it end.
    Running,
    Succeeded,
    /// It holds a command's exit code.
    Failed(Option<i64>),
}

impl Status {
    pub fn of_exit(code: i64) -> Status {
        if code == 0 { Status::Succeeded } else { Status::Failed(Some(code)) }
    }

    pub fn has_failed(self) -> bool {
        matches!(self, Status::Failed(_))
    }

    /// Whether a later line may yet say how the call went.
    pub(super) fn is_open(self) -> bool {
        matches!(self, Status::Unknown | Status::Running)
    }
}
