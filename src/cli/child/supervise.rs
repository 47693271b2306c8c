//! Sees the command through to its end: forwards signals to it, stops it on request, and passes on its last output.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind, PipeReader},
    pin::{Pin, pin},
    process::{ExitStatus, Stdio},
    sync::{Arc, Weak},
    time::Duration,
};

use rustix::process::{Pid, Signal, getpgrp, kill_process, kill_process_group};
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use super::{
    Signals, Tail,
    spawn::{OutputStream, Spawned, spawn},
    status::exited_with,
};
use crate::cli::output;

/// How long a command has to obey SIGTERM.
const KILL_AFTER: Duration = Duration::from_secs(10);
/// The codes that a shell gives for a command that it cannot start.
const EXIT_CANNOT_RUN: i32 = 126;
const EXIT_NOT_FOUND: i32 = 127;

/// How a command ended.
pub struct Ended {
    pub status: ExitStatus,
    /// False if it could not even be started, so that it has certainly done nothing.
    pub was_started: bool,
    /// We stopped it, because the caller's `stop` completed.
    pub was_stopped: bool,
    /// A signal asked us, and through us the command, to stop.
    pub was_interrupted: bool,
}

/// Runs a command to its end, or stops it when `stop` completes. One that cannot start ends with 126 or 127.
pub async fn run(
    argv: &[OsString],
    env: &[(&str, OsString)],
    tail: &Tail,
    signals: &mut Signals,
    stop: impl Future<Output = ()>,
) -> Ended {
    let spawned = spawn(argv, env, tail);
    let was_started = spawned.is_ok();
    let ended = match spawned {
        Ok(spawned) => supervise(spawned, tail, signals, stop).await,
        Err(error) => Err(error),
    };

    ended.unwrap_or_else(|error| {
        let message = format!("roundsman: cannot run {}: {error}", argv[0].display());
        output::remark(&message);
        tail.add_text(message.as_bytes());
        let code = if error.kind() == ErrorKind::NotFound { EXIT_NOT_FOUND } else { EXIT_CANNOT_RUN };
        Ended { status: exited_with(code), was_started, was_stopped: false, was_interrupted: false }
    })
}

async fn supervise(
    spawned: Spawned,
    tail: &Tail,
    signals: &mut Signals,
    stop: impl Future<Output = ()>,
) -> io::Result<Ended> {
    let Spawned { mut child, on_terminal, streams } = spawned;
    let mut copiers = Vec::new();
    let mut relays = Vec::new();
    for OutputStream { pipe, destination, capture } in streams {
        let pipe = Arc::new(pipe);
        relays.push(Relay { pipe: Arc::downgrade(&pipe), destination: destination.try_clone()? });
        let tail = tail.clone();
        copiers.push(std::thread::spawn(move || tail.copy(pipe, destination, capture)));
    }

    let mut stop = pin!(stop);
    let mut ended = wait_for_exit(&mut child, on_terminal, signals, stop.as_mut()).await?;

    // `stop` also sends the heartbeats to the daemon, which must go on while a slow reader catches up.
    let was_stopped = ended.was_stopped;
    let keep_polling_stop = async {
        if !was_stopped {
            stop.await;
        }
        std::future::pending().await
    };
    tokio::select! {
        () = tail.drain(&copiers) => {}
        () = keep_polling_stop => {}
        _ = signals.next() => ended.was_interrupted = true,
    }
    for relay in relays {
        relay.start_if_needed();
    }

    // The command wrote to our pipe, so it could not know that its output was lost.
    if let Some(error) = tail.take_write_error() {
        let message = format!("roundsman: cannot write the command's output: {error}");
        output::remark(&message);
        tail.add_text(format!("\n{message}").as_bytes());
        if ended.status.success() {
            ended.status = exited_with(1);
        }
    }
    Ok(ended)
}

/// Forwards signals to the command until it exits. If `stop` completes first, it sends SIGTERM and later SIGKILL.
async fn wait_for_exit(
    child: &mut Child,
    on_terminal: bool,
    signals: &mut Signals,
    mut stop: Pin<&mut impl Future<Output = ()>>,
) -> io::Result<Ended> {
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
    let send = |signal| {
        let Some(pid) = pid else { return };
        // It may have exited already.
        let _ = if on_terminal { kill_process(pid, signal) } else { kill_process_group(pid, signal) };
    };

    let mut was_stopped = false;
    let mut was_interrupted = false;
    let mut kill_timer = pin!(sleep(Duration::MAX));
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            signal = signals.next() => {
                was_interrupted |= signal != Signal::USR1 && signal != Signal::USR2;
                // A terminal sends these two to its whole foreground group, so the command has them already.
                let is_from_keyboard = signal == Signal::INT || signal == Signal::QUIT;
                if !(is_from_keyboard && on_terminal && is_in_foreground()) {
                    send(signal);
                }
            }
            () = &mut stop, if !was_stopped => {
                was_stopped = true;
                send(Signal::TERM);
                kill_timer.set(sleep(KILL_AFTER));
            }
            () = &mut kill_timer => {
                send(Signal::KILL);
                kill_timer.set(sleep(Duration::MAX));
            }
        }
    };

    if was_stopped && !on_terminal {
        // What the command started must not go on beside the next attempt.
        send(Signal::KILL);
    }
    Ok(Ended { status, was_started: true, was_stopped, was_interrupted })
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(getpgrp()))
}

/// Keeps a pipe flowing after we exit. Without it, what the command left in the background would die of SIGPIPE.
struct Relay {
    /// The copying thread owns the pipe, so it is gone once that thread has finished.
    pipe: Weak<PipeReader>,
    destination: File,
}

impl Relay {
    /// Hands the pipe to `cat`, if something still has it open for writing.
    fn start_if_needed(self) {
        let Some(pipe) = self.pipe.upgrade() else { return };
        let Ok(pipe) = pipe.try_clone() else { return };
        let _ = Command::new("cat").stdin(pipe).stdout(self.destination).stderr(Stdio::null()).spawn();
    }
}
