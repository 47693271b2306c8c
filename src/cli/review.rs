use std::path::{Path, PathBuf};

use super::{CliError, Common, Done, Exit, output};
use crate::{
    agents::{
        review::{self, Assessment, Case, Listing, Report, Review as Settings, session::Session},
        transcripts::{LastTurn, Turn},
    },
    config::{self, Config, Needs},
    model::{Language, Secrets, text::one_line},
    time::{TimeReader, Zone},
};

#[derive(clap::Args)]
pub struct Review {
    /// A transcript of OpenClaw, Claude Code or Codex, or lines with `role` and `content`
    transcript: PathBuf,
    /// The folder that the agent worked in [default: the one that the transcript names]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
}

/// The completion check's settings, for which no file is needed.
pub(super) struct Reviewer(Option<Config>);

impl Reviewer {
    pub fn load(common: &Common) -> Result<Reviewer, CliError> {
        let found = config::locate(common.config.clone());
        // The system's file may be for the daemon's user alone.
        let is_absent = common.config.is_none() && !found.is_ok_and(|path| std::fs::File::open(path).is_ok());
        Ok(Reviewer(if is_absent { None } else { Some(common.load(Needs::Review)?) }))
    }

    pub fn max_rounds(&self) -> u32 {
        self.0.as_ref().map_or(Settings::default().max_rounds(), |config| config.review.max_rounds())
    }

    pub fn language(&self, turn: &Turn) -> Language {
        review::language_of(turn, self.0.as_ref().map(|config| config.settings.language).unwrap_or_default())
    }

    pub async fn last_turn(&self, transcript: &Path) -> Result<LastTurn, String> {
        LastTurn::read(
            transcript,
            TimeReader::in_zone(self.0.as_ref().map_or_else(|| Zone::of_host().0, |config| config.zone)),
        )
        .await
    }

    pub async fn assess(
        &self,
        turn: &Turn,
        folder: Option<&Path>,
        before: Option<&Listing>,
        transcript: Option<&Path>,
    ) -> Report {
        let case = Case { turn, folder, before, transcript, language: self.language(turn) };
        match &self.0 {
            Some(config) => review::assess(&case, &config.review, &config.secrets).await,
            None => review::assess(&case, &Settings::default(), &Secrets::default()).await,
        }
    }
}

impl Review {
    pub(super) async fn run(self, common: &Common) -> Done {
        let reviewer = Reviewer::load(common)?;
        if let Some(wrong) = self.cwd.as_ref().filter(|cwd| !cwd.is_dir()) {
            return Err(CliError::Usage(format!("--cwd: {} is not a folder", wrong.display())));
        }
        let LastTurn { turn, .. } = reviewer.last_turn(&self.transcript).await.map_err(CliError::Unreachable)?;
        let folder = self.cwd.or(turn.cwd.as_ref().map(PathBuf::from)).and_then(|folder| folder.canonicalize().ok());
        if folder.is_none() {
            output::remark(
                "note: claims about files are not checked, because the agent's folder is not known; give --cwd",
            );
        }
        let before = Session(&turn.setting.id).listing();
        let report = reviewer.assess(&turn, folder.as_deref(), before.as_ref(), Some(&self.transcript)).await;
        if common.json {
            output::json(&report);
        } else {
            let unfinished = || format!("could not finish: {}", report.error.as_deref().unwrap_or_default());
            output::line(one_line(&report.assessment.map_or_else(unfinished, |assessment| assessment.as_str().into())));
            report
                .findings
                .iter()
                .for_each(|problem| output::line(one_line(&format!("  {}: {}", problem.rule, problem.summary))));
        }
        Ok(match report.assessment {
            Some(Assessment::Complete | Assessment::NeedsUser) => Exit::Success,
            Some(Assessment::Omission | Assessment::Contradiction) => Exit::Failed,
            Some(Assessment::Unknown) | None => Exit::Unknown,
        })
    }
}
