//! The saved copy of the last configuration that a daemon had in force.
//!
//! The copy is in the default state folder and not beside the store, because the main file names the store, and may be
//! the file that is broken.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    atomic_file,
    expand::{Environment, process_variable},
    top::default_state_dir,
};

/// The `StateDirectory` of the system's unit. A command that is run from a shell is not told of it.
const SERVICE_STATE_DIR: &str = "/var/lib/roundsman";
const COPIES_DIR: &str = "last-loaded";

/// What a load has read.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct SavedFiles {
    /// The main file, and then those that it included.
    pub(super) files: Vec<SavedFile>,
    /// The files and folders in which a change is a change of the configuration.
    pub(super) watched: Vec<PathBuf>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct SavedFile {
    /// Where the file was, which is also where its relative paths start.
    pub path: PathBuf,
    /// The text as it was written, with no `${…}` expanded.
    pub text: String,
}

/// Why there is no copy to load.
#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("no earlier configuration was saved at {}", .0.display())]
    Missing(PathBuf),
    #[error("cannot read the saved configuration {}: {cause}", file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error("the saved configuration {} is damaged", .0.display())]
    Damaged(PathBuf),
    #[error("the saved configuration {} was made for another main file", .0.display())]
    OfAnotherFile(PathBuf),
}

/// The place of one main file's copy, which may not exist.
pub struct SavedCopy {
    main_path: PathBuf,
    pub(super) state_dir: PathBuf,
}

impl SavedCopy {
    /// Returns the place in which this process keeps the copy, if it is the daemon.
    pub fn of_daemon(main_path: &Path) -> SavedCopy {
        SavedCopy::in_environment(main_path, &process_variable)
    }

    pub(super) fn in_environment(main_path: &Path, environment: Environment<'_>) -> SavedCopy {
        let state_dir = default_state_dir(main_path.parent().unwrap_or(main_path), environment);
        SavedCopy { main_path: main_path.components().collect(), state_dir }
    }

    /// Finds the copy for a client: the newer of the user's own and that of the system's service.
    pub(super) fn find(main_path: &Path) -> Option<SavedCopy> {
        let of_user = SavedCopy::of_daemon(main_path);
        let of_service = SavedCopy { main_path: of_user.main_path.clone(), state_dir: SERVICE_STATE_DIR.into() };
        let saved_at = |copy: &SavedCopy| fs::metadata(copy.file()).and_then(|file| file.modified()).ok();
        [of_user, of_service].into_iter().filter(|copy| saved_at(copy).is_some()).max_by_key(saved_at)
    }

    /// Returns the folder of the copies of all main files.
    pub(super) fn folder(&self) -> PathBuf {
        self.state_dir.join(COPIES_DIR)
    }

    pub(super) fn file(&self) -> PathBuf {
        let digest = Sha256::digest(self.main_path.as_os_str().as_bytes());
        self.folder().join(format!("{}.json", hex::encode(&digest[..8])))
    }

    /// Returns the empty file that exists while the daemon has rejected the real files.
    fn rejection_mark(&self) -> PathBuf {
        self.file().with_extension("rejected")
    }

    pub(super) fn read(&self) -> Result<SavedFiles, CopyError> {
        let bytes = fs::read(self.file()).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => CopyError::Missing(self.file()),
            _ => CopyError::Unreadable { file: self.file(), cause },
        })?;
        // The parser's error is left out, because it may quote a secret.
        let saved: SavedFiles = serde_json::from_slice(&bytes).map_err(|_| CopyError::Damaged(self.file()))?;
        let is_ours = saved.files.first().is_some_and(|main| main.path == self.main_path);
        if is_ours { Ok(saved) } else { Err(CopyError::OfAnotherFile(self.file())) }
    }

    /// Saves the files that are now in force. A failure is only logged, because the daemon works without a copy.
    pub fn save(&self, files: &SavedFiles) {
        let _ = fs::remove_file(self.rejection_mark());
        if let Err(cause) = self.write(files) {
            let folder = self.folder();
            tracing::warn!("cannot save the configuration for `run --keep-going` in {}: {cause}", folder.display());
        }
    }

    fn write(&self, files: &SavedFiles) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.folder())?;
        // Only the owner may read the copy, because a secret may be written literally in a file.
        atomic_file::replace(&self.file(), &serde_json::to_vec(files)?, 0o600)
    }

    /// Notes that the daemon has rejected the real files, so that clients look for it where the copy says.
    pub fn note_rejection(&self) {
        // Without the mark, clients still turn to the copy when they cannot load the main file themselves.
        let _ = fs::write(self.rejection_mark(), "");
    }

    /// Tells whether the daemon runs on the copy, having rejected the real files.
    pub fn is_in_force(&self) -> bool {
        self.rejection_mark().exists()
    }
}
