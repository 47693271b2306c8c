//! Catches the signals that are meant for the command, so that they can be forwarded to it.

use std::task::Poll;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

const FORWARDED: [Signal; 6] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

/// The signals that would have gone to the command, if it had been run without us.
pub struct Signals {
    listeners: Vec<(Signal, unix::Signal)>,
}

impl Signals {
    pub fn listen() -> Signals {
        let mut listeners = Vec::new();
        for signal in FORWARDED {
            // The command must inherit an ignored signal, as under nohup, and a handler would undo that.
            if is_ignored(signal) {
                continue;
            }
            if let Ok(listener) = unix::signal(SignalKind::from_raw(signal.as_raw())) {
                listeners.push((signal, listener));
            }
        }
        Signals { listeners }
    }

    /// Waits for the next signal.
    pub async fn next(&mut self) -> Signal {
        std::future::poll_fn(|context| {
            for (signal, listener) in &mut self.listeners {
                if listener.poll_recv(context).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        })
        .await
    }
}

fn is_ignored(signal: Signal) -> bool {
    // SAFETY: a zeroed sigaction is valid, and with no new action the call only reads.
    unsafe {
        let mut current: libc::sigaction = std::mem::zeroed();
        let result = libc::sigaction(signal.as_raw(), std::ptr::null(), &mut current);
        result == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
