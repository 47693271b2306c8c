use std::{
    io::{self, BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
};

use crate::support::{servers::Smtp, site::TASKS_JOB, *};

#[test]
#[ignore = "needs aiosmtpd"]
fn every_tls_mode_works_on_any_port() {
    for mode in ["starttls", "implicit", "none"] {
        let smtp = Smtp::start(mode);
        Site::new(&smtp.sink()).run(&["test-sink"]).exits(0);
        let mail = &smtp.wait_for(1)[0];
        assert_eq!(
            (&mail["tls"], &mail["subject"]),
            (&json!(mode != "none"), &json!("[TEST] roundsman: test")),
            "{mode}"
        );
    }
}

#[test]
#[ignore = "needs aiosmtpd"]
fn nothing_is_sent_to_an_unverified_server_or_with_a_wrong_password() {
    let (secure, plain) = (Smtp::start("starttls"), Smtp::start("none"));
    let answer = |sink: String| Site::new(&sink).run(&["test-sink"]).exits(1).stdout;
    assert!(answer(secure.sink().replace("ca_file", "# ca_file")).contains("certificate"));
    let refused = answer(secure.sink().replace("smtp-pa$word", "wrong-password"));
    assert!(refused.contains("535") && !refused.contains("wrong-password"), "{refused}");
    assert!(answer(plain.sink().replace("'none'", "'starttls'")).contains("STARTTLS"));
    assert!(secure.wait_for(0).is_empty() && plain.wait_for(0).is_empty());
}

#[test]
#[ignore = "needs aiosmtpd"]
fn an_incidents_mails_are_one_thread_and_its_text_stays_text() {
    let smtp = Smtp::start("implicit");
    let site = Site::new(&format!("{}{TASKS_JOB}", smtp.sink()));
    let subject = "备份 <b>x</b>\r\nBcc: spy@example.com";
    site.tasks(&[subject], &[]);
    site.run(&["run", "--once"]).exits(1);
    site.tasks(&[] as &[&str], &[subject]);
    site.run(&["run", "--once"]).exits(0);
    let [opened, resolved] = &smtp.wait_for(2)[..] else { panic!("more than two mails") };
    assert_eq!((&resolved["in-reply-to"], &resolved["references"]), (&opened["message-id"], &opened["message-id"]));
    assert!(
        opened["subject"].as_str().unwrap().starts_with("[P3] cron: 备份 <b>x</b>")
            && resolved["subject"].as_str().unwrap().starts_with("[resolved] cron: 备份")
    );
    assert!(opened["bcc"].is_null() && opened["rcpt"] == json!(["oncall@example.com"]));
    assert!(
        opened["plain"].as_str().unwrap().contains("<b>x</b>")
            && opened["html"].as_str().unwrap().contains("&lt;b&gt;x")
    );
}

#[test]
#[ignore = "needs aiosmtpd"]
fn a_451_is_retried_and_a_554_is_parked() {
    let smtp = Smtp::start("starttls");
    let site = Site::new(&format!("{}{TASKS_JOB}", smtp.sink()));
    smtp.refuse(Some("451 try later"));
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    wait_until("the 451", || daemon.entry("sinks", "mail")["last_error"].to_string().contains("451"));
    smtp.refuse(None);
    smtp.wait_for(1);
    smtp.refuse(Some("554 looks like spam"));
    site.tasks(&["a", "b"], &[]);
    wait_until("the 554", || daemon.entry("sinks", "mail")["parked"] == 1);
}

#[test]
#[ignore = "needs aiosmtpd"]
fn one_dead_mailbox_does_not_silence_the_others() {
    let smtp = Smtp::start("none");
    let site = Site::new(&smtp.sink().replace("to = [", "to = ['left@example.com', "));
    assert!(site.run(&["test-sink"]).exits(1).stdout.contains("left@example.com"));
    assert_eq!(smtp.wait_for(1)[0]["rcpt"], json!(["oncall@example.com"]));

    let hook = Hook::new();
    site.configure(&format!(
        "{}{}levels = ['P2']\n{TASKS_JOB}",
        smtp.sink().replace("to = [", "to = ['left@example.com', "),
        hook.sink("hook")
    ));
    site.tasks(&["a"], &[]);
    site.run(&["run", "--once"]).exits(1);
    site.tasks(&[] as &[&str], &["a"]);
    site.run(&["run", "--once"]).exits(0);
    assert_eq!(lines(&smtp.wait_for(3)[1..], &["subject"]), ["[P3] cron: a", "[resolved] cron: a"]);
    assert_eq!(hook.events(), ["sink/mail opened"]);
}

/// How a `FussyServer` treats `bad@example.com`.
#[derive(Clone, Copy, Debug)]
enum Objection {
    AtRecipient(&'static [u8]),
    AtRecipientAndHangsUp(&'static [u8]),
    AfterData(&'static [u8]),
    Silence,
}

/// "535 登录失败" and "554 用户不存在", in GBK.
const GBK_LOGIN_FAILED: &[u8] = b"535 \xb5\xc7\xc2\xbc\xca\xa7\xb0\xdc\r\n";
const GBK_NO_SUCH_USER: &[u8] = b"554 \xd3\xc3\xbb\xa7\xb2\xbb\xb4\xe6\xd4\xda\r\n";

#[derive(Default)]
struct FussyState {
    objection: Option<Objection>,
    is_down: bool,
    /// The recipient of each copy that was accepted.
    delivered: Vec<String>,
}

/// A mail server that objects in ways for which no real one can be configured. It refuses every login.
struct FussyServer {
    address: SocketAddr,
    state: Arc<Mutex<FussyState>>,
}

impl FussyServer {
    fn start(objection: Option<Objection>) -> FussyServer {
        let listener = TcpListener::bind((own_address(), 12_525)).unwrap();
        let state = Arc::new(Mutex::new(FussyState { objection, ..FussyState::default() }));
        let server = FussyServer { address: listener.local_addr().unwrap(), state: state.clone() };
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                std::thread::spawn(move || FussyServer::serve(&stream, &state));
            }
        });
        server
    }

    fn serve(mut stream: &TcpStream, state: &Mutex<FussyState>) -> io::Result<()> {
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
        let mut recipients = Vec::new();
        if state.lock().unwrap().is_down {
            return Ok(());
        }
        stream.write_all(b"220 \xbb\xb6\xd3\xad\r\n")?;
        while let Some(line) = lines.next() {
            let objection = state.lock().unwrap().objection;
            let reply: &[u8] = match (&line[..4], objection.filter(|_| line.contains("bad@"))) {
                ("EHLO", _) => b"250-fussy\r\n250 AUTH PLAIN\r\n",
                ("AUTH", _) => GBK_LOGIN_FAILED,
                ("RCPT", Some(Objection::AtRecipient(reply))) => reply,
                ("RCPT", Some(Objection::AtRecipientAndHangsUp(reply))) => return stream.write_all(reply),
                ("RCPT", Some(Objection::Silence)) => b"",
                ("RCPT", _) => {
                    recipients.push(line.split(['<', '@']).nth(1).unwrap().to_owned());
                    b"250\r\n"
                }
                ("DATA", _) => {
                    stream.write_all(b"354 go on\r\n")?;
                    lines.find(|line| line == ".");
                    match objection {
                        Some(Objection::AfterData(reply)) if recipients.contains(&"bad".into()) => reply,
                        _ => {
                            state.lock().unwrap().delivered.append(&mut recipients);
                            b"250 \xba\xc3\r\n"
                        }
                    }
                }
                _ => b"250 ok\r\n",
            };
            stream.write_all(reply)?;
        }
        Ok(())
    }

    fn sink(&self, to: &str) -> String {
        let host = self.address.ip();
        format!(
            "[sinks.mail]\nkind = 'email'\nhost = '{host}'\nport = 12525\ntls = 'none'\ntimeout = '6s'\nfrom = 'audit@example.com'\nto = {to}\n"
        )
    }

    fn delivered(&self) -> Vec<String> {
        sorted(self.state.lock().unwrap().delivered.clone())
    }
}

/// Runs once while the server objects, and twice after it has stopped. Returns who got the mail.
fn delivered_despite(objection: Objection, to: &str) -> Vec<String> {
    let server = FussyServer::start(Some(objection));
    let site = Site::new(&format!("{}levels = ['P3']\n{TASKS_JOB}", server.sink(to)));
    site.tasks(&["a"], &[]);
    site.run(&["run", "--once"]);
    assert_eq!(server.delivered(), ["good"], "{objection:?}");

    server.state.lock().unwrap().objection = None;
    site.run(&["run", "--once"]);
    site.run(&["run", "--once"]);
    server.delivered()
}

const MAILBOX_FULL: Objection = Objection::AtRecipient(b"452 mailbox full\r\n");
const GOOD_AND_BAD: &str = "['good@example.com', 'bad@example.com']";

#[test]
fn a_deferred_mail_does_not_hide_an_outage_of_the_server() {
    let server = FussyServer::start(Some(MAILBOX_FULL));
    let site = Site::new(&format!("{}{TASKS_JOB}", server.sink(GOOD_AND_BAD)));
    site.tasks(&["a"], &[]);
    let _daemon = site.start();
    wait_until("the first mail", || server.delivered() == ["good"]);

    server.state.lock().unwrap().is_down = true;
    site.tasks(&["a", "b"], &[]);
    let health = || http::fetch("GET", &site.url("/healthz"), &[], "").status;
    wait_until("the daemon to be unhealthy", || health() == 503);
}

#[test]
fn the_alarm_about_the_store_reaches_a_good_recipient_once_and_so_does_its_end() {
    let server = FussyServer::start(Some(MAILBOX_FULL));
    let site = Site::new(&server.sink(GOOD_AND_BAD));
    let daemon = site.start();
    std::fs::rename(site.path("state"), site.path("moved")).unwrap();
    wait_until("the alarm", || server.delivered() == ["good"]);

    server.state.lock().unwrap().objection = None;
    wait_until("the retry", || server.delivered().contains(&"bad".into()));
    assert_eq!(server.delivered(), ["bad", "good"]);

    server.state.lock().unwrap().objection = Some(MAILBOX_FULL);
    std::fs::rename(site.path("moved"), site.path("state")).unwrap();
    wait_until("the end", || server.delivered() == ["bad", "good", "good"]);
    daemon.stop();
}

#[test]
fn a_good_recipient_gets_one_mail_whatever_becomes_of_the_other() {
    let refusals = [
        Objection::AtRecipient(GBK_NO_SUCH_USER),
        Objection::AtRecipientAndHangsUp(b"550 go away\r\n"),
        Objection::AfterData(b"554-one recipient\r\n554 is unwanted\r\n"),
    ];
    let deferrals = [
        Objection::AtRecipient(b"452 mailbox full\r\n"),
        Objection::AtRecipientAndHangsUp(b"421 closing\r\n"),
        Objection::AfterData(b"451 later\r\n"),
        Objection::Silence,
    ];
    std::thread::scope(|scope| {
        for to in ["['good@example.com', 'bad@example.com']", "['bad@example.com', 'good@example.com']"] {
            scope.spawn(move || {
                for objection in refusals {
                    assert_eq!(delivered_despite(objection, to), ["good"], "{objection:?}");
                }
                for objection in deferrals {
                    assert_eq!(delivered_despite(objection, to), ["bad", "good"], "{objection:?}");
                }
            });
        }
    });
}

#[test]
fn a_login_that_is_refused_in_gbk_is_parked_and_reported_by_its_code() {
    let server = FussyServer::start(None);
    let hook = Hook::new();
    let mail = format!("{}username = 'audit'\npassword = 'wrong-password'\n", server.sink("['good@example.com']"));
    let site = Site::new(&format!("{mail}levels = ['P3']\n{}levels = ['P2']\n{TASKS_JOB}", hook.sink("hook")));
    site.tasks(&["a"], &[]);
    let daemon = site.start();

    let alert = &hook.wait_for(1)[0];
    assert_eq!(alert["reason"], "sink_refused");
    assert!(alert["summary"].as_str().unwrap().contains("535 登录失败"), "{alert}");
    assert_eq!(daemon.entry("sinks", "mail")["parked"], 1);
}
