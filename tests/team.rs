//! People, rotations and steps of escalation.

use chrono::{DateTime, Utc};

use crate::support::{
    feishu::Feishu,
    pages::assert_says,
    servers::Smtp,
    site::{LOG_SINK, TASKS_JOB},
    *,
};

pub const PEOPLE: &str = "
[people.li]
name = '李'
feishu = 'ou_li'
email = 'li@example.com'
[people.wang]
feishu = 'ou_wang'
email = 'wang@example.com'
[people.zhao]
feishu = 'ou_zhao'
email = 'zhao@example.com'
";
const WEEKLY: &str = "[rotations.ops]\npeople = ['li', 'wang']\nstart = '2027-03-01 09:00'\nshift = '7d'\n";

fn time(text: &str) -> DateTime<Utc> {
    text.parse().unwrap()
}

fn mentioned(message: &Value) -> Vec<&'static str> {
    let text = message.to_string();
    ["li", "wang", "zhao"].into_iter().filter(|name| text.contains(&format!("<at id=ou_{name}>"))).collect()
}

#[test]
fn oncall_follows_handovers_across_a_clock_change_and_an_override() {
    let overrides = "overrides = [{ who = 'zhao', from = '2027-03-17', until = '2027-03-19' }]\n";
    let site = Site::new(&format!("timezone = 'America/New_York'\n{LOG_SINK}{PEOPLE}{WEEKLY}{overrides}"));
    let duty = |at: &str| {
        let answer = site.run(&["oncall", "--json", "--at", at]).exits(0).json();
        lines(list(&answer["rotations"]), &["person", "until", "next_person"]).remove(0)
    };
    assert_eq!(duty("2027-03-08 08:59"), "li 2027-03-08T14:00:00Z wang");
    // New York's clocks go forward on March 14, and the handover stays at 09:00.
    assert_eq!(duty("2027-03-08 09:00"), "wang 2027-03-15T13:00:00Z li");
    assert_eq!(duty("2027-03-15 09:00"), "li 2027-03-17T04:00:00Z zhao");
    assert_eq!(duty("2027-03-18 12:00"), "zhao 2027-03-19T04:00:00Z li");
    assert_eq!(duty("2027-03-19 00:00"), "li 2027-03-22T13:00:00Z wang");
    assert_says(&site.run(&["oncall", "--at", "2027-03-02"]).exits(0).stdout, &["ops", "李", "2027-03-08 09:00"]);
}

#[test]
fn a_mistake_about_people_is_a_load_error_with_its_file_and_line() {
    let rotation = "[rotations.ops]\nstart = '2027-03-01 09:00'\nshift = '7d'\n";
    let overlap = "people = ['li']\noverrides = [\n{ who = 'wang', from = '2027-03-01', until = '2027-03-05' },\n";
    let mail = "[sinks.mail]\nkind = 'email'\nhost = 'mail.example.com'\nfrom = 'a@example.com'\n";
    let slack = "[sinks.chat]\nkind = 'webhook'\npreset = 'slack'\nurl = 'https://chat.example.com/x'\n";
    let summary = "[summaries.weekly]\nschedule = '0 9 * * 1'\n";
    // Each is what comes before the line at fault, that line, and what the error says.
    let mistakes = [
        (rotation.to_owned(), "people = ['li', 'wnag']", "no person `wnag`"),
        (rotation.to_owned(), "people = []", "nobody would be on duty"),
        (format!("{rotation}{overlap}"), "{ who = 'zhao', from = '2027-03-04', until = '2027-03-06' }]", "overlaps"),
        (mail.to_owned(), "to = ['@opps']", "no person or rotation `opps`"),
        (format!("[people.sun]\n{mail}"), "to = ['@sun']", "give [people.sun] the key `email`"),
        (slack.to_owned(), "mention = { P1 = ['@li'] }", "give [people.li] the key `ids.slack`"),
        (TASKS_JOB.to_owned(), "escalate = [{ after = '5m', notify = ['@sun'] }]", "no person or rotation `sun`"),
        (summary.to_owned(), "sinks = ['lgo']", "`lgo`"),
    ];
    for (before, line, cause) in mistakes {
        let site = Site::new(&format!("{LOG_SINK}{PEOPLE}{before}{line}\n"));
        let number = site.read("roundsman.toml").lines().position(|written| written == line).unwrap() + 1;
        assert_says(&site.run(&["validate"]).exits(2).stderr, &[&format!("roundsman.toml:{number}"), cause]);
    }
}

#[test]
pub fn each_step_adds_its_people_and_an_ack_tells_the_group_and_stops_the_rest() {
    let feishu = Feishu::new();
    let alone = "[rotations.ops]\npeople = ['li']\nstart = '2020-01-01'\nshift = '7d'\n";
    let steps = "escalate = [{ after = '1s', notify = ['@zhao'] }, { after = '1h', to = 'P1' }]\n";
    let sink = format!("{}mention = {{ P3 = ['@ops'] }}\n", feishu.sink());
    let site = Site::new(&format!("{PEOPLE}{alone}{sink}{TASKS_JOB}{steps}"));
    site.tasks(&["backup"], &[]);
    let daemon = site.start();

    let told = wait_for("the step", || feishu.wait_for(1).into_iter().find(|message| mentioned(message).len() > 1));
    assert_eq!(mentioned(&told), ["li", "zhao"]);
    daemon.drains();
    let count = feishu.wait_for(1).len();

    site.run(&["ack", &daemon.incident("backup"), "--by", "li", "--note", "disk is full"]).exits(0);
    let acked = feishu.wait_for(count + 1).remove(count);
    assert_says(&acked.to_string(), &["李", "disk is full"]);
    assert_eq!(mentioned(&acked), [] as [&str; 0]);

    // The second step would be due at once, had nobody acknowledged.
    site.configure(&format!("{PEOPLE}{alone}{sink}{TASKS_JOB}{}", steps.replace("1h", "2s")));
    daemon.reload();
    daemon.runs("cron", 3);
    daemon.drains();
    assert_eq!(feishu.wait_for(1).len(), count + 1);
    assert_eq!(lines(list(&daemon.status()["incidents"]), &["level", "acked_by"]), ["P3 李"]);
}

#[test]
#[ignore = "needs libfaketime and aiosmtpd"]
fn an_incident_that_spans_a_handover_reaches_the_next_person_and_its_end_reaches_both() {
    let smtp = Smtp::start("none");
    let sink = smtp.sink().replace("oncall@example.com", "@ops");
    let site = Site::new(&format!("{PEOPLE}{WEEKLY}{sink}[tasks.backup]\nremind = '2h'\n")).with_movable_clock();
    site.set_clock(time("2027-03-08T08:00:00Z"));
    let _daemon = site.start();
    let recipients =
        |count: usize| sorted(serde_json::from_value(smtp.wait_for(count)[count - 1]["rcpt"].take()).unwrap());

    site.run(&["report", "backup", "--fail"]).exits(0);
    assert_eq!(recipients(1), ["li@example.com"]);
    site.set_clock(time("2027-03-08T10:01:00Z"));
    assert_eq!(recipients(2), ["wang@example.com"]);
    site.run(&["report", "backup", "--ok"]).exits(0);
    assert_eq!(recipients(3), ["li@example.com", "wang@example.com"]);
}

#[test]
fn a_plain_webhook_hears_of_an_ack_only_if_it_asks() {
    let (plain, asking) = (Hook::new(), Hook::new());
    let sinks = format!("{}{}also_events = ['acked']\n", plain.sink("plain"), asking.sink("asking"));
    let site = Site::new(&format!("{sinks}{TASKS_JOB}")).with_env("USER", "sun");
    site.tasks(&["backup"], &[]);
    let daemon = site.start();
    daemon.settles("cron");

    for _ in 0..2 {
        site.run(&["ack", &daemon.incident("backup")]).exits(0);
    }
    daemon.settles("cron");
    assert_eq!(lines(&asking.alerts(), &["event", "by"]), ["opened -", "acked sun"]);
    assert_eq!(plain.events(), ["backup opened"]);
}

#[test]
fn commands_take_a_tasks_own_name_and_a_failure_can_be_dismissed_before_it_comes() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}[tasks.backup]\n", hook.sink("hook")));
    site.tasks(&[] as &[&str], &["retired", "kept"]);
    let daemon = site.start();
    daemon.settles("cron");

    assert_eq!(site.run(&["silence", "backup", "--for", "1h", "--json"]).exits(0).json()["job"], "tasks.backup");
    site.run(&["history", "backup"]).exits(0);

    site.run(&["dismiss", "cron", "retired", "--note", "being removed"]).exits(0);
    site.tasks(&["retired", "kept"], &[]);
    daemon.settles("cron");
    assert_eq!(hook.events(), ["kept opened"]);

    site.write("tasks.json", json!([{ "id": "odd", "last_success": "some day" }]).to_string());
    daemon.settles("cron");
    assert_says(&site.run(&["dismiss", "cron", "odd"]).exits(2).stderr, &["cannot be checked now"]);
}

#[test]
fn a_failed_pings_headline_is_its_error_and_not_the_clients_last_line() {
    for last_line in ["[runitor] exit status 1", "Pinging Healthchecks fail"] {
        let hook = Hook::new();
        let site = Site::new(&format!("{}[tasks.backup]\n", hook.sink("hook")));
        let _daemon = site.start();
        let body = format!("dumping\npg_dump: error: connection refused\n\n{last_line}\n");
        http::fetch("POST", &site.url(&format!("/ping/{}/backup/fail", site::REPORTER)), &[], &body);
        let summary = lines(&hook.wait_for(1), &["summary"]).remove(0);
        assert!(summary.ends_with("pg_dump: error: connection refused"), "{summary}");
    }
}
