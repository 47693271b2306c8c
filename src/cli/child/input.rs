//! Gives a command that is run again the same standard input as the first time.

use std::{
    fs::File,
    io::{self, IsTerminal, Seek, SeekFrom},
    os::fd::AsFd,
};

/// Our standard input as it was before the first attempt.
pub enum Input {
    /// An attempt cannot use it up: it is a terminal, or closed, or a pipe that ended with nothing in it.
    Repeatable,
    /// It can be read again from the offset `start`.
    Seekable { file: File, start: u64 },
    /// What an attempt reads from it is gone.
    Stream,
}

impl Input {
    /// Looks at our standard input, without reading from it.
    pub fn inspect() -> Input {
        let Ok(stdin) = io::stdin().as_fd().try_clone_to_owned() else { return Input::Repeatable };
        let mut file = File::from(stdin);
        if stdin_is_empty_and_ended() || file.is_terminal() {
            return Input::Repeatable;
        }
        match file.stream_position() {
            Ok(start) => Input::Seekable { file, start },
            Err(_) => Input::Stream,
        }
    }

    /// Goes back to the start where that is possible. Returns whether another attempt would get the same input.
    pub fn rewind(&mut self) -> bool {
        match self {
            Input::Repeatable => true,
            Input::Seekable { file, start } => file.seek(SeekFrom::Start(*start)).is_ok(),
            Input::Stream => false,
        }
    }
}

fn stdin_is_empty_and_ended() -> bool {
    let mut stdin = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
    // SAFETY: one valid pollfd, and no waiting.
    let ready = unsafe { libc::poll(&mut stdin, 1, 0) };
    ready == 1 && stdin.revents == libc::POLLHUP
}
