//! Runs the user's command in front of us: its input, output, signals and exit status pass through.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, ErrorKind, IsTerminal, PipeReader, Read, Seek, Write},
    os::{fd::AsFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use futures_util::future::select_all;
use parking_lot::{Mutex, MutexGuard};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::signal::unix::{self, SignalKind};

use super::output;

const TAIL_BYTES: usize = 8 << 10;
const FORWARDED: [Signal; 6] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];
/// After the exit, output that stays open and idle belongs to something left in the background.
const LINGER: Duration = Duration::from_millis(200);
const LONGEST_LINGER: Duration = Duration::from_secs(1);
const MOST_IN_PIPES: u64 = 4 << 20;
const KILL_AFTER: Duration = Duration::from_secs(10);

/// The end of the output, and how much there has been.
#[derive(Default)]
struct Seen {
    tail: Vec<u8>,
    /// The tail has lost its start.
    is_cut: bool,
    bytes: u64,
    /// How many copiers are waiting for our own reader.
    writing: usize,
    /// Why output could not be written, such as a full disk.
    lost: Option<io::Error>,
}

/// Follows a command's output, and keeps the end of what may be quoted.
///
/// By default, standard output is quoted only if it goes to the same place as standard error. If it goes
/// elsewhere it is data, such as a database dump, and counts only as a sign of life.
#[derive(Clone, Default)]
pub struct Tail {
    seen: Arc<Mutex<Seen>>,
    always_quotes_stdout: bool,
}

impl Tail {
    /// For a command that is run in order to record its output.
    pub fn of_all_output() -> Tail {
        Tail { always_quotes_stdout: true, ..Tail::default() }
    }

    /// Whether all that the command printed was data.
    pub fn has_only_data(&self) -> bool {
        let seen = self.seen();
        seen.bytes > 0 && seen.tail.is_empty()
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock()
    }

    pub fn bytes(&self) -> u64 {
        self.seen().bytes
    }

    /// From the start of a line where there is one: half of a secret would not be recognised as one.
    pub fn text(&self) -> String {
        let seen = self.seen();
        let start = seen
            .tail
            .trim_ascii_end()
            .iter()
            .position(|&byte| byte == b'\n')
            .filter(|_| seen.is_cut)
            .map_or(0, |end| end + 1);
        String::from_utf8_lossy(&seen.tail[start..]).replace('\0', "")
    }

    fn add(&self, chunk: &[u8]) {
        let mut seen = self.seen();
        seen.bytes += chunk.len() as u64;
        seen.tail.extend_from_slice(&chunk[chunk.len().saturating_sub(TAIL_BYTES)..]);
        let excess = seen.tail.len().saturating_sub(TAIL_BYTES);
        seen.tail.drain(..excess);
        seen.is_cut |= excess > 0 || chunk.len() > TAIL_BYTES;
    }

    /// When our reader goes away the pipe is closed, so that the command gets its SIGPIPE.
    fn copy(self, from: Arc<PipeReader>, mut to: File, is_quoted: bool) -> JoinHandle<()> {
        std::thread::spawn(move || {
            let mut chunk = vec![0; 128 << 10];
            loop {
                let read = match (&*from).read(&mut chunk) {
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    Ok(0) | Err(_) => return,
                    Ok(read) => &chunk[..read],
                };
                if is_quoted {
                    self.add(read);
                } else {
                    self.seen().bytes += read.len() as u64;
                }
                self.seen().writing += 1;
                let written = to.write_all(read);
                self.seen().writing -= 1;
                if let Err(error) = written {
                    if error.kind() != ErrorKind::BrokenPipe {
                        self.seen().lost = Some(error);
                    }
                    return;
                }
            }
        })
    }
}

pub struct Ended {
    pub status: ExitStatus,
    /// False if it could not even be started, so that it has certainly done nothing.
    pub was_started: bool,
    /// We stopped it.
    pub was_stopped: bool,
    /// Someone asked us, and through us the command, to stop.
    pub was_interrupted: bool,
}

/// As a shell gives it: 128 plus the number of a signal.
pub fn code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or_default())
}

/// Dies of the command's signal if it had one, since a parent can tell the difference.
pub fn end_like(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal().filter(|_| !status.core_dumped()) {
        // SAFETY: both calls take any signal number, and nothing is left to do in this process.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    code(status) as u8
}

/// Whether our own parent had us ignore it, as nohup does. The command must inherit that.
fn is_ignored(signal: Signal) -> bool {
    // SAFETY: a zeroed sigaction is valid, and with no new action the call only reads.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal.as_raw(), std::ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}

/// The signals that would have gone to the command.
pub struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub fn listen() -> Signals {
        let wanted = FORWARDED.into_iter().filter(|&signal| !is_ignored(signal));
        Signals(
            wanted
                .filter_map(|signal| Some((signal, unix::signal(SignalKind::from_raw(signal.as_raw())).ok()?)))
                .collect(),
        )
    }

    pub async fn next(&mut self) -> Signal {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        select_all(
            self.0
                .iter_mut()
                .map(|(signal, stream)| Box::pin(async { stream.recv().await.map_or(*signal, |()| *signal) })),
        )
        .await
        .0
    }
}

/// Runs it to its end, or stops it when `stop` completes. One that cannot start ends with 126 or 127.
pub async fn run(
    argv: &[OsString],
    env: &[(&str, OsString)],
    tail: &Tail,
    signals: &mut Signals,
    stop: impl Future<Output = ()>,
) -> Ended {
    let started = start(argv, env, tail);
    let was_started = started.is_ok();
    let ended = async { supervise(started?, tail, signals, stop).await };
    ended.await.unwrap_or_else(|error| {
        let complaint = format!("roundsman: cannot run {}: {error}", argv[0].display());
        output::remark(&complaint);
        tail.add(complaint.as_bytes());
        let code = if error.kind() == ErrorKind::NotFound { 127 } else { 126 };
        Ended { status: ExitStatus::from_raw(code << 8), was_started, was_stopped: false, was_interrupted: false }
    })
}

/// A command that is running, and the two pipes that it writes to.
struct Started {
    child: tokio::process::Child,
    on_terminal: bool,
    /// For standard output and standard error: the pipe, where it leads, and whether it is quoted.
    pipes: [PipeReader; 2],
    ours: [File; 2],
    are_quoted: [bool; 2],
}

/// Whether the file is a program for another machine, or a damaged one, which a shell must not try to read.
fn is_binary(path: &OsString) -> bool {
    let mut start = [0; 4];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"\x7fELF"
}

fn start(argv: &[OsString], env: &[(&str, OsString)], tail: &Tail) -> io::Result<Started> {
    // On a terminal it must stay in the foreground group to read, and there the terminal signals it itself.
    let on_terminal = io::stdin().is_terminal() || File::open("/dev/tty").is_ok();
    let ours = [io::stdout().as_fd().try_clone_to_owned()?, io::stderr().as_fd().try_clone_to_owned()?].map(File::from);
    let ((from_stdout, stdout), (from_stderr, stderr)) = (io::pipe()?, io::pipe()?);
    // After `2>&1` the two are one stream, and must keep their order.
    let is_one_stream = same_file(&ours[0], &ours[1]);
    let are_quoted = [is_one_stream || tail.always_quotes_stdout, true];
    let stderr = if is_one_stream { stdout.try_clone().inspect(|_| drop(stderr))? } else { stderr };
    let spawn = |argv: &[OsString]| {
        let mut command = tokio::process::Command::new(&argv[0]);
        command.args(&argv[1..]).envs(env.iter().cloned()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        if !on_terminal {
            command.process_group(0);
        }
        command.spawn()
    };
    let child = match spawn(argv) {
        // A script with no `#!` line. The shell finds it and reads it, as it did under cron.
        Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) && !is_binary(&argv[0]) => {
            spawn(&[&["/bin/sh", "-c", r#"exec "$0" "$@""#].map(OsString::from), argv].concat())?
        }
        spawned => spawned?,
    };
    Ok(Started { child, on_terminal, pipes: [from_stdout, from_stderr], ours, are_quoted })
}

async fn supervise(
    started: Started,
    tail: &Tail,
    signals: &mut Signals,
    stop: impl Future<Output = ()>,
) -> io::Result<Ended> {
    let Started { mut child, on_terminal, pipes, ours, are_quoted } = started;
    let pipes = pipes.map(Arc::new);
    let still_open = pipes.each_ref().map(Arc::downgrade);
    let copiers = pipes
        .into_iter()
        .zip(&ours)
        .zip(are_quoted)
        .map(|((from, to), is_quoted)| Ok(tail.clone().copy(from, to.try_clone()?, is_quoted)))
        .collect::<io::Result<Vec<_>>>()?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
    let send =
        |signal| pid.map(|pid| if on_terminal { kill_process(pid, signal) } else { kill_process_group(pid, signal) });

    let (mut was_stopped, mut was_interrupted) = (false, false);
    let (mut stop, mut last_chance) = (std::pin::pin!(stop), std::pin::pin!(tokio::time::sleep(Duration::MAX)));
    let mut status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            signal = signals.next() => {
                was_interrupted |= signal != Signal::USR1 && signal != Signal::USR2;
                if !(on_terminal && is_in_foreground() && [Signal::INT, Signal::QUIT].contains(&signal)) {
                    send(signal);
                }
            }
            () = &mut stop, if !was_stopped => {
                was_stopped = true;
                send(Signal::TERM);
                last_chance.set(tokio::time::sleep(KILL_AFTER));
            }
            () = &mut last_chance => {
                send(Signal::KILL);
                last_chance.set(tokio::time::sleep(Duration::MAX));
            }
        }
    };
    if was_stopped && !on_terminal {
        // What it started must not go on beside the next attempt.
        send(Signal::KILL);
    }
    // `stop` also keeps in touch with the daemon, which must go on while a slow reader catches up.
    let keep_in_touch = async {
        if !was_stopped {
            stop.await;
        }
        std::future::pending().await
    };
    tokio::select! { () = drain(&copiers, tail) => {}, () = keep_in_touch => {}, _ = signals.next() => was_interrupted = true }
    // What it left in the background would die of SIGPIPE when we exit.
    for (from, to) in still_open.iter().zip(ours).filter_map(|(from, to)| Some((from.upgrade()?.try_clone().ok()?, to)))
    {
        let _ = tokio::process::Command::new("cat").stdin(from).stdout(to).stderr(std::process::Stdio::null()).spawn();
    }
    // The command wrote to a pipe, so it could not know.
    let lost = tail.seen().lost.take();
    if let Some(error) = lost {
        let complaint = format!("roundsman: cannot write the command's output: {error}");
        output::remark(&complaint);
        tail.add(format!("\n{complaint}").as_bytes());
        status = if status.success() { ExitStatus::from_raw(1 << 8) } else { status };
    }
    Ok(Ended { status, was_started: true, was_stopped, was_interrupted })
}

/// Passes on what the command left in its pipes, however slow our reader, but does not wait for its orphans.
async fn drain(copiers: &[JoinHandle<()>], tail: &Tail) {
    let (mut bytes, mut active_at, mut blocked_at) = (tail.bytes(), Instant::now(), Instant::now());
    let most = bytes + MOST_IN_PIPES;
    while !copiers.iter().all(JoinHandle::is_finished)
        && active_at.elapsed() < LINGER
        && blocked_at.elapsed() < LONGEST_LINGER
        && bytes < most
    {
        tokio::time::sleep(Duration::from_millis(1)).await;
        let is_blocked = tail.seen().writing > 0;
        if is_blocked {
            blocked_at = Instant::now();
        }
        if is_blocked || tail.bytes() != bytes {
            (bytes, active_at) = (tail.bytes(), Instant::now());
        }
    }
}

/// Our standard input as it was before the first attempt.
pub enum Input {
    /// A terminal, or a pipe that had nothing.
    Endless,
    File(File, u64),
    Stream,
}

impl Input {
    pub fn note() -> Input {
        let Ok(mut file) = io::stdin().as_fd().try_clone_to_owned().map(File::from) else { return Input::Endless };
        let mut pipe = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
        // SAFETY: one valid pollfd, and no waiting.
        let is_empty = unsafe { libc::poll(&mut pipe, 1, 0) } == 1 && pipe.revents == libc::POLLHUP;
        match file.stream_position() {
            _ if is_empty || file.is_terminal() => Input::Endless,
            Ok(start) => Input::File(file, start),
            Err(_) => Input::Stream,
        }
    }

    /// Returns whether another attempt would get the same input.
    pub fn rewind(&mut self) -> bool {
        match self {
            Input::Endless => true,
            Input::File(file, start) => file.seek(io::SeekFrom::Start(*start)).is_ok(),
            Input::Stream => false,
        }
    }
}

fn same_file(a: &File, b: &File) -> bool {
    use std::os::unix::fs::MetadataExt;
    a.metadata().ok().zip(b.metadata().ok()).is_some_and(|(a, b)| (a.dev(), a.ino()) == (b.dev(), b.ino()))
}

fn is_in_foreground() -> bool {
    File::open("/dev/tty").is_ok_and(|terminal| rustix::termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp()))
}
