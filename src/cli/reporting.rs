//! The commands with which a worker takes a run a step at a time: `begin`, `report`, `evidence` and `finish`.

use std::{
    convert::Infallible,
    ffi::OsString,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value};

use super::{
    CliError, Common, Done, Exit,
    child::{self, Signals, Tail},
    client::{Client, Reply, SendError, segment},
    output,
};
use crate::{
    api::{
        BeginRequest, EvidenceCommand, EvidenceFile, EvidenceRequest, FinishRequest, ManualFinish, ManualReport,
        ProgressRequest, Receipt, RunReason, RunState, StepCommand, StepCommandRequest, WorkerOutcome,
    },
    model::JobId,
    tasks::MAX_FILE_BYTES,
};

/// How long the daemon may be away before a verdict is given up on.
pub const RETRY_FINISH_FOR: Duration = Duration::from_secs(120);
const RETRY_EVIDENCE_FOR: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
struct Params {
    /// A value for the checks: k=v is text, k:=42 is JSON; may be repeated
    #[arg(long = "param", value_name = "K=V", value_parser = parse_param)]
    params: Vec<(String, Value)>,
}

impl Params {
    fn to_map(&self) -> Map<String, Value> {
        self.params.iter().cloned().collect()
    }
}

/// Why an argument cannot be read.
#[derive(Debug, thiserror::Error)]
enum ArgumentError {
    #[error("write it as k=v, or k:=JSON")]
    NotAParam,
    #[error("not JSON: {0}")]
    NotJson(serde_json::Error),
}

fn parse_param(text: &str) -> Result<(String, Value), ArgumentError> {
    let (key, value) = text.split_once('=').ok_or(ArgumentError::NotAParam)?;
    if key.is_empty() {
        return Err(ArgumentError::NotAParam);
    }
    match key.strip_suffix(':') {
        Some(key) => Ok((key.to_owned(), parse_json(value)?)),
        None => Ok((key.to_owned(), value.into())),
    }
}

fn parse_json(text: &str) -> Result<Value, ArgumentError> {
    serde_json::from_str(text).map_err(ArgumentError::NotJson)
}

/// Returns this machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Reads a task's name, which may have the prefix `tasks.` that alerts and `status` show.
pub(super) fn task_name(text: &str) -> Result<String, Infallible> {
    Ok(JobId::parse(text).name().to_owned())
}

/// What `begin` and `exec` ask for.
#[derive(clap::Args)]
pub struct BeginArgs {
    /// The task
    #[arg(value_parser = task_name)]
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

impl BeginArgs {
    /// Asks the daemon for the go-ahead.
    pub(super) async fn send(&self, client: &Client, lease: Option<&str>) -> Result<Reply, SendError> {
        let request = BeginRequest {
            task: &self.name,
            key: self.key.as_deref(),
            params: self.params.to_map(),
            instance: self.instance.as_deref(),
            host: host_name(),
            lease,
        };
        client.begin(&request).await
    }
}

/// Returns the exit status for a run's verdict: success only if it is completed, and unknown where nobody knows.
pub(super) fn exit_for(receipt: &Receipt) -> Exit {
    if receipt.state == RunState::Completed {
        return Exit::Success;
    }
    let may_have_worked =
        matches!(receipt.worker_outcome, Some(WorkerOutcome::TimedOut | WorkerOutcome::Lost | WorkerOutcome::Done));
    match receipt.reason {
        Some(RunReason::OutcomeUnknown) => Exit::Unknown,
        Some(RunReason::Retryable) if may_have_worked => Exit::Unknown,
        Some(_) | None => Exit::Failed,
    }
}

/// Turns a refusal into an error. A conflict is the run's doing and not the user's, so it is a failure, not bad usage.
fn require_accepted(client: &Client, reply: Reply) -> Result<Reply, CliError> {
    if reply.status == StatusCode::CONFLICT {
        return Err(CliError::Refused(reply.error()));
    }
    client.require_success(reply)
}

#[derive(clap::Args)]
pub struct Begin {
    #[command(flatten)]
    args: BeginArgs,
}

impl Begin {
    pub(super) async fn run(self, common: &Common) -> Done {
        let client = Client::of_reporter(common)?;
        let reply = self.args.send(&client, None).await?;

        // A refusal that names a run is printed as a receipt. Any other is a usage error.
        let receipt = reply.parse::<Receipt>();
        let reply = if receipt.is_some() { reply } else { client.require_success(reply)? };
        output::json(&reply.body);
        if let Some(error) = receipt.and_then(|receipt| receipt.error) {
            output::warn(error);
        }

        Ok(match reply.status {
            StatusCode::CREATED => Exit::Success,
            StatusCode::OK => Exit::Replayed,
            _ => Exit::Failed,
        })
    }
}

#[derive(clap::Args)]
pub struct Report {
    /// The task
    #[arg(value_parser = task_name)]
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
        // `exec` leaves this variable empty when it could get no run. A script under `set -e` must not then stop at
        // its first report.
        let is_under_unreported_exec = std::env::var_os("ROUNDSMAN_RUN").is_some_and(|run| run.is_empty());
        match self.send(common).await {
            Err(error) if is_under_unreported_exec => {
                common.print_error(&error);
                Ok(Exit::Success)
            }
            outcome => outcome,
        }
    }

    async fn send(&self, common: &Common) -> Done {
        let client = Client::of_reporter(common)?;
        let reply = match self.run.as_deref() {
            None | Some("") => self.report_on_task(&client).await?,
            Some(run_id) => self.report_on_run(&client, run_id).await?,
        };
        if common.json {
            output::json(&reply.body);
        }

        // A success that is only claimed does not exit as one.
        if self.ok
            && let Some(receipt) = reply.parse::<Receipt>()
        {
            let exit = exit_for(&receipt);
            if exit != Exit::Success {
                output::warn(receipt.summary_with_advice());
            }
            return Ok(exit);
        }
        Ok(Exit::Success)
    }

    async fn report_on_task(&self, client: &Client) -> Result<Reply, CliError> {
        let path = format!("tasks/{}/report", segment(&self.name));
        let request = ManualReport {
            progress: self.progress_request(),
            ok: self.claimed_success(),
            instance: self.instance.as_deref(),
            host: host_name(),
        };
        let reply = client.send(Method::POST, &path, Some(&request), None).await?;
        require_accepted(client, reply)
    }

    async fn report_on_run(&self, client: &Client, run_id: &str) -> Result<Reply, CliError> {
        let path = format!("runs/{}", segment(run_id));
        let actual_task = client.get::<Receipt>(&path).await?.value.task;
        if actual_task != self.name {
            return Err(CliError::Usage(format!("that is a run of `{actual_task}`, not of `{}`", self.name)));
        }

        let reply = client.send(Method::POST, &format!("{path}/report"), Some(&self.progress_request()), None).await?;
        let reply = require_accepted(client, reply)?;
        let Some(ok) = self.claimed_success() else { return Ok(reply) };

        let request = ManualFinish { ok, note: self.note.as_deref() };
        let reply = client.post_with_retry(&format!("{path}/finish"), &request, None, RETRY_FINISH_FOR).await?;
        require_accepted(client, reply)
    }

    fn progress_request(&self) -> ProgressRequest<'_> {
        ProgressRequest {
            progress: self.progress.as_deref(),
            note: self.note.as_deref(),
            output: self.output.as_deref(),
        }
    }

    /// Returns whether the work is said to have succeeded, or `None` if this report does not end it.
    fn claimed_success(&self) -> Option<bool> {
        (self.ok || self.fail).then_some(self.ok)
    }
}

#[derive(clap::Args)]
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
    /// A command whose output and exit status are recorded, and passed through. Default: the one that the task fixes
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Evidence {
    pub(super) async fn run(self, common: &Common) -> Done {
        let client = Client::of_reporter(common)?;
        let command = self.command_to_run(&client).await?;
        let mut request =
            EvidenceRequest { step: self.step, ok: !self.fail, text: self.text, file: None, command: None };
        if let Some(path) = &self.file {
            request.file = Some(read_evidence_file(path)?);
        }

        let mut exit = Exit::Success;
        if let Some(command) = command {
            let tail = Tail::of_all_output();
            let ended = child::run(&command, &[], &tail, &mut Signals::listen(), std::future::pending()).await;
            let argv = as_text(&command);
            request.text = Some(tail.text());
            request.command = Some(EvidenceCommand { argv, exit_code: child::code(ended.status) });
            exit = Exit::Like(ended.status);
        }

        let path = format!("runs/{}/evidence", segment(&self.run));
        let reply = client.post_with_retry(&path, &request, None, RETRY_EVIDENCE_FOR).await?;
        let reply = require_accepted(&client, reply)?;
        if common.json {
            output::json(&reply.body);
        }
        Ok(exit)
    }

    /// Returns the command that was given, unless the task fixes another. If nothing was given, returns the fixed one.
    async fn command_to_run(&self, client: &Client) -> Result<Option<Vec<OsString>>, CliError> {
        let path = format!("runs/{}/command", segment(&self.run));
        let step = &self.step;
        if !self.command.is_empty() {
            let request = StepCommandRequest { step: step.clone(), argv: Some(as_text(&self.command)) };
            // A daemon that is away does not hold the command up, because it checks the record too.
            if let Ok(reply) = client.send(Method::POST, &path, Some(&request), None).await
                && reply.status == StatusCode::BAD_REQUEST
            {
                return Err(CliError::Usage(reply.error()));
            }
            return Ok(Some(self.command.clone()));
        }
        if self.file.is_some() || self.text.is_some() || self.fail {
            return Ok(None);
        }

        let request = StepCommandRequest { step: step.clone(), argv: None };
        let reply = client.post_with_retry(&path, &request, None, RETRY_EVIDENCE_FOR).await?;
        let Some(StepCommand { argv: Some(argv) }) = client.require_success(reply)?.parse() else {
            let advice = "give --file, --text, --fail or a command after --";
            return Err(CliError::Usage(format!("the task fixes no command for the step `{step}`; {advice}")));
        };
        Ok(Some(argv.into_iter().map(OsString::from).collect()))
    }
}

fn as_text(command: &[OsString]) -> Vec<String> {
    command.iter().map(|word| word.to_string_lossy().into_owned()).collect()
}

fn read_evidence_file(path: &Path) -> Result<EvidenceFile, CliError> {
    let unreadable = |error| CliError::Usage(format!("cannot read {}: {error}", path.display()));
    let file = File::open(path).map_err(unreadable)?;

    // One byte past the limit is enough to tell that a file is too large.
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("{} is larger than the 8 MiB that an evidence file may have", path.display());
        return Err(CliError::Usage(message));
    }

    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    Ok(EvidenceFile { name, base64: STANDARD.encode(bytes) })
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
        let client = Client::of_reporter(common)?;
        let path = format!("runs/{}/finish", segment(&self.run));
        let request = FinishRequest { params: self.params.to_map(), claim: self.claim, ok: !self.fail };

        let reply = client.post_with_retry(&path, &request, None, RETRY_FINISH_FOR).await?;
        let receipt = require_accepted(&client, reply)?.into_answer::<Receipt>()?;
        output::json(&receipt.json);
        Ok(exit_for(&receipt.value))
    }
}
