//! Tells whether the files of an open SQLite store are still in their place.
//!
//! SQLite does not notice when they are not. It goes on committing to a deleted file, which no restart can find.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::fs::{FileExt, MetadataExt},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

use super::{
    loss::LossKind,
    state_dir::{self, beside},
};

/// Where SQLite's file header has `PRAGMA user_version`, which is stored big-endian.
const USER_VERSION_OFFSET: u64 = 60;

/// Identifies a file, whatever its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(metadata: Metadata) -> FileId {
        FileId { device: metadata.dev(), inode: metadata.ino() }
    }

    pub fn at(path: &Path) -> io::Result<FileId> {
        fs::metadata(path).map(FileId::of)
    }
}

/// A path, and the file that it named when the store was opened.
#[derive(Debug, Clone)]
pub struct Place {
    path: PathBuf,
    file: FileId,
}

impl Place {
    pub fn of(path: PathBuf) -> io::Result<Place> {
        Ok(Place { file: FileId::at(&path)?, path })
    }

    pub fn is_unchanged(&self) -> bool {
        FileId::at(&self.path).is_ok_and(|file| file == self.file)
    }
}

/// The files of an open store. Every method blocks.
pub struct StoreFiles {
    main: Place,
    /// The `-wal` and `-shm` files.
    log: [Place; 2],
    /// This must stay open for as long as any connection does: closing it would drop SQLite's locks on the file.
    open_main: File,
    /// The values of `user_version` that show the main file to be ours. It has the first until a checkpoint.
    stamps: [i32; 2],
    lock_path: PathBuf,
    /// The locks that keep out a second daemon, which would give out the same ids and send the same alerts.
    /// One whose file was moved away is kept, because that file may come back.
    locks: Mutex<Vec<File>>,
}

impl StoreFiles {
    /// Notes the files of a store that has just been opened, and given `stamp` as its `user_version`.
    pub fn new(path: &Path, lock: File, stamp: i32) -> io::Result<StoreFiles> {
        let open_main = File::open(path)?;
        Ok(StoreFiles {
            main: Place::of(path.to_owned())?,
            log: [Place::of(beside(path, "-wal"))?, Place::of(beside(path, "-shm"))?],
            stamps: [read_stamp(&open_main)?, stamp],
            open_main,
            lock_path: state_dir::lock_path(path),
            locks: Mutex::new(vec![lock]),
        })
    }

    pub fn path(&self) -> &Path {
        &self.main.path
    }

    /// Returns what is wrong with the files, if anything. A lock file that is merely missing is made again.
    pub fn find_loss(&self) -> Option<LossKind> {
        if self.is_overwritten() {
            return Some(LossKind::Overwritten);
        }

        let has_lock = self.keep_lock();
        match FileId::at(&self.main.path) {
            Err(_) => Some(LossKind::Gone),
            Ok(file) if file != self.main.file => Some(LossKind::Replaced),
            Ok(_) if !self.log.iter().all(Place::is_unchanged) => Some(LossKind::LogGone),
            Ok(_) if !has_lock => Some(LossKind::LockTaken),
            Ok(_) => None,
        }
    }

    /// Tells whether other content was copied into the main file, which leaves it the same file.
    fn is_overwritten(&self) -> bool {
        match read_stamp(&self.open_main) {
            Ok(stamp) => !self.stamps.contains(&stamp),
            // Any other error is the disk's, and the next commit reports it.
            Err(error) => error.kind() == io::ErrorKind::UnexpectedEof,
        }
    }

    /// Tells whether the store was moved together with its folder. That folder must not be made again, because
    /// `mv` would then put the store back inside it, and not in its place.
    pub fn has_moved_with_folder(&self) -> bool {
        let has_name = self.open_main.metadata().is_ok_and(|file| file.nlink() > 0);
        has_name && !self.lock_path.parent().is_some_and(Path::exists)
    }

    /// Makes and takes the lock file again if it is missing. Returns false if it is another process's.
    fn keep_lock(&self) -> bool {
        let mut locks = self.locks.lock();
        if let Ok(present) = FileId::at(&self.lock_path) {
            return locks.iter().any(|lock| lock.metadata().map(FileId::of).is_ok_and(|held| held == present));
        }
        // If the file cannot be made, no other daemon has made it either, and the next check tries again.
        if !self.has_moved_with_folder()
            && let Ok(lock) = state_dir::open_private(&self.lock_path)
        {
            if lock.try_lock().is_err() {
                return false;
            }
            locks.push(lock);
        }
        true
    }

    /// Removes our `-wal` and `-shm` files, which the next start would apply to content that is not theirs.
    pub fn remove_log(&self) {
        for place in self.log.iter().filter(|place| place.is_unchanged()) {
            let _ = fs::remove_file(&place.path);
        }
    }
}

fn read_stamp(file: &File) -> io::Result<i32> {
    let mut bytes = [0; 4];
    file.read_exact_at(&mut bytes, USER_VERSION_OFFSET)?;
    Ok(i32::from_be_bytes(bytes))
}
