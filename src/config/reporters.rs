//! What the system's service publishes for users who may report on tasks, but may not read its configuration.
//!
//! The installation makes the folder. It belongs to the service's user, and passes the reporters' group on to its files,
//! so the service needs no privilege. It is not under /run, because `exec` needs it while the daemon is down, too.

use std::{fs, io, path::Path};

use serde::{Deserialize, Serialize};

use super::{atomic_file, loaded::Config, role::Role};
use crate::model::{JobId, setting::Secret};

/// The group whose members can read the report token.
pub const GROUP: &str = "roundsman-report";
pub const FOLDER: &str = "/var/lib/roundsman-report";
const CONTACT_FILE: &str = "daemon.json";
const SERVICE_MAIN_FILE: &str = "/etc/roundsman/roundsman.toml";

/// What any user may know of the service.
#[derive(Serialize, Deserialize)]
pub struct Contact {
    pub url: String,
    /// The present and former names of the tasks that have a contract. A user outside the group must not run those
    /// unchecked either.
    pub(super) contracts: Vec<String>,
}

/// Tells whether a main file is that of the system's service, and the installation has made the folder.
pub fn is_served(main_path: &Path) -> bool {
    main_path == Path::new(SERVICE_MAIN_FILE) && Path::new(FOLDER).is_dir()
}

/// Returns what the daemon of this main file has published, if it has.
pub fn contact(main_path: &Path) -> Option<Contact> {
    if !is_served(main_path) {
        return None;
    }
    let bytes = fs::read(Path::new(FOLDER).join(CONTACT_FILE)).ok()?;
    serde_json::from_slice(&bytes).ok()
}

/// Publishes the address, the contracts and the report token, if this is the system's service. `generated_token` is
/// given the state folder and a file's name, and is asked only if the configuration sets no token.
pub fn publish(config: &Config, generated_token: impl FnOnce(&Path, &str) -> anyhow::Result<Secret>) {
    if !is_served(&config.path) {
        return;
    }
    let token = match config.server.token(Role::Reporter) {
        Some(token) => Ok(token.clone()),
        None => generated_token(config.state_dir(), Role::Reporter.file_name()),
    };
    if let Err(cause) = token.and_then(|token| Ok(write_files(config, &token)?)) {
        tracing::warn!("the group {GROUP} may be unable to report, because {FOLDER} was not updated: {cause:#}");
    }
}

fn write_files(config: &Config, token: &Secret) -> io::Result<()> {
    let mut contracts = config.disabled_contracts.clone();
    for task in config.tasks.values().filter(|task| task.contract.has_conditions()) {
        contracts.push(task.name.clone());
        contracts.extend(task.profile.renamed_from.iter().map(|former| JobId::parse(former).name().to_owned()));
    }
    let contact = Contact { url: config.server.listen.local_url(), contracts };

    let folder = Path::new(FOLDER);
    atomic_file::replace(&folder.join(Role::Reporter.file_name()), format!("{}\n", token.expose()).as_bytes(), 0o640)?;
    atomic_file::replace(&folder.join(CONTACT_FILE), &serde_json::to_vec(&contact)?, 0o644)
}
