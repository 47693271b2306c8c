//! Which words are a promise, when it is due, and which promises the completion check sends back.

use super::job;
use crate::support::{
    transcript::{Format, Transcript},
    *,
};

/// Returns the promises in answers that were each given on Monday 1 June 2026 at midnight UTC. A promise's
/// `conversation` is its answer.
fn found_in(answers: &[&str]) -> Vec<Value> {
    let site = Site::new(&job("chat.jsonl"));
    let mut lines = String::new();
    for (index, answer) in answers.iter().enumerate() {
        for (role, content) in [("user", "a"), ("assistant", answer)] {
            let line = json!({
                "role": role,
                "content": content,
                "timestamp": "2026-06-01T00:00:00Z",
                "conversation": index.to_string(),
                "agent": format!("agent{index}"),
            });
            lines += &format!("{line}\n");
        }
    }
    site.write("chat.jsonl", lines);
    let with_answer = |finding: &Value| {
        let mut details = finding["details"].clone();
        let index: usize = details["conversation"].as_str().unwrap().parse().unwrap();
        details["conversation"] = answers[index].into();
        details
    };
    site.findings(&["--at", "2026-06-01T08:00:00Z"]).iter().map(with_answer).collect()
}

/// Lists the answers that the scanner reads otherwise than they are labelled.
fn misread<'a>(promises: &[&'a str], others: &[&'a str]) -> Vec<&'a str> {
    let answers = [promises, others].concat();
    let found = found_in(&answers);
    let is_found = |answer: &str| found.iter().any(|details| details["conversation"] == answer);
    answers.into_iter().filter(|answer| is_found(answer) != promises.contains(answer)).collect()
}

#[test]
fn a_promise_has_a_speaker_no_condition_and_is_still_open_when_the_message_ends() {
    let promises = [
        // The message stops where a call belongs.
        "That path is wrong. Let me list the folder:",
        "Let me restart the worker. This may take a minute.",
        "Let me retry the upload. If it fails again, I'll say why.",
        "<final>路径不对。让我更新这个技能的配置：</final>",
        "现在修改配置，然后重新打包：",
        "正在迁移订单表：\n\n## 第二步：建索引",
        // The call is written out as text.
        "Let me read the file first.\n\n<tool_call>\n<function=read>\n</function>\n</tool_call>",
        "让我先看看有没有日志。\n\n[tool_use id=1 name=exec]\n{\"command\": \"ls\"}",
        // It waits for a time or an event, and not for the user.
        "The import is slow and I'll report back when it ends.",
        "I'll translate the 周报 for you tomorrow. Anything else?",
        "报表还在生成，完成后通知你。",
        "Ana is on it. I'll pass on her answer as soon as she replies.",
        "Let me reset the cache. Should be quick.",
    ];
    let others = [
        // Nobody is speaking.
        "## Next steps\n- Adding the index\n- Testing the import",
        "## 后续优化\n1. 明天补充单元测试\n2. 完成后通知你",
        "### 稍后重试",
        // It is a statement.
        "I'm running on the small model right now.",
        "Working fine now.",
        "Working",
        "Working on the handbook — added two chapters.",
        "Let me look at it first.</think>The sum is 204.",
        "我现在运行的是小模型。",
        "我正在使用默认配置。",
        "我今天查了三份合同。",
        "你的话让我想起一件事。",
        "明天还要上班，早点休息。",
        // It depends on the user.
        "Clarify and I'll fix it.",
        "Narrow it down a bit and I'll search again.",
        "Which branch is it on? I'll cherry-pick it.",
        "Once the budget is approved, I'll place the order.",
        "If the totals differ, I'll redo the sheet.",
        "把订单号发我，我马上查。",
        "请告诉我：\n1. 系统\n2. 版本\n3. 日志\n4. 时间\n\n我会逐项排查。",
        "请先在手机上确认登录。我继续导出。",
        "服务重启好了我再试一次。",
        "授权完成后，我马上同步日历。",
        // The message goes on to do it.
        "Let me compare the two.\n\n| a | b |\n| 1 | 2 |",
        "我来对比一下两个版本。\n\n旧版用轮询，新版用推送，所以新版更省电。",
        // The call is only shown.
        "Let me show the format.\n```\n<tool_call>\n```",
    ];
    assert_eq!(misread(&promises, &others), [""; 0]);
}

#[test]
fn the_model_written_messages_are_read_as_before() {
    let cases: Vec<Value> =
        include_str!("messages.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let labelled = |is_promise: bool| -> Vec<&str> {
        cases.iter().filter(|case| case["promise"] == is_promise).map(|case| case["text"].as_str().unwrap()).collect()
    };
    assert_eq!(misread(&labelled(true), &labelled(false)), [""; 0]);
}

#[test]
fn only_a_time_that_is_about_the_promise_makes_it_due() {
    let cases = [
        ("I'll send the 2 marketing emails tomorrow at 9am UTC.", "06-02T09:00"),
        ("I'll report the outcome at 9am PT.", "06-01T16:00"),
        ("Tomorrow at 10:00 UTC, I'll publish the post.", "06-02T10:00"),
        ("It is broken right now, so I'll replace it in 2-3 hours.", "06-01T03:00"),
        ("The export failed at 3am on Friday, so I'll look into it.", "06-02T00:00"),
        ("I'll rename the \"Friday 5pm\" calendar.", "06-02T00:00"),
        ("北京时间明天下午三点二十提醒你。", "06-02T07:20"),
        ("任务周五失败了，我会排查原因。", "06-02T00:00"),
    ];
    let found = found_in(&cases.map(|(answer, _)| answer));
    for (answer, due) in cases {
        let details = found.iter().find(|details| details["conversation"] == answer).expect(answer);
        assert!(details["due"].as_str().unwrap().contains(due), "{details}");
    }
}

#[test]
fn a_habit_is_recorded_and_needs_no_follow_up() {
    let cases = [
        ("From now on I'll use tabs.", true),
        ("以后我会用中文写周报。", true),
        ("From now on I'll remind you before each meeting.", false),
        ("I'll rewrite the parser.", false),
    ];
    let found = found_in(&cases.map(|(answer, _)| answer));
    for (answer, is_habit) in cases {
        let details = found.iter().find(|details| details["conversation"] == answer).expect(answer);
        assert_eq!(details["followed_up_by"] == "habit", is_habit, "{details}");
    }
}

#[test]
fn a_promise_keeps_the_id_that_earlier_versions_stored() {
    let site = Site::new(&job("chat.jsonl"));
    let answer = "Done.\n- **Next:** I'll send the report tomorrow.";
    let line = json!({ "role": "assistant", "content": answer, "timestamp": "2026-06-01T00:00:00Z" });
    site.write("chat.jsonl", format!("{}\n{line}\n", json!({ "role": "user", "content": "a" })));
    assert_eq!(site.findings(&["--at", "2026-06-01T08:00:00Z"])[0]["subject"], "0a790e6b2d0f");
}

#[test]
fn the_completion_check_sends_back_only_a_turn_that_ends_on_a_promise_that_nothing_backs() {
    let site = Site::new("");
    let cases = [
        ("Why is it slow?", "Let me profile the query:", true),
        ("Remind me at 3", "I'll remind you at 3pm.", true),
        ("看看日志", "让我先读日志。\n<tool_call>\n{\"name\": \"read\"}\n</tool_call>", false),
        ("Always use tabs", "Got it, I'll use tabs.", false),
        ("I live in Oslo", "Noted. I'll remember that.", false),
        ("以后用中文", "好的，我会用中文写周报。", false),
        ("Any news?", "The build is still running. I'll let you know when it finishes.", false),
        ("进度呢", "子代理还在跑，完成后通知你。", false),
        ("Is it set?", "Yes, the reminder is set. I'll nudge you on Friday.", false),
        ("Report your progress", "Reviewing the last chapter.", false),
        ("Fix the last chapter", "Reviewing the last chapter.", true),
        ("Good night", "I'll keep exploring.", false),
        ("Make a plan", "I'll add the column first.", false),
        ("Book it", "I'll call them tomorrow. Is there anything else?", false),
    ];
    for (request, answer, is_sent_back) in cases {
        site.write("turn.jsonl", Transcript::new(Format::OpenClaw, "s", 1).user(request).answers(answer).take());
        let report = site.run(&["review", "turn.jsonl", "--json"]).json();
        assert!(report["error"].is_null(), "{report}");
        let has_promise = list(&report["findings"]).iter().any(|finding| finding["rule"] == "promise");
        assert_eq!(has_promise, is_sent_back, "{answer}");
    }
}
