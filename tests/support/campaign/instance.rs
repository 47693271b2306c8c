//! One daemon, started as the shipped unit starts it, with its standard error on a pipe as under systemd.

use std::{
    fs::File,
    io::{ErrorKind, Read, Write},
    os::unix::fs::OpenOptionsExt,
    sync::{Arc, Weak},
    thread::sleep,
    time::Duration,
};

use parking_lot::Mutex;
use rustix::fs::{CWD, Mode, mkfifoat};

use crate::support::{Daemon, Site, wait_until};

const LOG_PIPE: &str = "stderr.pipe";

pub struct Instance<'a> {
    pub site: &'a Site,
    daemon: Option<Daemon<'a>>,
    /// Our end of the log's pipe, which never blocks. Nobody reads the pipe while this is locked.
    log_pipe: Arc<Mutex<File>>,
}

impl<'a> Instance<'a> {
    /// Starts the daemon, and waits until it is ready.
    pub fn start(site: &'a Site) -> Instance<'a> {
        mkfifoat(CWD, site.path(LOG_PIPE), Mode::RWXU).unwrap();
        let pipe = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(site.path(LOG_PIPE));
        let log_pipe = Arc::new(Mutex::new(pipe.unwrap()));
        let log = File::create(site.path("stderr.log")).unwrap();
        let weak_pipe = Arc::downgrade(&log_pipe);
        std::thread::spawn(move || copy_log(&weak_pipe, log));

        let mut instance = Instance { site, daemon: None, log_pipe };
        instance.wait_until_ready();
        instance
    }

    pub fn daemon(&self) -> &Daemon<'a> {
        self.daemon.as_ref().unwrap()
    }

    pub fn kill(&mut self) {
        self.daemon = None;
    }

    /// Starts the daemon again if it has ended, as systemd would. It does not wait for it.
    pub fn restart_if_dead(&mut self) {
        if self.daemon.as_mut().is_some_and(Daemon::is_running) {
            return;
        }
        let pipe = File::options().write(true).open(self.site.path(LOG_PIPE)).unwrap();
        let mut command = self.site.command(&["run", "--keep-going"]);
        self.daemon = Some(self.site.spawn_command(command.stderr(pipe)));
    }

    /// Waits until the daemon answers requests, whatever it answers.
    pub fn wait_until_ready(&mut self) {
        wait_until("the daemon to answer", || {
            self.restart_if_dead();
            crate::support::http::try_fetch("GET", &self.site.url("/healthz"), &[], "").is_ok()
        });
    }

    /// Returns a handle with which to fill the log's pipe.
    pub fn log_pipe(&self) -> LogPipe {
        LogPipe(self.log_pipe.clone())
    }
}

pub struct LogPipe(Arc<Mutex<File>>);

impl LogPipe {
    /// Fills the pipe to its last byte, and leaves it unread until `meanwhile` returns.
    pub fn full_while(&self, meanwhile: impl FnOnce()) {
        let mut pipe = self.0.lock();
        for filler in [&[0; 4096][..], &[0]] {
            while pipe.write(filler).is_ok() {}
        }
        meanwhile();
    }
}

/// Copies the pipe to the log file, without the filler, until the instance is dropped.
fn copy_log(pipe: &Weak<Mutex<File>>, mut log: File) {
    while let Some(pipe) = pipe.upgrade() {
        let mut bytes = Vec::new();
        let error = pipe.lock().read_to_end(&mut bytes).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        bytes.retain(|&byte| byte != 0);
        log.write_all(&bytes).unwrap();
        sleep(Duration::from_millis(50));
    }
}
