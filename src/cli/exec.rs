//! `exec`: the whole cycle of a run around one command.
//!
//! When the daemon gives no go-ahead, a guarded command is not started. Any other runs all the same, because its work
//! matters more than the report of it.

use std::{
    ffi::OsString,
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use reqwest::StatusCode;
use serde_json::Value;
use tokio::time::sleep;

use super::{
    CliError, Common, Done, Exit,
    child::{self, Ended, Input, Signals, Tail},
    client::{Answer, Client, Reply, SendError, segment},
    exec_attempt::{Attempt, GoAhead, RETRY_PLAIN_REPORT_FOR, ReportError, output_to_report, require_recorded},
    output::warn,
    reporting::{BeginArgs, exit_for, host_name},
};
use crate::{
    api::{ErrorBody, ExitReport, Receipt},
    config,
    model::UpgradeStep,
};

/// The lease is short, since `exec` renews it, so that the death of this process is soon noticed.
const LEASE: &str = "1m";
const PAUSE_BEFORE_RETRY: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    args: BeginArgs,
    /// Write the last receipt to this file
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    /// Do not start the command if the daemon cannot be reached, or refuses it
    #[arg(long)]
    strict: bool,
    /// The program and its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// The file of `--receipt` cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("cannot write the receipt to {}: {cause}", .path.display())]
struct ReceiptFileError {
    path: PathBuf,
    cause: io::Error,
}

impl From<ReceiptFileError> for CliError {
    fn from(error: ReceiptFileError) -> CliError {
        CliError::Usage(error.to_string())
    }
}

/// What follows an attempt.
enum AfterAttempt {
    Exit(Exit),
    /// The daemon asks for another attempt, in this receipt.
    Retry(Box<Receipt>),
}

impl Exec {
    pub(super) async fn run(mut self, common: &Common) -> Done {
        // The file is cleared before any work, so that a bad path stops nothing halfway, and no earlier receipt
        // passes for this one.
        if let Err(error) = self.write_receipt(&Value::Null) {
            if self.is_guarded(common) {
                return Err(error.into());
            }
            warn(error);
            self.receipt = None;
        }

        let why_no_client = match Client::of_reporter(common) {
            Ok(client) => return self.run_attempts(common, &client).await,
            Err(CliError::Config(problems) | CliError::Tests(problems)) => problems.to_string(),
            Err(CliError::Usage(why)) => why,
            Err(error @ (CliError::Unreachable(_) | CliError::Refused(_))) => return Err(error),
        };
        if self.is_guarded(common) {
            return Err(CliError::Usage(why_no_client));
        }
        self.run_unreported(&why_no_client).await
    }

    /// Returns whether the command must not start without a go-ahead: it has `--strict`, a key or a contract.
    fn is_guarded(&self, common: &Common) -> bool {
        if self.strict || self.args.key.is_some() {
            return true;
        }
        common.config_path().is_ok_and(|path| config::shows_contract(&path, &self.args.name))
    }

    /// Asks for a go-ahead and runs the command, again and again while the daemon asks for another attempt.
    async fn run_attempts(&mut self, common: &Common, client: &Client) -> Done {
        let mut begun = self.args.send(client, Some(LEASE)).await;
        let mut signals = Signals::listen();
        let mut input = Input::inspect();
        loop {
            let reply = match begun {
                Ok(reply) => reply,
                Err(error) => return self.handle_unreachable(common, client, error).await,
            };
            let Some(go_ahead) = go_ahead_in(&reply) else {
                return self.handle_refusal(common, client, reply).await;
            };

            let attempt = go_ahead.attempt(client, &self.command, &mut signals).await;
            let receipt = match self.conclude(&go_ahead, attempt)? {
                AfterAttempt::Exit(exit) => return Ok(exit),
                AfterAttempt::Retry(receipt) => receipt,
            };
            if !input.rewind() {
                warn("not trying again, because piped input cannot be read twice; use `< FILE` or `< /dev/null`");
                return Ok(exit_for(&receipt));
            }

            warn("trying again");
            self.args.key = Some(receipt.key.clone());
            let begin_again = async {
                sleep(PAUSE_BEFORE_RETRY).await;
                self.args.send(client, Some(LEASE)).await
            };
            begun = tokio::select! {
                begun = begin_again => begun,
                _ = signals.next() => return Ok(exit_for(&receipt)),
            };
        }
    }

    /// Tells the user how an attempt went, keeps its receipt, and decides what follows.
    fn conclude(&self, go_ahead: &GoAhead, attempt: Attempt) -> Result<AfterAttempt, CliError> {
        let like_command = AfterAttempt::Exit(Exit::Like(attempt.ended.status));
        let Answer { value: receipt, json } = match attempt.receipt {
            Ok(answer) => answer,
            Err(error) if go_ahead.receipt.contract => {
                let run_id = &go_ahead.receipt.run;
                return Err(CliError::Unreachable(format!("the outcome of {run_id} is unknown: {error}")));
            }
            Err(error) => {
                warn(format_args!("the result was not reported: {error}"));
                return Ok(like_command);
            }
        };

        // Without a contract, nothing may change the command's own exit status.
        if !receipt.contract {
            if let Err(error) = self.write_receipt(&json) {
                warn(error);
            }
            return Ok(like_command);
        }

        self.write_receipt(&json)?;
        if !receipt.ok || receipt.reason.is_some() || receipt.is_unproven() {
            warn(receipt.summary_with_advice());
        }
        if receipt.retry && !attempt.ended.was_interrupted {
            Ok(AfterAttempt::Retry(Box::new(receipt)))
        } else {
            Ok(AfterAttempt::Exit(exit_for(&receipt)))
        }
    }

    /// Handles a reply to `begin` that is not a go-ahead.
    async fn handle_refusal(&self, common: &Common, client: &Client, reply: Reply) -> Done {
        // A receipt means that the daemon has judged the request, so the command must not run.
        if let Some(receipt) = reply.parse::<Receipt>() {
            let exit = if reply.status == StatusCode::OK {
                warn("this key has already been completed, so the command was not run");
                Exit::Success
            } else {
                warn(receipt.error.unwrap_or_default());
                Exit::Failed
            };
            self.write_receipt(&reply.body)?;
            return Ok(exit);
        }

        let has_contract = reply.parse::<ErrorBody>().is_some_and(|refusal| refusal.contract == Some(true));
        if has_contract || self.is_guarded(common) {
            client.require_success(reply)?;
            return Ok(Exit::Usage);
        }
        let why = format!("{} {}", client.why_refused(&reply), UpgradeStep::REFUSED_COMMANDS);
        self.run_unreported(&why).await
    }

    /// Handles a `begin` that did not reach the daemon.
    async fn handle_unreachable(&self, common: &Common, client: &Client, error: SendError) -> Done {
        if self.is_guarded(common) {
            return Err(CliError::Unreachable(format!("{error}; the command was not started")));
        }
        warn(format_args!("{error}; running the command all the same"));
        self.run_then_report(client).await
    }

    /// Runs the command and reports nothing. A slip in the configuration must not stop every cron job on the machine.
    async fn run_unreported(&self, why: &str) -> Done {
        warn(format_args!("running without reporting: {why}"));
        let ended = self.run_without_go_ahead(&Tail::default(), &mut Signals::listen()).await;
        Ok(Exit::Like(ended.status))
    }

    /// Runs the command, and then reports how it ended in case the daemon is back.
    async fn run_then_report(&self, client: &Client) -> Done {
        let tail = Tail::default();
        let mut signals = Signals::listen();
        let began = Instant::now();
        let ended = self.run_without_go_ahead(&tail, &mut signals).await;

        let report = ExitReport {
            instance: self.args.instance.as_deref(),
            host: host_name(),
            exit_code: child::code(ended.status),
            runtime_ms: began.elapsed().as_millis() as u64,
            text: output_to_report(&ended, &tail),
        };
        let path = format!("tasks/{}/report", segment(&self.args.name));
        let retry_for = if ended.was_interrupted { Duration::ZERO } else { RETRY_PLAIN_REPORT_FOR };
        let reply = tokio::select! {
            reply = client.post_with_retry(&path, &report, None, retry_for) => reply.map_err(ReportError::Send),
            _ = signals.next() => Err(ReportError::Interrupted),
        };

        if let Ok(reply) = &reply
            && reply.status == StatusCode::CONFLICT
        {
            warn(format_args!("the command ran unchecked: {}", reply.error()));
            return Ok(Exit::Unknown);
        }
        let receipt = match reply.and_then(require_recorded) {
            Ok(reply) => reply.parse::<Receipt>(),
            Err(error) => {
                warn(format_args!("the result was not reported: {error}"));
                None
            }
        };
        Ok(match receipt {
            // The task had a contract after all, and its checks have the last word.
            Some(receipt) if receipt.contract => exit_for(&receipt),
            _ => Exit::Like(ended.status),
        })
    }

    async fn run_without_go_ahead(&self, tail: &Tail, signals: &mut Signals) -> Ended {
        // A script that uses these variables must not fail for their lack.
        let env =
            [("ROUNDSMAN_RUN", "".into()), ("ROUNDSMAN_KEY", "".into()), ("ROUNDSMAN_RESULT", "/dev/null".into())];
        child::run(&self.command, &env, tail, signals, std::future::pending()).await
    }

    /// Writes a receipt to the file of `--receipt`, if one was given.
    fn write_receipt(&self, receipt: &Value) -> Result<(), ReceiptFileError> {
        let Some(path) = &self.receipt else { return Ok(()) };
        std::fs::write(path, format!("{receipt:#}\n")).map_err(|cause| ReceiptFileError { path: path.clone(), cause })
    }
}

/// Reads the go-ahead out of a reply to `begin`, if the reply is one.
fn go_ahead_in(reply: &Reply) -> Option<GoAhead> {
    if reply.status != StatusCode::CREATED {
        return None;
    }
    Some(GoAhead { receipt: reply.parse()?, terms: reply.parse()? })
}
