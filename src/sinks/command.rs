//! The sink that runs a program for each alert.

use std::path::Path;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    message::Message,
    outcome::{SendError, SendResult},
    payload::{self, TEMPLATE_VARIABLES},
};
use crate::{
    model::{
        Language,
        setting::{ValidationErrors, resolve_path},
    },
    transport::CommandLine,
};

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Command(CommandLine);

impl Command {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        self.0.check(TEMPLATE_VARIABLES, errors);
    }

    pub(super) async fn send(&self, message: &Message, language: Language, dir: &Path) -> SendResult {
        let scope = payload::template_scope(message, language, usize::MAX);
        let mut program = self.0.program(&scope, dir).map_err(SendError::permanent)?;
        if let Some(alert) = message.alerts.first() {
            program.env.push(("ROUNDSMAN_ALERT_ID".to_owned(), alert.id.clone()));
        }

        let input = payload::to_json(message) + "\n";
        match program.run(Some(input.as_bytes()), None).await {
            Ok(output) if output.exit_code == 0 => Ok(output.describe()),
            Ok(output) => Err(SendError::not_now(output.describe())),
            Err(cause) if names_missing_file(&program.argv, dir) => Err(SendError::permanent(cause)),
            Err(cause) => Err(SendError::unanswered(cause)),
        }
    }
}

/// Tells whether the program is given by a path at which there is nothing.
fn names_missing_file(argv: &[String], dir: &Path) -> bool {
    argv.first().is_some_and(|program| program.contains('/') && !resolve_path(dir, program).exists())
}
