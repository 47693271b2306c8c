use crate::support::{
    feishu::{Feishu, KEYWORD},
    site::TASKS_JOB,
    *,
};

#[test]
fn a_card_is_coloured_signed_and_mentions_only_while_open() {
    let feishu = Feishu::new();
    let site = Site::new(&format!(
        "language = 'zh'\n{}mention = {{ P1 = ['all'], P2 = ['ou_123'] }}\n{TASKS_JOB}level = 'P2'",
        feishu.sink()
    ));
    let subject = "<at id=all></at> 备份";
    site.tasks(&[subject], &[]);
    site.run(&["run", "--once"]).exits(1);
    site.tasks(&[] as &[&str], &[subject]);
    site.run(&["run", "--once"]).exits(0);
    site.run(&["test-sink"]).exits(0);

    let cards = feishu.wait_for(3);
    let headers: Vec<Value> = cards.iter().map(|message| message["card"]["header"].clone()).collect();
    assert_eq!(lines(&headers, &["template"]), ["orange", "green", "blue"]);
    assert!(headers.iter().all(|header| header["title"]["content"].as_str().unwrap().contains(KEYWORD)));
    let texts: Vec<String> = cards.iter().map(Value::to_string).collect();
    assert_eq!(texts.iter().map(|text| text.matches("<at").count()).collect::<Vec<_>>(), [1, 0, 0]);
    assert!(
        texts[0].contains("<at id=ou_123>")
            && texts[0].contains("已有 3 小时 20 分钟没有成功")
            && texts[0].contains(&site.url("/incidents/1"))
    );
    assert!(texts[1].contains("已恢复") && texts[2].contains("测试"));
    assert!(feishu.bot.lock().unwrap().violations.is_empty());
}

#[test]
fn an_error_inside_http_200_is_no_delivery() {
    let feishu = Feishu::new();
    feishu.bot.lock().unwrap().scripted.push_back((200, 19002, "params error, msg_type need"));
    assert!(Site::new(&feishu.sink()).run(&["test-sink"]).exits(1).stdout.contains("19002"));
    assert!(
        Site::new(&feishu.sink().replace("signing-secret", "wrong"))
            .run(&["test-sink"])
            .exits(1)
            .stdout
            .contains("19021")
    );
}

#[test]
fn throttling_is_retried_and_never_parked() {
    let feishu = Feishu::new();
    feishu
        .bot
        .lock()
        .unwrap()
        .scripted
        .extend([(400, 9499, "too many request"), (200, 11232, "frequency limited psm[lark.oapi]")]);
    let site = Site::new(&format!("{}{TASKS_JOB}", feishu.sink()));
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    feishu.wait_for(1);
    daemon.settles("cron");
    let requests = feishu.server.requests();
    assert_eq!((requests.len(), &requests[0].json()["card"]), (3, &requests[2].json()["card"]));
    assert_ne!(requests[0].json()["sign"], requests[2].json()["sign"]);
}

#[test]
fn a_wrong_mention_does_not_cost_the_alert() {
    let feishu = Feishu::new();
    let site = Site::new(&format!("{}mention = {{ P3 = ['ou_nobody'] }}\n{TASKS_JOB}", feishu.sink()));
    site.tasks(&["a"], &[]);
    assert!(site.run(&["run", "--once"]).exits(1).stderr.contains("check `mention`"));
    assert!(feishu.wait_for(1)[0].to_string().contains("a has not succeeded"));
}

#[test]
fn a_missing_keyword_parks_the_alert_until_a_reload_mends_it() {
    let feishu = Feishu::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", feishu.sink().replace(KEYWORD, "other")));
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    wait_until("it to be parked", || daemon.entry("sinks", "oncall")["parked"] == 1);
    site.configure(&format!("{}{TASKS_JOB}", feishu.sink()));
    daemon.reload();
    assert!(feishu.wait_for(1)[0].to_string().contains("a has not succeeded"));
}

#[test]
fn many_jobs_failing_together_stay_within_the_rate() {
    let feishu = Feishu::new();
    let jobs: String =
        (0..200).map(|n| TASKS_JOB.replace("cron", &format!("job{n}")).replace("'1s'", "'1h'")).collect();
    let site = Site::new(&format!("{}{jobs}", feishu.sink()));
    site.tasks(&["a"], &[]);
    let daemon = site.start();
    wait_until("every incident", || list(&daemon.status()["incidents"]).len() == 200);
    daemon.drains();
    assert!(feishu.wait_for(1).len() < 10 && feishu.bot.lock().unwrap().violations.is_empty());
}

#[test]
#[ignore = "needs libfaketime"]
fn an_alert_retried_after_two_hours_is_signed_afresh() {
    let feishu = Feishu::new();
    let site = Site::new(&format!("{}{TASKS_JOB}", feishu.sink())).with_movable_clock();
    site.tasks(&["a"], &[]);
    feishu.server.stop();
    site.run(&["run", "--once"]).exits(1);
    site.set_clock(now() + chrono::TimeDelta::hours(2));
    feishu.bot.lock().unwrap().clock_ahead = 7200;
    feishu.server.start();
    site.run(&["run", "--once"]).exits(1);
    assert_eq!((feishu.wait_for(1).len(), feishu.bot.lock().unwrap().violations.len()), (1, 0));
}

/// Starts a daemon that has one P1 for a bot which gives these answers first.
fn with_answers(answers: &[(u16, i64, &'static str)], check: impl FnOnce(&Feishu, &Daemon<'_>)) {
    let feishu = Feishu::new();
    feishu.bot.lock().unwrap().scripted.extend(answers);
    let site = Site::new(&format!("{}mention = {{ P1 = ['all'] }}\n{TASKS_JOB}level = 'P1'", feishu.sink()));
    site.tasks(&["a"], &[]);
    check(&feishu, &site.start());
}

#[test]
fn a_passing_refusal_costs_neither_the_alert_nor_its_mention() {
    let answers = [
        (400, 9499, "Too Many Requests"),
        (200, 11232, ""),
        (200, 11233, ""),
        (200, 11247, ""),
        (200, 19006, "internal error"),
        (400, 99991400, ""),
        (429, 19001, ""),
        (503, 0, ""),
        (200, 424242, "a code that nobody has seen"),
    ];
    std::thread::scope(|scope| {
        for answer in answers {
            scope.spawn(move || {
                with_answers(&[answer], |feishu, daemon| {
                    assert!(feishu.wait_for(1)[0].to_string().contains("<at id=all>"), "{answer:?}");
                    daemon.drains();
                    assert_eq!(feishu.server.wait_for(2).len(), 2, "{answer:?}");
                });
            });
        }
    });
}

#[test]
fn a_message_that_is_too_large_is_shrunk_and_keeps_its_mention() {
    with_answers(&[(200, 19036, "")], |feishu, _| {
        let text = feishu.wait_for(1)[0]["content"]["text"].clone();
        assert!(text.as_str().unwrap().contains(r#"<at user_id="all">"#), "{text}");
    });
}

#[test]
fn an_unfamiliar_code_is_retried_and_then_tried_without_mentions_and_then_parked() {
    with_answers(&[(200, 424242, "never heard of"); 20], |feishu, daemon| {
        wait_until("it to be parked", || daemon.entry("sinks", "oncall")["parked"] == 1);
        let requests = feishu.server.requests();
        let of_the_alert = requests.iter().filter(|request| request.body.contains("a has not succeeded"));
        let mentions: Vec<bool> = of_the_alert.map(|request| request.body.contains("<at id=all>")).collect();
        assert_eq!(mentions, [true, true, true, true, true, false, true, true, false]);
    });
}

#[test]
fn a_single_run_gets_past_a_group_that_forbids_mentions() {
    let feishu = Feishu::new();
    feishu.bot.lock().unwrap().scripted.extend([(200, 424242, "no @all here"); 2]);
    let site = Site::new(&format!("{}mention = {{ P3 = ['all'] }}\n{TASKS_JOB}", feishu.sink()));
    site.tasks(&["a"], &[]);
    site.run(&["run", "--once"]).exits(1);
    assert!(!feishu.wait_for(1)[0].to_string().contains("<at"));
}
