//! Loads the configuration anew, on request or when its files are saved, beside the daemon's loop.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::{Notify, mpsc};

use super::systemd;
use crate::{
    config::{
        Config, Loaded, Problems, SavedCopy, SavedFiles, differs_from_files, is_config_file, load_for_daemon, reporters,
    },
    engine::{Engine, Loop},
    store::state_dir::token_or_new,
    transport::blocking,
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The configuration that is now in force, or why the old one still is.
pub type ReloadOutcome = Result<Arc<Config>, Problems>;

/// The handle through which the reloading task is used.
pub struct Reloads {
    requested: Arc<Notify>,
    outcomes: mpsc::Receiver<ReloadOutcome>,
}

impl Reloads {
    pub fn start(engine: Arc<Engine>) -> Reloads {
        let requested = Arc::new(Notify::new());
        let (sender, outcomes) = mpsc::channel(1);
        tokio::spawn(serve(engine, requested.clone(), sender));
        Reloads { requested, outcomes }
    }

    pub fn request(&self) {
        self.requested.notify_one();
    }

    /// Waits for the next reload to end.
    pub async fn next(&mut self) -> ReloadOutcome {
        match self.outcomes.recv().await {
            Some(outcome) => outcome,
            None => std::future::pending().await,
        }
    }
}

async fn serve(engine: Arc<Engine>, requested: Arc<Notify>, outcomes: mpsc::Sender<ReloadOutcome>) {
    let watch = engine.loops.watch(Loop::Reload);
    watch.begin_round();
    let mut watched = engine.config().watched.clone();
    let mut loaded_from = snapshot(&watched).await;
    // A file may have been saved while the daemon was starting, which is before this snapshot.
    let at_start = engine.config();
    if at_start.settings.reload_on_save && blocking(move || differs_from_files(&at_start.path)).await {
        loaded_from.clear();
    }
    loop {
        let old = engine.config();
        watch.rest();
        tokio::select! {
            () = requested.notified() => {}
            () = wait_for_save(&watched, &loaded_from), if old.settings.reload_on_save => {}
        }
        watch.begin_round();
        systemd::reloading();

        // The snapshot is taken before the load, so that a save during the load is not missed.
        let before_load = snapshot(&watched).await;
        let outcome = reload(&engine, &old).await;
        let now_watched = paths_to_watch(&engine.config(), &outcome);
        loaded_from = if now_watched == watched { before_load } else { snapshot(&now_watched).await };
        watched = now_watched;

        if outcome.is_ok() {
            let engine = engine.clone();
            tokio::spawn(async move { engine.review_all().await });
        }
        if outcomes.send(outcome).await.is_err() {
            return;
        }
    }
}

/// Reloads, and records which configuration is then in force, for clients and for the next start.
async fn reload(engine: &Arc<Engine>, old: &Config) -> ReloadOutcome {
    let adopted = load_and_adopt(engine, old).await;
    let in_force = engine.config();
    blocking(move || {
        let copy = SavedCopy::of_daemon(&in_force.path);
        let files = adopted.inspect_err(|_| copy.note_rejection())?;
        reporters::publish(&in_force, token_or_new);
        copy.save(&files);
        Ok(in_force)
    })
    .await
}

/// Loads the configuration, and puts it in force if it is valid. Returns the files that it was loaded from.
async fn load_and_adopt(engine: &Arc<Engine>, old: &Config) -> Result<SavedFiles, Problems> {
    let path = old.path.clone();
    let Loaded { mut config, files } = blocking(move || load_for_daemon(&path)).await?;
    keep_startup_settings(&mut config, old);

    engine.adopt_config(config).await.map_err(|error| Problems::of_file(&old.path, format!("{error:#}")))?;
    engine.outbox.start();
    Ok(files)
}

/// Lists the paths of the configuration in force. After a rejection it adds the files that are to be mended, because
/// only the rejected configuration may include them.
fn paths_to_watch(in_force: &Config, outcome: &ReloadOutcome) -> Vec<PathBuf> {
    let mut paths = in_force.watched.clone();
    if let Err(problems) = outcome {
        paths.extend(problems.files().cloned());
        paths.sort_unstable();
        paths.dedup();
    }
    paths
}

/// Puts back the settings that a running daemon cannot change.
fn keep_startup_settings(new: &mut Config, old: &Config) {
    let is_same_store = new.store == old.store && new.postgres == old.postgres;
    if is_same_store && new.server.listen == old.server.listen {
        return;
    }

    tracing::warn!("a change to `store` or `listen` takes effect at the next start");
    new.store = old.store.clone();
    new.postgres = old.postgres.clone();
    new.server.listen = old.server.listen;
}

/// Returns once the files have changed, and have then stayed the same from one poll to the next.
/// Editors save in several steps, and a file that is half saved must not be loaded.
async fn wait_for_save(watched: &[PathBuf], loaded_from: &Snapshot) {
    let mut previous = loaded_from.clone();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let current = snapshot(watched).await;
        if current == previous && current != *loaded_from {
            return;
        }
        previous = current;
    }
}

/// The version of each configuration file that exists.
type Snapshot = BTreeMap<PathBuf, FileVersion>;

/// The metadata that changes when a file is written or replaced.
#[derive(Clone, PartialEq)]
struct FileVersion {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanos: i64,
}

impl FileVersion {
    fn of(file: &Metadata) -> FileVersion {
        FileVersion {
            inode: file.ino(),
            size: file.len(),
            changed_seconds: file.ctime(),
            changed_nanos: file.ctime_nsec(),
        }
    }
}

async fn snapshot(watched: &[PathBuf]) -> Snapshot {
    let watched = watched.to_vec();
    blocking(move || {
        let mut snapshot = Snapshot::new();
        for file in watched.iter().flat_map(|path| config_files_at(path)) {
            if let Ok(metadata) = fs::metadata(&file) {
                snapshot.insert(file, FileVersion::of(&metadata));
            }
        }
        snapshot
    })
    .await
}

/// Lists the configuration files in a folder. Any other path is itself the file.
fn config_files_at(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).filter(|path| is_config_file(path)).collect(),
        Err(_) => vec![path.to_owned()],
    }
}
