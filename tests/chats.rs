//! The presets for chat services, and the templates in a webhook's URL and headers.

use std::{process::Command, time::Duration};

use crate::{
    ack_links::configure_with_links,
    support::{
        chats::{Chat, DINGTALK_SECRET, Service},
        http::{fetch, try_fetch},
        pages::assert_says,
        servers::Spawned,
        site::TASKS_JOB,
        *,
    },
};

const AWKWARD: &str = "<!channel> <@all> @all *a* & \"b\"\n\\ 中文 🙂";
const LI: &str = "
[people.li]
name = '李 & <co>'
ids = { dingtalk = 'manager42', wecom = '13800001111', slack = 'U024BE7LH', telegram = '5550001' }
";

fn sinks(chats: &[Chat], keys: &str) -> String {
    chats.iter().map(|chat| format!("{}{keys}", chat.sink())).collect()
}

#[test]
fn each_service_takes_one_alert_or_hundreds_and_text_stays_text() {
    for count in [1, 300] {
        let chats = Service::ALL.map(Chat::new);
        let site = Site::new("");
        configure_with_links(&site, &format!("{}{TASKS_JOB}", sinks(&chats, "")));
        let subjects: Vec<String> = (0..count).map(|n| format!("{AWKWARD} {n}")).collect();
        site.tasks(&subjects, &[]);
        assert_eq!(site.run(&["run", "--once", "--json"]).exits(1).json()["unsent"], 0);
        site.tasks(&[] as &[&str], &subjects.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(site.run(&["run", "--once", "--json"]).exits(0).json()["unsent"], 0);

        for chat in &chats {
            let [opened, resolved] = &chat.wait_for(2)[..] else { panic!("not two messages") };
            let text = opened.to_string();
            assert_says(&text, &["[P3] cron: ", "中文 🙂", "/ack/"]);
            assert!(["<!", "<@", "@all"].iter().all(|mention| !text.contains(mention)), "{text}");
            assert_says(&resolved.to_string(), &["resolved"]);
        }
    }
}

#[test]
fn each_service_mentions_in_its_own_way_and_is_told_who_has_the_incident() {
    let chats = Service::ALL.map(Chat::new);
    let site = Site::new(&format!("{LI}{}{TASKS_JOB}", sinks(&chats, "mention = { P3 = ['@li'] }\n")));
    site.tasks(&["backup"], &[]);
    let daemon = site.start();
    let [dingtalk, wecom, slack, telegram] = chats.each_ref().map(|chat| chat.wait_for(1).remove(0));
    assert_eq!(dingtalk["at"], json!({ "isAtAll": false, "atMobiles": [], "atUserIds": ["manager42"] }));
    assert_eq!(wecom["text"]["mentioned_mobile_list"], json!(["13800001111"]));
    assert_says(&slack["blocks"][2].to_string(), &["<@U024BE7LH>", "/incidents/1|Details>"]);
    assert_says(&telegram.to_string(), &["<a href='tg://user?id=5550001'>李 &amp; ＜co&gt;</a>"]);

    site.run(&["ack", &daemon.incident("backup"), "--by", "li"]).exits(0);
    for chat in &chats {
        let acked = chat.wait_for(2)[1].to_string();
        assert_says(&acked, &["acknowledged", "李"]);
        assert!(["manager42", "13800001111", "U024BE7LH", "5550001"].iter().all(|id| !acked.contains(id)), "{acked}");
    }

    // These three allow 20 messages a minute.
    for chat in [&chats[0], &chats[1], &chats[3]] {
        let requests = chat.server.wait_for(2);
        assert!(requests[1].at - requests[0].at >= Duration::from_secs(3));
    }
}

#[test]
fn a_throttled_message_is_sent_again_and_a_refused_one_is_parked_with_the_services_words() {
    let chats = Service::ALL.map(Chat::new);
    for chat in &chats {
        chat.log.lock().unwrap().throttled = 1;
    }
    let wrongly_signed = Chat::new(Service::DingTalk);
    let wrong = wrongly_signed.sink().replace("sinks.dingtalk", "sinks.wrong").replace(DINGTALK_SECRET, "SECother");
    let site = Site::new(&format!("{wrong}{}{TASKS_JOB}", sinks(&chats, "")));
    site.tasks(&["backup"], &[]);
    let daemon = site.start();

    for chat in &chats {
        assert_says(&chat.wait_for(1)[0].to_string(), &["backup"]);
    }
    wait_until("the refusal", || daemon.entry("sinks", "wrong")["parked"] == 1);
    assert_says(&daemon.entry("sinks", "wrong").to_string(), &["sign not match"]);
    assert!(!site.read("stderr.log").contains("0a1b2c3d4e5f"));
}

#[test]
fn a_webhooks_url_and_headers_are_templates_in_which_text_stays_text() {
    let service = Server::new(|_| Reply::new(204, ""));
    let url = service.url("/{{ alert.job }}/{{ alert.subject }}?level={{ alert.level }}");
    let headers = "headers = { X-Subject = '{{ alert.subject }}', X-Runbook = \"{{ alert.runbook or '' }}\" }\n";
    let site = Site::new(&format!("[sinks.hook]\nkind = 'webhook'\nurl = '{url}'\n{headers}{TASKS_JOB}"));
    site.tasks(&["a/b?c#d\r\nX-Injected: 1"], &[]);
    assert_eq!(site.run(&["run", "--once", "--json"]).exits(1).json()["unsent"], 0);

    let request = service.requests().remove(0);
    assert!(request.path.starts_with("/cron/a%2Fb%3Fc%23d") && request.path.ends_with("?level=P3"), "{}", request.path);
    assert!(request.header("x-subject").starts_with("a/b?c#d"));
    assert!(!request.headers.contains_key("x-injected") && !request.headers.contains_key("x-runbook"));

    site.configure("[sinks.hook]\nkind = 'webhook'\nurl = 'https://{{ alert.subject }}/x'\n");
    assert_says(&site.run(&["validate"]).exits(2).stderr, &["only after its host"]);
}

#[test]
#[ignore = "needs ntfy"]
fn the_real_ntfy_takes_its_presets_messages() {
    let (address, home) = (format!("{}:12586", own_address()), tempfile::tempdir().unwrap());
    let mut command = Command::new("ntfy");
    command.args(["serve", "--listen-http", &address]).env("HOME", home.path());
    // This test polls more often than ntfy allows a visitor to.
    command.args(["--visitor-request-limit-burst", "100000"]);
    let _ntfy = Spawned::new(&mut command, home, rustix::process::Signal::KILL);
    wait_until("ntfy", || try_fetch("GET", &format!("http://{address}/v1/health"), &[], "").is_ok());

    for count in [1, 300] {
        let topic = format!("http://{address}/alerts{count}");
        let site = Site::new("");
        let sink = format!("language = 'zh'\n[sinks.phone]\nkind = 'webhook'\npreset = 'ntfy'\nurl = '{topic}'\n");
        configure_with_links(&site, &format!("{sink}{TASKS_JOB}level = 'P1'\n"));
        let subjects: Vec<String> = (0..count).map(|n| format!("{AWKWARD} {n}")).collect();
        site.tasks(&subjects, &[]);
        let _daemon = site.start();
        let published = |count: usize| {
            let body = fetch("GET", &format!("{topic}/json?poll=1"), &[], "").body;
            let messages: Vec<Value> = body.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            (messages.len() >= count).then_some(messages)
        };

        let opened = wait_for("a message", || published(1)).remove(0);
        assert_eq!((&opened["priority"], &opened["attachment"]), (&json!(5), &Value::Null));
        assert_says(opened["title"].as_str().unwrap(), &["[P1] cron: ", if count == 1 { "中文 🙂" } else { "300 项" }]);
        assert_says(opened["message"].as_str().unwrap(), &["& \"b\"", "中文 🙂"]);
        let page = fetch("GET", opened["click"].as_str().unwrap(), &[], "");
        assert_says(&page.body, &["value=\"ack\""]);

        site.tasks(&[] as &[&str], &subjects.iter().map(String::as_str).collect::<Vec<_>>());
        assert_eq!(wait_for("the recovery", || published(2))[1]["priority"], 2);
    }
}
