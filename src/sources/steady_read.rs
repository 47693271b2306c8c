//! Reads a file that its writer may be rewriting in place, and avoids the moments in which it is half written.

use std::{
    fs::{File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::Path,
    thread,
    time::Duration,
};

use super::{
    error::{FileError, ReadError},
    filesystem::{metadata_if_present, modified_at},
    limits::Limits,
};
use crate::time;

/// A file that was written this recently is probably between two writes. Reading is so much quicker than writing
/// that a read would often fit between them.
const QUIET_TIME: Duration = Duration::from_millis(50);
/// How long a read waits for all of its files together. A busy log is never quiet, and must be read all the same.
const PATIENCE: Duration = Duration::from_millis(500);

/// Calls `read` on the opened file, and again if the file changed meanwhile.
pub(super) fn read_steadily<T>(
    path: &Path,
    limits: Limits,
    read: impl Fn(&File) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    let unreadable = |cause: io::Error| FileError::unreadable(path, cause);
    let mut is_first_try = true;
    loop {
        let file = File::open(path).map_err(unreadable)?;
        let before = file.metadata().map_err(unreadable)?;
        let output = read(&file)?;
        let may_wait = has_patience(limits);
        if may_wait {
            thread::sleep(time_until_quiet(&before));
        }

        let after = file.metadata().map_err(unreadable)?;
        if version(&before) == version(&after) {
            return Ok(output);
        }
        if !may_wait && !is_first_try {
            // What was read of a file that keeps growing is true as far as it goes.
            let has_grown = after.len() > before.len();
            return if has_grown { Ok(output) } else { Err(FileError::KeepsChanging(path.to_owned()).into()) };
        }
        is_first_try = false;
    }
}

/// Returns a file's metadata once the file is quiet, or `None` if it does not exist.
pub(super) fn steady_metadata(path: &Path, limits: Limits) -> Result<Option<Metadata>, FileError> {
    loop {
        let metadata = metadata_if_present(path)?;
        let wait = metadata.as_ref().map_or(Duration::ZERO, time_until_quiet);
        if wait.is_zero() || !has_patience(limits) {
            return Ok(metadata);
        }
        thread::sleep(wait);
    }
}

fn has_patience(limits: Limits) -> bool {
    let timeout = limits.timeout.to_std();
    let started = limits.deadline - timeout;
    started.elapsed() < PATIENCE.min(timeout / 4)
}

/// A file with a time in the future counts as quiet, because that time tells nothing.
fn time_until_quiet(file: &Metadata) -> Duration {
    let age = modified_at(file).and_then(|modified| (time::now() - modified).to_std().ok());
    age.map_or(Duration::ZERO, |age| QUIET_TIME.saturating_sub(age))
}

fn version(file: &Metadata) -> (u64, i64, i64) {
    (file.len(), file.mtime(), file.mtime_nsec())
}
