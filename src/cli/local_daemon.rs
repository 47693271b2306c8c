//! Finds the daemon on this machine: its address, and a token to show it.

use std::{fs::File, io, path::Path};

use super::{
    common::Common,
    error::CliError,
    output,
    token::{self, TokenError},
};
use crate::{
    config::{self, DaemonSettings, Problems, Role, reporters},
    model::setting::Secret,
};

pub struct LocalDaemon {
    pub url: String,
    /// The error is shown only if a token turns out to be needed.
    pub token: Result<Secret, TokenError>,
}

/// Finds the daemon, with the token of the first of `roles` that can be had. It asks the configuration, and then what
/// the system's service has published for those who cannot read that.
pub fn find(common: &Common, roles: &[Role]) -> Result<LocalDaemon, CliError> {
    let path = common.config_path()?;
    let DaemonSettings { config, problems } = match config::load_daemon_settings(&path) {
        Ok(settings) => settings,
        Err(problems) => return find_published(&path, roles).ok_or_else(|| why_not_found(&path, problems)),
    };
    for problem in problems.iter() {
        output::remark(format_args!("roundsman: warning: {problem}"));
    }

    let token = token::of_first_role(&config, roles);
    if token.is_err()
        && roles.contains(&Role::Reporter)
        && let Some(published) = find_published(&path, roles)
    {
        return Ok(published);
    }
    Ok(LocalDaemon { url: config.server.listen.local_url(), token })
}

fn find_published(main_path: &Path, roles: &[Role]) -> Option<LocalDaemon> {
    let contact = reporters::contact(main_path)?;
    let token = if roles.contains(&Role::Reporter) { token::of_group() } else { Err(TokenError::NotPublished) };
    Some(LocalDaemon { url: contact.url, token })
}

fn why_not_found(main_path: &Path, problems: Problems) -> CliError {
    let is_denied = File::open(main_path).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied);
    if !is_denied || !reporters::is_served(main_path) {
        return CliError::Config(problems);
    }
    let group = reporters::GROUP;
    CliError::Usage(format!("{problems}; members of the group {group} can report once the service has started"))
}
