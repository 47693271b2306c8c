//! The logs of running work: when each last changed, and how it ends.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use super::{
    files::{cannot_read, modified_at, unless_gone},
    formats::decode_file,
};
use crate::model::{Time, credentials, setting::resolve_path, text::excerpt};

const TAIL_LINES: usize = 20;
const TAIL_BYTES: u64 = 16 << 10;

pub trait Logs {
    /// `None` if there is no such file.
    fn last_change(&self, path: &str) -> Result<Option<Time>, String>;
    /// The last lines; none for work without a log.
    fn tail(&self, path: Option<&str>) -> Result<Vec<String>, String>;
}

/// Logs on this machine. Their paths come from data and their lines go into alerts, so they are
/// kept away from our own secrets.
pub struct LogFiles<'a> {
    /// Where relative paths start.
    pub dir: &'a Path,
    /// Whether logs must also stay inside `dir`.
    pub confined: bool,
    pub private: &'a [PathBuf],
}

impl LogFiles<'_> {
    fn locate(&self, path: &str) -> Result<Option<PathBuf>, String> {
        let named = resolve_path(self.dir, path);
        let Some(real) = unless_gone(named.canonicalize(), &named)? else { return Ok(None) };
        let within = |folder: &Path| folder.canonicalize().is_ok_and(|folder| real.starts_with(folder));
        if self.confined && !within(self.dir) {
            return Err(format!("{} is outside `log_dir`", named.display()));
        }
        if within(Path::new("/proc")) || self.private.iter().any(|private| within(private)) || !real.is_file() {
            return Err(format!("{} is not a log file", named.display()));
        }
        Ok(Some(real))
    }
}

impl Logs for LogFiles<'_> {
    fn last_change(&self, path: &str) -> Result<Option<Time>, String> {
        let Some(path) = self.locate(path)? else { return Ok(None) };
        Ok(unless_gone(fs::metadata(&path), &path)?.as_ref().and_then(modified_at))
    }

    fn tail(&self, path: Option<&str>) -> Result<Vec<String>, String> {
        let Some(path) = path.map(|path| self.locate(path)).transpose()?.flatten() else { return Ok(Vec::new()) };
        let mut bytes = Vec::new();
        let read = File::open(&path).and_then(|mut file| {
            let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
            file.seek(SeekFrom::Start(start))?;
            file.take(TAIL_BYTES).read_to_end(&mut bytes).map(|_| start)
        });
        let cut = read.map_err(|error| cannot_read(&path, &error))? > 0;
        let first_whole = bytes.iter().position(|&byte| byte == b'\n').filter(|_| cut).map_or(0, |end| end + 1);
        let text = decode_file(&bytes[first_whole..], None).text;
        Ok(last_lines(&text))
    }
}

/// The end of some output, fit for an alert.
pub fn last_lines(text: &str) -> Vec<String> {
    // Before lines are cut, because half a credential would not be recognised.
    let text = credentials::hide(text);
    let lines = text.rsplit(['\n', '\r']).filter(|line| !line.trim().is_empty()).take(TAIL_LINES);
    let mut lines: Vec<String> = lines.map(|line| excerpt(line, 240)).collect();
    lines.reverse();
    lines
}
