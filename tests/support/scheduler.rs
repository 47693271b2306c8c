//! One scenario for every real scheduler: all is well, then tasks go wrong, and then the scheduler stops.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use rustix::process::Signal;

use super::{Hook, Site, lines, servers::Spawned, sorted, wait_up_to};

/// Schedulers count in minutes, and one step of the scenario takes up to three.
const PATIENCE: Duration = Duration::from_secs(600);
const PAUSE: Duration = Duration::from_secs(2);

/// A scheduler that runs four tasks, named `steady`, `failing`, `hanging` and `paused`. At first they all succeed.
pub trait Scheduler {
    /// Makes three of the tasks do as their names say.
    fn break_tasks(&mut self);
    fn stop(&mut self);
    fn start_again(&mut self);
}

/// A `staleness` and a `stuck` job with a preset, as a user would write them, and a webhook that they alert.
pub struct Audit {
    pub site: Site,
    hook: Hook,
}

#[track_caller]
pub fn wait_long(what: &str, mut holds: impl FnMut() -> bool) {
    wait_up_to(PATIENCE, PAUSE, what, || holds().then_some(()));
}

/// Returns a program from the folder that `.ci/schedulers` names in this variable.
pub fn program_in(variable: &str, name: &str) -> PathBuf {
    Path::new(&std::env::var_os(variable).unwrap_or_else(|| panic!("{variable} is not set"))).join("bin").join(name)
}

/// Returns a command with a home of its own, and nothing of this process's environment but `PATH`.
pub fn isolated(program: impl AsRef<Path>, home: &Path) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home).current_dir(home);
    command
}

pub fn serve(command: &mut Command) -> Spawned {
    Spawned::new(command, tempfile::tempdir().unwrap(), Signal::KILL)
}

impl Audit {
    /// The jobs' own zone is far from UTC and from the schedulers' zones, so that a time that is misread shows.
    pub fn new(preset: &str, source: &str, max_runtime: &str) -> Audit {
        let hook = Hook::new();
        let site = Site::new(&format!(
            "timezone = 'America/Los_Angeles'
            {}
            [defaults]
            schedule = '3s'

            [jobs.late]
            kind   = 'staleness'
            preset = '{preset}'
            source = {source}

            [jobs.hung]
            kind   = 'stuck'
            preset = '{preset}'
            source = {source}
            max_runtime = '{max_runtime}'",
            hook.sink("hook"),
        ));
        Audit { site, hook }
    }

    /// Asserts that both jobs are unknown as a whole, for a cause that has these words in it.
    #[track_caller]
    pub fn assert_blind(&self, words: &str) {
        let findings = self.site.findings(&[]);
        assert_eq!(lines(&findings, &["verdict", "reason"]), ["unknown source_error"; 2], "{findings:#?}");
        for summary in lines(&findings, &["summary"]) {
            assert!(summary.contains(words), "{summary}");
        }
    }

    /// Returns what the `staleness` job's finding about a subject has at a JSON pointer.
    pub fn found(&self, subject: &str, pointer: &str) -> String {
        let findings = self.site.findings(&["late"]);
        let finding = findings.iter().find(|finding| finding["subject"] == subject);
        finding.and_then(|finding| finding.pointer(pointer)?.as_str()).unwrap_or_default().to_owned()
    }

    fn alerts(&self) -> Vec<String> {
        sorted(lines(&self.hook.alerts(), &["job", "event", "subject", "reason"]))
    }

    #[track_caller]
    fn assert_alerts(&self, expected: &[String]) {
        assert_eq!(self.alerts(), sorted(expected.to_vec()), "{:#?}", lines(&self.hook.alerts(), &["at", "summary"]));
    }

    /// Waits until a task has succeeded this many more times, which takes longer than any other task's deadline.
    fn let_succeed(&self, subject: &str, times: usize) {
        let mut seen = vec![self.found(subject, "/details/last_success")];
        wait_long("more successes", || {
            seen.push(self.found(subject, "/details/last_success"));
            seen.dedup();
            seen.len() > times
        });
    }

    /// Plays the scenario. `prefix` is what stands before a task's name in its subject.
    pub fn play(&self, scheduler: &mut dyn Scheduler, prefix: &str) {
        let steady = format!("{prefix}steady");
        wait_long("every task to succeed", || {
            let reasons = self.site.reasons(&["late"]);
            let tasks = ["steady", "failing", "hanging", "paused"];
            tasks.iter().all(|task| reasons.contains(&format!("{prefix}{task} on_time")))
        });
        let daemon = self.site.start();
        self.let_succeed(&steady, 1);
        self.assert_alerts(&[]);

        scheduler.break_tasks();
        let mut expected =
            vec![format!("late opened {prefix}failing stale"), format!("hung opened {prefix}hanging overrun")];
        wait_long("two alerts", || self.alerts().len() >= 2);
        self.let_succeed(&steady, 2);
        self.assert_alerts(&expected);

        scheduler.stop();
        expected.push("late opened (scheduler) scheduler_stopped".into());
        wait_long("a third alert", || self.alerts().len() >= 3);
        daemon.settles("late");
        self.assert_alerts(&expected);

        scheduler.start_again();
        expected.push("late resolved (scheduler) on_time".into());
        self.let_succeed(&steady, 1);
        daemon.settles("late");
        self.assert_alerts(&expected);
    }
}
