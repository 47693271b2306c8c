//! Small questions about files that several readers ask.

use std::{
    fs::{self, Metadata},
    io::{self, ErrorKind},
    os::unix::fs::MetadataExt,
    path::Path,
};

use chrono::SecondsFormat;

use super::error::FileError;
use crate::{expr::Value, model::Time};

/// Whether a path whose links are resolved lies in `folder`, or is `folder` itself.
pub(super) fn is_inside(real_path: &Path, folder: &Path) -> bool {
    folder.canonicalize().is_ok_and(|folder| real_path.starts_with(folder))
}

/// Turns "no such file" into `None`, because files come and go during a read. Any other error, such as
/// "permission denied", does not mean that the file is absent.
pub(super) fn none_if_missing<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>, FileError> {
    match outcome {
        Ok(found) => Ok(Some(found)),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(FileError::unreadable(path, error)),
    }
}

/// Returns the metadata of a path that must exist.
pub(super) fn metadata(path: &Path) -> Result<Metadata, FileError> {
    fs::metadata(path).map_err(|error| FileError::unreadable(path, error))
}

pub(super) fn metadata_if_present(path: &Path) -> Result<Option<Metadata>, FileError> {
    none_if_missing(fs::metadata(path), path)
}

/// Returns when a file was last written, to the millisecond.
pub fn modified_at(file: &Metadata) -> Option<Time> {
    let millis = file.mtime_nsec() / 1_000_000;
    Time::from_timestamp(file.mtime(), (millis * 1_000_000) as u32)
}

/// Returns a file's `modified` field, as expressions see it.
pub(super) fn modified_field(file: &Metadata) -> Value {
    modified_at(file).map(|time| time.to_rfc3339_opts(SecondsFormat::AutoSi, true)).into()
}
