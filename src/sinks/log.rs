//! The sink that prints alerts on standard output.

use std::{
    io::{self, Write},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::sync::{Mutex, oneshot};

use super::{
    message::Message,
    outcome::{SendError, SendResult},
    wording::{Wording, line},
};
use crate::model::{Alert, Event, Language};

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
    pub(super) fn is_text(&self) -> bool {
        self.format == LogFormat::Text
    }

    pub(super) async fn send(&self, message: &Message, language: Language) -> SendResult {
        let text = self.render(message, language);
        let is_diverted = IS_DIVERTED.load(Ordering::Relaxed);
        let stream = if is_diverted { "standard error" } else { "standard output" };
        match print(text.into(), is_diverted).await {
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

/// A text that a thread is writing.
struct Printing {
    text: Arc<str>,
    outcome: oneshot::Receiver<io::Result<()>>,
}

impl Printing {
    fn start(text: Arc<str>, to_stderr: bool) -> io::Result<Printing> {
        let (sender, outcome) = oneshot::channel();
        let printing = Printing { text: text.clone(), outcome };
        thread::Builder::new().name("log sink".into()).spawn(move || {
            let bytes = text.as_bytes();
            let _ = sender.send(if to_stderr { io::stderr().write_all(bytes) } else { io::stdout().write_all(bytes) });
        })?;
        Ok(printing)
    }
}

/// Prints a text, and returns once all of it is written.
///
/// A write to a full pipe cannot be cancelled, and outlasts the attempt that began it. The next attempt waits for that
/// write in place of beginning another. So one thread waits at most, and a message that is retried is printed once.
async fn print(text: Arc<str>, to_stderr: bool) -> io::Result<()> {
    static UNFINISHED: Mutex<Option<Printing>> = Mutex::const_new(None);

    let mut unfinished = UNFINISHED.lock().await;
    loop {
        let printing = match &mut *unfinished {
            Some(earlier) => earlier,
            None => unfinished.insert(Printing::start(text.clone(), to_stderr)?),
        };
        let outcome = (&mut printing.outcome).await.unwrap_or_else(|stopped| Err(io::Error::other(stopped)));
        let is_this_text = printing.text == text;
        *unfinished = None;
        if is_this_text {
            return outcome;
        }
    }
}

fn text_line(alert: &Alert, language: Language) -> String {
    let Alert { kind, reason, event, incident, .. } = alert;
    let time = alert.timezone.show(alert.at);
    if *event == Event::Summary {
        return format!("{time} {}\n{}", line(alert, language), alert.description.as_deref().unwrap_or_default());
    }
    format!("{time} {} ({kind}: {reason}; incident {incident} {event})", line(alert, language))
}
