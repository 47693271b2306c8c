//! The email sink against Postfix, which delivers into folders and relays nowhere.

use std::{
    fs,
    net::{Ipv4Addr, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use rustix::process::Signal;

use crate::support::{
    servers::Spawned,
    site::{Ran, TASKS_JOB},
    *,
};

const SERVICES: &str = "\
cleanup  unix       n - n -   0 cleanup
qmgr     unix       n - n 300 1 qmgr
rewrite  unix       - - n -   - trivial-rewrite
bounce   unix       - - n -   0 bounce
defer    unix       - - n -   0 bounce
virtual  unix       - n n -   - virtual
proxymap unix       - - n -   - proxymap
postlog  unix-dgram n - n -   1 postlogd
";

/// `max_use` makes each connection read the file `access` afresh.
const SETTINGS: &str = "\
compatibility_level = 3.6
queue_directory = $config_directory/queue
data_directory = $config_directory/data
maillog_file = /dev/stdout
myhostname = mail.example.com
mydestination =
alias_maps =
inet_interfaces = loopback-only
inet_protocols = ipv4
default_transport = error
relay_transport = error
max_use = 1
smtpd_peername_lookup = no
smtpd_client_event_limit_exceptions = 127.0.0.0/8
smtpd_recipient_restrictions = check_recipient_access texthash:$config_directory/access
virtual_mailbox_domains = example.com
virtual_mailbox_base = $config_directory/mail
virtual_mailbox_maps = inline:{ good@example.com=good/, other@example.com=other/ }
virtual_uid_maps = static:65534
virtual_gid_maps = static:65534
";

struct Postfix {
    address: Ipv4Addr,
    server: Spawned,
}

impl Postfix {
    fn start(more_settings: &str) -> Postfix {
        let address = own_address();
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name);
        for folder in ["queue", "mail"] {
            fs::create_dir(path(folder)).unwrap();
        }
        fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o755)).unwrap();
        fs::set_permissions(path("mail"), PermissionsExt::from_mode(0o777)).unwrap();
        fs::write(path("access"), "").unwrap();
        for (name, text) in [
            ("main.cf", format!("{SETTINGS}{more_settings}\n")),
            ("master.cf", format!("{address}:12525 inet n - n - - smtpd\n{SERVICES}")),
        ] {
            fs::write(path(name), text).unwrap();
            // Postfix waits until a file has not changed for some seconds.
            fs::File::open(path(name)).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }

        // This makes the queue's folders.
        Ran::of(Command::new("/usr/sbin/postfix").arg("-c").arg(dir.path()).arg("check")).exits(0);
        let mut master = Command::new("/usr/lib/postfix/sbin/master");
        master.args(["-d", "-s", "-c"]).arg(dir.path());
        let server = Spawned::new(&mut master, dir, Signal::TERM);
        wait_until("Postfix to start", || TcpStream::connect((address, 12_525)).is_ok());
        Postfix { address, server }
    }

    /// Returns a sink of both mailboxes, which takes the job's alerts and not roundsman's own.
    fn sink(&self) -> String {
        format!(
            "[sinks.mail]\nkind = 'email'\nhost = '{}'\nport = 12525\ntls = 'none'\nlevels = ['P3']\n\
             from = 'audit@example.com'\nto = ['other@example.com', 'good@example.com']\n",
            self.address
        )
    }

    fn answer_other_with(&self, reply: &str) {
        let dir = self.server.dir.path();
        fs::write(dir.join("draft"), format!("other@example.com {reply}\n")).unwrap();
        fs::File::open(dir.join("draft")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        fs::rename(dir.join("draft"), dir.join("access")).unwrap();
    }

    /// Waits for a mailbox to have this many mails, and returns their subjects in the order in which they were accepted.
    #[track_caller]
    fn subjects(&self, mailbox: &str, count: usize) -> Vec<String> {
        let dir = self.server.dir.path();
        let mut mails = wait_for("mail", || {
            let files = glob::glob(&format!("{}/mail/{mailbox}/new/*", dir.display())).unwrap().flatten();
            let mails: Vec<String> = files.map(|file| fs::read_to_string(file).unwrap()).collect();
            (mails.len() >= count).then_some(mails)
        });

        let word_after = |mail: &str, label: &str| mail.split(label).nth(1).unwrap().lines().next().unwrap().to_owned();
        let log = fs::read_to_string(dir.join("server.log")).unwrap();
        mails.sort_by_key(|mail| log.find(word_after(mail, "with ESMTP id ").trim_end_matches(';')).unwrap());
        mails.iter().map(|mail| word_after(mail, "\nSubject: ")).collect()
    }
}

fn site_with(mail: &str, hook: &Hook) -> Site {
    let site = Site::new(&format!("{mail}{}levels = ['P2']\n{TASKS_JOB}", hook.sink("hook")));
    site.tasks(&["a"], &[]);
    site
}

const BOTH_MAILS: [&str; 2] = ["[P3] cron: a", "[resolved] cron: a"];

#[test]
#[ignore = "needs Postfix and root"]
fn a_refused_recipient_is_reported_and_the_other_gets_each_mail_once() {
    let postfix = Postfix::start("");
    postfix.answer_other_with("554 5.7.1 not wanted");
    let hook = Hook::new();
    let site = site_with(&postfix.sink(), &hook);
    let daemon = site.start();

    let summary = hook.wait_for(1)[0]["summary"].to_string();
    assert!(summary.contains("554") && summary.contains("other@example.com"), "{summary}");
    site.run(&["resend"]).exits(0);
    site.tasks(&[] as &[&str], &["a"]);
    daemon.settles("cron");
    assert_eq!(postfix.subjects("good", 2), BOTH_MAILS);
    assert!(postfix.subjects("other", 0).is_empty());
}

#[test]
#[ignore = "needs Postfix and root"]
fn a_deferred_recipient_gets_each_mail_later_and_holds_up_nobody() {
    let postfix = Postfix::start("");
    postfix.answer_other_with("450 4.2.0 greylisted");
    let hook = Hook::new();
    let site = site_with(&postfix.sink(), &hook);
    let daemon = site.start();
    wait_until("the 450", || daemon.entry("sinks", "mail")["last_error"].to_string().contains("450"));

    site.run(&["resend"]).exits(0);
    drop(daemon);
    let daemon = site.start();
    site.tasks(&[] as &[&str], &["a"]);
    assert_eq!(postfix.subjects("good", 2), BOTH_MAILS);
    assert_eq!(daemon.entry("sinks", "mail")["pending"], 2);

    postfix.answer_other_with("OK");
    site.run(&["resend"]).exits(0);
    daemon.settles("cron");
    assert_eq!(postfix.subjects("other", 2), BOTH_MAILS);
    assert_eq!(postfix.subjects("good", 2), BOTH_MAILS);
    wait_until("the error to clear", || daemon.entry("sinks", "mail")["last_error"].is_null());
    assert!(hook.events().is_empty());
}

#[test]
#[ignore = "needs Postfix and root"]
fn the_default_greeting_is_fully_qualified_and_a_refusal_names_the_key() {
    let postfix = Postfix::start("smtpd_helo_required = yes\nsmtpd_helo_restrictions = reject_non_fqdn_helo_hostname");
    let test_with = |keys: &str| Site::new(&format!("{}{keys}", postfix.sink())).run(&["test-sink", "--json"]);

    test_with("").exits(0);
    test_with("hello = 'audit.example.com'").exits(0);
    let answer = test_with("hello = 'audit'").exits(1).stdout;
    assert!(answer.contains("504") && answer.contains("`hello`"), "{answer}");
    test_with("hello = \"a.b\\r\\nRSET\"").exits(2);
    assert_eq!(postfix.subjects("good", 2).len(), 2);
}
