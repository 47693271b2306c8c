//! What the pages' buttons do.

use std::sync::Arc;

use axum::{
    Form,
    extract::State,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use minijinja::{context, value::Serde};
use percent_encoding::percent_decode_str;
use serde::Deserialize;

use super::{
    app::{App, AppState},
    cookies,
    error::ApiError,
    exchange::parse_id,
    on_call_api::find_incident,
    tokens::is_same_secret,
};
use crate::{
    config::Role,
    engine::{ActionError, NewSilence},
    incidents::{DISMISSED, Note},
    tasks::Decision,
};

/// The one button that changes nothing in the daemon, and so is open to a reader too.
const SIGN_OUT_BUTTON: &str = "logout";

/// The fields of all the pages' forms. Each form sends those that its buttons need.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct FormFields {
    /// The page to return to.
    back: String,
    form_key: String,
    /// The value of the button that was pressed.
    #[serde(rename = "verb")]
    button: String,
    /// The id of an incident, a silence or a run.
    id: String,
    job: Option<String>,
    /// It is percent-encoded once more, because a browser changes the line breaks in a field.
    subject: Option<String>,
    sink: Option<String>,
    duration: String,
    by: String,
    note: Option<String>,
    /// The person has been asked once more, and has said yes.
    confirmed: bool,
}

/// What the admin can do from a page.
#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum FormAction {
    Ack,
    Dismiss,
    Silence,
    Unsilence,
    Resend,
    Complete,
    Retry,
    Abandon,
}

/// Carries out a form, and sends the browser back to the page that it came from.
pub async fn act(State(app): AppState, headers: HeaderMap, uri: Uri, Form(fields): Form<FormFields>) -> Response {
    match handle(&app, &headers, &uri, fields).await {
        Ok(response) => response,
        Err(error) => app.error_page(&headers, &uri, error),
    }
}

async fn handle(app: &Arc<App>, headers: &HeaderMap, uri: &Uri, mut fields: FormFields) -> Result<Response, ApiError> {
    app.check_same_site(headers)?;
    let back = app.redirect(uri, &fields.back);
    let Some(session) = app.session(headers).filter(|session| is_same_secret(&session.form_key, &fields.form_key))
    else {
        let is_undone = fields.button != SIGN_OUT_BUTTON;
        let sign_in = app.page("login.html", headers, uri, context! { back => fields.back, is_undone });
        return Ok((StatusCode::FORBIDDEN, sign_in).into_response());
    };
    if fields.button == SIGN_OUT_BUTTON {
        return Ok(([("set-cookie", app.sign_out(session).await?)], back).into_response());
    }
    if session.role != Role::Admin {
        return Err(ApiError::forbidden("the read token changes nothing; sign in as the admin"));
    }

    let action: FormAction = fields.button.parse().map_err(|_| ApiError::bad_request("there is no such action"))?;
    if fields.by.trim().is_empty() {
        fields.by = cookies::remembered_name(headers).unwrap_or_default();
    }
    // A retry may do the work twice, so the person is asked again unless the task says that this is harmless.
    if action == FormAction::Retry && !fields.confirmed {
        let run = app.tasks.find(&fields.id).await?;
        let is_idempotent = app.tasks.task(&run.task).is_ok_and(|task| task.contract.idempotent);
        if !is_idempotent {
            let question =
                context! { run => Serde(run.receipt()), by => fields.by, note => fields.note.unwrap_or_default() };
            return Ok(app.page("confirm_retry.html", headers, uri, question));
        }
    }

    let cookies = cookies::after_action(&fields.button, &fields.by);
    let id = fields.id.clone();
    let note = Note { by: Some(fields.by.clone()), note: fields.note.clone() };
    if let Err(error) = app.run_detached(perform(app.clone(), action, fields, note.clone())).await
        && !(error.status.is_client_error() && is_already_done(app, action, &id, &note).await)
    {
        return Err(error);
    }
    Ok((cookies, back).into_response())
}

/// Tells whether an action was refused only because it has just been carried out, as by the first of two taps.
async fn is_already_done(app: &App, action: FormAction, id: &str, note: &Note) -> bool {
    match action {
        FormAction::Dismiss => {
            let Ok(number) = parse_id(id) else { return false };
            find_incident(app, number).await.is_ok_and(|incident| incident.ended_reason.as_deref() == Some(DISMISSED))
        }
        FormAction::Unsilence => app.engine.silences().iter().all(|silence| silence.id != id),
        FormAction::Complete => {
            let given = app.engine.clean_note(note).note;
            app.tasks.find(id).await.is_ok_and(|run| run.decision.is_some() && run.decision == given)
        }
        // A repeat of these is taken as it is.
        FormAction::Ack | FormAction::Silence | FormAction::Resend | FormAction::Retry | FormAction::Abandon => false,
    }
}

async fn perform(app: Arc<App>, action: FormAction, fields: FormFields, note: Note) -> Result<(), ActionError> {
    let FormFields { id, job, subject, sink, duration, .. } = fields;
    let engine = &app.engine;

    match action {
        FormAction::Ack => engine.ack(parse_id(&id)?, &note).await,
        FormAction::Dismiss => engine.dismiss(parse_id(&id)?, &note).await,
        FormAction::Silence => {
            let subject = subject.map(|subject| percent_decode_str(&subject).decode_utf8_lossy().into_owned());
            let request = NewSilence { job, subject, duration, by: note.by, note: note.note, ..NewSilence::default() };
            engine.silence(request).await.map(drop)
        }
        FormAction::Unsilence => engine.unsilence(parse_id(&id)?, &note).await.map(drop),
        FormAction::Resend => engine.resend(sink.as_deref(), false, &note).await.map(drop),
        FormAction::Complete => app.tasks.decide(&id, Decision::Complete, &note).await.map(drop),
        FormAction::Retry => app.tasks.decide(&id, Decision::Retry, &note).await.map(drop),
        FormAction::Abandon => app.tasks.decide(&id, Decision::Abandon, &note).await.map(drop),
    }
}
