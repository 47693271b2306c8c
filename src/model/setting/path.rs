//! Paths in the configuration, which are relative to the file that holds them.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer};

use super::text_form::{TextVisitor, text_schema};

/// The newtype name that asks the configuration loader to resolve text as a path.
pub const WANTS_PATH: &str = "$path";

/// A path that starts at the file that holds it; `~/` is the home folder.
#[derive(Debug, Clone)]
pub struct ConfigPath(pub PathBuf);

impl<'de> Deserialize<'de> for ConfigPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let path = deserializer.deserialize_newtype_struct(WANTS_PATH, TextVisitor { expected: "a path" })?;
        Ok(ConfigPath(path.into()))
    }
}

text_schema!(ConfigPath, "a path; relative ones start at this file");

/// Resolves `~/` and relative paths, leaving out `.` steps.
pub fn resolve_path(dir: &Path, path: &str) -> PathBuf {
    let after_tilde = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'));
    let joined = match (after_tilde, std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest.trim_start_matches('/')),
        _ => dir.join(path),
    };
    joined.components().collect()
}
