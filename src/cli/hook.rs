//! `roundsman hook`: checks an agent's turn before it ends.
//!
//! An exit status of 2 would send the agent back to work, so this command exits 0 whatever happens.

use std::{
    io::{self, Read},
    panic::AssertUnwindSafe,
    path::{Path, PathBuf},
    time::Duration,
};

use futures_util::FutureExt;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{CliError, Common, Done, Exit, client::Client, output, review::Reviewer};
use crate::{
    agents::{
        review::{
            Listing, Report,
            session::{Next, Rounds, Session},
        },
        transcripts::LastTurn,
    },
    model::{say, text::excerpt},
    transport::blocking,
};

const MAX_INPUT_BYTES: u64 = 64 << 20;
const INPUT_TIMEOUT: Duration = Duration::from_secs(5);
const DAEMON_TIMEOUT: Duration = Duration::from_secs(3);
/// The `timeout` that `--print-config` gives the agent's runtime.
const RUNTIME_TIMEOUT_SECONDS: u64 = 60;
/// We give up a little before the runtime would, so that we can still say why.
const TOTAL_TIMEOUT: Duration = Duration::from_secs(RUNTIME_TIMEOUT_SECONDS - 5);

#[derive(clap::Args)]
pub struct Hook {
    /// Print the lines to add to a runtime's settings
    #[arg(long, value_name = "RUNTIME")]
    print_config: Option<Runtime>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Runtime {
    #[value(alias = "claude-code")]
    Claude,
    Codex,
}

/// Why the completion check could not finish.
#[derive(Debug, thiserror::Error)]
enum HookError {
    #[error("its standard input is not a hook's JSON")]
    BadInput,
    #[error("{0}")]
    Config(String),
    #[error("{0}")]
    Transcript(String),
    #[error("{0}")]
    Assessment(String),
    #[error("cannot count its rounds: {0}")]
    Rounds(io::Error),
    #[error("it took too long")]
    TimedOut,
    #[error("a fault in roundsman itself")]
    Panicked,
}

impl From<CliError> for HookError {
    fn from(error: CliError) -> HookError {
        HookError::Config(match error {
            CliError::Config(problems) | CliError::Tests(problems) => problems.to_string(),
            CliError::Usage(why) | CliError::Unreachable(why) | CliError::Refused(why) => why,
        })
    }
}

impl Hook {
    pub(super) async fn run(self, common: &Common) -> Done {
        if let Some(runtime) = self.print_config {
            print_config(runtime, common);
            return Ok(Exit::Success);
        }

        let reply = match timeout(TOTAL_TIMEOUT, AssertUnwindSafe(respond(common)).catch_unwind()).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(_panic)) => Err(HookError::Panicked),
            Err(_elapsed) => Err(HookError::TimedOut),
        };
        match reply {
            Ok(Some(reply)) => output::line(reply),
            Ok(None) => {}
            Err(error) => print_unfinished(&error.to_string()),
        }
        Ok(Exit::Success)
    }
}

/// Tells the user that the check could not finish, and lets the turn end.
pub(super) fn print_unfinished(cause: &str) {
    output::line(notice(&format!("the completion check could not finish: {cause}")));
}

/// Makes a reply that both runtimes show to the user, and that lets the turn end.
fn notice(text: &str) -> Value {
    json!({ "systemMessage": excerpt(&format!("roundsman: {text}"), 2000) })
}

fn print_config(runtime: Runtime, common: &Common) {
    let program = std::env::current_exe().map_or("roundsman".into(), absolute_shell_word);
    let command = match &common.config {
        Some(path) => format!("{program} hook --config {}", absolute_shell_word(path.clone())),
        None => format!("{program} hook"),
    };
    let entry = json!([{ "hooks": [{ "type": "command", "command": command, "timeout": RUNTIME_TIMEOUT_SECONDS }] }]);

    output::remark(match runtime {
        Runtime::Claude => "Merge this into ~/.claude/settings.json, or a project's .claude/settings.json:",
        Runtime::Codex => {
            "Merge this into ~/.codex/hooks.json, or a repository's .codex/hooks.json, then trust it with /hooks:"
        }
    });
    output::json(&json!({ "hooks": { "UserPromptSubmit": entry, "Stop": entry } }));
}

fn absolute_shell_word(path: PathBuf) -> String {
    let absolute = std::path::absolute(&path).unwrap_or(path);
    output::shell_word(&absolute.to_string_lossy())
}

/// The JSON object that the runtime writes to a hook. Runtimes differ, so a field of the wrong type counts as absent.
struct HookEvent(Value);

impl HookEvent {
    /// Reads standard input to the end of the object, whether or not the input is then closed.
    async fn read() -> Result<HookEvent, HookError> {
        let first_value = blocking(|| {
            let input = io::stdin().lock().take(MAX_INPUT_BYTES);
            serde_json::Deserializer::from_reader(input).into_iter::<Value>().next()
        });
        match timeout(INPUT_TIMEOUT, first_value).await {
            Ok(Some(Ok(event))) if event.is_object() => Ok(HookEvent(event)),
            _ => Err(HookError::BadInput),
        }
    }

    fn text(&self, field: &str) -> Option<&str> {
        self.0[field].as_str().filter(|text| !text.is_empty())
    }

    fn session(&self) -> Session<'_> {
        Session(self.text("session_id").or(self.text("transcript_path")).unwrap_or_default())
    }

    fn transcript(&self) -> Option<&Path> {
        self.text("transcript_path").map(Path::new)
    }

    /// Returns the folder that the agent works in.
    fn folder(&self) -> Option<PathBuf> {
        Path::new(self.text("cwd")?).canonicalize().ok()
    }

    fn has_scheduled_work(&self) -> bool {
        let has_entries = |field: &str| self.0[field].as_array().is_some_and(|list| !list.is_empty());
        has_entries("background_tasks") || has_entries("session_crons")
    }

    /// Returns whether the agent is going on with a turn that a Stop hook sent back.
    fn is_continuation(&self) -> bool {
        self.0["stop_hook_active"] == true
    }

    /// Returns what tells this turn from the session's others, if anything does.
    fn turn_key(&self, last: &LastTurn) -> Option<String> {
        match self.text("prompt_id").or(self.text("turn_id")) {
            Some(id) => Some(id.to_owned()),
            None if last.turn.is_whole => Some(format!("{} {:?}", last.turn.position, last.turn.requested_at)),
            None => None,
        }
    }
}

/// Handles one event, and returns the reply to print, if there is one.
async fn respond(common: &Common) -> Result<Option<Value>, HookError> {
    let event = HookEvent::read().await?;
    match event.text("hook_event_name") {
        Some("Stop") => check_turn(&event, common).await,
        Some("UserPromptSubmit") => {
            // The folder is listed now, to see later what the turn changed. Not even a failure is printed, because
            // the runtime would add it to the prompt.
            let listing = event.folder().as_deref().and_then(Listing::of);
            let _ = event.session().keep_listing(listing);
            Ok(None)
        }
        _ => Ok(None),
    }
}

async fn check_turn(event: &HookEvent, common: &Common) -> Result<Option<Value>, HookError> {
    let reviewer = Reviewer::load(common)?;
    let last = read_last_turn(event, &reviewer).await?;
    let turn = &last.turn;
    if turn.answer.trim().is_empty() {
        return Ok(None);
    }

    let session = event.session();
    let folder = event.folder();
    let mut rounds = rounds_so_far(event, &last);
    let report = reviewer.assess(&last, folder.as_deref(), session.listing().as_ref(), event.transcript()).await;
    if !report.sends_back() {
        return match report.error {
            Some(cause) => Err(HookError::Assessment(cause)),
            None => Ok(None),
        };
    }

    let max_rounds = reviewer.max_rounds();
    let language = reviewer.language(turn);
    let next = rounds.count_failure(max_rounds);
    // A send-back that is not counted could be repeated for ever.
    session.keep_rounds(&rounds).map_err(HookError::Rounds)?;

    match next {
        Next::SendBack(round) => {
            let feedback = report.feedback(round, max_rounds, language);
            Ok(Some(json!({ "decision": "block", "reason": feedback })))
        }
        Next::GiveUp => {
            let _ = timeout(DAEMON_TIMEOUT, tell_daemon(common, session.0, folder.as_deref(), &report)).await;
            let focus = report.focus.as_deref().unwrap_or_default();
            Ok(Some(notice(&say!(
                language,
                "this turn is still incomplete after {max_rounds} send-backs. {focus}",
                "本轮退回 {max_rounds} 次后仍未通过完成度检查。{focus}"
            ))))
        }
        Next::AlreadyGivenUp => Ok(None),
    }
}

/// Reads the turn from the transcript, and completes it with what the event says.
async fn read_last_turn(event: &HookEvent, reviewer: &Reviewer) -> Result<LastTurn, HookError> {
    let mut last = match event.transcript() {
        Some(path) => reviewer.last_turn(path).await.map_err(HookError::Transcript)?,
        None => LastTurn::default(),
    };
    // The transcript is written with a delay, and may lack the final answer.
    if let Some(answer) = event.text("last_assistant_message") {
        last.turn.answer = answer.to_owned();
    }
    if event.has_scheduled_work() {
        // The runtime says that work is scheduled but not what it is about, so its topic stays empty.
        last.turn.conversation.scheduled.get_or_insert_default();
    }
    Ok(last)
}

/// Returns the count of this turn's failed checks. A new turn resets the session's stored count.
fn rounds_so_far(event: &HookEvent, last: &LastTurn) -> Rounds {
    let session = event.session();
    let turn_key = event.turn_key(last);
    let mut rounds = session.rounds();

    // A continuation is never a new turn, even if its ids have changed.
    let is_new_turn = !event.is_continuation() && turn_key.as_ref() != Some(&rounds.turn);
    if is_new_turn && rounds.failed > 0 {
        rounds = Rounds::default();
        let _ = session.keep_rounds(&rounds);
    }
    rounds.turn = turn_key.unwrap_or_default();
    rounds
}

/// Reports a turn that stayed incomplete. The hook also works without a daemon, so a failure is ignored.
async fn tell_daemon(common: &Common, session_id: &str, folder: Option<&Path>, report: &Report) {
    let Ok(client) = Client::of_reporter(common) else { return };
    let body = json!({
        // A hook's turn has no id of its own, so the session's id names the alert's subject.
        "turn": excerpt(session_id, 200),
        "cwd": folder.map(Path::to_string_lossy),
        "assessment": report.assessment,
        "focus": report.focus,
    });
    let _ = client.send(Method::POST, "reviews/incomplete", Some(&body), None).await;
}
