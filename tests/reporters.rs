//! Ordinary users of a system install: the group `roundsman-report`, and what it is kept from.

use std::{
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    process::{Child, Command, Stdio},
};

use rustix::process::Signal;

use crate::support::{
    site::{Ran, signal},
    *,
};

/// The id of an ordinary user, who needs no entry in `passwd`.
const USER: &str = "54321";
const MAIN_FILE: &str = "/etc/roundsman/roundsman.toml";
const TASKS: &str = "[tasks.backup]\n[tasks.publish]\nonce = true\nrenamed_from = 'post'\n";

/// Gives a new mount namespace its own /etc, /var/lib, /usr/local and /run, and installs there. It then waits, so that
/// other commands can enter the namespace.
const INSTALL: &str = r#"
    mount -t tmpfs tmpfs "$0"
    cp -a /etc "$0/etc"
    rm -rf "$0/etc/roundsman"
    cp "$2" "$0/roundsman"
    cp -r "$1" "$0/deploy"
    mount --bind "$0/etc" /etc
    for folder in /var/lib /usr/local /run; do mount -t tmpfs -o mode=755 tmpfs "$folder"; done
    "$0/deploy/install.sh" "$0/roundsman"
    echo ready
    read -r _
"#;

/// A system install that only this test can see.
struct System {
    site: Site,
    namespace: Child,
    service: Option<Child>,
}

impl System {
    fn install() -> System {
        let site = Site::new("");
        fs::create_dir(site.path("private")).unwrap();
        fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
        let mut namespace = Command::new("unshare")
            .args(["--mount", "--propagation", "private", "sh", "-euc", INSTALL])
            .args([site.path("private"), repository("deploy"), env!("CARGO_BIN_EXE_roundsman").into()])
            .stdin(Stdio::piped())
            .stdout(File::create(site.path("install.log")).unwrap())
            .spawn()
            .unwrap();
        wait_until("the installation", || {
            assert!(namespace.try_wait().unwrap().is_none(), "the installation failed");
            site.read("install.log").ends_with("ready\n")
        });
        System { site, namespace, service: None }
    }

    fn command(&self, script: &str) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--mount", "--target", &self.namespace.id().to_string(), "sh", "-euc", script]);
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin");
        command.env("HOME", "/var/lib/no-home").stdin(Stdio::null());
        command
    }

    fn as_root(&self, script: &str) -> Ran {
        Ran::of(&mut self.command(script))
    }

    fn as_member(&self, line: &str) -> Ran {
        let group = "$(getent group roundsman-report | cut -d: -f3)";
        self.as_root(&format!("setpriv --reuid {USER} --regid {USER} --groups {group} {line}"))
    }

    fn as_outsider(&self, line: &str) -> Ran {
        self.as_root(&format!("setpriv --reuid {USER} --regid {USER} --clear-groups {line}"))
    }

    /// Writes the shipped main file with an address of this test's own, and more keys of `[server]`.
    fn configure(&self, server_keys: &str, tasks: &str) {
        let listen = format!("listen = '{}:18787'\n{server_keys}", own_address());
        let shipped = fs::read_to_string(repository("deploy/roundsman.toml")).unwrap();
        let main_file = shipped.replace("listen = \"127.0.0.1:8787\"", &listen);
        assert_ne!(main_file, shipped);
        let script = format!("echo \"$MAIN\" > {MAIN_FILE}; echo \"$TASKS\" > /etc/roundsman/jobs/tasks.toml");
        Ran::of(self.command(&script).env("MAIN", main_file).env("TASKS", tasks)).exits(0);
    }

    /// Starts the unit's command as systemd would: as its user, with its umask, and able to write only where it may.
    fn start(&mut self) {
        let unit = fs::read_to_string(repository("deploy/roundsman.service")).unwrap();
        let setting = |key: &str| unit.lines().find_map(|line| line.strip_prefix(&format!("{key}="))).unwrap();
        let state_dir = format!("/var/lib/{}", setting("StateDirectory"));
        let sandbox = format!(
            "for path in {state_dir} {writable}; do mount --bind $path $path; done
             for path in /var/lib /etc /usr/local; do mount -o remount,bind,ro $path; done
             umask {umask}
             export STATE_DIRECTORY={state_dir} ROUNDSMAN_CONFIG={MAIN_FILE}
             exec setpriv --reuid {user} --regid {group} --clear-groups --no-new-privs {command}",
            writable = setting("ReadWritePaths").trim_start_matches('-'),
            umask = setting("UMask"),
            user = setting("User"),
            group = setting("Group"),
            command = setting("ExecStart"),
        );
        let log = File::create(self.site.path("service.log")).unwrap();
        let mut command = self.command("exec unshare --mount sh -euc \"$SANDBOX\"");
        self.service = Some(command.env("SANDBOX", sandbox).stdout(Stdio::null()).stderr(log).spawn().unwrap());
        self.wait_for_log("status page at");
    }

    fn wait_for_log(&mut self, words: &str) {
        let service = self.service.as_mut().unwrap();
        wait_until(words, || {
            let log = self.site.read("service.log");
            assert!(service.try_wait().unwrap().is_none(), "the service exited: {log}");
            log.contains(words)
        });
    }

    fn reload(&mut self) {
        signal(self.service.as_ref().unwrap(), Signal::HUP);
        self.wait_for_log("reloaded:");
    }

    fn stop(&mut self) {
        let mut service = self.service.take().unwrap();
        signal(&service, Signal::TERM);
        assert!(service.wait().unwrap().success());
    }

    #[track_caller]
    fn completed_backups(&self) -> usize {
        self.as_root("roundsman runs backup").exits(0).stdout.matches("completed").count()
    }
}

impl Drop for System {
    fn drop(&mut self) {
        for child in self.service.iter_mut().chain([&mut self.namespace]) {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

#[test]
#[ignore = "needs root and systemd-sysusers"]
fn a_member_of_the_group_reports_with_no_variable_and_gets_no_other_secret() {
    let mut system = System::install();
    system.configure("", TASKS);
    system.start();
    assert_eq!(system.as_member("roundsman exec backup -- true").exits(0).stderr, "");
    assert_eq!(system.completed_backups(), 1);

    let outsider = system.as_outsider("roundsman exec backup -- echo ran").exits(0);
    assert_eq!(outsider.stdout, "ran\n");
    assert!(outsider.stderr.contains("usermod -aG roundsman-report"), "{}", outsider.stderr);
    assert_eq!(system.completed_backups(), 1);

    let find_readable = "find /etc/roundsman /var/lib -type f -readable";
    let readable = |ran: Ran| sorted(ran.stdout.lines().map(str::to_owned).collect());
    let contact = "/var/lib/roundsman-report/daemon.json";
    assert_eq!(readable(system.as_member(find_readable)), [contact, "/var/lib/roundsman-report/report-token"]);
    assert_eq!(readable(system.as_outsider(find_readable)), [contact]);
    assert_eq!(system.as_member("find /etc/roundsman /var/lib -writable").stdout, "");
    assert!(system.as_member("roundsman status").exits(2).stderr.contains("use sudo"));

    // A reload changes the token at once, and the address only at the next start.
    system.as_root("echo a-configured-token > /etc/roundsman/token").exits(0);
    system.configure("report_token = '${file:token}'", TASKS);
    system.reload();
    assert_eq!(system.as_member("roundsman exec backup -- true").exits(0).stderr, "");
    system.stop();
    system.start();
    assert_eq!(system.as_member("roundsman exec backup -- true").exits(0).stderr, "");
    assert_eq!(system.completed_backups(), 3);
}

#[test]
#[ignore = "needs root and systemd-sysusers"]
fn while_the_service_is_down_a_contract_holds_for_every_user_and_a_result_waits() {
    let mut system = System::install();
    system.configure("", TASKS);
    system.start();
    let publish = "roundsman exec publish -- echo ran";
    assert_eq!(system.as_outsider(publish).exits(2).stdout, "");
    system.stop();
    assert_eq!(system.as_member(publish).exits(3).stdout, "");
    assert_eq!(system.as_outsider(publish).exits(3).stdout, "");
    assert_eq!(system.as_member("roundsman exec post -- echo ran").exits(3).stdout, "");

    // This backup begins while the service is down, and ends when its input does.
    let line = format!("setpriv --reuid {USER} --regid {USER} --groups roundsman-report roundsman exec backup -- cat");
    let log = File::create(system.site.path("backup.log")).unwrap();
    let mut backup = system.command(&line).stdin(Stdio::piped()).stderr(log).spawn().unwrap();
    wait_until("the backup to begin", || system.site.read("backup.log").contains("all the same"));
    system.start();
    assert!(backup.wait().unwrap().success());
    let status = system.as_root("roundsman status --json").exits(0).json();
    let reported = list(&status["jobs"]).iter().filter(|task| task["last_run"].is_string());
    assert_eq!(reported.map(|task| &task["name"]).collect::<Vec<_>>(), ["tasks.backup"]);
}

#[test]
#[ignore = "needs root and systemd-sysusers"]
fn the_service_keeps_going_on_files_that_it_cannot_read_and_everyone_reaches_it() {
    let mut system = System::install();
    system.configure("", TASKS);
    system.start();
    let accidents = ["chmod 600 jobs/tasks.toml", "chmod 700 jobs", ": > roundsman.toml", "rm -r /etc/roundsman/*"];
    for (earlier_backups, accident) in accidents.into_iter().enumerate() {
        system.stop();
        system.as_root(&format!("cd /etc/roundsman; {accident}")).exits(0);
        system.start();
        system.wait_for_log("starting on the last one that did");
        assert_eq!(system.as_member("roundsman exec backup -- true").exits(0).stderr, "");
        assert_eq!(system.completed_backups(), earlier_backups + 1, "{accident}");
    }
}
