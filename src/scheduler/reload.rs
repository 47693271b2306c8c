//! Loads the configuration anew, on request or when its files are saved, beside the daemon's loop.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio::sync::{Notify, mpsc};

use super::systemd;
use crate::{
    config::{Config, Needs, Problems, is_config_file, load},
    engine::Engine,
    transport::blocking,
};

/// Files are looked at this often. A change counts once it has lasted from one look to the next,
/// because editors save in several steps.
const POLL: Duration = Duration::from_millis(500);

/// The configuration that is now in force, or why the old one still is.
pub type Loaded = Result<Arc<Config>, Problems>;

/// Each file's inode, size and time of change.
type Snapshot = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

pub struct Reloads {
    requested: Arc<Notify>,
    results: mpsc::Receiver<Loaded>,
}

impl Reloads {
    pub fn start(engine: Arc<Engine>) -> Reloads {
        let (requested, (sender, results)) = (Arc::new(Notify::new()), mpsc::channel(1));
        tokio::spawn(serve(engine, requested.clone(), sender));
        Reloads { requested, results }
    }

    pub fn request(&self) {
        self.requested.notify_one();
    }

    pub async fn next(&mut self) -> Loaded {
        match self.results.recv().await {
            Some(loaded) => loaded,
            None => std::future::pending().await,
        }
    }
}

async fn serve(engine: Arc<Engine>, requested: Arc<Notify>, results: mpsc::Sender<Loaded>) {
    let mut loaded_from = snapshot(engine.config()).await;
    loop {
        let old = engine.config();
        tokio::select! {
            () = requested.notified() => {}
            () = saved(&old, &loaded_from), if old.settings.reload_on_save => {}
        }
        systemd::reloading();
        // Taken first, so that a save during the load is not missed.
        let before = snapshot(old.clone()).await;
        let path = old.path.clone();
        let loaded = blocking(move || load(&path, Needs::Everything)).await.map(|mut config| {
            if (&config.store, &config.postgres, config.server.listen) != (&old.store, &old.postgres, old.server.listen)
            {
                tracing::warn!("a change to `store` or `listen` takes effect at the next start");
                (config.store, config.postgres, config.server.listen) =
                    (old.store.clone(), old.postgres.clone(), old.server.listen);
            }
            engine.replace_config(config);
            engine.outbox.start();
            engine.config()
        });
        loaded_from = if engine.config().watched == old.watched { before } else { snapshot(engine.config()).await };
        if loaded.is_ok() {
            let engine = engine.clone();
            tokio::spawn(async move { engine.review_all().await });
        }
        if results.send(loaded).await.is_err() {
            return;
        }
    }
}

async fn saved(config: &Arc<Config>, loaded_from: &Snapshot) {
    let mut last = loaded_from.clone();
    loop {
        tokio::time::sleep(POLL).await;
        let current = snapshot(config.clone()).await;
        if current == last && current != *loaded_from {
            return;
        }
        last = current;
    }
}

async fn snapshot(config: Arc<Config>) -> Snapshot {
    let files_of = |path: &Path| match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).filter(|path| is_config_file(path)).collect(),
        Err(_) => vec![path.to_owned()],
    };
    let stamp = |path: PathBuf| {
        fs::metadata(&path).ok().map(|file| (path, (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
    };
    blocking(move || config.watched.iter().flat_map(|path| files_of(path)).filter_map(stamp).collect()).await
}
