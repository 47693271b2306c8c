//! `exec`: the whole cycle of a run around one command.

use std::{
    ffi::OsString,
    io::Read,
    path::PathBuf,
    time::{Duration, Instant},
};

use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    CliError, Common, Done, Exit,
    child::{self, Ended, Input, Signals, Tail},
    client::{Client, Reply, segment},
    output,
    reporting::{FINISH_PATIENCE, Opening, host_name, verdict},
};
use crate::{
    config,
    model::{UpgradeStep, text::one_line},
};

const LEASE: &str = "1m";
/// New output is a sign of life, and is reported at most this often.
const PULSE: Duration = Duration::from_secs(1);
/// Long enough for the daemon to be restarted, and short enough not to hold up a script.
const PLAIN_PATIENCE: Duration = Duration::from_secs(30);
const MAX_RESULT_BYTES: u64 = 32 << 10;
/// What timeout(1) exits with.
const TIMED_OUT: i32 = 124;

#[derive(clap::Args)]
pub struct Exec {
    #[command(flatten)]
    opening: Opening,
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

fn warn(text: &str) {
    output::remark(format_args!("roundsman: {}", one_line(text)));
}

/// For a command that has no run. A script that uses these variables must not fail for their lack.
fn variables_without_run() -> [(&'static str, OsString); 3] {
    [("ROUNDSMAN_RUN", "".into()), ("ROUNDSMAN_KEY", "".into()), ("ROUNDSMAN_RESULT", "/dev/null".into())]
}

/// What is reported of a command that has ended.
fn last_words(ended: &Ended, tail: &Tail) -> String {
    if ended.status.success() || !tail.has_only_data() {
        return tail.text();
    }
    format!("it wrote only to standard output, which is quoted only after 2>&1 {}", UpgradeStep::STANDARD_OUTPUT)
}

impl Exec {
    pub(super) async fn run(mut self, common: &Common) -> Done {
        let is_guarded = |exec: &Exec| {
            let shows_contract = || {
                config::locate(common.config.clone())
                    .is_ok_and(|path| config::shows_contract(&path, &exec.opening.name))
            };
            exec.strict || exec.opening.key.is_some() || shows_contract()
        };
        // Before any work, so that a bad path stops nothing halfway and no earlier receipt passes for this one.
        match self.keep(&Value::Null) {
            Err(CliError::Usage(why)) if !is_guarded(&self) => {
                warn(&why);
                self.receipt = None;
            }
            kept => kept?,
        }
        let found = Client::of_reporter(common).map_err(|stop| match stop {
            CliError::Config(problems) => CliError::Usage(problems.to_string()),
            other => other,
        });
        let client = match found {
            Err(CliError::Usage(why)) if !is_guarded(&self) => return self.run_unreported(&why).await,
            found => found?,
        };
        let (mut opened, mut signals) = (self.opening.send(&client, Some(LEASE)).await, Signals::listen());
        let mut input = Input::note();
        loop {
            let go_ahead = match opened {
                Ok(Reply { status: 201, body }) => body,
                Ok(Reply { status, body }) if body["run"].is_string() => {
                    let why = if status == 200 {
                        "this key has already been completed, so the command was not run"
                    } else {
                        body["error"].as_str().unwrap_or_default()
                    };
                    warn(why);
                    self.keep(&body)?;
                    return Ok(if status == 200 { Exit::Success } else { Exit::Failed });
                }
                Ok(refusal) if refusal.body["contract"] != true && !is_guarded(&self) => {
                    let why = format!("{} {}", client.why_refused(&refusal), UpgradeStep::REFUSED_COMMANDS);
                    return self.run_unreported(&why).await;
                }
                Ok(refusal) => return client.accepted(refusal).map(|_| Exit::Usage),
                Err(cause) if is_guarded(&self) => {
                    return Err(CliError::Unreachable(format!("{cause}; the command was not started")));
                }
                Err(cause) => return self.run_unannounced(&client, &cause).await,
            };
            let (ended, finished) = self.attempt(&client, &go_ahead, &mut signals).await?;
            let receipt = match finished {
                Ok(receipt) => receipt,
                Err(cause) if go_ahead["contract"] == true => {
                    return Err(CliError::Unreachable(format!(
                        "the outcome of {} is unknown: {cause}",
                        output::text(&go_ahead["run"])
                    )));
                }
                Err(cause) => {
                    warn(&format!("the result was not reported: {cause}"));
                    return Ok(Exit::Like(ended.status));
                }
            };
            let kept = self.keep(&receipt);
            if receipt["contract"] != true {
                if let Err(CliError::Usage(why)) = kept {
                    warn(&why);
                }
                return Ok(Exit::Like(ended.status));
            }
            kept?;
            let is_unproven = receipt["verified"] != true
                && output::list(&receipt["checks"]).iter().any(|check| check["stage"] == "after");
            if receipt["ok"] != true || !receipt["reason"].is_null() || is_unproven {
                warn(receipt["summary"].as_str().unwrap_or_default());
            }
            if receipt["retry"] != true || ended.was_interrupted {
                return Ok(verdict(&receipt));
            }
            if !input.rewind() {
                warn("not trying again, because piped input cannot be read twice; use `< FILE` or `< /dev/null`");
                return Ok(verdict(&receipt));
            }
            warn("trying again");
            self.opening.key = receipt["key"].as_str().map(str::to_owned);
            let again = async {
                sleep(PULSE).await;
                self.opening.send(&client, Some(LEASE)).await
            };
            opened = tokio::select! { opened = again => opened, _ = signals.next() => return Ok(verdict(&receipt)) };
        }
    }

    fn keep(&self, receipt: &Value) -> Result<(), CliError> {
        let Some(path) = &self.receipt else { return Ok(()) };
        std::fs::write(path, format!("{receipt:#}\n"))
            .map_err(|error| CliError::Usage(format!("cannot write the receipt to {}: {error}", path.display())))
    }

    /// Runs the command under a go-ahead, and hands it in.
    async fn attempt(
        &self,
        client: &Client,
        go_ahead: &Value,
        signals: &mut Signals,
    ) -> Result<(Ended, Result<Value, String>), CliError> {
        let (id, is_bound) = (go_ahead["run"].as_str().unwrap_or_default(), go_ahead["contract"] == true);
        let result = tempfile::NamedTempFile::with_prefix("roundsman-result-")
            .inspect_err(|error| warn(&format!("there is no $ROUNDSMAN_RESULT: {error}")))
            .ok();
        let mut env =
            vec![("ROUNDSMAN_RUN", id.into()), ("ROUNDSMAN_KEY", go_ahead["key"].as_str().unwrap_or_default().into())];
        env.extend(result.iter().map(|file| ("ROUNDSMAN_RESULT", file.path().into())));
        let (tail, began) = (Tail::default(), Instant::now());
        let time_is_up = sleep(go_ahead["timeout_ms"].as_u64().map_or(Duration::MAX, Duration::from_millis));
        let stop = async {
            tokio::select! { () = time_is_up => {}, () = keep_in_touch(client, go_ahead, &tail) => {} }
        };
        let ended = child::run(&self.command, &env, &tail, signals, stop).await;

        let code = child::code(ended.status);
        let timed_out = ended.was_stopped || (is_bound && code == TIMED_OUT);
        let mut ending = json!({ "exit_code": code, "timed_out": timed_out, "runtime_ms": began.elapsed().as_millis() as u64, "text": last_words(&ended, &tail) });
        if !ended.was_started {
            ending["started"] = false.into();
        }
        let with = |more: Value| {
            ending
                .as_object()
                .into_iter()
                .chain(more.as_object())
                .flatten()
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect::<Value>()
        };
        let failed = |why: String| {
            warn(&why);
            with(json!({ "ok": false, "note": why }))
        };
        let (path, patience) = (format!("runs/{id}/finish"), if is_bound { FINISH_PATIENCE } else { PLAIN_PATIENCE });
        let finish = async {
            let body = result.map_or(Ok(json!({})), |file| read_result(file.path())).map_or_else(failed, with);
            match client.post_with_retry(&path, &body, None, patience).await? {
                // Its params were not taken. The run must end all the same.
                Reply { status: 400.., body } => {
                    client.post_with_retry(&path, &failed(output::text(&body["error"])), None, patience).await
                }
                reply => Ok(reply),
            }
        };
        let finished =
            tokio::select! { finished = finish => finished, _ = signals.next() => Err("interrupted".into()) };
        Ok((
            ended,
            finished.and_then(
                |Reply { status, body }| if status == 200 { Ok(body) } else { Err(output::text(&body["error"])) },
            ),
        ))
    }

    /// A slip in the configuration must not stop every cron job on the machine.
    async fn run_unreported(&self, why: &str) -> Done {
        warn(&format!("running without reporting: {why}"));
        let (tail, mut signals) = (Tail::default(), Signals::listen());
        Ok(Exit::Like(
            child::run(&self.command, &variables_without_run(), &tail, &mut signals, std::future::pending())
                .await
                .status,
        ))
    }

    /// With the daemon down, the work matters more than the report of it.
    async fn run_unannounced(&self, client: &Client, cause: &str) -> Done {
        warn(&format!("{cause}; running the command all the same"));
        let (tail, mut signals, began) = (Tail::default(), Signals::listen(), Instant::now());
        let ended =
            child::run(&self.command, &variables_without_run(), &tail, &mut signals, std::future::pending()).await;
        let report = json!({ "instance": self.opening.instance, "host": host_name(), "exit_code": child::code(ended.status), "runtime_ms": began.elapsed().as_millis() as u64, "text": last_words(&ended, &tail) });
        let (path, patience) = (
            format!("tasks/{}/report", segment(&self.opening.name)),
            if ended.was_interrupted { Duration::ZERO } else { PLAIN_PATIENCE },
        );
        let reported = tokio::select! { reported = client.post_with_retry(&path, &report, None, patience) => reported, _ = signals.next() => Err("interrupted".into()) };
        if let Ok(Reply { status: 409, body }) = &reported {
            warn(&format!("the command ran unchecked: {}", output::text(&body["error"])));
            return Ok(Exit::Unknown);
        }
        match reported
            .and_then(|Reply { status, body }| if status == 200 { Ok(body) } else { Err(output::text(&body["error"])) })
        {
            // It had a contract after all, and the checks have the last word.
            Ok(receipt) if receipt["contract"] == true => return Ok(verdict(&receipt)),
            Ok(_) => {}
            Err(cause) => warn(&format!("the result was not reported: {cause}")),
        }
        Ok(Exit::Like(ended.status))
    }
}

/// Reports new output and renews the lease. Returns only if the command must stop.
async fn keep_in_touch(client: &Client, go_ahead: &Value, tail: &Tail) {
    let path = format!("runs/{}", output::text(&go_ahead["run"]));
    let renew_every = if go_ahead["requeues"] == true {
        PULSE
    } else {
        Duration::from_millis(go_ahead["lease_ms"].as_u64().unwrap_or_default() / 4)
    };
    let (mut reported, mut renewed_at) = (0, Instant::now());
    loop {
        sleep(PULSE).await;
        let bytes = tail.bytes();
        if bytes == reported && renewed_at.elapsed() < renew_every {
            continue;
        }
        let report = if bytes == reported { json!({}) } else { json!({ "text": tail.text() }) };
        match client.send(Method::POST, &format!("{path}/report"), Some(&report), None).await {
            Ok(Reply { status: 200, .. }) => (reported, renewed_at) = (bytes, Instant::now()),
            // The daemon has ended the run. If its key is free again, this copy of the work must not go on.
            Ok(Reply { status: 409, .. }) if go_ahead["contract"] == true => {
                let is_free = |run: &Value| {
                    !run["superseded_by"].is_null()
                        || !run["snapshot"].is_null()
                        || run["state"] == "pending"
                        || run["state"] == "failed"
                };
                if client.send(Method::GET, &path, None, None).await.is_ok_and(|reply| is_free(&reply.body)) {
                    return;
                }
            }
            _ => {}
        }
    }
}

/// What the command wrote to `$ROUNDSMAN_RESULT`.
fn read_result(path: &std::path::Path) -> Result<Value, String> {
    let mut text = String::new();
    let _ = std::fs::File::open(path).and_then(|file| file.take(MAX_RESULT_BYTES).read_to_string(&mut text));
    let result: Value =
        if text.trim().is_empty() { json!({}) } else { serde_json::from_str(&text).unwrap_or_default() };
    let is_fit = result.as_object().is_some_and(|fields| fields.keys().all(|key| key == "params" || key == "claim"));
    if is_fit {
        Ok(result)
    } else {
        Err("$ROUNDSMAN_RESULT must hold {\"params\": …, \"claim\": …}, as at most 32 KiB of JSON".into())
    }
}
