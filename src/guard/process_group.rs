//! Starts the server in a process group that cannot outlive the guard, even if the guard is killed.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStrExt,
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

use super::error::{Ending, ServerError};
use crate::{model::setting::Secret, transport::process::PRIVATE_VARIABLES};

/// The group's leader is this script. Its input is a pipe from the guard, which the system closes however the guard
/// ends. A parent-death signal would reach only a launcher such as `npx`, and not the server that it starts.
const WATCHDOG: &str = "trap '' HUP INT TERM; read -r line; kill -s KILL 0";
const SHELL: &str = "/bin/sh";
/// How long the server gets after its input is closed, and again after SIGTERM.
const EXIT_WITHIN: Duration = Duration::from_secs(2);

pub struct ServerCommand {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// The daemon's token. No variable that holds it is passed on, whatever its name.
    pub token: Option<Secret>,
}

impl ServerCommand {
    fn to_command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        for (name, value) in std::env::vars_os() {
            if PRIVATE_VARIABLES.iter().any(|private| name == *private) || self.is_token(&value) {
                command.env_remove(name);
            }
        }
        command
    }

    fn is_token(&self, value: &OsStr) -> bool {
        self.token.as_ref().is_some_and(|token| value.as_bytes().trim_ascii() == token.expose().as_bytes())
    }
}

/// The server and all that it starts. Dropping the group kills them.
pub struct ProcessGroup {
    watchdog: Child,
    id: Pid,
    pub server: Child,
}

impl ProcessGroup {
    pub fn start(command: &ServerCommand) -> Result<ProcessGroup, ServerError> {
        let mut shell = Command::new(SHELL);
        shell.args(["-c", WATCHDOG]).env_clear().process_group(0);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = shell.spawn().map_err(|cause| spawn_error(SHELL.as_ref(), cause))?;
        let id = watchdog.id().and_then(|id| Pid::from_raw(id as i32)).expect("a new child has an id");

        let spawned = command.to_command().process_group(id.as_raw_pid()).spawn();
        let server = spawned.map_err(|cause| spawn_error(&command.program, cause))?;
        Ok(ProcessGroup { watchdog, id, server })
    }

    /// Ends the group, once the server's input is closed: it waits, then sends SIGTERM, and at last SIGKILL.
    pub async fn stop(mut self) -> Ending {
        let ending = match timeout(EXIT_WITHIN, self.server.wait()).await {
            Ok(Ok(status)) => Ending::Exited(status),
            Ok(Err(_)) | Err(_) => Ending::Stopped,
        };

        // The id cannot have passed to another group, because the watchdog has not been waited for yet.
        let _ = kill_process_group(self.id, Signal::TERM);
        let _ = timeout(EXIT_WITHIN, self.server.wait()).await;
        let _ = kill_process_group(self.id, Signal::KILL);
        // The server may have left the group.
        let _ = timeout(EXIT_WITHIN, self.server.kill()).await;
        let _ = self.watchdog.wait().await;
        ending
    }
}

fn spawn_error(program: &OsStr, cause: io::Error) -> ServerError {
    ServerError::Spawn { program: program.display().to_string(), cause: Arc::new(cause) }
}
