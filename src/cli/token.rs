//! Finds the token that a command shows to the daemon on this machine.

use std::{io, path::PathBuf};

use crate::{
    config::{Config, Role},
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
}

/// Returns a role's token: the configured one, or else the one that the daemon has generated.
pub fn of_role(config: &Config, role: Role) -> Result<Secret, TokenError> {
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

/// Returns the admin token if it can be had, and otherwise the read token.
pub fn for_reading(config: &Config) -> Result<Secret, TokenError> {
    of_role(config, Role::Admin).or_else(|_| of_role(config, Role::Reader))
}

/// Returns the first token that can be had. If none can, the error is that of the report token.
pub fn of_any_role(config: &Config) -> Result<Secret, TokenError> {
    for role in Role::ALL {
        if let Ok(token) = of_role(config, role) {
            return Ok(token);
        }
    }
    of_role(config, Role::Reporter)
}
