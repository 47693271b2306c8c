//! The record of one tool call, whichever runtime made it.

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
    /// A hash of all the arguments, which tells whether two calls of a tool are the same. It is not for storing.
    pub arguments_hash: u64,
    /// The files that it writes, as it names them.
    pub paths: Vec<String>,
    pub schedules: bool,
    pub status: Status,
    /// The caller gave up waiting. The call counts as failed, and yet it may have had its effect.
    pub timed_out: bool,
    /// The output, or the error that it states. The middle of a long one is left out.
    pub output: String,
}

impl Call {
    pub(super) fn conclude(&mut self, result: CallResult) {
        self.status = result.status;
        self.timed_out = result.timed_out;
        self.output = result.output;
    }
}

/// What a transcript says of how a call went. `Call` describes the fields.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct CallResult {
    pub status: Status,
    pub timed_out: bool,
    pub output: String,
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
