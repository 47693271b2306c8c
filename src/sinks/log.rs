use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering},
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Message, SendError, Sent,
    wording::{Wording, line},
};
use crate::{
    model::{Alert, Language},
    time::show_time,
    transport::blocking,
};

static IS_DIVERTED: AtomicBool = AtomicBool::new(false);

/// For a command whose standard output is one JSON document.
pub fn divert_log_to_stderr() {
    IS_DIVERTED.store(true, Ordering::Relaxed);
}

#[derive(Deserialize, JsonSchema)]
pub struct Log {
    /// "text" (the default), or "json" for each alert as a JSON line.
    #[serde(default)]
    format: LogFormat,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum LogFormat {
    #[default]
    Text,
    Json,
}

impl Log {
    pub(super) async fn send(&self, message: &Message, language: Language) -> Sent {
        let render = |alert: &Alert| match self.format {
            LogFormat::Json => serde_json::to_string(alert).unwrap_or_default(),
            LogFormat::Text => {
                let Alert { kind, reason, event, incident, .. } = alert;
                format!(
                    "{} {} ({kind}: {reason}; incident {incident} {event})",
                    show_time(alert.at, alert.timezone),
                    line(alert, language)
                )
            }
        };
        let meanwhile = Wording::new(message, language).meanwhile().filter(|_| self.format == LogFormat::Text);
        let text: String = message.alerts.iter().map(render).chain(meanwhile).map(|line| line + "\n").collect();
        let (stream, mut to): (&str, Box<dyn Write + Send>) = match IS_DIVERTED.load(Ordering::Relaxed) {
            true => ("standard error", Box::new(std::io::stderr())),
            false => ("standard output", Box::new(std::io::stdout())),
        };
        blocking(move || to.write_all(text.as_bytes()))
            .await
            .map(|()| format!("written to {stream}"))
            .map_err(|error| SendError::unanswered(format!("cannot write to {stream}: {error}")))
    }
}
