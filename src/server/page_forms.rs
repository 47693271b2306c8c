//! What the pages' forms do: signing in, and the on-call verbs.

use axum::{
    Form,
    extract::{Query, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Redirect, Response},
};
use minijinja::context;
use serde::Deserialize;

use super::{App, Refusal, Shared, access::same, parse_id, to_the_end};
use crate::{
    engine::{NewSilence, VerbError},
    tasks::Decision,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    /// The page to return to.
    back: String,
    token: String,
    form_key: String,
    verb: String,
    id: String,
    job: Option<String>,
    subject: Option<String>,
    sink: Option<String>,
    duration: String,
    note: Option<String>,
}

/// Only ever to one of our own pages.
fn go_back(app: &App, headers: &HeaderMap, back: &str) -> Redirect {
    let is_ours = back.starts_with('/')
        && !back.starts_with("//")
        && !back.starts_with("/login")
        && back.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    Redirect::to(&format!("{}{}", app.base_path(headers), if is_ours { back } else { "/" }))
}

fn cross_site() -> Refusal {
    Refusal(StatusCode::FORBIDDEN, "this form was not sent from roundsman's own page, or its sign-in has ended".into())
}

pub async fn login_page(State(app): Shared, headers: HeaderMap, uri: Uri, Query(fields): Query<Fields>) -> Response {
    app.page("login.html", &headers, &uri, context! { back => fields.back })
}

pub async fn login(State(app): Shared, headers: HeaderMap, uri: Uri, Form(fields): Form<Fields>) -> Response {
    if !app.is_same_site(&headers) {
        return app.error_page(&headers, cross_site());
    }
    if !app.is_admin_token(fields.token.trim()) {
        return (
            StatusCode::UNAUTHORIZED,
            app.page("login.html", &headers, &uri, context! { back => fields.back, wrong => true }),
        )
            .into_response();
    }
    ([("set-cookie", app.session_cookie(&headers, true))], go_back(&app, &headers, &fields.back)).into_response()
}

pub async fn act(State(app): Shared, headers: HeaderMap, Form(fields): Form<Fields>) -> Response {
    if !app.is_same_site(&headers) || !app.form_key(&headers).is_some_and(|key| same(&key, &fields.form_key)) {
        return app.error_page(&headers, cross_site());
    }
    let back = go_back(&app, &headers, &fields.back);
    if fields.verb == "logout" {
        return ([("set-cookie", app.session_cookie(&headers, false))], back).into_response();
    }
    let (engine, tasks) = (app.engine.clone(), app.tasks.clone());
    let verb = async move {
        let Fields { verb, id, job, subject, sink, duration, note, .. } = fields;
        let decisions = [("complete", Decision::Complete), ("retry", Decision::Retry), ("abandon", Decision::Abandon)];
        if let Some((_, decision)) = decisions.into_iter().find(|(name, _)| *name == verb) {
            return tasks.decide(&id, decision, &note.unwrap_or_default()).await.map(drop);
        }
        let id = parse_id(&id).map_err(|Refusal(_, message)| VerbError::NotFound(message));
        match verb.as_str() {
            "ack" => engine.ack(id?, note.as_deref()).await,
            "dismiss" => engine.dismiss(id?, note.as_deref()).await,
            "silence" => {
                engine.silence(NewSilence { job, subject, duration, note, ..NewSilence::default() }).await.map(drop)
            }
            "unsilence" => engine.unsilence(id?, note.as_deref()).await.map(drop),
            "resend" => engine.resend(sink.as_deref(), false, note.as_deref()).await.map(drop),
            _ => Err(VerbError::Invalid("there is no such action".into())),
        }
    };
    match to_the_end(&app, verb).await {
        Ok(()) => back.into_response(),
        Err(refusal) => app.error_page(&headers, refusal),
    }
}
