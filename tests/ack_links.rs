//! Links in alerts that open and acknowledge incidents with no sign-in.

use chrono::TimeDelta;

use crate::{
    support::{
        http::{Fetched, fetch},
        pages::{assert_says, cookies_of, post_form, text_of},
        servers::Database,
        site::TASKS_JOB,
        *,
    },
    team::PEOPLE,
};

/// Configures a site as usual, and turns the links on.
pub fn configure_with_links(site: &Site, config: &str) {
    site.configure(config);
    // `[server]` is the last table.
    site.append("roundsman.toml", "\nack_links = true\n");
}

fn failing(site: Site, hook: &Hook) -> Site {
    configure_with_links(&site, &format!("{PEOPLE}{}{TASKS_JOB}", hook.sink("hook")));
    site.tasks(&["backup", "payroll"], &[]);
    site
}

/// Finds the signed link in a chat message.
pub fn link_in(message: &Value) -> String {
    let link = regex::Regex::new(r"http://[\d.:]+/ack/[\w.-]+").unwrap();
    link.find(&message.to_string()).unwrap().as_str().to_owned()
}

fn link_of(hook: &Hook, subject: &str) -> String {
    let alert = hook.wait_for(2).into_iter().find(|alert| alert["subject"] == subject).unwrap();
    alert["url"].as_str().unwrap().to_owned()
}

fn acknowledged(daemon: &Daemon) -> Vec<String> {
    sorted(lines(list(&daemon.status()["incidents"]), &["subject", "acked_by"]))
}

/// Asserts that a link neither shows nor acknowledges anything, and says why.
#[track_caller]
fn assert_refused(link: &str, status: u16, why: &str) {
    let answers: [Fetched; 2] = [fetch("GET", link, &[], ""), post_form(link, "", &[("verb", "ack"), ("by", "li")])];
    for answer in answers {
        let text = text_of(&answer.body);
        assert_eq!(answer.status, status, "{text}");
        assert!(text.contains(why) && !text.contains("backup") && !text.contains("payroll"), "{text}");
    }
}

#[test]
pub fn a_link_reads_and_acknowledges_its_own_incident_and_does_nothing_else() {
    let hook = Hook::new();
    let site = failing(Site::new(""), &hook);
    let first = site.start();
    let link = link_of(&hook, "backup");
    first.stop();
    let daemon = site.start();

    let page = fetch("GET", &format!("{link}?verb=ack&by=li"), &[], "");
    assert_says(&text_of(&page.body), &["backup has not succeeded", "Acknowledge", "李"]);
    assert!(!page.body.contains("payroll") && !page.body.contains("<script") && !page.body.contains("http-equiv"));
    assert_eq!(cookies_of(&page), "");
    assert_eq!(acknowledged(&daemon), ["backup -", "payroll -"]);

    let done = post_form(&link, "", &[("verb", "dismiss"), ("by", "li"), ("id", &daemon.incident("payroll"))]);
    assert_eq!(acknowledged(&daemon), ["backup 李", "payroll -"]);
    let cookies = cookies_of(&done);
    let with_cookies = |url: &str| fetch("GET", url, &[("cookie", &cookies)], "");
    assert_says(&text_of(&with_cookies(&link).body), &["acknowledged by 李"]);
    assert!(with_cookies(&link_of(&hook, "payroll")).body.contains("value=\"li\" required checked"));
    assert_eq!(with_cookies(&site.url("/incidents/1")).status, 401);
}

#[test]
fn a_link_that_is_altered_or_for_another_incident_shows_nothing_and_says_why() {
    let hook = Hook::new();
    let site = failing(Site::new(""), &hook);
    let daemon = site.start();
    let link = link_of(&hook, "backup");
    let (base, signed) = link.rsplit_once('/').unwrap();
    let [id, expiry, signature] = signed.split('.').collect::<Vec<_>>()[..] else { panic!("{link}") };

    let other = daemon.incident("payroll");
    for altered in [
        format!("{other}.{expiry}.{signature}"),
        format!("1-2.{expiry}.{signature}"),
        format!("{id}.9{expiry}.{signature}"),
        format!("{id}.{expiry}.{}", &signature[..8]),
        format!("{id}.{expiry}."),
        id.to_owned(),
    ] {
        assert_refused(&format!("{base}/{altered}"), 403, "altered");
    }

    site.configure(&format!("{PEOPLE}{}{TASKS_JOB}", hook.sink("hook")));
    daemon.reload();
    assert_refused(&link, 403, "turned off");
    assert_eq!(acknowledged(&daemon), ["backup -", "payroll -"]);
    assert!(!site.read("stderr.log").contains(signature) && !site.read("state/roundsman.db").contains(signature));
}

#[test]
fn a_link_for_several_incidents_takes_none_from_whoever_has_it() {
    let (feishu, site) = (feishu::Feishu::new(), Site::new(""));
    configure_with_links(&site, &format!("{PEOPLE}{}{TASKS_JOB}", feishu.sink()));
    site.tasks(&["backup", "payroll"], &[]);
    let daemon = site.start();
    let link = link_in(&feishu.wait_for(1)[0]);
    assert_says(&fetch("GET", &link, &[], "").body, &["Acknowledge all 2"]);

    site.run(&["ack", &daemon.incident("payroll"), "--by", "wang"]).exits(0);
    post_form(&link, "", &[("by", "li")]);
    assert_eq!(acknowledged(&daemon), ["backup 李", "payroll wang"]);
}

#[test]
fn by_default_an_alerts_link_needs_a_sign_in() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", hook.sink("hook")));
    site.tasks(&["backup", "payroll"], &[]);
    let daemon = site.start();
    assert_eq!(link_of(&hook, "backup"), site.url(&format!("/incidents/{}", daemon.incident("backup"))));
}

#[test]
#[ignore = "needs libfaketime"]
fn a_link_expires_after_a_week() {
    let hook = Hook::new();
    let site = failing(Site::new("").with_movable_clock(), &hook);
    let daemon = site.start();
    let link = link_of(&hook, "backup");
    site.set_clock(now() + TimeDelta::days(7) - TimeDelta::hours(1));
    assert_eq!(fetch("GET", &link, &[], "").status, 200);
    site.set_clock(now() + TimeDelta::days(7));
    assert_refused(&link, 410, "expired");
    assert_eq!(acknowledged(&daemon), ["backup -", "payroll -"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_link_works_on_either_of_two_instances() {
    let (database, hook) = (Database::postgres(), Hook::new());
    let sites = ["a", "b"].map(|node| failing(Site::on(&database.url, "").with_env("ROUNDSMAN_NODE", node), &hook));
    let daemons = sites.each_ref().map(Site::start);

    for (site, subject) in sites.iter().zip(["backup", "payroll"]) {
        let link = link_of(&hook, subject);
        let path = &link[link.find("/ack/").unwrap()..];
        for reader in &sites {
            assert_says(&text_of(&fetch("GET", &reader.url(path), &[], "").body), &[subject]);
        }
        assert_eq!(post_form(&site.url(path), "", &[("by", "wang")]).status, 303);
    }
    for daemon in &daemons {
        assert_eq!(acknowledged(daemon), ["backup wang", "payroll wang"]);
    }
}
