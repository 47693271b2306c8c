//! The `transcripts` reader's settings. `agents::transcripts` reads the files that they name.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Pattern, ReadContext, files::check_path};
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
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        check_path(&self.path, &[], conflicts);
    }

    pub(super) fn pattern(&self, setting: &ReadContext) -> Result<Pattern, String> {
        Pattern::render(&self.path, setting)
    }
}
