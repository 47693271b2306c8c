//! The doer's commands, a step at a time: begin, report, evidence and finish.

use std::{ffi::OsString, io::Read, path::PathBuf, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::Method;
use serde_json::{Value, json};

use super::{
    CliError, Common, Done, Exit,
    child::{self, Signals, Tail},
    client::{Client, Reply, segment},
    output,
};
use crate::{
    model::{JobId, text::one_line},
    tasks::MAX_FILE_BYTES,
};

/// How long the daemon may be away before a verdict is given up on.
pub const FINISH_PATIENCE: Duration = Duration::from_secs(120);
/// With a key, a lost answer would leave it held by a run that nobody knows of.
const BEGIN_PATIENCE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
struct Params {
    /// A value for the checks: k=v is text, k:=42 is JSON; may be repeated
    #[arg(long = "param", value_name = "K=V", value_parser = param)]
    params: Vec<(String, Value)>,
}

fn param(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as k=v, or k:=JSON")?;
    Ok(match key.strip_suffix(':') {
        Some(key) => (key.to_owned(), parse_json(value)?),
        None => (key.to_owned(), value.into()),
    })
}

fn parse_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| format!("not JSON: {error}"))
}

impl Params {
    fn to_json(&self) -> Value {
        self.params.iter().cloned().collect()
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// What `begin` and `exec` ask for.
#[derive(clap::Args)]
pub struct Opening {
    /// The task
    pub name: String,
    /// The operation's id; work that has completed under it does not run again
    #[arg(long)]
    pub key: Option<String>,
    #[command(flatten)]
    params: Params,
    /// Audited apart from the task's other instances [default, if the task lists any: the host's name]
    #[arg(long, value_name = "NAME")]
    pub instance: Option<String>,
}

impl Opening {
    pub(super) async fn send(&self, client: &Client, lease: Option<&str>) -> Result<Reply, String> {
        let body = json!({ "task": self.name, "key": self.key, "params": self.params.to_json(), "instance": self.instance, "host": host_name(), "lease": lease });
        let patience = if self.key.is_some() { BEGIN_PATIENCE } else { Duration::ZERO };
        client.post_with_retry("runs", &body, Some(&uuid::Uuid::new_v4().to_string()), patience).await
    }
}

/// 0 only for `completed`, and 3 where nobody knows.
pub(super) fn verdict(receipt: &Value) -> Exit {
    let is_unsure = matches!(receipt["doer"].as_str(), Some("timed_out" | "lost" | "done"));
    match receipt["reason"].as_str() {
        _ if receipt["state"] == "completed" => Exit::Success,
        Some("outcome_unknown") => Exit::Unknown,
        Some("retryable") if is_unsure => Exit::Unknown,
        _ => Exit::Failed,
    }
}

/// A 409 is the run's doing and not the user's, so it is a failure rather than bad usage.
fn receipt_of(client: &Client, reply: Result<Reply, String>) -> Result<Value, CliError> {
    match reply.map_err(CliError::Unreachable)? {
        Reply { status: 409, body } => Err(CliError::Refused(output::text(&body["error"]))),
        reply => client.accepted(reply),
    }
}

#[derive(clap::Args)]
pub struct Begin {
    #[command(flatten)]
    opening: Opening,
}

impl Begin {
    pub(super) async fn run(self, common: &Common) -> Done {
        let client = Client::of_reporter(common)?;
        let reply = self.opening.send(&client, None).await.map_err(CliError::Unreachable)?;
        let (status, is_receipt) = (reply.status, reply.body["run"].is_string());
        let receipt = if is_receipt { reply.body } else { client.accepted(reply)? };
        output::json(&receipt);
        receipt["error"].as_str().iter().for_each(|why| output::remark(format_args!("roundsman: {}", one_line(why))));
        Ok(match status {
            201 => Exit::Success,
            200 => Exit::Replayed,
            _ => Exit::Failed,
        })
    }
}

#[derive(clap::Args)]
pub struct Report {
    /// The task
    name: String,
    /// The run that this is about, such as $ROUNDSMAN_RUN
    #[arg(long)]
    run: Option<String>,
    /// 40, 40% or 8/20
    #[arg(long)]
    progress: Option<String>,
    /// What it is doing, or why it failed
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Something that it has produced
    #[arg(long, value_name = "TITLE")]
    output: Option<String>,
    /// It has succeeded
    #[arg(long, conflicts_with = "fail")]
    ok: bool,
    /// It has failed
    #[arg(long)]
    fail: bool,
    /// Audited apart from the task's other instances [default, if the task lists any: the host's name]
    #[arg(long, value_name = "NAME")]
    instance: Option<String>,
}

impl Report {
    pub(super) async fn run(self, common: &Common) -> Done {
        // `exec` leaves it empty when it could get no run. A script under `set -e` must not then stop at its first report.
        let is_under_unreported_exec = std::env::var_os("ROUNDSMAN_RUN").is_some_and(|run| run.is_empty());
        match self.send(common).await {
            Err(stop) if is_under_unreported_exec => {
                output::explain(stop, common.json);
                Ok(Exit::Success)
            }
            sent => sent,
        }
    }

    async fn send(self, common: &Common) -> Done {
        let client = Client::of_reporter(common)?;
        let ends = (self.ok || self.fail).then_some(self.ok);
        let mut body = json!({ "progress": self.progress, "note": self.note, "output": self.output });
        let path = match self.run.as_deref().filter(|run| !run.is_empty()) {
            Some(run) => format!("runs/{}", segment(run)),
            None => {
                body["ok"] = ends.into();
                body["instance"] = self.instance.clone().into();
                body["host"] = host_name().into();
                format!("tasks/{}", segment(&self.name))
            }
        };
        if path.starts_with("runs/") {
            let task = output::text(&client.call(Method::GET, &path, None).await?["task"]);
            if task != JobId::parse(&self.name).task().unwrap_or(&self.name) {
                return Err(CliError::Usage(format!("that is a run of `{task}`, not of `{}`", self.name)));
            }
        }
        let mut answer =
            receipt_of(&client, client.send(Method::POST, &format!("{path}/report"), Some(&body), None).await)?;
        if let Some(ok) = ends.filter(|_| path.starts_with("runs/")) {
            answer = receipt_of(
                &client,
                client
                    .post_with_retry(
                        &format!("{path}/finish"),
                        &json!({ "ok": ok, "note": self.note }),
                        None,
                        FINISH_PATIENCE,
                    )
                    .await,
            )?;
        }
        if common.json {
            output::json(&answer);
        }
        // A success that is only claimed does not exit as one.
        let exit = if self.ok && answer["run"].is_string() { verdict(&answer) } else { Exit::Success };
        if exit != Exit::Success {
            output::remark(format_args!("roundsman: {}", one_line(&output::text(&answer["summary"]))));
        }
        Ok(exit)
    }
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("content").required(true).multiple(true).args(["file", "text", "fail", "command"])))]
pub struct Evidence {
    /// Its id, as `begin` or `runs` prints it
    run: String,
    /// Its name, as in the task's `evidence`
    step: String,
    /// A file to store, with its hash
    #[arg(long, conflicts_with = "command")]
    file: Option<PathBuf>,
    /// Text to record
    #[arg(long, conflicts_with = "command")]
    text: Option<String>,
    /// The step failed
    #[arg(long)]
    fail: bool,
    /// A command whose output and exit status are recorded, and passed through
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Evidence {
    pub(super) async fn run(self, common: &Common) -> Done {
        let client = Client::of_reporter(common)?;
        let (mut body, mut exit) = (json!({ "step": self.step, "ok": !self.fail, "text": self.text }), Exit::Success);
        if let Some(path) = &self.file {
            let mut bytes = Vec::new();
            let read =
                std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes));
            if read.map_err(|error| CliError::Usage(format!("cannot read {}: {error}", path.display())))?
                > MAX_FILE_BYTES
            {
                return Err(CliError::Usage(format!(
                    "{} is larger than the 8 MiB that an evidence file may have",
                    path.display()
                )));
            }
            body["file"] = json!({ "name": path.file_name().unwrap_or_default().to_string_lossy(), "base64": STANDARD.encode(bytes) });
        }
        if !self.command.is_empty() {
            let tail = Tail::of_all_output();
            let status =
                child::run(&self.command, &[], &tail, &mut Signals::listen(), std::future::pending()).await.status;
            let argv: Vec<_> = self.command.iter().map(|word| word.to_string_lossy()).collect();
            (body["text"], body["command"], exit) =
                (tail.text().into(), json!({ "argv": argv, "exit_code": child::code(status) }), Exit::Like(status));
        }
        let receipt = receipt_of(
            &client,
            client
                .post_with_retry(&format!("runs/{}/evidence", segment(&self.run)), &body, None, Duration::from_secs(10))
                .await,
        )?;
        if common.json {
            output::json(&receipt);
        }
        Ok(exit)
    }
}

#[derive(clap::Args)]
pub struct Finish {
    /// Its id, as `begin` or `runs` prints it
    run: String,
    #[command(flatten)]
    params: Params,
    /// What the doer hands in, for the checks to read as run.claim
    #[arg(long, value_name = "JSON", value_parser = parse_json)]
    claim: Option<Value>,
    /// The work failed
    #[arg(long)]
    fail: bool,
}

impl Finish {
    pub(super) async fn run(self, common: &Common) -> Done {
        let (client, body) = (
            Client::of_reporter(common)?,
            json!({ "params": self.params.to_json(), "claim": self.claim, "ok": !self.fail }),
        );
        let receipt = receipt_of(
            &client,
            client.post_with_retry(&format!("runs/{}/finish", segment(&self.run)), &body, None, FINISH_PATIENCE).await,
        )?;
        output::json(&receipt);
        Ok(verdict(&receipt))
    }
}
