//! The faults, and how each is brought about and ended.

use std::{fs, thread::sleep, time::Duration};

use chrono::TimeDelta;
use rustix::{
    fs::{CWD, Mode, mkfifoat},
    process::{Pid, Resource, Rlimit, Signal, prlimit},
};

use super::{
    instance::Instance,
    subjects::{HANGING_FILE, Subjects},
};
use crate::support::{
    now,
    receiver::{Mood, Receiver},
    servers::Database,
    wait_until,
};

/// A paused daemon stays so for this much longer than other faults last, so that its leases run out.
const LEASES_RUN_OUT: Duration = Duration::from_secs(9);

#[derive(Debug, Clone, Copy)]
pub enum Fault {
    Kill,
    Pause,
    /// Another program locks the store.
    Lock,
    /// No file of the daemon's may be written.
    FullDisk,
    /// The state folder is removed under the daemon. On PostgreSQL, the store's tables vanish for a while.
    DeleteStore,
    RestartPostgres,
    ClockAhead,
    ClockBack,
    /// A read of one job's source does not return.
    HangSource,
    /// Nobody reads the daemon's standard error.
    FillPipe,
    /// The daemon is restarted while its configuration is half written.
    RestartOnBrokenFile,
    Receiver(Mood),
}

impl Fault {
    /// What can happen with either store, but for kills.
    const COMMON: [Fault; 11] = [
        Fault::Lock,
        Fault::DeleteStore,
        Fault::ClockAhead,
        Fault::ClockBack,
        Fault::HangSource,
        Fault::FillPipe,
        Fault::RestartOnBrokenFile,
        Fault::Receiver(Mood::Hangs),
        Fault::Receiver(Mood::Resets),
        Fault::Receiver(Mood::Babbles),
        Fault::Receiver(Mood::Throttles),
    ];

    /// Returns one of each fault that can strike a daemon on SQLite, and this many kills.
    pub fn of_sqlite(kills: usize) -> Vec<Fault> {
        [&Fault::COMMON[..], &[Fault::FullDisk], &vec![Fault::Kill; kills]].concat()
    }

    /// Returns one of each fault that can strike instances on PostgreSQL, and this many kills.
    pub fn of_postgres(kills: usize) -> Vec<Fault> {
        [&Fault::COMMON[..], &[Fault::Pause, Fault::RestartPostgres], &vec![Fault::Kill; kills]].concat()
    }
}

/// All that a fault can strike.
pub struct Stage<'a> {
    pub instances: Vec<Instance<'a>>,
    pub subjects: Subjects<'a>,
    pub receiver: &'a Receiver,
    pub database: Option<Database>,
}

impl Stage<'_> {
    /// Lets some subjects fail and others recover, and then lets time pass.
    pub fn play_for(&mut self, length: Duration) {
        self.subjects.advance(3);
        sleep(length);
    }

    pub fn restart_the_dead(&mut self) {
        for instance in &mut self.instances {
            instance.restart_if_dead();
        }
    }

    /// Strikes the instance `victim`, or what all share. The fault has ended when this returns.
    pub fn strike(&mut self, fault: Fault, victim: usize, length: Duration) {
        let site = self.instances[victim].site;
        match fault {
            Fault::Kill => self.instances[victim].kill(),
            Fault::Pause => {
                self.instances[victim].daemon().signal(Signal::STOP);
                self.play_for(length + LEASES_RUN_OUT);
                self.instances[victim].daemon().signal(Signal::CONT);
            }
            Fault::Lock => site.with_store_locked(|| self.play_for(length)),
            Fault::FullDisk => self.fill_disk(victim, length),
            Fault::DeleteStore => self.delete_store(victim, length),
            Fault::RestartPostgres => {
                let mut database = self.database.take().unwrap();
                database.crash_and(|| self.play_for(length));
                self.database = Some(database);
            }
            Fault::ClockAhead => site.set_clock(now() + TimeDelta::hours(1)),
            Fault::ClockBack => site.set_clock(now() - TimeDelta::hours(1)),
            Fault::HangSource => self.hang_source(length),
            Fault::FillPipe => self.fill_pipe(victim, length),
            Fault::RestartOnBrokenFile => self.restart_on_broken_file(victim, length),
            Fault::Receiver(mood) => {
                self.receiver.set(mood);
                self.play_for(length);
                self.receiver.set(Mood::Well);
            }
        }
    }

    fn fill_disk(&mut self, victim: usize, length: Duration) {
        let process = Pid::from_raw(self.instances[victim].daemon().id().cast_signed());
        // The daemon may have ended by now, so a limit that cannot be set is no error.
        let limit_file_size = |current| {
            let _ = prlimit(process, Resource::Fsize, Rlimit { current, maximum: None });
        };
        limit_file_size(Some(0));
        self.play_for(length);
        limit_file_size(None);
    }

    fn delete_store(&mut self, victim: usize, length: Duration) {
        // Only a daemon that has the store open can rescue it.
        self.instances[victim].wait_until_ready();
        let site = self.instances[victim].site;
        if let Some(database) = self.database.take() {
            database.execute("ALTER SCHEMA public RENAME TO deleted");
            self.play_for(length);
            database.execute("ALTER SCHEMA deleted RENAME TO public");
            self.database = Some(database);
        } else {
            // Moving the folder first keeps the removal from also taking the files that the daemon rescues.
            fs::rename(site.path("state"), site.path("deleted")).unwrap();
            fs::remove_dir_all(site.path("deleted")).unwrap();
            self.play_for(length);
            wait_until("the store to be rescued", || site.path("state/roundsman.db.rescued").exists());
        }
        self.instances[victim].kill();
        self.instances[victim].wait_until_ready();
    }

    /// Puts a FIFO with no writer in the place of the source's file, so that opening it blocks.
    fn hang_source(&mut self, length: Duration) {
        let site = self.instances[0].site;
        let fifo = site.path("hanging.fifo");
        mkfifoat(CWD, &fifo, Mode::RWXU).unwrap();
        fs::hard_link(&fifo, site.path("hanging.draft")).unwrap();
        fs::rename(site.path("hanging.draft"), site.path(HANGING_FILE)).unwrap();
        self.play_for(length);

        self.subjects.write_hanging_file();
        // A writer's arrival ends the reads that still hang.
        drop(fs::File::options().read(true).write(true).open(&fifo).unwrap());
        fs::remove_file(fifo).unwrap();
    }

    fn fill_pipe(&mut self, victim: usize, length: Duration) {
        // Until it is ready, a daemon has no handler for SIGHUP.
        self.instances[victim].wait_until_ready();
        self.instances[victim].log_pipe().full_while(|| {
            // A reload makes the daemon write to its log.
            self.instances[victim].daemon().signal(Signal::HUP);
            self.wait_for_a_new_alert();
            sleep(length);
        });
    }

    fn restart_on_broken_file(&mut self, victim: usize, length: Duration) {
        self.instances[victim].wait_until_ready();
        let site = self.instances[victim].site;
        let whole = site.read("roundsman.toml");
        let last_job = whole.rfind("[jobs.").unwrap();
        site.write("roundsman.toml", &whole[..last_job + "[jobs.".len()]);

        self.instances[victim].kill();
        self.instances[victim].wait_until_ready();
        self.wait_for_a_new_alert();
        sleep(length);

        site.write("roundsman.toml", whole);
        self.instances[victim].daemon().signal(Signal::HUP);
    }

    /// Shows that alerts go out during a fault, and not only after it.
    fn wait_for_a_new_alert(&mut self) {
        let before = self.receiver.alert_count();
        self.subjects.advance(3);
        wait_until("an alert during the fault", || self.receiver.alert_count() > before);
    }
}
