//! What the pages' buttons do.

use axum::{
    Form,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use minijinja::{context, value::Serde};
use serde::Deserialize;

use super::{
    ApiError, App, Shared, access::header, parse_id, run_detached, sign_in::sign_out_cookie, tokens::is_same_secret,
};
use crate::{
    config::Role,
    engine::{ActionError, NewSilence},
    tasks::Decision,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    /// The page to return to.
    back: String,
    form_key: String,
    verb: String,
    id: String,
    job: Option<String>,
    subject: Option<String>,
    sink: Option<String>,
    duration: String,
    note: Option<String>,
    /// The person has been asked once more, and has said yes.
    confirmed: bool,
}

impl App {
    /// Refuses a form that was not sent from one of our own pages, as far as the browser says.
    pub(super) fn check_same_site(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        let config = self.engine.config();
        let public_url = config.server.public_base().and_then(|base| url::Url::parse(base).ok());
        let public_origin = public_url.map(|url| url.origin().ascii_serialization());
        let is_ours = |origin: &str| {
            public_origin.as_deref() == Some(origin)
                || origin.split_once("://").is_some_and(|(_, host)| Some(host) == header(headers, "host"))
        };
        // Over plain HTTP to another machine, browsers send only `Origin`.
        let is_same_site = match header(headers, "sec-fetch-site") {
            Some(site) => matches!(site, "same-origin" | "none"),
            None => header(headers, "origin").is_none_or(is_ours),
        };
        if is_same_site {
            return Ok(());
        }
        let why = "this form was not sent from roundsman's own page; behind a proxy, set `public_url` under [server]";
        Err(ApiError(StatusCode::FORBIDDEN, why.into()))
    }

    /// The role of the signed-in browser that sent a form.
    fn sender_of(&self, fields: &Fields, headers: &HeaderMap) -> Result<Role, ApiError> {
        self.check_same_site(headers)?;
        match self.session(headers) {
            Some(session) if is_same_secret(&session.form_key, &fields.form_key) => Ok(session.role),
            _ => Err(ApiError(StatusCode::FORBIDDEN, "this form's sign-in has ended; sign in again".into())),
        }
    }
}

pub async fn act(State(app): Shared, headers: HeaderMap, uri: Uri, Form(fields): Form<Fields>) -> Response {
    let role = match app.sender_of(&fields, &headers) {
        Ok(role) => role,
        Err(refusal) => return app.error_page(&headers, &uri, refusal),
    };
    let back = app.redirect(&uri, &fields.back);
    if fields.verb == "logout" {
        return ([("set-cookie", sign_out_cookie())], back).into_response();
    }
    if role != Role::Admin {
        let refusal = ApiError(StatusCode::FORBIDDEN, "the read token changes nothing; sign in as the admin".into());
        return app.error_page(&headers, &uri, refusal);
    }
    if fields.verb == "retry" && !fields.confirmed {
        let run = match app.tasks.find(&fields.id).await {
            Ok(run) => run,
            Err(error) => return app.error_page(&headers, &uri, error.into()),
        };
        if !app.tasks.task(&run.task).is_ok_and(|task| task.contract.idempotent) {
            let question = context! { run => Serde(run.receipt()), note => fields.note.unwrap_or_default() };
            return app.page("confirm_retry.html", &headers, &uri, question);
        }
    }
    let (engine, tasks) = (app.engine.clone(), app.tasks.clone());
    let verb = async move {
        let Fields { verb, id, job, subject, sink, duration, note, .. } = fields;
        let decisions = [("complete", Decision::Complete), ("retry", Decision::Retry), ("abandon", Decision::Abandon)];
        if let Some((_, decision)) = decisions.into_iter().find(|(name, _)| *name == verb) {
            return tasks.decide(&id, decision, &note.unwrap_or_default()).await.map(drop);
        }
        let id = parse_id(&id).map_err(|ApiError(_, message)| ActionError::NotFound(message));
        match verb.as_str() {
            "ack" => engine.ack(id?, note.as_deref()).await,
            "dismiss" => engine.dismiss(id?, note.as_deref()).await,
            "silence" => {
                engine.silence(NewSilence { job, subject, duration, note, ..NewSilence::default() }).await.map(drop)
            }
            "unsilence" => engine.unsilence(id?, note.as_deref()).await.map(drop),
            "resend" => engine.resend(sink.as_deref(), false, note.as_deref()).await.map(drop),
            _ => Err(ActionError::Invalid("there is no such action".into())),
        }
    };
    match run_detached(&app, verb).await {
        Ok(()) => back.into_response(),
        Err(refusal) => app.error_page(&headers, &uri, refusal),
    }
}
