//! The routes of promises and of the completion check.

use std::collections::VecDeque;

use axum::{
    body::Bytes,
    extract::{Path, Query, State, rejection::QueryRejection},
    http::StatusCode,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ApiError, App, Shared,
    incident_api::{Answer, Note, read, reply},
    run_detached,
};
use crate::{
    agents::{
        review::{
            self, Assessment, Case,
            session::{Next, Rounds},
        },
        transcripts::{self, Call, Status, Tool, Turn},
    },
    engine::ListedPromise,
    model::{Details, Finding, Time, Verdict, say, text::excerpt},
    time,
};

const TURNS_REMEMBERED: usize = 10_000;

fn shown(listed: &ListedPromise, now: Time) -> Value {
    let state = match listed.promise.followed_up {
        Some(_) => "followed_up",
        None if listed.is_dismissed => "dismissed",
        None if now > listed.promise.due => "overdue",
        None => "promised",
    };
    listed.promise.details(&listed.id).with("job", &listed.job.profile.name).with("state", state).to_map().into()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PromiseQuery {
    #[serde(default)]
    all: bool,
}

pub async fn promises(State(app): Shared, query: Result<Query<PromiseQuery>, QueryRejection>) -> Answer {
    let Query(PromiseQuery { all }) = query.map_err(|wrong| ApiError(StatusCode::BAD_REQUEST, wrong.body_text()))?;
    let is_wanted = |listed: &&ListedPromise| all || (listed.promise.followed_up.is_none() && !listed.is_dismissed);
    let promises: Value =
        app.engine.promises().await?.iter().filter(is_wanted).map(|listed| shown(listed, time::now())).collect();
    reply(json!({ "promises": promises, "timezone": app.engine.config().zone }))
}

pub async fn promise_done(State(app): Shared, Path(id): Path<String>, body: Bytes) -> Answer {
    let (engine, Note { note }) = (app.engine.clone(), read(&body)?);
    reply(shown(
        &run_detached(&app, async move { engine.close_promise(&id, note.as_deref()).await }).await?,
        time::now(),
    ))
}

/// The turns that have been sent back, the latest last.
#[derive(Default)]
pub struct SentBack(Mutex<VecDeque<Rounds>>);

impl SentBack {
    fn fail(&self, turn: &str, most: u32) -> Next {
        let mut turns = self.0.lock();
        let known = turns.iter().rposition(|rounds| rounds.turn == turn).and_then(|place| turns.remove(place));
        let mut rounds = known.unwrap_or_else(|| Rounds { turn: turn.to_owned(), failed: 0 });
        let next = rounds.fail(most);
        if turns.len() == TURNS_REMEMBERED {
            turns.pop_front();
        }
        turns.push_back(rounds);
        next
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Submitted {
    #[serde(default)]
    request: String,
    #[serde(default)]
    todos: Option<Vec<Value>>,
    answer: String,
    /// Its id, by which its rounds are counted.
    turn: Option<Value>,
    /// Every command that the turn ran.
    commands: Option<Vec<Ran>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Ran {
    command: String,
    exit_code: Option<i64>,
    #[serde(default)]
    output: String,
}

pub async fn review(State(app): Shared, body: Bytes) -> Answer {
    let Submitted { request, todos, answer, turn: id, commands } = read(app.without_tokens(&body).as_bytes())?;
    let invalid = |why: &str| Err(ApiError(StatusCode::BAD_REQUEST, why.into()));
    let id = match id {
        None => None,
        Some(Value::Number(number)) => Some(number.to_string()),
        Some(Value::String(id)) if (1..=200).contains(&id.len()) => Some(id),
        Some(_) => return invalid("`turn` is the turn's id: a number, or text of up to 200 bytes"),
    };
    let (count, todos) = (todos.as_ref().map_or(0, Vec::len), transcripts::todos(&todos.into()));
    if todos.len() < count {
        return invalid("each of `todos` is text, or has `content` and `status`");
    }
    let call = |ran: Ran| Call {
        tool: Tool::Shell,
        input: ran.command,
        status: ran.exit_code.map_or(Status::Unknown, Status::of_exit),
        output: transcripts::output_ends(&ran.output),
        ..Call::default()
    };
    let (is_whole, calls) = (commands.is_some(), commands.into_iter().flatten().map(call).collect());
    let (turn, config) = (Turn { request, todos, answer, calls, is_whole, ..Turn::default() }, app.engine.config());
    let (language, most) = (review::language_of(&turn, config.settings.language), config.review.max_rounds());
    // No folder: a report token must not be a way to ask what is on the daemon's disk.
    let case = Case { turn: &turn, folder: None, before: None, transcript: None, language };
    let report = review::assess(&case, &config.review, &config.secrets).await;

    let next = report.sends_back().then(|| id.as_ref().map_or(Next::SendBack(1), |id| app.sent_back.fail(id, most)));
    if let (Some(Next::GiveUp), Some(turn), Some(assessment)) = (&next, id, report.assessment) {
        raise(&app, Incomplete { turn, cwd: None, assessment, focus: report.focus.clone().unwrap_or_default() })
            .await?;
    }
    let round = if let Some(Next::SendBack(round)) = next { Some(round) } else { None };
    let mut answer = json!(report);
    answer["send_back"] = round.is_some().into();
    answer["round"] = round.into();
    answer["feedback"] = round.map(|round| report.feedback(round, most, language)).into();
    reply(answer)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Incomplete {
    turn: String,
    cwd: Option<String>,
    assessment: Assessment,
    focus: String,
}

pub async fn incomplete(State(app): Shared, body: Bytes) -> Answer {
    raise(&app, read(app.without_tokens(&body).as_bytes())?).await?;
    reply(json!({ "ok": true }))
}

async fn raise(app: &App, Incomplete { turn, cwd, assessment, focus }: Incomplete) -> Result<(), ApiError> {
    let (engine, config) = (app.engine.clone(), app.engine.config());
    let subject = excerpt(&config.secrets.redact(&turn), 200);
    if subject.is_empty() {
        return Err(ApiError(StatusCode::BAD_REQUEST, "`turn` is empty".into()));
    }
    let place = cwd.as_deref().unwrap_or(&subject);
    let summary = say!(
        config.settings.language,
        "an agent's turn ({place}) ended still incomplete after its last send-back: {focus}",
        "智能体的一轮任务（{place}）多次退回后仍未完成：{focus}"
    );
    let details = Details::new().with("assessment", assessment).with("focus", &focus).with_some("cwd", cwd);
    let finding = Finding::new(&subject, Verdict::Fail, "incomplete", summary).with_details(details);
    run_detached(app, async move { Ok(engine.announce(&config.reviews, finding).await?) }).await
}
