//! The sink that prints alerts on standard output.

use std::{
    io::{self, Write},
    sync::atomic::{AtomicBool, Ordering},
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    message::Message,
    outcome::{SendError, SendResult},
    wording::{Wording, line},
};
use crate::{
    model::{Alert, Language},
    time::show_time,
    transport::blocking,
};

pub const MOST_ALERTS: usize = 1000;

static IS_DIVERTED: AtomicBool = AtomicBool::new(false);

/// Makes every log sink print on standard error, for a command whose standard output is one JSON document.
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
    pub(super) async fn send(&self, message: &Message, language: Language) -> SendResult {
        let text = self.render(message, language);
        let is_diverted = IS_DIVERTED.load(Ordering::Relaxed);
        let write = move || {
            if is_diverted { io::stderr().write_all(text.as_bytes()) } else { io::stdout().write_all(text.as_bytes()) }
        };

        let stream = if is_diverted { "standard error" } else { "standard output" };
        match blocking(write).await {
            Ok(()) => Ok(format!("written to {stream}")),
            Err(error) => Err(SendError::unanswered(format!("cannot write to {stream}: {error}"))),
        }
    }

    fn render(&self, message: &Message, language: Language) -> String {
        let mut lines = Vec::new();
        match self.format {
            LogFormat::Json => {
                lines.extend(message.alerts.iter().map(|alert| serde_json::to_string(alert).unwrap_or_default()));
            }
            LogFormat::Text => {
                lines.extend(message.alerts.iter().map(|alert| text_line(alert, language)));
                lines.extend(Wording::new(message, language).meanwhile());
            }
        }
        lines.into_iter().map(|line| line + "\n").collect()
    }
}

fn text_line(alert: &Alert, language: Language) -> String {
    let Alert { kind, reason, event, incident, .. } = alert;
    let time = show_time(alert.at, alert.timezone);
    format!("{time} {} ({kind}: {reason}; incident {incident} {event})", line(alert, language))
}
