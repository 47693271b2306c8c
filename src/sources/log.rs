//! The logs of running work: when each last changed, and how it ends.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use super::{
    error::FileError,
    filesystem::{is_inside, metadata_if_present, modified_at, none_if_missing},
};
use crate::{
    formats::decode_file,
    model::{Time, credentials, setting::resolve_path, text::excerpt},
};

const TAIL_LINES: usize = 20;
const TAIL_BYTES: u64 = 16 << 10;
const MAX_LINE_LENGTH: usize = 240;

pub trait Logs {
    /// Returns when a log was last written, or `None` if there is no such file.
    fn last_change(&self, path: &str) -> Result<Option<Time>, String>;
    /// Returns the last lines of a log. Work without a log has none.
    fn tail(&self, path: Option<&str>) -> Result<Vec<String>, String>;
}

/// What was read of one log. An error is kept, because it matters only if the rule asks for that part.
pub struct LogExcerpt {
    pub last_change: Result<Option<Time>, String>,
    pub tail: Result<Vec<String>, String>,
}

impl LogExcerpt {
    pub fn read(logs: &dyn Logs, path: &str) -> LogExcerpt {
        LogExcerpt { last_change: logs.last_change(path), tail: logs.tail(Some(path)) }
    }

    pub fn unreadable(path: &str, cause: &dyn Display) -> LogExcerpt {
        let problem = format!("cannot read its log {path}: {cause}");
        LogExcerpt { last_change: Err(problem.clone()), tail: Err(problem) }
    }
}

/// Logs in local files. Data chooses their paths, so lines are quoted only from a folder that the operator named.
pub struct LogFiles<'a> {
    /// The folder from which relative paths start if there is no `log_dir`.
    pub job_dir: &'a Path,
    pub log_dir: Option<&'a Path>,
    /// The files and folders that hold roundsman's own secrets.
    pub private_paths: &'a [PathBuf],
}

impl Logs for LogFiles<'_> {
    fn last_change(&self, path: &str) -> Result<Option<Time>, String> {
        let Some(real_path) = self.locate(path)? else { return Ok(None) };
        let metadata = metadata_if_present(&real_path)?;
        Ok(metadata.as_ref().and_then(modified_at))
    }

    fn tail(&self, path: Option<&str>) -> Result<Vec<String>, String> {
        let Some(path) = path else { return Ok(Vec::new()) };
        let Some(real_path) = self.locate(path)? else { return Ok(Vec::new()) };
        let file = self.open_to_quote(&real_path)?;
        let bytes = read_end(file).map_err(|error| FileError::unreadable(&real_path, error))?;
        // These lines are only quoted, so a wrong encoding costs no verdict, and a stray byte spoils only its line.
        let lines = bytes.split_inclusive(|&byte| byte == b'\n').map(|line| decode_file(line, None).text);
        Ok(last_lines(&lines.collect::<String>().replace('\0', "")))
    }
}

impl LogFiles<'_> {
    /// Returns the whole path of a log. It does no I/O.
    pub fn full_path(&self, path: &str) -> PathBuf {
        resolve_path(self.log_dir.unwrap_or(self.job_dir), path)
    }

    /// Returns the file that a path leads to, with links resolved, or `None` if there is no such file.
    fn locate(&self, path: &str) -> Result<Option<PathBuf>, FileError> {
        let named_path = self.full_path(path);
        let Some(real_path) = none_if_missing(named_path.canonicalize(), &named_path)? else { return Ok(None) };
        if self.is_private(&real_path) || !real_path.is_file() {
            return Err(FileError::NotALog(named_path));
        }
        Ok(Some(real_path))
    }

    fn is_private(&self, real_path: &Path) -> bool {
        real_path.starts_with("/proc") || self.private_paths.iter().any(|private| is_inside(real_path, private))
    }

    /// Opens a log, if its lines may be quoted in an alert.
    fn open_to_quote(&self, real_path: &Path) -> Result<File, FileError> {
        let log_dir = self.log_dir.ok_or(FileError::NoLogDir)?;
        let may_quote = |path: &Path| is_inside(path, log_dir) && !self.is_private(path);
        if !may_quote(real_path) {
            return Err(FileError::OutsideLogDir);
        }

        // Check what was really opened: the audited work could have swapped in a link since the path was resolved.
        let file = File::open(real_path).map_err(|error| FileError::unreadable(real_path, error))?;
        let opened_path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()));
        if !opened_path.is_ok_and(|path| may_quote(&path)) {
            return Err(FileError::OutsideLogDir);
        }
        Ok(file)
    }
}

/// Reads the last `TAIL_BYTES` of a file, without the partial line at which they start.
fn read_end(mut file: File) -> io::Result<Vec<u8>> {
    let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
    file.seek(SeekFrom::Start(start))?;

    let mut bytes = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    if start > 0
        && let Some(line_break) = memchr::memchr(b'\n', &bytes)
    {
        bytes.drain(..=line_break);
    }
    Ok(bytes)
}

/// Returns the last lines of some output, fit for an alert.
pub fn last_lines(text: &str) -> Vec<String> {
    // Credentials are hidden before lines are shortened, because half a credential would not be recognised.
    let text = credentials::hide(text);

    let newest_first = text.rsplit(['\n', '\r']).filter(|line| !line.trim().is_empty()).take(TAIL_LINES);
    let mut lines: Vec<String> = newest_first.map(|line| excerpt(line, MAX_LINE_LENGTH)).collect();
    lines.reverse();
    lines
}
