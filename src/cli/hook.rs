//! The Stop hook. An exit status of 2 would send the agent back, so whatever happens it exits 0.

use std::{
    io::Read,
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
            session::{Next, Session},
        },
        transcripts::LastTurn,
    },
    model::{say, text::excerpt},
    transport::blocking,
};

const LARGEST_INPUT: u64 = 64 << 20;
const INPUT_WITHIN: Duration = Duration::from_secs(5);
const DAEMON_WITHIN: Duration = Duration::from_secs(3);
/// Just under the `timeout` that `--print-config` gives the runtime.
const ALL_WITHIN: Duration = Duration::from_secs(55);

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

/// Both runtimes show this to the user, and let the turn end.
fn notice(text: &str) -> Value {
    json!({ "systemMessage": excerpt(&format!("roundsman: {text}"), 2000) })
}

/// For a command line that cannot be parsed.
pub(super) fn excuse(cause: &str) {
    output::line(unfinished(cause));
}

fn unfinished(cause: &str) -> Value {
    notice(&format!("the completion check could not finish: {cause}"))
}

impl Hook {
    pub(super) async fn run(self, common: &Common) -> Done {
        if let Some(runtime) = self.print_config {
            print_config(runtime, common);
            return Ok(Exit::Success);
        }
        let reply = match timeout(ALL_WITHIN, AssertUnwindSafe(respond(common)).catch_unwind()).await {
            Ok(Ok(reply)) => reply,
            Ok(Err(_)) => Err("a fault in roundsman itself".into()),
            Err(_) => Err("it took too long".into()),
        };
        reply.unwrap_or_else(|cause| Some(unfinished(&cause))).into_iter().for_each(output::line);
        Ok(Exit::Success)
    }
}

fn print_config(runtime: Runtime, common: &Common) {
    let quoted = |path: PathBuf| output::shell_word(&std::path::absolute(&path).unwrap_or(path).to_string_lossy());
    let config = common.config.clone().map(|path| format!(" --config {}", quoted(path))).unwrap_or_default();
    let command = format!("{} hook{config}", std::env::current_exe().map_or("roundsman".into(), quoted));
    let entry = json!([{ "hooks": [{ "type": "command", "command": command, "timeout": 60 }] }]);
    output::remark(match runtime {
        Runtime::Claude => "Merge this into ~/.claude/settings.json, or a project's .claude/settings.json:",
        Runtime::Codex => {
            "Merge this into ~/.codex/hooks.json, or a repository's .codex/hooks.json, then trust it with /hooks:"
        }
    });
    output::json(&json!({ "hooks": { "UserPromptSubmit": entry, "Stop": entry } }));
}

async fn read_event() -> Result<Value, String> {
    // It stops at the end of the object, whether or not the input is then closed.
    let read = || {
        serde_json::Deserializer::from_reader(std::io::stdin().lock().take(LARGEST_INPUT)).into_iter::<Value>().next()
    };
    let event = timeout(INPUT_WITHIN, blocking(read)).await.ok().flatten().and_then(Result::ok);
    event.filter(Value::is_object).ok_or_else(|| "its standard input is not a hook's JSON".into())
}

async fn respond(common: &Common) -> Result<Option<Value>, String> {
    let event = read_event().await?;
    let text = |name: &str| event[name].as_str().filter(|text| !text.is_empty());
    let (transcript, folder) =
        (text("transcript_path").map(Path::new), text("cwd").and_then(|cwd| Path::new(cwd).canonicalize().ok()));
    let session = Session(text("session_id").or(text("transcript_path")).unwrap_or_default());
    match text("hook_event_name") {
        Some("Stop") => {}
        // What this one prints is added to the prompt.
        Some("UserPromptSubmit") => {
            let _ = session.keep_listing(folder.as_deref().and_then(Listing::of));
            return Ok(None);
        }
        _ => return Ok(None),
    }
    let reviewer = Reviewer::load(common).map_err(|stop| match stop {
        CliError::Config(problems) => problems.to_string(),
        CliError::Usage(why) | CliError::Unreachable(why) | CliError::Refused(why) => why,
    })?;
    let LastTurn { mut turn, place, .. } = match transcript {
        Some(path) => reviewer.last_turn(path).await?,
        None => LastTurn::default(),
    };
    // The transcript is written behind the turn, and may lack its last words.
    text("last_assistant_message").into_iter().for_each(|answer| turn.answer = answer.to_owned());
    let has_any = |name: &str| event[name].as_array().is_some_and(|list| !list.is_empty());
    if has_any("background_tasks") || has_any("session_crons") {
        turn.setting.scheduled.get_or_insert_default();
    }
    if turn.answer.trim().is_empty() {
        return Ok(None);
    }

    let of_request = turn.is_whole.then(|| format!("{place} {:?}", turn.requested_at));
    let key = text("prompt_id").or(text("turn_id")).map(str::to_owned).or(of_request);
    let mut rounds = session.rounds();
    // A continuation never starts the count afresh, whatever has become of its ids.
    if event["stop_hook_active"] != true && key.as_ref() != Some(&rounds.turn) && std::mem::take(&mut rounds).failed > 0
    {
        let _ = session.keep_rounds(&rounds);
    }
    rounds.turn = key.unwrap_or_default();

    let report = reviewer.assess(&turn, folder.as_deref(), session.listing().as_ref(), transcript).await;
    if !report.sends_back() {
        return report.error.map_or(Ok(None), Err);
    }
    let (most, language) = (reviewer.max_rounds(), reviewer.language(&turn));
    let next = rounds.fail(most);
    // A send-back that is not counted could be repeated for ever.
    session.keep_rounds(&rounds).map_err(|error| format!("cannot count its rounds: {error}"))?;
    let focus = report.focus.as_deref().unwrap_or_default();
    Ok(match next {
        Next::SendBack(round) => Some(json!({ "decision": "block", "reason": report.feedback(round, most, language) })),
        Next::GiveUp => {
            let _ = timeout(DAEMON_WITHIN, tell_daemon(common, session.0, folder.as_deref(), &report)).await;
            Some(notice(&say!(
                language,
                "this turn is still incomplete after {most} send-backs. {focus}",
                "本轮退回 {most} 次后仍未通过完成度检查。{focus}"
            )))
        }
        Next::GivenUp => None,
    })
}

async fn tell_daemon(common: &Common, session: &str, folder: Option<&Path>, report: &Report) {
    let Ok(client) = Client::of_reporter(common) else { return };
    let body = json!({ "turn": excerpt(session, 200), "cwd": folder.map(Path::to_string_lossy), "assessment": report.assessment, "focus": report.focus });
    let _ = client.send(Method::POST, "reviews/incomplete", Some(&body), None).await;
}
