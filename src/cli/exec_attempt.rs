//! One attempt of `exec`: runs the command under a go-ahead, keeps its lease alive, and hands the result in.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind, Read},
    time::{Duration, Instant},
};

use reqwest::{Method, StatusCode};
use serde_json::{Map, Value};
use tempfile::NamedTempFile;
use tokio::time::sleep;

use super::{
    child::{self, Ended, Signals, Tail},
    client::{Answer, Client, Reply, SendError},
    output::warn,
    reporting::RETRY_FINISH_FOR,
};
use crate::{
    api::{CommandEnding, CommandFinish, CommandResult, Heartbeat, Receipt, Terms},
    formats::{decode_output, without_fence},
    model::UpgradeStep,
};

/// New output is a sign of life, and is reported at most this often.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(1);
/// How long a report without a contract is retried: enough for a restart of the daemon, but not to hold up a script.
pub const RETRY_PLAIN_REPORT_FOR: Duration = Duration::from_secs(30);
const MAX_RESULT_BYTES: u64 = 32 << 10;
/// This is what timeout(1) exits with.
const TIMED_OUT_EXIT_CODE: i32 = 124;

/// The daemon's permission to run the command once.
pub struct GoAhead {
    pub receipt: Receipt,
    pub terms: Terms,
}

/// How an attempt went.
pub struct Attempt {
    pub ended: Ended,
    /// The run's receipt, with the daemon's verdict.
    pub receipt: Result<Answer<Receipt>, ReportError>,
}

/// Why the end of a command was not recorded.
#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    Send(#[from] SendError),
    #[error("interrupted")]
    Interrupted,
    #[error("{0}")]
    Refused(String),
}

/// A command wrote something to `$ROUNDSMAN_RESULT` that cannot be handed in.
#[derive(Debug, thiserror::Error)]
enum BadResult {
    #[error("$ROUNDSMAN_RESULT cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("$ROUNDSMAN_RESULT is not UTF-8")]
    NotUtf8,
    #[error("$ROUNDSMAN_RESULT must hold {{\"params\": …, \"claim\": …}}, as at most 32 KiB of JSON")]
    Malformed,
}

impl GoAhead {
    /// Runs the command, and hands it in.
    pub async fn attempt(&self, client: &Client, command: &[OsString], signals: &mut Signals) -> Attempt {
        let result_file = create_result_file();
        let mut env = vec![
            ("ROUNDSMAN_RUN", OsString::from(&self.receipt.run)),
            ("ROUNDSMAN_KEY", OsString::from(&self.receipt.key)),
        ];
        if let Some(file) = &result_file {
            env.push(("ROUNDSMAN_RESULT", file.path().into()));
        }

        let tail = Tail::default();
        let began = Instant::now();
        let time_is_up = sleep(self.terms.timeout());
        let must_stop = async {
            tokio::select! {
                () = time_is_up => {}
                () = self.send_heartbeats(client, &tail) => {}
            }
        };
        let ended = child::run(command, &env, &tail, signals, must_stop).await;

        let exit_code = child::code(ended.status);
        let ending = CommandEnding {
            exit_code,
            timed_out: ended.was_stopped || (self.receipt.contract && exit_code == TIMED_OUT_EXIT_CODE),
            runtime_ms: began.elapsed().as_millis() as u64,
            text: output_to_report(&ended, &tail),
            started: ended.was_started,
        };
        let receipt = tokio::select! {
            receipt = self.finish(client, &ending, result_file) => receipt,
            _ = signals.next() => Err(ReportError::Interrupted),
        };
        Attempt { ended, receipt }
    }

    /// Returns how often the lease is renewed while the command prints nothing.
    fn renewal_interval(&self) -> Duration {
        // A renewal is also how we learn that the daemon has requeued the run, and that must be soon.
        if self.terms.requeues {
            return HEARTBEAT_EVERY;
        }
        self.terms.renewal_interval()
    }

    /// Reports new output and renews the lease. Returns only if the command must stop.
    async fn send_heartbeats(&self, client: &Client, tail: &Tail) {
        let path = format!("runs/{}/report", self.receipt.run);
        let mut reported_bytes = 0;
        let mut renewed_at = Instant::now();
        loop {
            sleep(HEARTBEAT_EVERY).await;
            let bytes = tail.bytes();
            let has_new_output = bytes != reported_bytes;
            if !has_new_output && renewed_at.elapsed() < self.renewal_interval() {
                continue;
            }

            let heartbeat = Heartbeat { text: has_new_output.then(|| tail.text()) };
            let Ok(reply) = client.send(Method::POST, &path, Some(&heartbeat), None).await else { continue };
            if reply.status == StatusCode::OK {
                reported_bytes = bytes;
                renewed_at = Instant::now();
            }

            // If the daemon has ended the run and its key is free again, this copy of the work must not go on.
            let has_ended = reply.status == StatusCode::CONFLICT;
            if has_ended && self.receipt.contract && self.has_lost_key(client).await {
                return;
            }
        }
    }

    async fn has_lost_key(&self, client: &Client) -> bool {
        let current = client.get::<Receipt>(&format!("runs/{}", self.receipt.run)).await;
        current.is_ok_and(|receipt| receipt.value.has_released_key())
    }

    /// Hands the command's ending and its result in, and waits for the verdict.
    async fn finish(
        &self,
        client: &Client,
        ending: &CommandEnding,
        result_file: Option<NamedTempFile>,
    ) -> Result<Answer<Receipt>, ReportError> {
        let path = format!("runs/{}/finish", self.receipt.run);
        let retry_for = if self.receipt.contract { RETRY_FINISH_FOR } else { RETRY_PLAIN_REPORT_FOR };
        let result = match take_result(result_file) {
            Ok(fields) => CommandResult::Written(fields),
            Err(error) => warn_of_unusable_result(error.to_string()),
        };

        let mut reply = client.post_with_retry(&path, &CommandFinish { ending, result }, None, retry_for).await?;
        if reply.status.as_u16() >= 400 {
            // The daemon did not take the result's params. The run must end all the same.
            let result = warn_of_unusable_result(reply.error());
            reply = client.post_with_retry(&path, &CommandFinish { ending, result }, None, retry_for).await?;
        }
        Ok(require_recorded(reply)?.into_answer()?)
    }
}

/// Turns any reply to a report but 200 into an error.
pub fn require_recorded(reply: Reply) -> Result<Reply, ReportError> {
    if reply.status == StatusCode::OK { Ok(reply) } else { Err(ReportError::Refused(reply.error())) }
}

/// Returns the text that is reported of a command that has ended.
pub fn output_to_report(ended: &Ended, tail: &Tail) -> String {
    if ended.status.success() || !tail.has_only_data() {
        return tail.text();
    }
    format!("it wrote only to standard output, which is quoted only after 2>&1 {}", UpgradeStep::STANDARD_OUTPUT)
}

/// Makes the file that `$ROUNDSMAN_RESULT` names. If that fails, the command runs without one.
fn create_result_file() -> Option<NamedTempFile> {
    match NamedTempFile::with_prefix("roundsman-result-") {
        Ok(file) => Some(file),
        Err(error) => {
            warn(format_args!("there is no $ROUNDSMAN_RESULT: {error}"));
            None
        }
    }
}

/// Reads what the command wrote to `$ROUNDSMAN_RESULT`, and removes the file.
fn take_result(result_file: Option<NamedTempFile>) -> Result<Map<String, Value>, BadResult> {
    let Some(result_file) = result_file else { return Ok(Map::new()) };
    // The file is opened by its path, because the command may have replaced it, or removed it.
    let file = match File::open(result_file.path()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Map::new()),
        opened => opened?,
    };
    let mut bytes = Vec::new();
    file.take(MAX_RESULT_BYTES).read_to_end(&mut bytes)?;

    let text = decode_output(&bytes, None).checked().map_err(|_| BadResult::NotUtf8)?;
    if text.trim().is_empty() {
        return Ok(Map::new());
    }

    let fields: Map<String, Value> = serde_json::from_str(without_fence(&text)).map_err(|_| BadResult::Malformed)?;
    let has_only_known_keys = fields.keys().all(|key| key == "params" || key == "claim");
    if has_only_known_keys { Ok(fields) } else { Err(BadResult::Malformed) }
}

/// Tells the user why a result cannot be used, and returns the failure to hand in instead.
fn warn_of_unusable_result(why: String) -> CommandResult {
    warn(&why);
    CommandResult::Unusable { ok: false, result_lost: true, note: why }
}
