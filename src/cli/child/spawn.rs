//! Starts the command, with its output going to pipes that we read.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal, PipeReader, Read},
    os::{fd::AsFd, unix::fs::MetadataExt},
};

use tokio::process::{Child, Command};

use super::tail::{Capture, Tail};

/// A command that is running.
pub(super) struct Spawned {
    pub child: Child,
    /// On a terminal the command shares our process group. Elsewhere it leads a group of its own.
    pub on_terminal: bool,
    /// Its standard output and its standard error.
    pub streams: [OutputStream; 2],
}

/// One of the command's output streams.
pub(super) struct OutputStream {
    pub pipe: PipeReader,
    /// Our own stream, to which it is copied.
    pub destination: File,
    pub capture: Capture,
}

pub(super) fn spawn(argv: &[OsString], env: &[(&str, OsString)], tail: &Tail) -> io::Result<Spawned> {
    // On a terminal the command must stay in the foreground group, or it could not read from it.
    let on_terminal = io::stdin().is_terminal() || File::open("/dev/tty").is_ok();
    let our_stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let our_stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let (stdout_reader, stdout_writer) = io::pipe()?;
    let (stderr_reader, mut stderr_writer) = io::pipe()?;

    // After `2>&1` the two are one stream, so they share a pipe to keep their order.
    let is_one_stream = is_same_file(&our_stdout, &our_stderr);
    if is_one_stream {
        stderr_writer = stdout_writer.try_clone()?;
    }

    let try_spawn = |argv: &[OsString]| {
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).envs(env.iter().cloned());
        command.stdout(stdout_writer.try_clone()?).stderr(stderr_writer.try_clone()?);
        if !on_terminal {
            command.process_group(0);
        }
        command.spawn()
    };
    let child = match try_spawn(argv) {
        // It is a script with no `#!` line. The shell finds it and reads it, as it would under cron.
        Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) && !is_binary(&argv[0]) => {
            let shell = ["/bin/sh", "-c", r#"exec "$0" "$@""#].map(OsString::from);
            try_spawn(&[&shell, argv].concat())?
        }
        spawned => spawned?,
    };

    let stdout_capture = if is_one_stream || tail.always_quotes_stdout { Capture::Text } else { Capture::SizeOnly };
    let streams = [
        OutputStream { pipe: stdout_reader, destination: our_stdout, capture: stdout_capture },
        OutputStream { pipe: stderr_reader, destination: our_stderr, capture: Capture::Text },
    ];
    Ok(Spawned { child, on_terminal, streams })
}

/// Returns whether the file is an ELF program. One that is damaged, or built for another machine, must not be read
/// by a shell.
fn is_binary(path: &OsString) -> bool {
    let Ok(mut file) = File::open(path) else { return false };
    let mut magic = [0; 4];
    let read = file.read_exact(&mut magic);
    read.is_ok() && magic == *b"\x7fELF"
}

fn is_same_file(a: &File, b: &File) -> bool {
    match (a.metadata(), b.metadata()) {
        (Ok(a), Ok(b)) => a.dev() == b.dev() && a.ino() == b.ino(),
        _ => false,
    }
}
