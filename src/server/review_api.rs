//! The API routes of the completion check, which judges whether an agent's turn did what its answer says.

use axum::{body::Bytes, extract::State};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    app::{App, AppState},
    error::ApiError,
    exchange::{ApiResult, reply},
};
use crate::{
    agents::{
        claims::History,
        review::{self, Assessment, Case, Report, session::Next},
        transcripts::{self, Call, Status, Tool, Turn},
    },
    model::{Details, Finding, Verdict, say, text::excerpt},
};

/// The request of `POST reviews`: a turn that an agent submits for the check.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submitted {
    #[serde(default)]
    request: String,
    #[serde(default)]
    todos: Option<Vec<Value>>,
    answer: String,
    /// The id by which the turn's rounds are counted.
    #[serde(rename = "turn")]
    turn_id: Option<Value>,
    /// Every command that the turn ran.
    commands: Option<Vec<Ran>>,
}

/// A command that a submitted turn ran.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ran {
    command: String,
    exit_code: Option<i64>,
    #[serde(default)]
    output: String,
}

/// The response of `POST reviews`.
#[derive(Serialize)]
struct Reviewed {
    #[serde(flatten)]
    report: Report,
    send_back: bool,
    /// How many times the turn has been sent back, with this one.
    round: Option<u32>,
    /// What to tell the agent.
    feedback: Option<String>,
}

/// The request of `POST reviews/incomplete`: a turn that still failed the check after its last round.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Incomplete {
    #[serde(rename = "turn")]
    turn_id: String,
    cwd: Option<String>,
    assessment: Assessment,
    focus: String,
}

/// The response of `POST reviews/incomplete`.
#[derive(Serialize)]
struct Accepted {
    ok: bool,
}

impl Submitted {
    fn parse_turn_id(&self) -> Result<Option<String>, ApiError> {
        match &self.turn_id {
            None => Ok(None),
            Some(Value::Number(number)) => Ok(Some(number.to_string())),
            Some(Value::String(id)) if (1..=200).contains(&id.len()) => Ok(Some(id.clone())),
            Some(_) => Err(ApiError::bad_request("`turn` is the turn's id: a number, or text of up to 200 bytes")),
        }
    }

    fn into_turn(self) -> Result<Turn, ApiError> {
        let submitted_todos = self.todos.as_ref().map_or(0, Vec::len);
        let todos = transcripts::todos(&self.todos.into());
        if todos.len() < submitted_todos {
            return Err(ApiError::bad_request("each of `todos` is text, or has `content` and `status`"));
        }

        let is_whole = self.commands.is_some();
        // Only commands can be submitted, so an action may always have been done by a tool that is not listed.
        let unlisted = Call { name: "unlisted tools".into(), tool: Tool::Other, ..Call::default() };
        let commands = self.commands.into_iter().flatten().map(Ran::into_call);
        let calls = std::iter::once(unlisted).chain(commands).collect();
        Ok(Turn { request: self.request, todos, answer: self.answer, calls, is_whole, ..Turn::default() })
    }
}

impl Ran {
    fn into_call(self) -> Call {
        Call {
            tool: Tool::Shell,
            input: self.command,
            status: self.exit_code.map_or(Status::Unknown, Status::of_exit),
            output: transcripts::output_ends(&self.output),
            ..Call::default()
        }
    }
}

/// Checks a turn, and says whether to send it back to the agent.
pub async fn review(State(app): AppState, body: Bytes) -> ApiResult {
    let submitted: Submitted = app.parse_redacted_body(&body)?;
    let turn_id = submitted.parse_turn_id()?;
    let turn = submitted.into_turn()?;

    let config = app.engine.config();
    let language = review::language_of(&turn, config.settings.language);
    let max_rounds = config.review.max_rounds();
    // The case has no folder, because a report token must not be a way to ask what is on the daemon's disk.
    let case = Case {
        turn: &turn,
        history: &History::at_start(),
        lexicon: config.review.lexicon(),
        folder: None,
        before: None,
        transcript: None,
        language,
    };
    let report = review::assess(&case, &config.review, &config.secrets).await;

    let round = if report.sends_back() { next_round(&app, turn_id, &report, max_rounds).await? } else { None };
    let feedback = round.map(|round| report.feedback(round, max_rounds, language));
    reply(Reviewed { report, send_back: round.is_some(), round, feedback })
}

/// Counts a failed check, and returns its round. Once the turn has no rounds left, alerts instead and returns `None`.
async fn next_round(
    app: &App,
    turn_id: Option<String>,
    report: &Report,
    max_rounds: u32,
) -> Result<Option<u32>, ApiError> {
    // Without an id nothing can be counted, so every check is the first.
    let Some(turn_id) = turn_id else { return Ok(Some(1)) };

    match app.sent_back.count_failure(&turn_id, max_rounds) {
        Next::SendBack(round) => Ok(Some(round)),
        Next::GiveUp => {
            if let Some(assessment) = report.assessment {
                let focus = report.focus.clone().unwrap_or_default();
                alert(app, Incomplete { turn_id, cwd: None, assessment, focus }).await?;
            }
            Ok(None)
        }
        Next::AlreadyGivenUp => Ok(None),
    }
}

/// Alerts about a turn that a hook has given up on.
pub async fn incomplete(State(app): AppState, body: Bytes) -> ApiResult {
    alert(&app, app.parse_redacted_body(&body)?).await?;
    reply(Accepted { ok: true })
}

async fn alert(app: &App, incomplete: Incomplete) -> Result<(), ApiError> {
    let Incomplete { turn_id, cwd, assessment, focus } = incomplete;
    let config = app.engine.config();
    let subject = excerpt(&config.secrets.redact(&turn_id), 200);
    if subject.is_empty() {
        return Err(ApiError::bad_request("`turn` is empty"));
    }

    let place = cwd.as_deref().unwrap_or(&subject);
    let summary = say!(
        config.settings.language,
        "an agent's turn ({place}) ended still incomplete after its last send-back: {focus}",
        "智能体的一轮任务（{place}）多次退回后仍未完成：{focus}"
    );
    let details = Details::new().with("assessment", assessment).with("focus", &focus).with_some("cwd", cwd);
    let finding = Finding::new(&subject, Verdict::Fail, "incomplete", summary).with_details(details);

    let engine = app.engine.clone();
    app.run_detached(async move { Ok(engine.announce(&config.review_profile, finding).await?) }).await
}
