//! Running a program, with no shell, and leaving nothing behind when it is given up on.

use std::{
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Command,
};

use super::http::append_within;
use crate::model::{
    setting::{ByteSize, resolve_path},
    text::excerpt,
};

/// What a child must not inherit: it could speak to systemd, or to the daemon, as us.
const PRIVATE_VARIABLES: [&str; 4] = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "ROUNDSMAN_TOKEN"];
const STDERR_KEPT: usize = 64 << 10;
/// How long output may stay open after the exit: a background child can hold the pipe for ever.
const LINGER: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Program {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Where a relative program path starts.
    pub dir: PathBuf,
    pub cwd: PathBuf,
}

#[derive(Debug)]
pub struct Output {
    /// 128 plus the signal's number, if one ended it.
    pub exit_code: i32,
    pub stdout: Vec<u8>,
    /// The end of it.
    pub stderr: Vec<u8>,
}

impl Output {
    /// The exit status and the program's last words.
    pub fn describe(&self) -> String {
        let said = String::from_utf8_lossy(if self.stderr.is_empty() { &self.stdout } else { &self.stderr });
        match said.lines().rfind(|line| !line.trim().is_empty()) {
            Some(last) => format!("exit status {}: {}", self.exit_code, excerpt(last, 300)),
            None => format!("exit status {}", self.exit_code),
        }
    }
}

/// Kills the process group when the wait is abandoned, as a timeout does.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

impl Program {
    pub fn new(argv: Vec<String>, dir: &Path) -> Self {
        Program { argv, env: Vec::new(), dir: dir.into(), cwd: dir.into() }
    }

    /// With no `most`, only the end of standard output is kept. Drop the future to kill the program.
    pub async fn run(&self, input: Option<&[u8]>, most: Option<ByteSize>) -> Result<Output, String> {
        let (name, arguments) = self.argv.split_first().ok_or("`argv` is empty")?;
        let mut command = Command::new(if name.contains('/') { resolve_path(&self.dir, name) } else { name.into() });
        for variable in PRIVATE_VARIABLES {
            command.env_remove(variable);
        }
        command.args(arguments).envs(self.env.iter().cloned()).current_dir(&self.cwd).process_group(0);
        command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() });
        let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| match self.cwd.is_dir() {
            true => format!("cannot start `{name}`: {error}"),
            false => format!("cannot start `{name}`: there is no folder {}", self.cwd.display()),
        })?;
        let mut group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));

        let (to_child, from_child, complaints) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        let status = {
            let feed = async {
                if let (Some(mut pipe), Some(input)) = (to_child, input) {
                    // A program may exit without reading; its status says whether that was wrong.
                    let _ = pipe.write_all(input).await;
                }
                Ok(())
            };
            let pipes = async {
                tokio::try_join!(feed, drain(from_child, &mut stdout, most), drain(complaints, &mut stderr, None))
            };
            tokio::pin!(pipes);
            tokio::select! {
                closed = &mut pipes => { closed?; child.wait().await }
                status = child.wait() => {
                    if let Ok(closed) = tokio::time::timeout(LINGER, pipes).await { closed?; }
                    status
                }
            }
        };
        let status = status.map_err(|error| format!("cannot wait for `{name}`: {error}"))?;
        // What a finished program started on purpose, such as a requeued task, may go on.
        group.0 = None;
        Ok(Output { exit_code: status.code().unwrap_or(128 + status.signal().unwrap_or_default()), stdout, stderr })
    }
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>, most: Option<ByteSize>) -> Result<(), String> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut chunk = vec![0; 32 << 10];
    loop {
        let read = pipe.read(&mut chunk).await.map_err(|error| format!("cannot read the output: {error}"))?;
        match most {
            _ if read == 0 => return Ok(()),
            Some(most) if append_within(into, &chunk[..read], most) => {}
            Some(most) => return Err(format!("the output is larger than `max_size` ({most})")),
            None => {
                into.extend_from_slice(&chunk[..read]);
                into.drain(..into.len().saturating_sub(STDERR_KEPT));
            }
        }
    }
}
