//! The `transcripts` reader's settings. `agents::transcripts` reads the files that they name.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    context::ReadContext,
    error::ReadError,
    pattern::{Pattern, check_path},
};
use crate::{
    expr::{InPath, Template},
    model::setting::ValidationErrors,
};

#[derive(Clone, Deserialize, JsonSchema)]
pub struct TranscriptsReader {
    /// A glob, a folder of transcripts, or an OpenClaw folder.
    path: Template<InPath>,
}

impl TranscriptsReader {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        check_path(&self.path, &[], errors);
    }

    pub(super) fn pattern(&self, context: &ReadContext) -> Result<Pattern, ReadError> {
        Pattern::render(&self.path, context)
    }
}
