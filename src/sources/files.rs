//! The `files` reader, which lists the names, sizes and times of the files that a glob matches.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{context::ReadContext, error::ReadError, filesystem::modified_field, limits::Limits, pattern::check_path};
pub use super::{
    error::cannot_read,
    filesystem::modified_at,
    pattern::{Found, Pattern},
};
use crate::{
    expr::{InPath, Record, Template, Value},
    formats::Rows,
    model::setting::ValidationErrors,
    transport::isolation::Permit,
};

#[derive(Clone, Deserialize, JsonSchema)]
pub struct FilesReader {
    /// A glob such as "backups/*/*.gz"; `**` descends. A folder stands for the files in it.
    path: Template<InPath>,
}

impl FilesReader {
    pub(super) fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        check_path(&self.path, variables, errors);
    }

    pub(super) fn pattern(&self, context: &ReadContext) -> Result<Pattern, ReadError> {
        Pattern::render(&self.path, context)
    }
}

/// Returns a row for each file that matches.
pub(super) async fn list(pattern: Pattern, permit: &Permit, limits: Limits) -> Result<Rows, ReadError> {
    permit.run(move || list_blocking(&pattern, limits)).await
}

fn list_blocking(pattern: &Pattern, limits: Limits) -> Result<Rows, ReadError> {
    let matches = pattern.search(limits)?;

    let columns = Record::columns(["path", "name", "dir", "folder", "size", "modified"]);
    let mut items = Vec::with_capacity(matches.files.len());
    for (path, metadata) in matches.files {
        let values = vec![
            path.to_string_lossy().into(),
            name_field(&path),
            dir_field(&path),
            folder_field(&path, &pattern.fixed),
            metadata.len().into(),
            modified_field(&metadata),
        ];
        items.push(Record::row(&columns, values));
    }
    Ok(Rows { folders: matches.folders, ..Rows::of(items) })
}

/// Returns the last component of a path, or null if it has none.
fn name_field(path: &Path) -> Value {
    if let Some(name) = path.file_name() {
        return name.to_string_lossy().into();
    }

    // A path that ends in `..` has a name only once it is resolved.
    let real_path = path.canonicalize().ok();
    real_path.as_deref().and_then(Path::file_name).map(OsStr::to_string_lossy).into()
}

fn dir_field(path: &Path) -> Value {
    path.parent().map(name_field).into()
}

/// Returns a file's folder below `root`, without dates. That tells `db1/daily` from `db2/daily`, but not one
/// night's folder from the next.
fn folder_field(path: &Path, root: &Path) -> Value {
    let Some(below_root) = path.parent().and_then(|parent| parent.strip_prefix(root).ok()) else {
        return dir_field(path);
    };
    let folder = without_dates(below_root);
    if folder.as_os_str().is_empty() { name_field(root) } else { folder.to_string_lossy().into() }
}

/// Whether a folder is named after a date, as `2027-01-05`, `20270105T0230` and `2027` are.
pub fn is_dated(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let starts_with_year = name.len() >= 4 && name.starts_with(b"20") && name[..4].iter().all(u8::is_ascii_digit);
    starts_with_year && name.iter().all(|byte| byte.is_ascii_digit() || b"-_.:TZ ".contains(byte))
}

/// Removes the dated folders from a relative path. The month and the day of `2027/01/05` go with their year.
fn without_dates(path: &Path) -> PathBuf {
    let mut kept = PathBuf::new();
    let mut is_in_date = false;
    for name in path {
        let could_be_month_or_day = name.len() <= 2 && name.as_encoded_bytes().iter().all(u8::is_ascii_digit);
        is_in_date = is_dated(name) || (is_in_date && could_be_month_or_day);
        if !is_in_date {
            kept.push(name);
        }
    }
    kept
}
