//! The daemon's way to standard error: a bounded queue, and one thread that may wait for the reader.
//!
//! tracing-appender is not used. It bounds lines and not bytes, gives up on a slow reader after a second at exit, and
//! then prints on standard output, which may be the same full pipe.

use std::{
    collections::VecDeque,
    io::{self, ErrorKind, Write},
    sync::atomic::Ordering,
    thread,
    time::Duration,
};

use parking_lot::{Condvar, Mutex};

use crate::model::log::DROPPED_LINES;

/// Once this much waits to be written, further lines are dropped.
const MAX_QUEUED_BYTES: usize = 1 << 20;
/// How long `flush` waits for a reader that takes nothing.
const PATIENCE: Duration = Duration::from_secs(3);
/// How long to wait before another try, if standard error is full and set not to block.
const RETRY_AFTER: Duration = Duration::from_millis(20);

struct Queue {
    has_thread: bool,
    lines: VecDeque<String>,
    /// The size of `lines`, and of the line that is being written.
    bytes: usize,
    /// The dropped lines that the log has not told of yet.
    untold_drops: u64,
    /// Set when `flush` has given up, until a line is written again.
    is_stuck: bool,
}

static QUEUE: Mutex<Queue> =
    Mutex::new(Queue { has_thread: false, lines: VecDeque::new(), bytes: 0, untold_drops: 0, is_stuck: false });
static QUEUED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

/// Starts the thread. Without it, `write` waits for standard error itself.
pub fn start() {
    let spawned = thread::Builder::new().name("log".into()).spawn(write_queued_lines);
    QUEUE.lock().has_thread = spawned.is_ok();
}

pub fn write(line: &str) {
    let mut queue = QUEUE.lock();
    if !queue.has_thread {
        drop(queue);
        // A reader that has gone, as after `| head`, is no error.
        let _ = write_to_stderr(line);
    } else if queue.bytes >= MAX_QUEUED_BYTES {
        queue.count_drop();
    } else {
        queue.bytes += line.len();
        queue.lines.push_back(line.to_owned());
        QUEUED.notify_one();
    }
}

/// Waits until all lines are written, for as long as the reader goes on taking them.
pub fn flush() {
    let mut queue = QUEUE.lock();
    while queue.bytes > 0 && !queue.is_stuck {
        queue.is_stuck = WRITTEN.wait_for(&mut queue, PATIENCE).timed_out();
    }
}

impl Queue {
    fn count_drop(&mut self) {
        self.untold_drops += 1;
        DROPPED_LINES.fetch_add(1, Ordering::Relaxed);
    }
}

fn write_queued_lines() {
    loop {
        let line = next_line();
        let is_written = write_to_stderr(&line).is_ok();

        let mut queue = QUEUE.lock();
        if !is_written {
            queue.count_drop();
        }
        // The notice waits until there is room for it. It is queued while this line still counts, so `flush` sees it.
        if is_written && queue.untold_drops > 0 && queue.bytes - line.len() < MAX_QUEUED_BYTES / 2 {
            let count = std::mem::take(&mut queue.untold_drops);
            let notice =
                format!("roundsman: {count} log lines were dropped, because standard error did not take them\n");
            queue.bytes += notice.len();
            queue.lines.push_back(notice);
        }
        queue.bytes -= line.len();
        queue.is_stuck = false;
        WRITTEN.notify_all();
    }
}

fn next_line() -> String {
    let mut queue = QUEUE.lock();
    loop {
        match queue.lines.pop_front() {
            Some(line) => return line,
            None => QUEUED.wait(&mut queue),
        }
    }
}

fn write_to_stderr(line: &str) -> io::Result<()> {
    let mut stderr = io::stderr().lock();
    let mut rest = line.as_bytes();
    while !rest.is_empty() {
        match stderr.write(rest) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(written) => rest = &rest[written..],
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {
                thread::sleep(RETRY_AFTER)
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
