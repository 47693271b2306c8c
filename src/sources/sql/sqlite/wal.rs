//! Recognises a database in WAL mode that nobody has open. Everything here blocks.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Weak},
    time::SystemTime,
};

use parking_lot::Mutex;

use crate::sources::error::FileError;

/// The offset in a database's header of its write version, which is 2 in WAL mode.
const WRITE_VERSION_OFFSET: usize = 18;

/// How each of this process's queries on one database has opened it: whether as immutable.
///
/// Closing any descriptor of a file releases all of this process's locks on that file. So a header is read
/// by hand only while no query relies on such a lock.
type Queries = Mutex<Vec<bool>>;

/// Each database has a lock of its own, so that a header that cannot be read holds up no other database.
fn queries_on(real_path: &Path) -> Arc<Queries> {
    static DATABASES: LazyLock<Mutex<HashMap<PathBuf, Weak<Queries>>>> = LazyLock::new(Mutex::default);

    let mut databases = DATABASES.lock();
    if let Some(queries) = databases.get(real_path).and_then(Weak::upgrade) {
        return queries;
    }
    databases.retain(|_, queries| queries.strong_count() > 0);
    let queries = Arc::default();
    databases.insert(real_path.to_owned(), Arc::downgrade(&queries));
    queries
}

/// Lists a query among those of its database until it is dropped.
pub struct Registration {
    queries: Arc<Queries>,
    is_immutable: bool,
}

impl Registration {
    pub fn new(path: &Path, is_immutable: bool) -> Self {
        let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let queries = queries_on(&real_path);
        queries.lock().push(is_immutable);
        Registration { queries, is_immutable }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut queries = self.queries.lock();
        if let Some(index) = queries.iter().position(|&is_immutable| is_immutable == self.is_immutable) {
            queries.swap_remove(index);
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
pub fn resting_state(path: &Path) -> Result<Option<RestingState>, FileError> {
    let real_path = path.canonicalize().map_err(|error| FileError::unreadable(path, error))?;

    let mut wal_path = real_path.clone().into_os_string();
    wal_path.push("-wal");
    let may_be_in_use = fs::exists(&wal_path).unwrap_or(true);
    if may_be_in_use {
        return Ok(None);
    }

    let metadata = fs::metadata(&real_path).map_err(|error| FileError::unreadable(path, error))?;
    if !metadata.is_file() {
        return Err(FileError::NotAFile(path.to_owned()));
    }
    match metadata.modified() {
        Ok(modified) if uses_wal(&real_path) => Ok(Some(RestingState { modified, size: metadata.len() })),
        _ => Ok(None),
    }
}

fn uses_wal(real_path: &Path) -> bool {
    let queries = queries_on(real_path);
    // The lock is held while the header is read, so that no query can start on this file meanwhile.
    let open_queries = queries.lock();
    if let Some(&is_immutable) = open_queries.first() {
        return is_immutable;
    }

    let mut header = [0; 20];
    let read = File::open(real_path).and_then(|mut file| file.read_exact(&mut header));
    read.is_ok() && header[WRITE_VERSION_OFFSET] == 2
}
