//! Runs a program without a shell, and leaves no process behind when the run is abandoned.

use std::{
    io,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitStatus, Stdio},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
};

use super::{
    buffer::{LimitExceeded, append_keeping_end, append_within},
    error::ProcessError,
    isolation::{Need, is_shortage, on_reader_thread},
};
use crate::model::{
    setting::{ByteSize, resolve_path},
    text::excerpt,
};

/// The variables that a child must not inherit, because with them it could speak to systemd or to the daemon as us.
pub const PRIVATE_VARIABLES: [&str; 4] = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "ROUNDSMAN_TOKEN"];
/// How much is kept of the end of an output that has no size limit.
const TAIL_BYTES: usize = 64 << 10;
const READ_CHUNK_BYTES: usize = 32 << 10;
/// How long the output is still read after the exit. A background child could hold the pipes open for ever.
const READ_AFTER_EXIT: Duration = Duration::from_secs(1);
const QUOTED_LINE_CHARS: usize = 300;

/// A command whose templates have been rendered, ready to run.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Program {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// Where a relative program path starts.
    pub dir: PathBuf,
    pub cwd: PathBuf,
}

/// What a program that has exited left behind.
#[derive(Debug)]
pub struct Output {
    /// The exit code or, if a signal ended the program, 128 plus the signal's number.
    pub exit_code: i32,
    pub stdout: Vec<u8>,
    /// The last `TAIL_BYTES` of standard error.
    pub stderr: Vec<u8>,
}

impl Output {
    /// Describes the exit status, with the last line of standard error or, if that is empty, of standard output.
    pub fn describe(&self) -> String {
        let stream = if self.stderr.is_empty() { &self.stdout } else { &self.stderr };
        let text = String::from_utf8_lossy(stream);
        match text.lines().rfind(|line| !line.trim().is_empty()) {
            Some(last_line) => format!("exit status {}: {}", self.exit_code, excerpt(last_line, QUOTED_LINE_CHARS)),
            None => format!("exit status {}", self.exit_code),
        }
    }
}

impl Program {
    pub fn new(argv: Vec<String>, dir: &Path) -> Self {
        Program { argv, env: Vec::new(), dir: dir.into(), cwd: dir.into() }
    }

    /// Runs the program to its end. Dropping the future kills the program and its children.
    ///
    /// Standard output beyond `max_stdout` is an error. With no such limit, only its end is kept.
    pub async fn run(&self, input: Option<&[u8]>, max_stdout: Option<ByteSize>) -> Result<Output, String> {
        let stdin = if input.is_some() { Stdio::piped() } else { Stdio::null() };
        let program = self.clone();
        // A start that hangs must not keep one of the few threads that `transport::blocking` has.
        let running = on_reader_thread(move || program.start(stdin)).await?;
        Ok(running.finish(input, max_stdout).await?)
    }

    /// Returns what a reader needs a permit for, to run the program.
    pub fn need(&self) -> Need {
        let mut paths = vec![self.cwd.clone()];
        paths.extend(self.path());
        Need::Command { argv: self.argv.as_slice().into(), paths }
    }

    /// Returns the program's file, or `None` for a name with no slash, which is looked up in PATH.
    fn path(&self) -> Option<PathBuf> {
        let name = self.argv.first().filter(|name| name.contains('/'))?;
        Some(resolve_path(&self.dir, name))
    }

    /// Starts the program as the leader of a new process group. It blocks if the program or `cwd` is on a mount that
    /// hangs.
    pub fn start(&self, stdin: Stdio) -> Result<RunningProgram, ProcessError> {
        let (name, arguments) = self.argv.split_first().ok_or(ProcessError::EmptyArgv)?;

        let mut command = Command::new(self.path().unwrap_or_else(|| name.into()));
        for variable in PRIVATE_VARIABLES {
            command.env_remove(variable);
        }
        command.args(arguments).envs(self.env.iter().cloned()).current_dir(&self.cwd).process_group(0);
        command.stdin(stdin).stdout(Stdio::piped()).stderr(Stdio::piped());

        let child = command.spawn().map_err(|cause| self.spawn_error(name, cause))?;
        Ok(RunningProgram { guard: KillGroupOnDrop::of(&child), child, name: name.clone() })
    }

    /// Tells a missing working directory from a missing program, for which the system gives the same error.
    fn spawn_error(&self, name: &str, cause: io::Error) -> ProcessError {
        let program = name.to_owned();
        // `fork` gives EAGAIN when no more processes are allowed.
        if is_shortage(&cause) || cause.kind() == io::ErrorKind::WouldBlock {
            ProcessError::Shortage { program, cause }
        } else if self.cwd.is_dir() {
            ProcessError::Spawn { program, cause }
        } else {
            ProcessError::MissingCwd { program, cwd: self.cwd.clone() }
        }
    }
}

/// A program that has been started. Dropping it kills the program and its children.
pub struct RunningProgram {
    guard: KillGroupOnDrop,
    child: Child,
    name: String,
}

impl RunningProgram {
    /// Waits for the program's end. The arguments are those of `Program::run`.
    pub async fn finish(mut self, input: Option<&[u8]>, max_stdout: Option<ByteSize>) -> Result<Output, ProcessError> {
        let output = communicate(&mut self.child, &self.name, input, max_stdout).await?;
        // What a finished program started on purpose, such as a requeued task, may go on.
        self.guard.disarm();
        Ok(output)
    }

    /// Hands over the pipes of a program that was started with `Stdio::piped()`, to talk with it while it runs.
    pub fn take_pipes(&mut self) -> Option<(ChildStdin, ChildStdout, ChildStderr)> {
        Some((self.child.stdin.take()?, self.child.stdout.take()?, self.child.stderr.take()?))
    }

    /// Waits for the program's exit, kills what it has left in its process group, and returns its exit code.
    pub async fn wait_and_kill_rest(&mut self) -> Option<i32> {
        let status = self.child.wait().await;
        self.signal_group(Signal::KILL);
        self.guard.leader = None;
        status.ok().map(exit_code)
    }

    /// Ends a program whose input has been closed. It has `grace` to exit by itself, and as long after each of SIGTERM
    /// and SIGKILL. Returns its exit code if it needed no signal.
    pub async fn stop(mut self, grace: Duration) -> Option<i32> {
        if let Ok(exit_code) = tokio::time::timeout(grace, self.wait_and_kill_rest()).await {
            return exit_code;
        }
        for signal in [Signal::TERM, Signal::KILL] {
            self.signal_group(signal);
            if tokio::time::timeout(grace, self.wait_and_kill_rest()).await.is_ok() {
                break;
            }
        }
        None
    }

    fn signal_group(&self, signal: Signal) {
        if let Some(leader) = self.guard.leader {
            // The group may be gone already.
            let _ = kill_process_group(leader, signal);
        }
    }
}

/// Kills a child's process group when the wait for the child is abandoned, as it is on a timeout or an error.
struct KillGroupOnDrop {
    leader: Option<Pid>,
}

impl KillGroupOnDrop {
    fn of(child: &Child) -> Self {
        KillGroupOnDrop { leader: child.id().and_then(|id| Pid::from_raw(id as i32)) }
    }

    fn disarm(mut self) {
        self.leader = None;
    }
}

impl Drop for KillGroupOnDrop {
    fn drop(&mut self) {
        if let Some(leader) = self.leader {
            // The group may be gone already.
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// Writes a child's input and reads its output until it exits.
async fn communicate(
    child: &mut Child,
    name: &str,
    input: Option<&[u8]>,
    max_stdout: Option<ByteSize>,
) -> Result<Output, ProcessError> {
    let mut stdout = Vec::new();
    let mut stderr = Vec::new();

    let waited = {
        let write_stdin = write_input(child.stdin.take(), input);
        let read_stdout = read_output(child.stdout.take(), &mut stdout, max_stdout);
        let read_stderr = read_output(child.stderr.take(), &mut stderr, None);
        // The three pipes are served together, or the child could block on one while we wait on another.
        let pipes = async { tokio::try_join!(write_stdin, read_stdout, read_stderr) };
        tokio::pin!(pipes);

        tokio::select! {
            closed = &mut pipes => {
                closed?;
                child.wait().await
            }
            waited = child.wait() => {
                if let Ok(closed) = tokio::time::timeout(READ_AFTER_EXIT, pipes).await {
                    closed?;
                }
                waited
            }
        }
    };

    let status = waited.map_err(|cause| ProcessError::Wait { program: name.to_owned(), cause })?;
    Ok(Output { exit_code: exit_code(status), stdout, stderr })
}

/// Writes the input and closes the pipe. It never fails, and returns a `Result` only to be joined with the readers.
async fn write_input(pipe: Option<ChildStdin>, input: Option<&[u8]>) -> Result<(), ProcessError> {
    if let Some(mut pipe) = pipe
        && let Some(input) = input
    {
        // A program may exit without reading its input. Its exit status says whether that was wrong.
        let _ = pipe.write_all(input).await;
    }
    Ok(())
}

/// Reads a pipe until it closes. With no `max_size`, only the end of the output is kept.
pub async fn read_output(
    pipe: Option<impl AsyncRead + Unpin>,
    output: &mut Vec<u8>,
    max_size: Option<ByteSize>,
) -> Result<(), ProcessError> {
    let Some(mut pipe) = pipe else { return Ok(()) };
    let mut buffer = vec![0; READ_CHUNK_BYTES];
    loop {
        let length = pipe.read(&mut buffer).await.map_err(ProcessError::Read)?;
        if length == 0 {
            return Ok(());
        }

        let chunk = &buffer[..length];
        match max_size {
            Some(max_size) => append_within(output, chunk, max_size)
                .map_err(|LimitExceeded| ProcessError::OutputTooLarge { max_size })?,
            None => append_keeping_end(output, chunk, TAIL_BYTES),
        }
    }
}

/// Returns the exit code as a shell would report it.
fn exit_code(status: ExitStatus) -> i32 {
    match status.code() {
        Some(code) => code,
        None => 128 + status.signal().unwrap_or(0),
    }
}
