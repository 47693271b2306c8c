//! The status page in a real browser.

use crate::{
    ack_links::{configure_with_links, link_in},
    contracts::{IS_LISTED, POST, exec, publishing, receipt},
    summaries::{NIGHTLY, live_through_the_nights},
    support::{
        browser::{Browser, PHONE_WIDTH},
        feishu::Feishu,
        pages::assert_says,
        servers::Proxy,
        site::{ADMIN, LOG_SINK, READER, TASKS_JOB},
        *,
    },
    team::PEOPLE,
};

#[test]
#[ignore = "needs Chromium and ChromeDriver"]
fn on_call_signs_in_acknowledges_and_silences_on_a_phone() {
    let subject = format!("<script>document.title='owned'</script>{}", "x".repeat(200));
    let site = Site::new(&format!("{LOG_SINK}{TASKS_JOB}"));
    site.tasks(&[&subject], &["sync"]);
    let (daemon, browser) = (site.start(), Browser::open());
    daemon.settles("cron");
    browser.be_a_phone();
    browser.go(&site.url("/history"));
    browser.on("[name=token]", "value", json!({ "text": format!("{READER}\n") }));
    browser.shows("Sign out");
    for path in ["/history", "/jobs/cron", "/incidents/1", "/"] {
        browser.go(&site.url(path));
        browser.shows("<script>document.title='owned'</script>");
        let facts = "[document.documentElement.scrollWidth, document.scripts.length, performance.getEntriesByType('resource').length, document.querySelectorAll('[value=ack]').length]";
        assert_eq!(browser.eval(facts), json!([PHONE_WIDTH, 0, 0, 0]), "{path}");
    }
    browser.shows("1 incident is open");
    assert!(browser.eval("document.querySelectorAll('.timeline .fail').length").as_u64() >= Some(2));
    let background = |scheme: &str| {
        browser
            .emulate("setEmulatedMedia", json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] }));
        browser.eval("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background("dark"), background("light"));

    browser.tap(".incident .summary");
    browser.shows("log: opened (P3)");
    browser.tap(".controls a");
    browser.on("[name=token]", "value", json!({ "text": format!("{ADMIN}\n") }));
    browser.on("[name=note]", "value", json!({ "text": "我来处理" }));
    browser.tap("[value=ack]");
    browser.shows("我来处理");
    assert_eq!(daemon.status()["incidents"][0]["acked"], true);
    browser.tap("[value=silence]");
    wait_until("the silence", || daemon.status()["silences"][0]["subject"] == *subject);
}

#[test]
#[ignore = "needs Chromium, ChromeDriver and nginx"]
fn one_click_on_a_link_shows_the_status_page_through_a_proxy() {
    let site = Site::new("");
    let proxy = Proxy::nginx("/audit/", &site.url("/"));
    let server = format!("[server]\nlisten = '{}'\npublic_url = '{}'", site.address, proxy.url("/audit/"));
    site.configure(&format!("{LOG_SINK}{TASKS_JOB}{server}"));
    site.tasks(&["backup"], &[]);
    let daemon = site.start();
    daemon.incident("backup");
    let browser = Browser::open();
    browser.go(&site.link());
    browser.shows("1 incident is open");
    assert_eq!(browser.eval("location.href"), proxy.url("/audit/"));
    browser.tap(".incident .summary");
    browser.shows("Who was told");
    browser.tap("[value=ack]");
    browser.shows("acknowledged");
    assert_eq!(browser.eval("location.href"), proxy.url("/audit/incidents/1"));
}

#[test]
#[ignore = "needs Chromium and ChromeDriver"]
fn enter_chooses_no_verb_and_a_retry_that_could_repeat_work_asks_once_more() {
    let site = publishing(&Hook::new(), "once = true", IS_LISTED);
    let daemon = site.start();
    exec(&site, "a", "exit 1").exits(3);
    let run = receipt(&site, &["run"]);
    let browser = Browser::open();
    browser.go(&site.link());
    for path in [format!("/incidents/{}", daemon.incident("a")), format!("/runs/{run}")] {
        browser.go(&site.url(&path));
        // Had Enter sent the form, the rest would be typed into another page, or nowhere.
        browser.on("[name=note]", "value", json!({ "text": "not\n" }));
        browser.on("[name=note]", "value", json!({ "text": " posted" }));
        assert_eq!(browser.eval("document.querySelector('[name=note]').value"), "not posted");
    }
    browser.tap("[value=retry]");
    browser.shows("Do this work again?");
    assert_eq!(daemon.status()["incidents"][0]["acked"], false);
    exec(&site, "a", POST).exits(1);
    assert_eq!(site.read("posts"), "");

    browser.tap("[value=retry]");
    browser.shows("may be tried again: not posted");
    exec(&site, "a", POST).exits(0);
}

#[test]
#[ignore = "needs Chromium and ChromeDriver"]
fn from_a_messages_link_to_an_acknowledged_incident_is_two_taps() {
    for (language, has_it) in [("en", "acknowledged by 李"), ("zh", "李 已确认")] {
        let (feishu, site) = (Feishu::new(), Site::new(""));
        configure_with_links(&site, &format!("language = '{language}'\n{PEOPLE}{}{TASKS_JOB}", feishu.sink()));
        site.tasks(&["first"], &[]);
        let (daemon, browser) = (site.start(), Browser::open());
        browser.be_a_phone();

        // Only on a phone's first use does its owner also say who they are.
        browser.go(&link_in(&feishu.wait_for(1)[0]));
        browser.tap("[value=li]");
        browser.tap("[value=ack]");
        browser.shows(has_it);
        assert_says(&feishu.wait_for(2)[1].to_string(), &["李"]);

        site.tasks(&["first", "second"], &[]);
        browser.go(&link_in(&feishu.wait_for(3)[2]));
        let button_bottom = browser.eval("document.querySelector('[value=ack]').getBoundingClientRect().bottom");
        assert!(button_bottom.as_f64() < Some(600.0), "the button needs scrolling: {button_bottom}");
        browser.tap("[value=ack]");
        browser.shows(has_it);
        assert_eq!(lines(list(&daemon.status()["incidents"]), &["acked_by"]), ["李", "李"]);
    }
}

#[test]
#[ignore = "needs Chromium, ChromeDriver and libfaketime"]
fn every_page_fits_a_phone_in_either_language() {
    for language in ["en", "zh"] {
        let rotation = "[rotations.ops]\npeople = ['li', 'wang']\nstart = '2027-03-01 09:00'\nshift = '7d'\n";
        let config = format!("language = '{language}'\n{PEOPLE}{rotation}{LOG_SINK}{NIGHTLY}");
        let site = Site::new(&config).with_movable_clock();
        let daemon = live_through_the_nights(&site);
        site.configure(&format!("{config}{TASKS_JOB}"));
        site.write(
            "tasks.json",
            json!([{ "id": "x".repeat(120), "last_success": "2027-03-01T00:00:00Z" }]).to_string(),
        );
        daemon.reload();
        let incident = format!("/incidents/{}", daemon.incident(&"x".repeat(120)));
        let browser = Browser::open();
        browser.be_a_phone();

        browser.go(&site.url(&incident));
        browser.on("[name=token]", "value", json!({ "text": format!("{ADMIN}\n") }));
        browser.shows("#");
        assert_eq!(browser.eval("location.pathname"), *incident);
        for path in ["/", "/jobs/tasks.backup", "/jobs/cron", &incident, "/history", "/login", "/nowhere"] {
            browser.go(&site.url(path));
            assert_eq!(browser.eval("document.documentElement.scrollWidth"), PHONE_WIDTH, "{language} {path}");
        }

        // A task's shares and the marks of all its nights are on the first screen.
        browser.go(&site.url("/jobs/tasks.backup"));
        let marks_bottom = browser.eval("document.querySelector('.slots').getBoundingClientRect().bottom");
        assert!(marks_bottom.as_f64() < Some(700.0), "{marks_bottom}");
    }
}
