//! What the agent is told. A model reads it, so each text starts with what happened and ends with what to do.

use serde_json::{Map, Value};

use super::daemon::DaemonError;
use crate::{
    api::{CallReceipt, Receipt, RunReason, RunState},
    model::{
        Language, credentials, say,
        text::{clip, excerpt},
    },
};

/// How many of the first call's arguments are quoted.
const MAX_QUOTED_ARGUMENTS: usize = 5;

/// What a slow call is waiting for.
#[derive(Clone, Copy)]
pub enum Stage {
    Checking,
    Waiting,
    Calling,
    Verifying,
}

impl Stage {
    pub fn describe(self, language: Language) -> &'static str {
        match self {
            Stage::Checking => language.pick("roundsman is checking before the call", "roundsman 正在做调用前检查"),
            Stage::Waiting => {
                language.pick("roundsman is waiting for the first call", "roundsman 正在等待首次调用的结果")
            }
            Stage::Calling => language.pick("the tool is working", "工具正在执行"),
            Stage::Verifying => language.pick("roundsman is verifying the result", "roundsman 正在核实结果"),
        }
    }
}

/// Why a call did not reach its tool.
pub enum NotCalled {
    NoToolName,
    UnreadableArguments(serde_json::Error),
    /// The agent asked for the call to be run in the background, as a task of the protocol.
    AsMcpTask,
    NoLookup(DaemonError),
    NoGoAhead(DaemonError),
    FailedPrecheck(Box<Receipt>),
    OtherArguments {
        first: Box<CallReceipt>,
        arguments: Map<String, Value>,
    },
    /// The key waits for a person, or was abandoned.
    KeyIsClosed(Box<Receipt>),
    NoVerdictOfFirstCall {
        run: String,
        error: DaemonError,
    },
    UnreadableQuestion,
    ServerUnreachable(String),
    AgentGaveUp,
}

impl NotCalled {
    pub fn describe(&self, language: Language) -> String {
        let why = self.cause(language);
        say!(language, "roundsman: the tool was not called. {why}", "roundsman：未调用该工具。{why}")
    }

    fn cause(&self, language: Language) -> String {
        match self {
            NotCalled::NoToolName => say!(language, "The call names no tool.", "调用未指明工具名称。"),
            NotCalled::UnreadableArguments(error) => {
                say!(language, "Its arguments are not a JSON object: {error}.", "参数不是 JSON 对象：{error}。")
            }
            NotCalled::AsMcpTask => say!(
                language,
                "A guarded tool cannot run in the background. Call it without `task`.",
                "受保护的工具不能在后台执行，请去掉 `task` 后再调用。"
            ),
            NotCalled::NoLookup(error) => say!(
                language,
                "The guard cannot tell how this tool is guarded: {error}.",
                "无法确定该工具应如何保护：{error}。"
            ),
            NotCalled::NoGoAhead(error) => {
                say!(language, "There is no go-ahead: {error}.", "未获得开始许可：{error}。")
            }
            NotCalled::FailedPrecheck(run) => {
                let summary = summary(run, language);
                say!(
                    language,
                    "{summary}. A person has been told. The same call can be made once that is put right.",
                    "{summary}。已通知值班人员，问题解决后可以再次发起相同的调用。"
                )
            }
            NotCalled::OtherArguments { first, arguments } => other_arguments(first, arguments, language),
            NotCalled::KeyIsClosed(run) => {
                let summary = summary(run, language);
                let advice = leave_to_person(language);
                say!(
                    language,
                    "An earlier call has this key: {summary}. {advice}",
                    "此前已有相同 key 的调用：{summary}。{advice}"
                )
            }
            NotCalled::NoVerdictOfFirstCall { run, error } => say!(
                language,
                "An earlier call has this key (run {run}), and its outcome cannot be learned: {error}. \
                 Repeat this call later, unchanged, to learn it.",
                "此前已有相同 key 的调用（运行 {run}），但无法获知其结果：{error}。请稍后原样重复本次调用以获知结果。"
            ),
            NotCalled::UnreadableQuestion => say!(
                language,
                "An earlier call with this key waits for input, and its question cannot be read.",
                "此前相同 key 的调用正在等待输入，但无法读取它的问题。"
            ),
            NotCalled::ServerUnreachable(cause) => say!(
                language,
                "The call did not reach its server: {cause}. It is safe to repeat.",
                "调用未送达服务器：{cause}。可以放心重试。"
            ),
            NotCalled::AgentGaveUp => say!(
                language,
                "The agent cancelled it, or hung up, before it was sent.",
                "调用在发出前已被取消，或连接已关闭。"
            ),
        }
    }
}

fn other_arguments(first: &CallReceipt, arguments: &Map<String, Value>, language: Language) -> String {
    let Receipt { run, key, started_at, state, .. } = &first.receipt;
    let outcome = match state {
        RunState::Completed => language.pick("That call is done", "那次调用已完成"),
        RunState::NeedsHuman => language.pick("That call waits for a person", "那次调用正在等待人工处理"),
        RunState::Failed | RunState::Pending => language.pick("That call did not complete", "那次调用未完成"),
        RunState::Executing | RunState::Other(_) => language.pick("That call is still running", "那次调用仍在执行"),
    };

    let added = arguments.keys().filter(|name| !first.params.contains_key(*name));
    let changed = first.params.keys().filter(|name| first.params.get(*name) != arguments.get(*name));
    let mut differences = Vec::new();
    for name in changed.chain(added).take(MAX_QUOTED_ARGUMENTS) {
        let value = first.params.get(name).map(|value| quote_argument(name, value));
        let name = excerpt(name, 80);
        differences.push(match value {
            Some(value) => format!("`{name}` = {value}"),
            None => say!(language, "no `{name}`", "没有 `{name}`"),
        });
    }
    let differences = differences.join(language.pick(", ", "，"));
    say!(
        language,
        "The key \"{key}\" was first called at {started_at} (run {run}) with other arguments: {differences}. \
         {outcome}. Do not reword the call to get past this. To learn its result, repeat the first call unchanged.",
        "key“{key}”已于 {started_at} 以其他参数调用过（运行 {run}）：{differences}。\
         {outcome}。不要改写参数来绕过此限制；如需获知结果，请原样重复首次调用。"
    )
}

/// Quotes an argument of an earlier call without its credentials, since that call may have been another agent's.
fn quote_argument(name: &str, value: &Value) -> String {
    if credentials::is_credential_field(name) {
        return credentials::MASK.to_owned();
    }
    clip(&credentials::hide(&value.to_string()), 200).into_owned()
}

/// The note on the result of a call whose run has completed.
pub fn done(receipt: &Receipt, language: Language) -> String {
    let summary = summary(receipt, language);
    let run = &receipt.run;
    if receipt.verified {
        say!(
            language,
            "roundsman: done and verified. {summary} (run {run}).",
            "roundsman：已完成并通过核实。{summary}（运行 {run}）。"
        )
    } else {
        say!(
            language,
            "roundsman: done, but no check has proved it. {summary} (run {run}).",
            "roundsman：已完成，但没有检查能够证明。{summary}（运行 {run}）。"
        )
    }
}

/// The note on the result of a call whose key had already completed.
pub fn replay(first: &Receipt, language: Language) -> String {
    let summary = summary(first, language);
    let Receipt { run, started_at, .. } = first;
    say!(
        language,
        "roundsman: this is a replay, and the tool was not called again. The call of {started_at} did the work: \
         {summary} (run {run}). Do not repeat it.",
        "roundsman：这是首次结果的重放，未再次调用工具。{started_at} 的调用已完成该工作：{summary}（运行 {run}）。请勿重复执行。"
    )
}

pub fn done_but_marked_as_error(note: &str, language: Language) -> String {
    say!(
        language,
        "{note} The work is done, so do not retry. This is marked as an error only because the tool's structured \
         output is not available.",
        "{note}工作已完成，请勿重试。此结果被标记为错误，只是因为没有该工具的结构化输出。"
    )
}

/// The error for a call that reached its tool, and whose run did not complete.
pub fn not_completed(receipt: &Receipt, language: Language) -> String {
    let summary = summary(receipt, language);
    let headline = match receipt.reason {
        Some(RunReason::Unverified) => language.pick("not done", "未完成"),
        Some(_) | None => language.pick("the outcome is unknown", "结果未知"),
    };
    let advice = match receipt.state {
        RunState::Failed | RunState::Pending => {
            language.pick("The same call may be made again.", "可以再次发起相同的调用。")
        }
        RunState::NeedsHuman => leave_to_person(language),
        RunState::Completed | RunState::Executing | RunState::Other(_) => {
            language.pick("Repeat this call unchanged to learn it.", "请原样重复本次调用以获知结果。")
        }
    };
    say!(language, "roundsman: {headline}. {summary}. {advice}", "roundsman：{headline}。{summary}。{advice}")
}

/// The error for a call that reached its tool while the daemon went away.
pub fn no_verdict(run: &str, error: &DaemonError, language: Language) -> String {
    say!(
        language,
        "roundsman: the outcome is unknown. The tool was called (run {run}), but that cannot be verified now: {error}. \
         Do not say that it is done, and do not reword the call. The daemon will check it when it is back, and tell \
         a person if it cannot find the work.",
        "roundsman：结果未知。工具已被调用（运行 {run}），但目前无法核实：{error}。不要声称已完成，也不要改写参数重试。\
         守护进程恢复后会进行检查，无法确认时会通知值班人员。"
    )
}

fn leave_to_person(language: Language) -> &'static str {
    language.pick(
        "Do not retry, not even with other arguments, and do not say that it is done. A person has been told, and decides.",
        "请勿重试，也不要换参数重试，不要声称已完成。已通知值班人员，由其决定。",
    )
}

fn summary(receipt: &Receipt, language: Language) -> String {
    let Receipt { run, state, .. } = receipt;
    receipt.summary.clone().unwrap_or_else(|| say!(language, "The run {run} is {state}", "运行 {run} 的状态为 {state}"))
}
