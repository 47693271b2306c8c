//! Loads what can be had when the files do not load: the saved copy, or the part of the main file that a client needs.

use std::path::Path;

use super::{
    assemble::{assemble, load, load_for_daemon, load_from},
    loader::Loader,
    needs::Needs,
};
use crate::config::{
    expand::process_variable,
    files::FileReader,
    loaded::Config,
    problem::Problems,
    saved::{CopyError, SavedCopy},
};

/// Why the daemon cannot start on its saved copy.
#[derive(Debug, thiserror::Error)]
pub enum RecoveryError {
    #[error(transparent)]
    NoCopy(#[from] CopyError),
    /// A variable or a secret's file is missing, or this release is stricter than the one that saved the copy.
    #[error("the last configuration that loaded does not load now:\n{0}")]
    DoesNotLoad(Problems),
}

/// Loads the last configuration that the daemon had in force. Its `${…}` are expanded anew.
pub fn load_saved(path: &Path) -> Result<Config, RecoveryError> {
    let saved = SavedCopy::of_daemon(path).read()?;
    let mut loader = Loader::new(path, Needs::Everything, &process_variable);
    loader.files = FileReader::of_copy(&saved);
    load_from(&mut loader, path).map_err(RecoveryError::DoesNotLoad)
}

/// Tells whether the configuration that the daemon has in force is another than its files now give.
pub fn differs_from_files(path: &Path) -> bool {
    let copy = SavedCopy::of_daemon(path);
    let Ok(in_force) = copy.read() else { return false };
    copy.is_in_force() || !load_for_daemon(path).is_ok_and(|loaded| loaded.files == in_force)
}

/// The settings by which a client finds the daemon.
pub struct DaemonSettings {
    pub config: Config,
    /// What is wrong with the main file, though it did not keep the client from these settings.
    pub problems: Problems,
}

/// Loads the daemon's address and tokens. A daemon keeps its last valid configuration, so commands must be able to
/// reach it while the files are broken, or already name another address.
pub fn load_daemon_settings(path: &Path) -> Result<DaemonSettings, Problems> {
    let copy = SavedCopy::find(path);
    match load(path, Needs::Daemon) {
        Ok(of_files) => {
            let of_copy = copy.filter(SavedCopy::is_in_force).and_then(|copy| settings_of_copy(path, &copy));
            Ok(DaemonSettings { config: of_copy.unwrap_or(of_files), problems: Problems::default() })
        }
        Err(problems) => match copy.and_then(|copy| settings_of_copy(path, &copy)).or_else(|| salvage_daemon(path)) {
            Some(config) => Ok(DaemonSettings { config, problems }),
            None => Err(problems),
        },
    }
}

fn settings_of_copy(path: &Path, copy: &SavedCopy) -> Option<Config> {
    let saved = copy.read().ok()?;
    // The daemon's default state folder is the one that holds its copy, whatever this process's own is.
    let environment = |name: &str| match name {
        "STATE_DIRECTORY" => copy.state_dir.to_str().map(str::to_owned),
        _ => process_variable(name),
    };
    let mut loader = Loader::new(path, Needs::Daemon, &environment);
    loader.files = FileReader::of_copy(&saved);
    load_from(&mut loader, path).ok()
}

/// Reads only the daemon's address and tokens from a main file that does not load.
fn salvage_daemon(path: &Path) -> Option<Config> {
    let mut root = FileReader::default().read(path, &mut Problems::default())?;
    // After a syntax error the file is marked as unusable, but the tables that did parse may be enough here.
    root.failed.set(false);
    root.keep_only(&["store", "server"]);
    if let Some(server) = root.get_mut("server") {
        server.keep_only(&["listen", "admin_token", "read_token", "report_token"]);
    }

    assemble(&mut Loader::new(path, Needs::Daemon, &process_variable), path, root).ok()
}
