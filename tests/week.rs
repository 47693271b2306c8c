//! A week of on-call on the real daemon, with its clock moved. Every message is listed.

use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};

use crate::support::*;

struct Week<'a> {
    site: &'a Site,
    daemon: Option<Daemon<'a>>,
    hooks: [(&'static str, &'a Hook); 3],
    heard: [usize; 3],
}

/// A time in the week of Monday 2027-10-04, in Shanghai.
fn time(moment: &str) -> DateTime<Utc> {
    let day = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"].iter().position(|day| moment.starts_with(day)).unwrap();
    NaiveDateTime::parse_from_str(&format!("2027-10-{} {}", 4 + day, &moment[4..]), "%F %R").unwrap().and_utc()
        - TimeDelta::hours(8)
}

impl Week<'_> {
    fn set(&self, thing: &str, is_well: bool) {
        self.site.write(thing, if is_well { "up" } else { "down" });
    }

    /// Moves on to a time, lets every job run, and checks what each sink has been told since.
    #[track_caller]
    fn at(&mut self, moment: &str, expected: &[&str]) {
        self.site.set_clock(time(moment));
        let daemon = self.daemon.get_or_insert_with(|| self.site.start());
        let has_run = |job: &Value| {
            job["last_run"].as_str().is_some_and(|last| last.parse::<DateTime<Utc>>().unwrap() >= time(moment))
        };
        wait_until(moment, || list(&daemon.status()["jobs"]).iter().all(has_run));
        let news = || -> Vec<String> {
            let each = self.hooks.iter().zip(self.heard).flat_map(|((name, hook), heard)| {
                lines(&hook.alerts()[heard..], &["level", "subject", "event"])
                    .into_iter()
                    .map(move |alert| format!("{name}: {alert}"))
            });
            each.collect()
        };
        wait_until(moment, || news().len() >= expected.len() && daemon.entry("sinks", "lead")["pending"] == 0);
        assert_eq!(news(), expected, "at {moment}");
        self.heard = self.hooks.map(|(_, hook)| hook.alerts().len());
    }
}

#[test]
#[ignore = "needs libfaketime"]
pub fn a_week_of_on_call() {
    let (pager, lead, mail) = (Hook::new(), Hook::new(), Hook::new());
    let check = |name: &str, keys: &str| {
        format!(
            "[jobs.{name}]\nkind = 'expect'\nprobe = {{ kind = 'file', path = '{name}' }}\nexpect = \"result.text == 'up'\"\n{keys}\n"
        )
    };
    let config = [
        "timezone = 'Asia/Shanghai'\n[calendar]\nholidays = ['2027-10-06']\nworkdays = ['2027-10-09']\n".into(),
        pager.sink("pager") + "levels = ['P1', 'P2']\n",
        lead.sink("lead") + "levels = ['P1']\n",
        mail.sink("mail") + "levels = ['P3']\nhours = ['workdays 09:00-18:00']\n",
        "[defaults]\nschedule = '*/10 * * * *'\n".into(),
        check("db", ""),
        check("api", "depends_on = 'db'"),
        check("backup", "depends_on = 'db'\nlevel = 'P3'"),
        check("site", "fail_runs = 2"),
        check("payments", "escalate = { after = '2h', to = 'P1' }"),
        "[jobs.posts]\nkind = 'content'\nsource = { kind = 'inline', items = ['post'] }\nprobe = { kind = 'file', path = 'post' }\ngone_when = \"result.text == 'down'\"\n".into(),
        "[jobs.writer]\nkind = 'purpose'\nactive = ['workdays 09:00-18:00']\nsource = { kind = 'file', path = 'work.jsonl' }\n".into(),
    ];
    let site = Site::new(&config.concat()).with_movable_clock();
    let mut week =
        Week { site: &site, daemon: None, hooks: [("pager", &pager), ("lead", &lead), ("mail", &mail)], heard: [0; 3] };
    let work = |moment: &str| site.write("work.jsonl", json!({ "at": time(moment).to_rfc3339() }).to_string() + "\n");
    ["db", "api", "backup", "site", "payments", "post"].iter().for_each(|thing| week.set(thing, true));
    work("Mon 09:30");
    week.at("Mon 12:00", &[]);

    // A night outage: one page, and none for what depends on the database.
    ["db", "api", "backup"].iter().for_each(|thing| week.set(thing, false));
    week.at("Tue 02:00", &["pager: P2 db opened"]);
    week.at("Tue 02:30", &[]);
    ["db", "api"].iter().for_each(|thing| week.set(thing, true));
    week.at("Tue 03:00", &["pager: P2 db resolved"]);
    // The backup is still broken, and that can wait for the morning.
    week.at("Tue 08:50", &[]);
    week.at("Tue 09:00", &["mail: P3 backup opened"]);
    week.set("backup", true);
    work("Tue 09:30");
    week.at("Tue 10:00", &["mail: P3 backup resolved"]);

    // A site that never fails twice running is neither a flood nor a secret.
    for (step, minute) in ["13:00", "13:10", "13:20", "13:30", "13:40", "13:50", "14:00"].iter().enumerate() {
        week.set("site", step % 2 == 1);
        week.at(&format!("Tue {minute}"), if step == 4 { &["pager: P2 site flapping"] } else { &[] });
    }
    week.set("site", true);
    ["14:10", "14:20", "14:30", "14:40"].iter().for_each(|minute| week.at(&format!("Tue {minute}"), &[]));
    week.at("Tue 14:50", &["pager: P2 site resolved"]);

    // A holiday: no output is owed.
    week.at("Wed 15:00", &[]);

    // A deletion is acknowledged, and is quiet from then on.
    work("Thu 09:10");
    week.set("post", false);
    week.at("Thu 10:00", &["pager: P2 post opened"]);
    site.run(&["ack", &week.daemon.as_ref().unwrap().incident("post")]).exits(0);
    week.at("Thu 15:00", &[]);

    // Nobody answers this one. The daemon is killed meanwhile, and its clocks go on.
    week.set("payments", false);
    week.at("Thu 20:00", &["pager: P2 payments opened"]);
    week.daemon = None;
    week.at("Thu 21:50", &[]);
    week.at("Thu 22:10", &["pager: P1 payments escalated", "lead: P1 payments escalated"]);
    week.at("Thu 22:50", &["pager: P1 payments reminder", "lead: P1 payments reminder"]);
    week.set("payments", true);
    week.at("Thu 23:00", &["pager: P1 payments resolved", "lead: P1 payments resolved"]);

    // The mail sink dies with an alert for it. The pager hears after ten minutes, and nothing is lost.
    mail.server.stop();
    week.at("Fri 11:10", &[]);
    wait_until("a failed attempt", || week.daemon.as_ref().unwrap().entry("sinks", "mail")["last_error"].is_string());
    week.at("Fri 11:30", &["pager: P2 sink/mail opened"]);
    mail.server.start();
    week.at("Fri 11:40", &["pager: P2 sink/mail resolved", "mail: P3 writer opened"]);

    // Saturday is a make-up workday, and Sunday is not.
    work("Sat 09:10");
    week.at("Sat 10:00", &["mail: P3 writer resolved"]);
    week.at("Sun 23:00", &[]);
    week.daemon.take().unwrap().stop();
    assert_eq!(week.hooks.map(|(_, hook)| hook.alerts().len()), week.heard);
}
