//! Saves a SQLite store whose files have left their place, and takes the saved copy up at the next start.
//!
//! The daemon still has the files open, so it can read all that they hold. Nothing is written to a lost store, so
//! the copy stays complete.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use sqlx::AssertSqlSafe;

use super::{
    connection::StoreConnection,
    loss::{LossFlag, LossKind},
    sqlite,
    sqlite_files::StoreFiles,
    state_dir::{self, beside},
};
use crate::time;

fn rescue_path(store: &Path) -> PathBuf {
    beside(store, ".rescued")
}

/// Watches over the files of an open SQLite store, on behalf of its writer.
pub struct FileGuard {
    files: Arc<StoreFiles>,
    /// Whether a failure to save the store was logged during the present loss.
    has_logged_failure: bool,
}

impl FileGuard {
    /// Starts watching a store that has just been opened. It stamps the file, so that a copy over it shows.
    pub async fn start(path: &Path, lock: fs::File, connection: &mut StoreConnection) -> anyhow::Result<FileGuard> {
        let stamp = fastrand::i32(1..);
        let sql = format!("PRAGMA user_version = {stamp}; PRAGMA wal_checkpoint(PASSIVE)");
        // On a store that is locked or full, the daemon must start all the same, to raise the alarm.
        let _ = sqlx::raw_sql(AssertSqlSafe(sql)).execute(connection).await;
        Ok(FileGuard { files: Arc::new(StoreFiles::new(path, lock, stamp)?), has_logged_failure: false })
    }

    /// Looks at the files, sets or clears `flag`, and saves what can be saved.
    pub async fn check(&mut self, connection: &mut StoreConnection, flag: &LossFlag) {
        let earlier = flag.get();
        // Another program has changed the store, so what the daemon has in memory is no longer true.
        if earlier.as_ref().is_some_and(|loss| matches!(loss.kind, LossKind::Overwritten | LossKind::LockTaken)) {
            return;
        }
        let rescued_to = earlier.as_ref().and_then(|loss| loss.rescued_to.clone());

        let Some(kind) = self.with_files(StoreFiles::find_loss).await else {
            // The store is about to change again, so the copy would be out of date.
            if let Some(path) = rescued_to {
                let _ = tokio::fs::remove_file(path).await;
            }
            self.has_logged_failure = false;
            flag.clear();
            return;
        };

        if kind == LossKind::Overwritten {
            self.with_files(StoreFiles::remove_log).await;
            flag.set(kind, None);
            return;
        }

        let needs_copy = matches!(kind, LossKind::Gone | LossKind::Replaced);
        let rescued_to = if needs_copy { self.rescue(connection).await } else { rescued_to };
        // This makes the main file whole wherever it now is, and leaves no log that could spoil a replacement.
        let _ = sqlx::raw_sql("PRAGMA wal_checkpoint(TRUNCATE)").execute(connection).await;
        flag.set(kind, rescued_to);
    }

    /// Saves the store beside its path, unless that is done or not wanted. Returns where the copy is.
    async fn rescue(&mut self, connection: &mut StoreConnection) -> Option<PathBuf> {
        if self.with_files(StoreFiles::has_moved_with_folder).await {
            return None;
        }
        let path = self.with_files(|files| rescue_path(files.path())).await;
        if tokio::fs::try_exists(&path).await.unwrap_or(false) {
            return Some(path);
        }

        let Err(error) = save(connection, &path).await else { return Some(path) };
        if !self.has_logged_failure {
            tracing::error!("cannot save the store as {}: {error:#}", path.display());
            self.has_logged_failure = true;
        }
        None
    }

    /// Calls a method of the files off the async threads, because their mount may hang.
    async fn with_files<T: Send + 'static>(&self, call: fn(&StoreFiles) -> T) -> T {
        let files = self.files.clone();
        match tokio::task::spawn_blocking(move || call(&files)).await {
            Ok(answer) => answer,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down, and is about to drop this task.
            Err(_) => std::future::pending().await,
        }
    }
}

async fn save(connection: &mut StoreConnection, to: &Path) -> anyhow::Result<()> {
    let draft = state_dir::draft_beside(to)?;
    sqlite::vacuum_into(connection, draft.path()).await?;
    Ok(state_dir::persist(draft, to)?)
}

/// Puts a rescued copy in the place of a store that is missing or empty. Call it with the store's lock held.
/// Beside a store that has content, the copy is only renamed, so that no later start takes it for up to date.
pub fn adopt(store: &Path) -> io::Result<()> {
    let rescued = rescue_path(store);
    if !rescued.exists() {
        return Ok(());
    }

    if fs::metadata(store)?.len() > 0 {
        let kept = beside(store, &format!(".rescued-{}", time::now().format("%Y%m%dT%H%M%SZ")));
        fs::rename(&rescued, &kept)?;
        tracing::warn!("what the store held before it was replaced is kept as {}", kept.display());
        return Ok(());
    }

    for suffix in ["-wal", "-shm"] {
        let _ = fs::remove_file(beside(store, suffix));
    }
    fs::rename(&rescued, store.canonicalize()?)?;
    tracing::warn!("the store was removed while roundsman ran; carrying on from the copy that was saved then");
    Ok(())
}
