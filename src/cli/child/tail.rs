//! Copies a command's output to our own, and keeps its end for reports.

use std::{
    fs::File,
    io::{self, ErrorKind, PipeReader, Read, Write},
    sync::Arc,
    thread::JoinHandle,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

const TAIL_BYTES: usize = 8 << 10;
const COPY_BUFFER_BYTES: usize = 128 << 10;

// After the command has exited, output that passes any of these limits comes from something that it left in the
// background.
/// How long the pipes may stay open and idle.
const MAX_DRAIN_IDLE: Duration = Duration::from_millis(200);
/// How long output may keep coming while our own reader keeps up with it.
const MAX_DRAIN_UNBLOCKED: Duration = Duration::from_secs(1);
/// How much the command can have left in its pipes.
const MAX_DRAIN_BYTES: u64 = 4 << 20;

/// What is kept of one of the command's output streams.
#[derive(Clone, Copy)]
pub(super) enum Capture {
    /// Its end may be quoted in a report.
    Text,
    /// It is data, so only its size is counted.
    SizeOnly,
}

#[derive(Default)]
struct State {
    /// The end of the text.
    tail: Vec<u8>,
    /// Whether earlier text has been dropped from `tail`.
    is_cut: bool,
    /// The size of all output so far, both text and data.
    total_bytes: u64,
    /// How many copying threads are in a write, and so may be waiting for our own reader.
    writers: usize,
    /// Why output could not be written, such as a full disk.
    write_error: Option<io::Error>,
}

/// Follows a command's output, and keeps the end of what may be quoted.
///
/// By default, standard output is quoted only if it goes to the same place as standard error. If it goes
/// elsewhere it is data, such as a database dump, and counts only as a sign of life.
#[derive(Clone, Default)]
pub struct Tail {
    state: Arc<Mutex<State>>,
    pub(super) always_quotes_stdout: bool,
}

impl Tail {
    /// Makes a tail that always quotes standard output, for a command that is run in order to record its output.
    pub fn of_all_output() -> Tail {
        Tail { always_quotes_stdout: true, ..Tail::default() }
    }

    /// Returns whether the command printed something, and all of it was data.
    pub fn has_only_data(&self) -> bool {
        let state = self.state.lock();
        state.total_bytes > 0 && state.tail.is_empty()
    }

    /// Returns the size of all output so far.
    pub fn bytes(&self) -> u64 {
        self.state.lock().total_bytes
    }

    /// Returns the end of the text. A first line that was cut is left out, unless it is the only line, because half
    /// of a secret would not be recognised and redacted.
    pub fn text(&self) -> String {
        let state = self.state.lock();
        let first_newline = state.tail.trim_ascii_end().iter().position(|&byte| byte == b'\n');
        let start = match first_newline {
            Some(newline) if state.is_cut => newline + 1,
            _ => 0,
        };
        String::from_utf8_lossy(&state.tail[start..]).replace('\0', "")
    }

    pub(super) fn add_text(&self, chunk: &[u8]) {
        let mut state = self.state.lock();
        state.total_bytes += chunk.len() as u64;
        state.tail.extend_from_slice(&chunk[chunk.len().saturating_sub(TAIL_BYTES)..]);

        let excess = state.tail.len().saturating_sub(TAIL_BYTES);
        state.tail.drain(..excess);
        state.is_cut |= excess > 0 || chunk.len() > TAIL_BYTES;
    }

    pub(super) fn take_write_error(&self) -> Option<io::Error> {
        self.state.lock().write_error.take()
    }

    /// Copies from a pipe until it ends or a write fails. The pipe is then closed, so that the command gets its
    /// SIGPIPE if our own reader has gone away.
    pub(super) fn copy(&self, from: Arc<PipeReader>, mut to: File, capture: Capture) {
        let mut buffer = vec![0; COPY_BUFFER_BYTES];
        loop {
            let chunk = match (&*from).read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => return,
                Ok(length) => &buffer[..length],
            };
            match capture {
                Capture::Text => self.add_text(chunk),
                Capture::SizeOnly => self.state.lock().total_bytes += chunk.len() as u64,
            }

            self.state.lock().writers += 1;
            let written = to.write_all(chunk);
            self.state.lock().writers -= 1;

            if let Err(error) = written {
                if error.kind() != ErrorKind::BrokenPipe {
                    self.state.lock().write_error = Some(error);
                }
                return;
            }
        }
    }

    /// Waits until what the command left in its pipes has been copied, however slow our own reader is. It does not
    /// wait for what the command left running in the background.
    pub(super) async fn drain(&self, copiers: &[JoinHandle<()>]) {
        let mut bytes = self.bytes();
        let max_bytes = bytes + MAX_DRAIN_BYTES;
        let mut active_at = Instant::now();
        let mut blocked_at = Instant::now();

        while !copiers.iter().all(JoinHandle::is_finished)
            && active_at.elapsed() < MAX_DRAIN_IDLE
            && blocked_at.elapsed() < MAX_DRAIN_UNBLOCKED
            && bytes < max_bytes
        {
            tokio::time::sleep(Duration::from_millis(1)).await;
            let is_blocked = self.state.lock().writers > 0;
            if is_blocked {
                blocked_at = Instant::now();
            }
            if is_blocked || self.bytes() != bytes {
                bytes = self.bytes();
                active_at = Instant::now();
            }
        }
    }
}
