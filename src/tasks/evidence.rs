//! Records the evidence that a worker gives for the named steps of its run.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{
    requests::check_name,
    run::{Evidence, RanCommand, Run, StoredFile},
    service::{ActionResult, Tasks},
};
use crate::{
    audits::ProgressReport,
    config::{EvidenceKind, FixedCommand},
    engine::ActionError,
    model::{
        MASK, Secrets,
        credentials::is_credential_option,
        text::{clip_bytes, excerpt},
    },
};

const MAX_STEPS: usize = 50;
const MAX_ARGUMENTS: usize = 100;
const MAX_TEXT_BYTES: usize = 16 << 10;
pub const MAX_FILE_BYTES: usize = 8 << 20;

/// A request to record a step.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NewEvidence {
    step: String,
    ok: Option<bool>,
    text: Option<String>,
    file: Option<NewFile>,
    command: Option<RanCommand>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewFile {
    #[serde(default)]
    name: String,
    base64: String,
}

impl NewFile {
    /// Checks the file, and returns what the run keeps of it. The content is stored apart from the run.
    fn describe(&self) -> ActionResult<StoredFile> {
        let Ok(bytes) = STANDARD.decode(&self.base64) else {
            return Err(ActionError::Invalid("`file.base64` is not Base64".into()));
        };
        if bytes.len() > MAX_FILE_BYTES {
            return Err(ActionError::TooLarge("an evidence file may have 8 MiB".into()));
        }
        let sha256 = hex::encode(Sha256::digest(&bytes));
        Ok(StoredFile { name: excerpt(&self.name, 200), size: bytes.len(), sha256 })
    }
}

impl Tasks {
    /// Returns the command that the contract fixes for a step, if any. It refuses a worker that means to run another.
    pub async fn fixed_command(
        &self,
        id: &str,
        step: &str,
        intended: Option<&[String]>,
    ) -> ActionResult<Option<Vec<String>>> {
        let run = self.find(id).await?;
        let task = self.task(&run.task)?;
        let Some(fixed) = task.contract.fixed_command(step) else { return Ok(None) };

        let argv = fixed.argv();
        if intended.is_some_and(|intended| intended != argv) {
            return Err(only_the_fixed_command(id, step, fixed));
        }
        Ok(Some(argv))
    }

    /// Records a step of a run. A step that is recorded again replaces its earlier record.
    pub async fn add_evidence(&self, id: &str, new: NewEvidence) -> ActionResult<Run> {
        let NewEvidence { step, ok, text, file, command } = new;
        check_name("a step", &step)?;
        let stored_file = file.as_ref().map(NewFile::describe).transpose()?;
        let kind = match (&file, &command) {
            (Some(_), Some(_)) => return Err(ActionError::Invalid("a step has a file or a command, not both".into())),
            (Some(_), None) => EvidenceKind::File,
            (None, Some(_)) => EvidenceKind::Command,
            (None, None) => EvidenceKind::Text,
        };

        let (mut transaction, mut run) = self.transaction_for_executing_run(id).await?;
        let ok = ok.unwrap_or(true) && command.as_ref().is_none_or(|command| command.exit_code == 0);
        let fixed = match (transaction.task.contract.fixed_command(&step), &command) {
            (Some(wanted), Some(ran)) if ran.argv == wanted.argv() => true,
            // A worker that cannot run the command may still say that the step failed.
            (Some(_), None) if !ok => false,
            (Some(wanted), _) => return Err(only_the_fixed_command(id, &step, wanted)),
            (None, _) => false,
        };

        let earlier_failures = remove_step(&mut run, &step);
        if run.evidence.len() >= MAX_STEPS {
            return Err(ActionError::Invalid(format!("a run may record {MAX_STEPS} steps")));
        }

        let now = transaction.now();
        let secrets = &transaction.job.config.secrets;
        let text = text.map(|text| clip_bytes(&secrets.redact(&text), MAX_TEXT_BYTES).into_owned());
        let command = command.map(|command| RanCommand { argv: clean_argv(&command.argv, secrets), ..command });

        transaction.job.write.evidence_file(id, &step, file.map(|file| file.base64));
        run.evidence.push(Evidence {
            step,
            kind,
            ok,
            text,
            file: stored_file,
            command,
            fixed,
            earlier_failures,
            at: now,
        });
        // Evidence also shows that the worker is alive.
        run.activity.record(&ProgressReport::default(), now);

        transaction.track_executing_run(&mut run);
        transaction.commit().await?;
        Ok(run)
    }
}

fn only_the_fixed_command(run: &str, step: &str, fixed: &FixedCommand) -> ActionError {
    ActionError::Invalid(format!(
        "only `{fixed}` satisfies the step `{step}`; to run and record it, use `roundsman evidence {run} {step}`"
    ))
}

/// Removes a step's record from a run, and returns how often the step has failed so far.
fn remove_step(run: &mut Run, step: &str) -> u32 {
    let mut failures = 0;
    for removed in run.evidence.extract_if(.., |evidence| evidence.step == step) {
        failures += removed.earlier_failures + u32::from(!removed.ok);
    }
    failures
}

/// Returns a command line without its credentials, and of a bounded size.
fn clean_argv(argv: &[String], secrets: &Secrets) -> Vec<String> {
    let mut cleaned = Vec::new();
    let mut previous = "";
    for argument in argv.iter().take(MAX_ARGUMENTS) {
        if is_credential_option(previous) {
            cleaned.push(MASK.to_owned());
        } else {
            cleaned.push(excerpt(&secrets.redact(argument), 300));
        }
        previous = argument;
    }
    cleaned
}
