//! The files beside the store: its lock, and the generated tokens.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};
use tempfile::NamedTempFile;

use crate::model::setting::Secret;

/// Opens a file. If it is missing, it is created so that only the folder's owner can read it.
pub(super) fn open_private(path: &Path) -> io::Result<File> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o750).create(folder)?;

    let is_new = !path.exists();
    let file = OpenOptions::new().read(true).append(true).create_new(is_new).mode(0o600).open(path)?;

    // Under `sudo`, a file that stayed root's would lock the service out.
    if is_new && rustix::process::geteuid().is_root() {
        let owner = fs::metadata(folder)?;
        std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(file)
}

/// Returns the store's path with a suffix. Links are resolved, so that every name of one store gives the same path.
pub fn beside(store: &Path, suffix: &str) -> PathBuf {
    let mut name = store.canonicalize().unwrap_or_else(|_| store.to_owned()).into_os_string();
    name.push(suffix);
    name.into()
}

/// Makes an empty file in the folder of `path`, to be filled and then passed to `persist`.
pub(super) fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(".roundsman-").tempfile_in(folder_of(path)?)
}

/// Gives a draft its final name, so that both its content and its name survive a power cut. It replaces no file.
pub(super) fn persist(draft: NamedTempFile, to: &Path) -> io::Result<()> {
    draft.as_file().sync_all()?;
    draft.persist_noclobber(to)?;
    File::open(folder_of(to)?)?.sync_all()
}

pub(super) fn folder_of(path: &Path) -> io::Result<PathBuf> {
    Ok(std::path::absolute(path)?.with_file_name(""))
}

pub(super) fn lock_path(store: &Path) -> PathBuf {
    beside(store, ".lock")
}

/// Locks a SQLite store against other daemons, and creates its file if that is missing.
/// The system releases the lock however the process ends, so a crash leaves no stale lock.
pub(super) fn lock(store: &Path) -> anyhow::Result<File> {
    let cannot_open = || format!("cannot open the store {}", store.display());

    let lock = open_private(&lock_path(store)).with_context(cannot_open)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another roundsman is already running on the store {}", store.display()),
        locked => locked.with_context(cannot_open)?,
    }

    open_private(store).with_context(cannot_open)?;
    Ok(lock)
}

pub fn read_token(dir: &Path, name: &str) -> io::Result<Secret> {
    let text = fs::read_to_string(dir.join(name))?;
    Ok(Secret::new(text.trim().to_owned()))
}

/// Writes a token to its file, unless that file exists.
pub fn put_back_token(dir: &Path, name: &str, token: &Secret) -> io::Result<()> {
    let path = dir.join(name);
    if path.exists() {
        return Ok(());
    }
    let mut draft = draft_beside(&path)?;
    writeln!(draft, "{}", token.expose())?;
    persist(draft, &path)
}

/// Reads a token from its file, and generates it first if the file is missing or empty.
pub fn token_or_new(dir: &Path, name: &str) -> anyhow::Result<Secret> {
    if let Ok(token) = read_token(dir, name)
        && !token.expose().is_empty()
    {
        return Ok(token);
    }
    generate_token(dir, name).with_context(|| format!("cannot keep a token in {}", dir.join(name).display()))
}

fn generate_token(dir: &Path, name: &str) -> io::Result<Secret> {
    let mut file = open_private(&dir.join(name))?;
    // Another process may have written a token meanwhile.
    if read_token(dir, name)?.expose().is_empty() {
        writeln!(file, "{}", uuid::Uuid::new_v4().simple())?;
        file.sync_all()?;
    }
    read_token(dir, name)
}
