//! Finds the token that a command shows to the daemon on this machine.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::{
    config::{Config, Role, reporters},
    model::setting::Secret,
    store::state_dir::read_token,
};

/// Why a command has no token.
#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// The daemon is elsewhere, so only the environment could have given one.
    #[error("set $ROUNDSMAN_TOKEN")]
    NotGiven,
    #[error("`{}` comes from a variable or file that is not available here; set $ROUNDSMAN_TOKEN", .role.key())]
    Withheld { role: Role },
    #[error("cannot read {} ({cause}); use sudo, or set $ROUNDSMAN_TOKEN", .file.display())]
    PermissionDenied { file: PathBuf, cause: io::Error },
    #[error("cannot read {} ({cause}); set $ROUNDSMAN_TOKEN", .file.display())]
    Unreadable { file: PathBuf, cause: io::Error },
    #[error(
        "this user is not in the group {group}; run `sudo usermod -aG {group} $USER`, and log in again",
        group = reporters::GROUP
    )]
    NotInGroup,
    /// The command needs more than the report token, which is all that the service publishes.
    #[error("cannot read the service's configuration; use sudo, or set $ROUNDSMAN_TOKEN")]
    NotPublished,
}

/// Returns a role's token: the configured one, or else the one that the daemon has generated.
fn of_role(config: &Config, role: Role) -> Result<Secret, TokenError> {
    if config.server.withheld.contains(&role) {
        return Err(TokenError::Withheld { role });
    }
    if let Some(token) = config.server.token(role) {
        return Ok(token.clone());
    }

    read_token(config.state_dir(), role.file_name()).map_err(|cause| {
        let file = config.state_dir().join(role.file_name());
        match cause.kind() {
            io::ErrorKind::PermissionDenied => TokenError::PermissionDenied { file, cause },
            _ => TokenError::Unreadable { file, cause },
        }
    })
}

/// Returns the token of the first role that has one to be had. If none has, the error is that of the last role.
pub fn of_first_role(config: &Config, roles: &[Role]) -> Result<Secret, TokenError> {
    let mut token = Err(TokenError::NotGiven);
    for &role in roles {
        token = token.or_else(|_| of_role(config, role));
    }
    token
}

/// Returns the report token that the system's service has published for its group of reporters.
pub fn of_group() -> Result<Secret, TokenError> {
    let folder = Path::new(reporters::FOLDER);
    let name = Role::Reporter.file_name();
    read_token(folder, name).map_err(|cause| match cause.kind() {
        io::ErrorKind::PermissionDenied => TokenError::NotInGroup,
        _ => TokenError::Unreadable { file: folder.join(name), cause },
    })
}
