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
