//! `roundsman review`: checks whether the last turn of a transcript did what its answer says.

use std::path::{Path, PathBuf};

use super::{CliError, Common, Done, Exit, output};
use crate::{
    agents::{
        claims::History,
        review::{self, Assessment, Case, Listing, Report, Review as Settings, session::Session},
        transcripts::{LastTurn, Turn},
    },
    config::{self, Config, Needs},
    model::{Language, Secrets, Zone, text::one_line},
    time::TimeReader,
};

#[derive(clap::Args)]
pub struct Review {
    /// A transcript of OpenClaw, Claude Code or Codex, or lines with `role` and `content`
    transcript: PathBuf,
    /// The folder that the agent worked in [default: the one that the transcript names]
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
}

impl Review {
    pub(super) async fn run(self, common: &Common) -> Done {
        let reviewer = Reviewer::load(common)?;
        if let Some(cwd) = &self.cwd
            && !cwd.is_dir()
        {
            return Err(CliError::Usage(format!("--cwd: {} is not a folder", cwd.display())));
        }
        let last = reviewer.last_turn(&self.transcript).await.map_err(CliError::Unreachable)?;

        let named_folder = self.cwd.or(last.turn.cwd.as_ref().map(PathBuf::from));
        let folder = named_folder.and_then(|folder| folder.canonicalize().ok());
        if folder.is_none() {
            output::remark(
                "note: claims about files are not checked, because the agent's folder is not known; give --cwd",
            );
        }

        let before = Session(&last.turn.conversation.id).listing();
        let report = reviewer.assess(&last, folder.as_deref(), before.as_ref(), Some(&self.transcript)).await;
        if common.json {
            output::json(&report);
        } else {
            print_report(&report);
        }
        Ok(match report.assessment {
            Some(Assessment::Complete | Assessment::NeedsUser) => Exit::Success,
            Some(Assessment::Omission | Assessment::Contradiction) => Exit::Failed,
            Some(Assessment::Unknown) | None => Exit::Unknown,
        })
    }
}

fn print_report(report: &Report) {
    let headline = match report.assessment {
        Some(assessment) => assessment.as_str().to_owned(),
        None => format!("could not finish: {}", report.error.as_deref().unwrap_or_default()),
    };
    output::line(one_line(&headline));
    for finding in &report.findings {
        output::line(one_line(&format!("  {}: {}", finding.rule, finding.summary)));
    }
}

/// Runs the completion check for `review` and `hook`.
pub(super) struct Reviewer {
    /// `None` if there is no configuration file, in which case the defaults apply.
    config: Option<Config>,
}

impl Reviewer {
    pub fn load(common: &Common) -> Result<Reviewer, CliError> {
        // The system's file may be readable only by the daemon's user. That is no error, unless it was asked for.
        let is_readable = config::locate(common.config.clone()).is_ok_and(|path| std::fs::File::open(path).is_ok());
        if common.config.is_none() && !is_readable {
            return Ok(Reviewer { config: None });
        }
        Ok(Reviewer { config: Some(common.load(Needs::Review)?) })
    }

    /// Returns how often one turn may be sent back.
    pub fn max_rounds(&self) -> u32 {
        match &self.config {
            Some(config) => config.review.max_rounds(),
            None => Settings::default().max_rounds(),
        }
    }

    /// Returns the language in which to comment on the turn.
    pub fn language(&self, turn: &Turn) -> Language {
        let configured = self.config.as_ref().map(|config| config.settings.language);
        review::language_of(turn, configured.unwrap_or_default())
    }

    pub async fn last_turn(&self, transcript: &Path) -> Result<LastTurn, String> {
        let zone = match &self.config {
            Some(config) => config.zone,
            None => Zone::of_host(),
        };
        LastTurn::read(transcript, TimeReader::in_zone(zone)).await
    }

    /// Assesses a turn. `before` lists the agent's folder as it was when the turn began.
    pub async fn assess(
        &self,
        last: &LastTurn,
        folder: Option<&Path>,
        before: Option<&Listing>,
        transcript: Option<&Path>,
    ) -> Report {
        let (settings, secrets) = match &self.config {
            Some(config) => (&config.review, &*config.secrets),
            None => (&Settings::default(), &Secrets::default()),
        };
        let turn = &last.turn;
        let lexicon = settings.lexicon();
        let history = &History::before(last, lexicon);
        let case = Case { turn, history, lexicon, folder, before, transcript, language: self.language(turn) };
        review::assess(&case, settings, secrets).await
    }
}
