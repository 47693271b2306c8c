//! What the pages' buttons do.

use std::sync::Arc;

use axum::{
    Form,
    extract::State,
    http::{HeaderMap, Uri},
    response::{IntoResponse, Response},
};
use minijinja::{context, value::Serde};
use serde::Deserialize;

use super::{
    app::{App, AppState},
    error::ApiError,
    exchange::parse_id,
    session::sign_out_cookie,
    tokens::is_same_secret,
};
use crate::{
    config::Role,
    engine::{ActionError, NewSilence},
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
    subject: Option<String>,
    sink: Option<String>,
    duration: String,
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

async fn handle(app: &Arc<App>, headers: &HeaderMap, uri: &Uri, fields: FormFields) -> Result<Response, ApiError> {
    let role = role_of_sender(app, &fields, headers)?;
    let back = app.redirect(uri, &fields.back);
    if fields.button == SIGN_OUT_BUTTON {
        return Ok(([("set-cookie", sign_out_cookie())], back).into_response());
    }
    if role != Role::Admin {
        return Err(ApiError::forbidden("the read token changes nothing; sign in as the admin"));
    }

    let action = fields.button.parse::<FormAction>().ok();
    // A retry may do the work twice, so the person is asked again unless the task says that this is harmless.
    if action == Some(FormAction::Retry) && !fields.confirmed {
        let run = app.tasks.find(&fields.id).await?;
        let is_idempotent = app.tasks.task(&run.task).is_ok_and(|task| task.contract.idempotent);
        if !is_idempotent {
            let question = context! { run => Serde(run.receipt()), note => fields.note.unwrap_or_default() };
            return Ok(app.page("confirm_retry.html", headers, uri, question));
        }
    }

    app.run_detached(perform(app.clone(), action, fields)).await?;
    Ok(back.into_response())
}

/// Returns the role of the signed-in browser that sent a form.
fn role_of_sender(app: &App, fields: &FormFields, headers: &HeaderMap) -> Result<Role, ApiError> {
    app.check_same_site(headers)?;
    match app.session(headers) {
        Some(session) if is_same_secret(&session.form_key, &fields.form_key) => Ok(session.role),
        _ => Err(ApiError::forbidden("this form's sign-in has ended; sign in again")),
    }
}

async fn perform(app: Arc<App>, action: Option<FormAction>, fields: FormFields) -> Result<(), ActionError> {
    let action = action.ok_or_else(|| ActionError::Invalid("there is no such action".into()))?;
    let FormFields { id, job, subject, sink, duration, note, .. } = fields;
    let engine = &app.engine;
    let note = crate::api::Note { by: None, note };

    match action {
        FormAction::Ack => engine.ack(parse_id(&id)?, &note).await?,
        FormAction::Dismiss => engine.dismiss(parse_id(&id)?, &note).await?,
        FormAction::Silence => {
            engine.silence(NewSilence { job, subject, duration, note: note.note, ..NewSilence::default() }).await?;
        }
        FormAction::Unsilence => {
            engine.unsilence(parse_id(&id)?, &note).await?;
        }
        FormAction::Resend => {
            engine.resend(sink.as_deref(), false, &note).await?;
        }
        FormAction::Complete => decide(&app, &id, Decision::Complete, note).await?,
        FormAction::Retry => decide(&app, &id, Decision::Retry, note).await?,
        FormAction::Abandon => decide(&app, &id, Decision::Abandon, note).await?,
    }
    Ok(())
}

async fn decide(app: &App, run_id: &str, decision: Decision, note: crate::api::Note) -> Result<(), ActionError> {
    // A missing note is refused like an empty one.
    app.tasks.decide(run_id, decision, &note).await?;
    Ok(())
}
