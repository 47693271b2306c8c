//! The logs of running work: when each last changed, and how it ends.

use std::{
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use super::files::{cannot_read, is_inside, modified_at, unless_gone};
use crate::{
    formats::decode_file,
    model::{Time, UpgradeStep, credentials, setting::resolve_path, text::excerpt},
};

const TAIL_LINES: usize = 20;
const TAIL_BYTES: u64 = 16 << 10;

pub trait Logs {
    /// `None` if there is no such file.
    fn last_change(&self, path: &str) -> Result<Option<Time>, String>;
    /// The last lines; none for work without a log.
    fn tail(&self, path: Option<&str>) -> Result<Vec<String>, String>;
}

/// Logs on this machine. Data chooses their paths, so lines are quoted only from a folder that the operator named.
pub struct LogFiles<'a> {
    /// Where relative paths start if there is no `log_dir`.
    pub job_dir: &'a Path,
    pub log_dir: Option<&'a Path>,
    /// Files and folders that hold our own secrets.
    pub private: &'a [PathBuf],
}

impl LogFiles<'_> {
    /// The file that a path leads to, with links resolved. `None` if there is no such file.
    fn locate(&self, path: &str) -> Result<Option<PathBuf>, String> {
        let named = resolve_path(self.log_dir.unwrap_or(self.job_dir), path);
        let Some(real) = unless_gone(named.canonicalize(), &named)? else { return Ok(None) };
        if self.is_private(&real) || !real.is_file() {
            return Err(format!("{} is not a log file", named.display()));
        }
        Ok(Some(real))
    }

    fn is_private(&self, real: &Path) -> bool {
        real.starts_with("/proc") || self.private.iter().any(|private| is_inside(real, private))
    }

    fn open_to_quote(&self, real: &Path) -> Result<File, String> {
        let withheld = |why: &str| Err(format!("the log is not quoted, because {why} {}", UpgradeStep::QUOTED_FILES));
        let Some(log_dir) = self.log_dir else { return withheld("the job has no `log_dir`") };
        let may_quote = |real: &Path| is_inside(real, log_dir) && !self.is_private(real);
        if may_quote(real) {
            let file = File::open(real).map_err(|error| cannot_read(real, &error))?;
            // Ask what was opened: the audited work could have swapped in a link since the path was resolved.
            if fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).is_ok_and(|opened| may_quote(&opened)) {
                return Ok(file);
            }
        }
        withheld("it is outside `log_dir`")
    }
}

impl Logs for LogFiles<'_> {
    fn last_change(&self, path: &str) -> Result<Option<Time>, String> {
        let Some(path) = self.locate(path)? else { return Ok(None) };
        Ok(unless_gone(fs::metadata(&path), &path)?.as_ref().and_then(modified_at))
    }

    fn tail(&self, path: Option<&str>) -> Result<Vec<String>, String> {
        let Some(path) = path.map(|path| self.locate(path)).transpose()?.flatten() else { return Ok(Vec::new()) };
        let mut file = self.open_to_quote(&path)?;
        let mut bytes = Vec::new();
        let read = file.metadata().and_then(|metadata| {
            let start = metadata.len().saturating_sub(TAIL_BYTES);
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
