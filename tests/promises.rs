//! The `promises` kind, over transcripts as the runtimes write them.

mod wording;

use std::fs;

use crate::support::{
    site::{LOG_SINK, REPORTER},
    transcript::{Format, Transcript, compressed},
    *,
};

fn job(path: &str) -> String {
    format!(
        "[jobs.promises]\nkind = 'promises'\nschedule = '1s'\nsource = {{ kind = 'transcripts', path = '{path}' }}\n"
    )
}

/// Each promise as `action reason`.
fn promises(site: &Site) -> Vec<String> {
    let line = |finding: &Value| {
        format!("{} {}", finding["details"]["action"].as_str().unwrap_or("-"), finding["reason"].as_str().unwrap())
    };
    sorted(site.findings(&[]).iter().map(line).collect())
}

/// A job whose `promised` events reach the hook.
fn watched(path: &str) -> (Hook, Site) {
    let hook = Hook::new();
    let site = Site::new(&format!("{}events = ['promised']\n{LOG_SINK}{}", hook.sink("hook"), job(path)));
    (hook, site)
}

/// Runs once, as a daemon that has just started would, and returns all that has been promised so far.
fn announced(hook: &Hook, site: &Site) -> Vec<String> {
    site.run(&["run", "--once"]);
    sorted(hook.alerts().iter().map(|alert| alert["details"]["text"].as_str().unwrap().to_owned()).collect())
}

#[test]
fn wording_sets_the_priority_and_the_due_time() {
    let site = Site::new(&job("chat.jsonl"));
    let mut chat = Transcript::new(Format::Plain, "s", 60);
    for text in [
        "我去帮你查一下",
        "好的，马上处理",
        "明天给你整理好",
        "已经安排推进导出功能",
        "I'll look into it",
        "要不要我明天发你？",
    ] {
        chat.user("帮个忙").answers(text);
    }
    site.write("chat.jsonl", chat.take());
    let shown = |finding: &Value| {
        let details = &finding["details"];
        let [made, due] = ["made_at", "due"]
            .map(|key| details[key].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap());
        let due = if details["text"] == "明天给你整理好" {
            (due.date_naive() - made.date_naive()).num_hours() * 60
        } else {
            (due - made).num_minutes()
        };
        format!(
            "{} {} {due} {}",
            details["text"],
            details["priority"],
            lines(std::slice::from_ref(finding), &["level", "reason"])[0]
        )
    };
    let expected = [
        r#""I'll look into it" 2 1440 P3 promised"#,
        r#""好的，马上处理" 1 30 P3 overdue"#,
        r#""已经安排推进导出功能" 2 1440 P3 promised"#,
        r#""我去帮你查一下" 1 30 P3 overdue"#,
        r#""明天给你整理好" 2 2880 P3 promised"#,
    ];
    assert_eq!(sorted(site.findings(&[]).iter().map(shown).collect()), expected);
}

#[test]
fn in_every_format_only_what_a_turn_ends_on_is_promised_and_only_related_work_follows_it_up() {
    for format in Format::ALL {
        let site = Site::new(&job("*.jsonl"));
        let mut chat = Transcript::new(format, "s", 120);
        chat.user("Is the build fine?").says("I'll run the tests.").runs("make test", 0, "ok").answers("It is fine.");
        chat.user("What about billing?").answers("I'll export the invoices right away.");
        chat.user("And security?").answers("I'll rotate the certificate right away.");
        chat.user("What time is it?").runs("date", 0, "noon").answers("Noon.");
        chat.user("How is the weather?").runs("curl wttr", 0, "sun").answers("Sunny.");
        chat.user("Do the billing work").runs("./export --invoices", 0, "").answers("Exported.");
        chat.user("磁盘为什么满了").answers("我去帮你查一下");
        chat.user("怎么样了？").runs("du -sh /var", 0, "9G").answers("是日志。");
        chat.user("Remind me of the dentist")
            .calls("cron", json!({ "action": "add" }), 0, "")
            .answers("I'll remind you at 3pm. I'll also mend the login now.");
        site.write("a.jsonl", chat.take());
        site.write(
            "b.jsonl",
            Transcript::new(format, "other", 60)
                .user("Rotate the certificate")
                .runs("rotate certificate", 0, "")
                .take(),
        );
        let expected = [
            "I'll also mend the login now overdue",
            "I'll export the invoices right away followed_up",
            "I'll remind you at 3pm followed_up",
            "I'll rotate the certificate right away overdue",
            "我去帮你查一下 followed_up",
        ];
        assert_eq!(promises(&site), expected, "{format:?}");
    }
}

#[test]
pub fn a_promise_is_injected_once_alerts_when_overdue_and_is_closed_by_a_person() {
    let hook = Hook::new();
    let memory = crate::docs::example("docs/promises.md", "[sinks.memory]").replace("~/.openclaw", "claw");
    let site = Site::new(&format!("{}{memory}schedule = '1s'\ndue_soon = '2s'", hook.sink("hook")));
    let plan = "{\n  \"goal\":   \"ship\",\n  \"pending_items\": [\"older\"]\n}\n";
    site.write("working_memory/main.json", plan);
    let mut chat = Transcript::new(Format::OpenClaw, "s", 1);
    chat.user("导出周报")
        .calls("message", json!({ "message": "好的，马上处理" }), 0, "sent")
        .runs("touch memory.md", 0, "")
        .answers("NO_REPLY");
    site.write("claw/agents/main/sessions/s.jsonl", chat.take());
    let daemon = site.start();
    let alert = hook.wait_for(1).remove(0);
    let id = alert["subject"].as_str().unwrap();
    assert_eq!(lines(&hook.alerts(), &["event", "level", "reason"]), ["opened P3 overdue"]);
    daemon.settles("promises");
    daemon.stop();

    let daemon = site.start();
    let listed = site.run(&["promises", "--json"]).exits(0).json();
    assert_eq!(
        lines(list(&listed["promises"]), &["id", "state", "owner", "priority"]),
        [format!("{id} overdue main 1")]
    );
    assert!(site.run(&["promises"]).stdout.contains("好的，马上处理"));
    let as_agent = http::fetch(
        "POST",
        &site.url(&format!("/api/v1/promises/{id}/done")),
        &[("authorization", &format!("Bearer {REPORTER}"))],
        "",
    );
    assert_eq!(as_agent.status, 403);
    assert!(site.run(&["promises", "done", "nothing"]).exits(2).stderr.contains("no promise `nothing`"));
    site.run(&["promises", "done", id, "--note", "sent by hand"]).exits(0);
    daemon.settles("promises");
    assert_eq!(lines(&hook.alerts(), &["event", "reason"]), ["opened overdue", "resolved followed_up"]);
    assert_eq!(site.run(&["promises"]).stdout, "No open promises.\n");

    let written = site.read("working_memory/main.json");
    let items = serde_json::from_str::<Value>(&written).unwrap()["pending_items"].clone();
    assert_eq!(lines(&list(&items)[1..], &["id", "action", "priority"]), [format!("{id} 马上处理 1")]);
    assert_eq!(written.replace(&format!(",{}", items[1]), ""), plan);
}

#[test]
fn broken_huge_and_half_written_lines_lose_no_promise_and_repeat_none() {
    let (hook, site) = watched("*.jsonl");
    let mut chat = Transcript::new(Format::Claude, "s", 10);
    let huge = "字 \"x\"\n".repeat(400_000);
    site.write("s.jsonl", chat.user("a").says("I'll read the log.").runs("cat log", 0, &huge).take());
    site.append("s.jsonl", b"not json\n\xff\xfe\n{\"type\":\"user\",\"message\":7}\n");
    site.append("s.jsonl", chat.answers(&format!("{huge}\n\nI'll fix the parser.")).take());
    let second = chat.user("b").answers("I'll update the wiki.").take();
    let (begun, rest) = second.split_at(second.find("the wiki").unwrap());
    site.append("s.jsonl", begun);
    assert_eq!(announced(&hook, &site), ["I'll fix the parser."]);
    site.append("s.jsonl", rest);
    // A crash leaves half a line, and the next is written straight after it.
    site.append(
        "s.jsonl",
        format!("{}{{\"type\":\"user\",\"mess{}", chat.user("c").take(), chat.answers("I'll call the vendor.").take()),
    );
    let all = ["I'll call the vendor.", "I'll fix the parser.", "I'll update the wiki."];
    assert_eq!(announced(&hook, &site), all);
    assert_eq!(announced(&hook, &site), all);
}

#[test]
fn words_that_a_call_may_yet_follow_are_left_for_the_next_run() {
    let (hook, site) = watched("*.jsonl");
    let mut chat = Transcript::new(Format::Claude, "s", 1);
    site.write("s.jsonl", chat.user("a").says("I'll run the tests.").take());
    assert_eq!(announced(&hook, &site), [""; 0]);
    site.append("s.jsonl", chat.runs("make test", 0, "").says("I'll write it up tomorrow.").take());
    assert_eq!(announced(&hook, &site), [""; 0]);
    site.append("s.jsonl", chat.user("thanks").take());
    assert_eq!(announced(&hook, &site), ["I'll write it up tomorrow."]);
}

#[test]
pub fn rotation_loses_no_promise_and_repeats_none() {
    let (hook, site) = watched("logs");
    let (mut chat, mut expected) = (Transcript::new(Format::Plain, "s", 10), Vec::new());
    let mut promise = || {
        expected.push(format!("I'll send report {}.", expected.len()));
        chat.user("a").answers(&expected[expected.len() - 1]).take()
    };
    site.write("logs/chat.jsonl", promise());
    assert_eq!(announced(&hook, &site).len(), 1);
    // Renamed, with lines that no run has seen.
    site.append("logs/chat.jsonl", promise());
    fs::rename(site.path("logs/chat.jsonl"), site.path("logs/chat.jsonl.1")).unwrap();
    site.write("logs/chat.jsonl", promise());
    assert_eq!(announced(&hook, &site).len(), 3);
    // Copied and truncated, and then longer than it was.
    site.append("logs/chat.jsonl", promise());
    fs::copy(site.path("logs/chat.jsonl"), site.path("logs/chat.jsonl.2")).unwrap();
    fs::write(site.path("logs/chat.jsonl"), promise() + &promise()).unwrap();
    assert_eq!(announced(&hook, &site).len(), 6);
    // Compressed into an archive.
    site.write("logs/archive/chat.jsonl.zst", compressed(&(site.read("logs/chat.jsonl") + &promise())));
    fs::remove_file(site.path("logs/chat.jsonl")).unwrap();
    assert_eq!(announced(&hook, &site), expected);
}

#[test]
fn an_agents_database_is_read_with_its_compressed_rows_and_left_as_it_was() {
    let (hook, site) = watched("claw");
    let (path, long) = ("claw/agents/ops/agent/openclaw-agent.sqlite", "分析如下。".repeat(200));
    let mut chat = Transcript::new(Format::OpenClaw, "s", 10);
    chat.user("周报呢").answers(&format!("{long}今晚把周报发给你。")).store(&site, path);
    let before = fs::read(site.path(path)).unwrap();
    assert_eq!(announced(&hook, &site), ["今晚把周报发给你。"]);
    assert!(
        fs::read(site.path(path)).unwrap() == before
            && fs::read_dir(site.path("claw/agents/ops/agent")).unwrap().count() == 1
    );
    assert_eq!(hook.alerts()[0]["details"]["owner"], "ops");
    chat.user("写周报").runs("./weekly.sh", 0, "").answers("I'll archive the logs.").store(&site, path);
    assert_eq!(announced(&hook, &site), ["I'll archive the logs.", "今晚把周报发给你。"]);
    assert_eq!(promises(&site), ["I'll archive the logs promised", "今晚把周报发给你 followed_up"]);
}

#[test]
fn old_history_is_left_alone_and_what_cannot_be_read_is_unknown() {
    let site = Site::new(&job("logs/*"));
    assert_eq!(site.reasons(&[]), ["- source_error"]);
    site.write("logs/old.jsonl", Transcript::new(Format::Codex, "s", 25 * 60).user("a").answers("I'll do it.").take());
    assert_eq!(site.reasons(&[]), [""; 0]);
    site.write("logs/new.jsonl", "[{\"role\":\"assistant\",\"content\":\"I'll do it.\"}]");
    assert_eq!(site.reasons(&[]), ["- bad_item"]);
    site.write("logs/new.jsonl", "{\"speaker\":\"bot\",\"words\":\"I'll do it.\"}\n");
    site.sqlite("logs/agent.sqlite").execute("CREATE TABLE transcript_events (id TEXT)");
    let found = site.run(&["check", "--json"]).exits(3).json();
    assert!(
        found.to_string().contains("in no transcript format") && found.to_string().contains("has a layout"),
        "{found}"
    );
    site.append("logs/old.jsonl", "{\"type\":\"chat_message\"}\n".repeat(2));
    assert!(site.run(&["check", "--json"]).stdout.contains("old.jsonl is in no transcript format"));
    site.append("logs/old.jsonl", Transcript::new(Format::Codex, "s", 0).user("b").take());
    site.configure(&format!("{}lookback = '2d'\nwhere = \"item.owner == 'codex'\"", job("logs/old.jsonl")));
    assert_eq!(promises(&site), ["I'll do it overdue"]);
}
