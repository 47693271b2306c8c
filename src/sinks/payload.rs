//! A message as programs see it: as JSON, and as the variables of a template.

use serde_json::json;

use super::{
    message::Message,
    wording::{MEANWHILE_NAMED, Wording, defuse},
};
use crate::{
    expr::{Scope, Value},
    model::{Alert, Language, Zone, stamp, text::clip},
    time::TimeReader,
};

/// The variables that `template_scope` offers.
pub const TEMPLATE_VARIABLES: &[&str] = &["alerts", "alert", "title", "text"];

/// Returns the webhook's default body, which is also a command's input.
pub fn to_json(message: &Message) -> String {
    let mut data = json!({ "alerts": message.alerts });
    if !message.meanwhile.is_empty() {
        data["meanwhile"] = meanwhile_json(&message.meanwhile);
    }
    json!({ "type": "roundsman.alerts", "timestamp": stamp(message.created_at), "data": data }).to_string()
}

fn meanwhile_json(alerts: &[Alert]) -> serde_json::Value {
    let describe = |alert: &Alert| {
        json!({
            "incident": alert.incident,
            "job": alert.job,
            "subject": alert.subject.as_deref().map(|subject| clip(subject, 100)),
            "reason": alert.reason,
            "since": stamp(alert.since),
        })
    };
    let incidents: Vec<_> = alerts.iter().take(MEANWHILE_NAMED).map(describe).collect();
    json!({ "count": alerts.len(), "incidents": incidents })
}

/// Returns what a sink's templates see. `text` is cut to `text_limit` bytes.
pub fn template_scope(message: &Message, language: Language, text_limit: usize) -> Scope {
    scope_with(message, &Wording::new(message, language), text_limit, defuse)
}

/// Returns the same variables, with `title` and `text` passed through `escape`.
pub fn scope_with(message: &Message, wording: &Wording<'_>, text_limit: usize, escape: fn(&str) -> String) -> Scope {
    let zone = message.alerts.first().map_or(Zone::UTC, |alert| alert.timezone);
    let alerts = Value::from(minijinja::value::Serde(&message.alerts));
    Scope::new(message.created_at, TimeReader::in_zone(zone))
        .with("alert", alerts.get_item_by_index(0).unwrap_or_default())
        .with("alerts", alerts)
        .with("title", escape(&wording.title()).into())
        .with("text", wording.body(text_limit, escape).into())
}
