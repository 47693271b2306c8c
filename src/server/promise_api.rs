//! The API routes of what agents have promised.

use axum::{
    body::Bytes,
    extract::{Path, Query, State},
};
use serde::Deserialize;

use super::{
    app::AppState,
    exchange::{ApiQuery, ApiResult, parse_body, reply},
};
use crate::{
    api::{Note, Promise, PromiseList, PromiseState},
    audits::FollowUp,
    engine::ListedPromise,
    model::{Time, stamp},
    time,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PromiseQuery {
    /// Whether to list those that were followed up or dismissed too.
    #[serde(default)]
    all: bool,
}

pub async fn list(State(app): AppState, query: ApiQuery<PromiseQuery>) -> ApiResult {
    let Query(PromiseQuery { all }) = query?;
    let remembered = app.engine.promises().await?;
    let now = time::now();

    let mut promises = Vec::new();
    for listed in remembered {
        let is_open = listed.promise.followed_up.is_none() && !listed.is_dismissed;
        if all || is_open {
            promises.push(to_response(listed, now));
        }
    }
    reply(PromiseList { promises, timezone: app.engine.config().zone.into() })
}

/// Marks a promise as followed up.
pub async fn done(State(app): AppState, Path(id): Path<String>, body: Bytes) -> ApiResult {
    let note: Note = parse_body(&body)?;

    let engine = app.engine.clone();
    let closed = app.run_detached(async move { engine.close_promise(&id, &note).await }).await?;
    reply(to_response(closed, time::now()))
}

fn to_response(listed: ListedPromise, now: Time) -> Promise {
    let state = state_at(&listed, now);
    let promise = listed.promise;
    Promise {
        id: listed.id,
        text: promise.text,
        action: promise.action,
        owner: promise.owner,
        priority: promise.priority,
        due: stamp(promise.due),
        made_at: stamp(promise.made_at),
        conversation: promise.conversation,
        followed_up_at: promise.followed_up.map(|(at, _)| stamp(at)),
        followed_up_by: promise.followed_up.map(|(_, by)| follow_up_name(by).to_owned()),
        job: listed.job.profile.name.to_string(),
        state,
    }
}

fn state_at(listed: &ListedPromise, now: Time) -> PromiseState {
    if listed.promise.followed_up.is_some() {
        PromiseState::FollowedUp
    } else if listed.is_dismissed {
        PromiseState::Dismissed
    } else if now > listed.promise.due {
        PromiseState::Overdue
    } else {
        PromiseState::Promised
    }
}

fn follow_up_name(follow_up: FollowUp) -> &'static str {
    match follow_up {
        FollowUp::Work => "work",
        FollowUp::Schedule => "schedule",
        FollowUp::Person => "person",
        FollowUp::Habit => "habit",
    }
}
