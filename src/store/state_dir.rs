//! The files beside the store: its lock, and the generated tokens.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail};

use crate::model::setting::Secret;

/// Opens a file, creating it for the folder's owner alone. Under `sudo`, a file that stayed root's
/// would lock the service out.
fn open_private(path: &Path) -> io::Result<File> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o750).create(folder)?;
    let is_new = !path.exists();
    let file = OpenOptions::new().read(true).append(true).create_new(is_new).mode(0o600).open(path)?;
    if is_new && rustix::process::geteuid().is_root() {
        let owner = fs::metadata(folder)?;
        std::os::unix::fs::fchown(&file, Some(owner.uid()), Some(owner.gid()))?;
    }
    Ok(file)
}

pub fn beside(store: &Path, suffix: &str) -> PathBuf {
    let mut name = store.canonicalize().unwrap_or_else(|_| store.to_owned()).into_os_string();
    name.push(suffix);
    name.into()
}

/// Held until the process ends, however it ends.
pub(super) fn lock(store: &Path) -> anyhow::Result<File> {
    let cannot_open = || format!("cannot open the store {}", store.display());
    let lock = open_private(&beside(store, ".lock")).with_context(cannot_open)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another roundsman is already running on the store {}", store.display()),
        locked => locked.with_context(cannot_open)?,
    }
    open_private(store).with_context(cannot_open)?;
    Ok(lock)
}

pub fn read_token(dir: &Path, name: &str) -> io::Result<Secret> {
    fs::read_to_string(dir.join(name)).map(|token| Secret::new(token.trim().to_owned()))
}

pub fn token_or_new(dir: &Path, name: &str) -> anyhow::Result<Secret> {
    let path = dir.join(name);
    let read_or_write = || {
        let mut file = open_private(&path)?;
        if read_token(dir, name)?.expose().is_empty() {
            writeln!(file, "{}", uuid::Uuid::new_v4().simple())?;
            file.sync_all()?;
        }
        read_token(dir, name)
    };
    read_token(dir, name)
        .ok()
        .filter(|token| !token.expose().is_empty())
        .map_or_else(read_or_write, Ok)
        .with_context(|| format!("cannot keep a token in {}", path.display()))
}
