//! Recognises a database in WAL mode that nobody has open.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    time::SystemTime,
};

use parking_lot::Mutex;

use crate::{sources::error::FileError, transport::blocking};

/// The offset in a database's header of its write version, which is 2 in WAL mode.
const WRITE_VERSION_OFFSET: usize = 18;

/// The databases that this process is querying.
///
/// Closing any descriptor of a file releases all of this process's locks on that file. So a header is read
/// by hand only while no query relies on such a lock.
static OPEN_DATABASES: Mutex<Vec<OpenDatabase>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq)]
struct OpenDatabase {
    real_path: PathBuf,
    is_immutable: bool,
}

/// Keeps a database in `OPEN_DATABASES` until it is dropped.
pub struct Registration(OpenDatabase);

impl Registration {
    pub fn new(path: &Path, is_immutable: bool) -> Self {
        let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let database = OpenDatabase { real_path, is_immutable };
        OPEN_DATABASES.lock().push(database.clone());
        Registration(database)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut open_databases = OPEN_DATABASES.lock();
        if let Some(index) = open_databases.iter().position(|database| *database == self.0) {
            open_databases.swap_remove(index);
        }
    }
}

/// How a database in WAL mode looked while nobody had it open.
#[derive(Clone, Copy, PartialEq)]
pub struct RestingState {
    modified: SystemTime,
    size: u64,
}

/// Returns the database's state, or `None` if it is in use or is not in WAL mode.
pub async fn resting_state(path: PathBuf) -> Result<Option<RestingState>, FileError> {
    blocking(move || resting_state_blocking(path)).await
}

fn resting_state_blocking(path: PathBuf) -> Result<Option<RestingState>, FileError> {
    let real_path = path.canonicalize().map_err(|error| FileError::unreadable(&path, error))?;

    let mut wal_path = real_path.clone().into_os_string();
    wal_path.push("-wal");
    let may_be_in_use = fs::exists(&wal_path).unwrap_or(true);
    if may_be_in_use {
        return Ok(None);
    }

    let metadata = fs::metadata(&real_path).map_err(|error| FileError::unreadable(&path, error))?;
    if !metadata.is_file() {
        return Err(FileError::NotAFile(path));
    }
    match metadata.modified() {
        Ok(modified) if uses_wal(&real_path) => Ok(Some(RestingState { modified, size: metadata.len() })),
        _ => Ok(None),
    }
}

fn uses_wal(real_path: &Path) -> bool {
    // The lock is held while the header is read, so that no query can start on this file meanwhile.
    let open_databases = OPEN_DATABASES.lock();
    if let Some(database) = open_databases.iter().find(|database| database.real_path == real_path) {
        return database.is_immutable;
    }

    let mut header = [0; 20];
    let read = File::open(real_path).and_then(|mut file| file.read_exact(&mut header));
    read.is_ok() && header[WRITE_VERSION_OFFSET] == 2
}
