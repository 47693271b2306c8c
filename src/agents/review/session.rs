//! What the hook remembers between its calls: a folder's listing, and how often a turn was sent back.

use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use super::folder::Listing;

const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

/// Counts the checks of one turn that have failed.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rounds {
    pub turn: String,
    pub failed: u32,
}

/// What to do about a turn that has just failed its check.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// Send it back to the agent. The number counts the send-backs, from 1.
    SendBack(u32),
    /// The send-backs are used up, so tell the user and the daemon.
    GiveUp,
    /// They have been told already.
    AlreadyGivenUp,
}

impl Rounds {
    /// Counts a failed check, and says what follows from it. `most` is the limit on send-backs.
    pub fn count_failure(&mut self, most: u32) -> Next {
        self.failed = self.failed.saturating_add(1);
        match self.failed {
            round if round <= most => Next::SendBack(round),
            round if round == most + 1 => Next::GiveUp,
            _ => Next::AlreadyGivenUp,
        }
    }
}

/// Returns the folder of the hook's state. It belongs to the user who runs the agent, not to the daemon.
pub(super) fn folder() -> Option<PathBuf> {
    let state = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let state = match state {
        Some(state) => state,
        None => std::env::home_dir()?.join(".local/state"),
    };
    Some(state.join("roundsman/hook"))
}

/// The hook's stored state for the agent session with this id.
pub struct Session<'a>(pub &'a str);

impl Session<'_> {
    fn path(&self, part: &str) -> io::Result<PathBuf> {
        let name = format!("{}.{part}.json", hex::encode(&Sha256::digest(self.0)[..12]));
        Ok(folder().ok_or_else(|| io::Error::other("there is no home folder"))?.join(name))
    }

    fn read<T: DeserializeOwned>(&self, part: &str) -> Option<T> {
        serde_json::from_slice(&fs::read(self.path(part).ok()?).ok()?).ok()
    }

    fn write(&self, part: &str, value: &impl Serialize) -> io::Result<()> {
        let path = self.path(part)?;
        let folder = path.parent().unwrap_or(&path);
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        if !path.exists() {
            let is_old = |entry: &fs::DirEntry| {
                let changed = entry.metadata().and_then(|file| file.modified());
                changed.is_ok_and(|changed| changed.elapsed().is_ok_and(|age| age > KEPT_FOR))
            };
            for old in fs::read_dir(folder)?.flatten().filter(is_old) {
                let _ = fs::remove_file(old.path());
            }
        }
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(value)?)?;
        draft.persist(path).map(drop).map_err(|error| error.error)
    }

    pub fn listing(&self) -> Option<Listing> {
        self.read("files")?
    }

    /// An earlier turn's listing must not stand in for one that cannot be made.
    pub fn keep_listing(&self, listing: Option<Listing>) -> io::Result<()> {
        let written = self.write("files", &listing);
        if written.is_err() {
            let _ = self.path("files").and_then(fs::remove_file);
        }
        written
    }

    pub fn rounds(&self) -> Rounds {
        self.read("rounds").unwrap_or_default()
    }

    pub fn keep_rounds(&self, rounds: &Rounds) -> io::Result<()> {
        self.write("rounds", rounds)
    }
}
