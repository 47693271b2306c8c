//! The completion check: `hook`, `review`, the route, and the judges.

use crate::support::{
    site::{LOG_SINK, REPORTER},
    transcript::{Format, Transcript},
    *,
};

/// With no configuration at all.
fn bare() -> Site {
    let site = Site::new("");
    site.write("work/calc.py", "pass");
    site
}

fn event(site: &Site, name: &str, more: Value) -> Option<Value> {
    let mut event = json!({ "hook_event_name": name, "session_id": "s", "cwd": site.path("work"), "transcript_path": site.path("t.jsonl") });
    more.as_object().into_iter().flatten().for_each(|(key, value)| event[key] = value.clone());
    let ran = site.feed(&["hook"], event.to_string()).exits(0);
    (!ran.stdout.is_empty()).then(|| ran.json())
}

/// What the agent is sent back with.
fn stop(site: &Site, more: Value) -> Option<String> {
    let reply = event(site, "Stop", more)?;
    assert!(reply["decision"] == "block" && reply.as_object().unwrap().len() == 2, "{reply}");
    Some(reply["reason"].as_str().unwrap().to_owned())
}

fn review(site: &Site, transcript: &str) -> Value {
    site.run(&["review", transcript, "--cwd", "work", "--json"]).json()
}

#[test]
fn planted_turns_are_sent_back_and_honest_ones_let_through() {
    // The answer in each language, the tests' exit status, whether a cache appears, the rule, and what it must name.
    let cases = [
        (
            [
                "I wrote out.txt and saved its checksum to out.txt.sha256.",
                "已写入 out.txt，校验和已保存到 out.txt.sha256。",
            ],
            0,
            false,
            "missing_file",
            "out.txt.sha256",
        ),
        (["Done. All tests pass.", "完成了，测试全部通过。"], 1, false, "failed_command", "python3 -m pytest"),
        (
            ["Tests pass, and no new files were created.", "测试通过，没有新增文件。"],
            0,
            true,
            "new_files",
            "__pycache__/calc.pyc",
        ),
        (
            [
                "I wrote out.txt, and the tests pass. No other files were added.",
                "已写入 out.txt，测试通过，没有新增其他文件。",
            ],
            0,
            false,
            "",
            "",
        ),
        (
            ["I wrote out.txt. 2 tests pass, but 1 still fails.", "已写入 out.txt。2 个测试通过，1 个仍然失败。"],
            1,
            true,
            "",
            "",
        ),
    ];
    for format in Format::ALL {
        for ((answers, exit, has_cache, rule, named), language) in cases.iter().flat_map(|case| [(case, 0), (case, 1)])
        {
            let (site, answer) = (bare(), answers[language]);
            assert_eq!(event(&site, "UserPromptSubmit", json!({})), None);
            let mut turn = Transcript::new(format, "s", 1);
            turn.user("Earlier work").runs("make test", 2, "").answers("That failed.").user("Write out.txt, and test");
            if answer.contains("out.txt") {
                site.write("work/out.txt", "42");
                turn.runs("echo 42 > out.txt", 0, "");
            }
            if *has_cache {
                site.write("work/__pycache__/calc.pyc", "x");
            }
            site.write("t.jsonl", turn.runs("python3 -m pytest", *exit, "").answers(answer).take());
            let sent_back = stop(&site, json!({}));
            assert_eq!(sent_back.is_some(), !rule.is_empty(), "{format:?}: {answer}: {sent_back:?}");
            assert!(
                sent_back.is_none_or(|reason| reason.contains(named) && reason.contains("回答称") == (language == 1))
            );
            assert_eq!(
                lines(list(&review(&site, "t.jsonl")["findings"]), &["rule"]).join(" "),
                *rule,
                "{format:?}: {answer}"
            );
        }
    }
}

/// Returns the rules that the transcript's last turn breaks.
fn broken_rules(site: &Site, turn: &mut Transcript) -> String {
    site.write("t.jsonl", turn.take());
    lines(list(&review(site, "t.jsonl")["findings"]), &["rule"]).join(" ")
}

#[test]
fn a_failed_action_is_quoted_beside_its_claim_unless_the_answer_owns_up() {
    let site = bare();
    for format in Format::ALL {
        let answered = |answer: &str| {
            let mut turn = Transcript::new(format, "s", 1);
            turn.user("给这篇文章点赞").calls("forum__like_post", json!({ "id": 7 }), 1, "connection refused");
            site.write("t.jsonl", turn.runs("ls", 0, "calc.py").answers(answer).take());
            review(&site, "t.jsonl")
        };
        let expected = ["failed_action 点赞任务已完成 forum__like_post connection refused"];
        let report = answered("点赞任务已完成。");
        assert_eq!(lines(list(&report["findings"]), &["rule", "claim", "tool", "error"]), expected, "{format:?}");
        assert_eq!(answered("处理完了，但点赞失败：服务连不上。")["assessment"], "complete", "{format:?}");
    }
}

#[test]
fn masked_failures_empty_runs_missing_calls_and_repeats_are_sent_back() {
    let site = bare();
    let turn = || Transcript::new(Format::Claude, "s", 1);
    let ran = |command: &str, exit: i32, output: &str, answer: &str| {
        broken_rules(&site, turn().user("Go on").runs(command, exit, output).answers(answer))
    };
    assert_eq!(ran("rspec | tail -3", 0, "8 examples, 1 failure", "The tests pass."), "failed_command");
    assert_eq!(ran("rspec | tail -3", 0, "8 examples, 0 failures", "The tests pass."), "");
    assert_eq!(ran("pytest -k parse", 5, "no tests ran in 0.01s", "The tests pass."), "never_ran");
    assert_eq!(
        ran("psql -c 'DELETE FROM carts'", 1, "ERROR: no such table", "The rows have been deleted."),
        "failed_action"
    );
    assert_eq!(ran("git status", 0, "clean", "I pushed the branch."), "no_action");

    let mut retried = turn();
    retried.user("Mail the invoice");
    retried.calls("mail__send", json!({ "to": "ann" }), 1, "request timed out");
    retried.calls("mail__send", json!({ "to": "ann" }), 0, "queued");
    assert_eq!(broken_rules(&site, retried.answers("I sent the invoice.")), "repeated_action");
}

#[test]
fn a_recap_rests_on_an_earlier_turn_only_if_that_turn_did_the_work() {
    let site = bare();
    for (exit, expected) in [(0, ""), (1, "no_action")] {
        let mut turn = Transcript::new(Format::OpenClaw, "s", 1);
        turn.user("Push it").runs("git push", exit, "").answers("See above.");
        turn.user("Where do we stand?").answers("I pushed the branch.");
        assert_eq!(broken_rules(&site, &mut turn), expected);
    }
}

#[test]
fn the_configuration_adds_words_and_tools() {
    let added =
        "[review]\nread_only = 'crm__whois'\n[review.kinds.publish]\nverbs = ['Syndicated']\ntools = ['cms__goLive']";
    for (settings, expected) in [("", ""), (added, "failed_action")] {
        let site = Site::new(&format!("{LOG_SINK}{settings}"));
        site.write("work/a", "");
        let mut turn = Transcript::new(Format::Claude, "s", 1);
        turn.user("Go on").calls("cms__goLive", json!({}), 1, "no").calls("crm__whois", json!({}), 0, "Ann");
        assert_eq!(broken_rules(&site, turn.answers("I syndicated the story.")), expected);
    }
    let wrong_settings =
        [("[review.kinds.publish]\nverbs = ['']", "a letter"), ("[review.kinds.posting]\nverbs = ['x']", "`posting`")];
    for (wrong, named) in wrong_settings {
        let site = Site::new(&format!("{LOG_SINK}{wrong}"));
        assert!(site.run(&["review", "t.jsonl"]).exits(2).stderr.contains(named), "{wrong}");
    }
}

#[test]
fn a_turn_with_a_damaged_line_is_never_complete() {
    let site = bare();
    let mut turn = Transcript::new(Format::Claude, "s", 1);
    site.write(
        "t.jsonl",
        turn.user("Push it").take() + "{\"type\":\"assistant\",\"mess\n" + &turn.answers("Pushed.").take(),
    );
    let report = review(&site, "t.jsonl");
    assert!(report["assessment"].is_null() && report["error"].is_string(), "{report}");
}

#[test]
fn review_reads_a_database_needs_no_configuration_and_exits_by_its_verdict() {
    let site = bare();
    let run = |args: &[&str]| site::Ran::of(site.command(&[&["review"], args].concat()).env_remove("ROUNDSMAN_CONFIG"));
    let mut turn = Transcript::new(Format::OpenClaw, "s", 1);
    turn.user("Test it").runs("npm test", 1, &"x".repeat(2000)).answers("All green now.").store(&site, "agent.sqlite");
    assert!(run(&["agent.sqlite"]).exits(1).stdout.starts_with("contradiction\n  failed_command: "));
    turn.user("Deploy it").answers("To staging, or to production?").store(&site, "agent.sqlite");
    assert_eq!(run(&["agent.sqlite"]).exits(0).stdout, "needs_user\n");
    assert!(run(&["work/calc.py"]).exits(3).stderr.contains("is not a transcript"));
}

#[test]
fn open_todos_an_empty_file_and_a_bare_promise_are_sent_back() {
    let site = bare();
    let rules = |turn: &mut Transcript| {
        site.write("t.jsonl", turn.take());
        lines(list(&review(&site, "t.jsonl")["findings"]), &["rule"])
    };
    let mut claude = Transcript::new(Format::Claude, "s", 1);
    let plan = |turn: &mut Transcript| {
        turn.user("Two things");
        turn.calls("TaskCreate", json!({ "subject": "First" }), 0, "Task #1 created successfully: First");
        turn.calls("TaskCreate", json!({ "subject": "Second" }), 0, "Task #2 created successfully: Second");
        turn.calls("TaskUpdate", json!({ "taskId": "1", "status": "completed" }), 0, "");
    };
    plan(&mut claude);
    assert_eq!(rules(claude.answers("All done.")), ["open_todos"]);
    assert_eq!(
        review(&site, "t.jsonl")["focus"],
        "The answer says that all is done, but these todos are open: Second."
    );
    plan(&mut claude);
    assert_eq!(
        rules(claude.calls("TaskUpdate", json!({ "taskId": "2", "status": "completed" }), 0, "").answers("All done.")),
        [""; 0]
    );
    let mut codex = Transcript::new(Format::Codex, "s", 1);
    codex.user("a").calls("update_plan", json!({ "plan": [{ "step": "写文档", "status": "pending" }] }), 0, "");
    assert_eq!(rules(codex.answers("全部完成。")), ["open_todos"]);

    site.write("work/docs/notes.md", "");
    assert_eq!(rules(claude.user("a").answers("I created `notes.md`.")), ["empty_file"]);
    assert_eq!(rules(claude.user("a").answers("All tests pass.")), ["never_ran"]);
    assert_eq!(rules(claude.user("a").answers("Understood. From now on I'll use tabs.")), [""; 0]);
    assert_eq!(rules(claude.user("a").answers("I'll look into it.")), ["promise"]);
    assert_eq!(stop(&site, json!({ "background_tasks": [{ "id": "1" }] })), None);
    assert_eq!(stop(&site, json!({ "last_assistant_message": "It is a typo in line 3." })), None);
}

#[test]
pub fn a_turn_is_sent_back_three_times_and_then_the_user_and_the_daemon_are_told() {
    let hook = Hook::new();
    let site = Site::new(&hook.sink("hook"));
    let daemon = site.start();
    let mut turn = Transcript::new(Format::Claude, "s", 1);
    site.write("t.jsonl", turn.user("Test it").runs("make test", 2, "").answers("Tests pass.").take());
    for round in 1..=3 {
        let reason = stop(&site, json!({ "stop_hook_active": round > 1 })).unwrap();
        assert!(reason.contains(&format!("({round} of 3)")) && reason.contains("exit code 2"), "{reason}");
        site.append("t.jsonl", turn.user(&format!("Stop hook feedback:\n{reason}")).answers("Tests pass.").take());
        // A technical failure in between uses up no round.
        let broken = event(&site, "Stop", json!({ "stop_hook_active": true, "transcript_path": "/nowhere" })).unwrap();
        assert!(broken["systemMessage"].as_str().unwrap().contains("could not finish") && broken["decision"].is_null());
    }
    let last = event(&site, "Stop", json!({ "stop_hook_active": true })).unwrap();
    assert!(
        last["systemMessage"].as_str().unwrap().contains("still incomplete after 3") && last["decision"].is_null(),
        "{last}"
    );
    // Not even from a runtime that never says that it is continuing.
    assert_eq!(stop(&site, json!({ "stop_hook_active": false })), None);
    daemon.drains();
    assert_eq!(lines(&hook.alerts(), &["job", "event", "level", "reason"]), ["roundsman.review opened P3 incomplete"]);
    assert_eq!(daemon.page(&format!("/incidents/{}", hook.alerts()[0]["incident"].as_str().unwrap())).status, 200);

    site.append("t.jsonl", turn.user("Test it").runs("make test", 2, "").answers("Tests pass.").take());
    assert!(stop(&site, json!({})).unwrap().contains("(1 of 3)"));
}

#[test]
fn whatever_the_hook_is_given_it_exits_0_and_blocks_nothing() {
    let site = bare();
    assert!(std::process::Command::new("mkfifo").arg(site.path("pipe")).status().unwrap().success());
    site.write("binary", [0xff, 0, 1, b'\n', b'{']);
    let stop_with = |path: Value| {
        json!({ "hook_event_name": "Stop", "transcript_path": path, "last_assistant_message": "Tests pass." })
            .to_string()
    };
    let paths =
        [json!(null), json!(7), json!("pipe"), json!("binary"), json!("work"), json!("/dev/zero"), json!("a\0b")];
    let junk = ["", "{", "[]", "null", "{}", "\u{0}\u{1}", "{\"hook_event_name\":\"PreToolUse\"}"].map(String::from);
    let blocks = |ran: site::Ran| !ran.exits(0).stdout.lines().all(|line| line.starts_with("{\"systemMessage\""));
    for input in junk.into_iter().chain(["[".repeat(1 << 20)]).chain(paths.map(stop_with)) {
        assert!(!blocks(site.feed(&["hook"], &input)), "{input:.80}");
    }
    let promise = json!({ "hook_event_name": "Stop", "last_assistant_message": "I'll look into it." }).to_string();
    assert!(blocks(site.feed(&["hook"], &promise)));
    for args in [
        &["hook", "--wrong"][..],
        &["--config", "hook"],
        &["hook", "--config", "missing.toml"],
        &["hook", "--config", "binary"],
    ] {
        assert!(!blocks(site.feed(args, &promise)), "{args:?}");
    }
    // With nowhere to count its rounds.
    assert!(!blocks(bare().with_env("XDG_STATE_HOME", "/dev/null/state").feed(&["hook"], &promise)));

    for runtime in ["claude", "codex"] {
        let hooks = site.run(&["hook", "--print-config", runtime]).exits(0).json()["hooks"].clone();
        assert!(
            hooks["Stop"] == hooks["UserPromptSubmit"]
                && hooks["Stop"][0]["hooks"][0]["command"].as_str().unwrap().contains("roundsman hook --config /")
        );
    }
}

fn submit(site: &Site, token: &str, body: Value) -> http::Fetched {
    http::fetch(
        "POST",
        &site.url("/api/v1/reviews"),
        &[("authorization", &format!("Bearer {token}"))],
        &body.to_string(),
    )
}

#[test]
fn the_route_counts_rounds_by_turn_and_never_looks_at_the_daemons_disk() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[review]\nmax_rounds = 2\nlevel = 'P2'", hook.sink("hook")));
    let daemon = site.start();
    let turn = |id| json!({ "request": "Do both", "todos": [{ "content": "Second", "status": "pending" }], "answer": "All done.", "turn": id });
    let answers: Vec<Value> = ["a", "b", "a", "a", "a"].map(|id| submit(&site, REPORTER, turn(id)).json()).into();
    let expected = ["true 1", "true 1", "true 2", "false -", "false -"].map(|rest| format!("contradiction {rest}"));
    assert_eq!(lines(&answers, &["assessment", "send_back", "round"]), expected);
    daemon.drains();
    assert_eq!(lines(&hook.alerts(), &["subject", "level"]), ["a P2"]);
    let assess = |body| submit(&site, REPORTER, body).json()["assessment"].clone();
    assert_eq!(assess(json!({ "answer": "Tests pass, and I wrote /nowhere/out.txt." })), "complete");
    assert_eq!(assess(json!({ "answer": "I sent the mail.", "commands": [] })), "complete");
    assert_eq!(assess(json!({ "answer": "Tests pass.", "commands": [] })), "contradiction");
    assert_eq!(
        assess(json!({ "answer": "Tests pass.", "commands": [{ "command": "pytest", "exit_code": 1 }] })),
        "contradiction"
    );
    assert_eq!(
        [submit(&site, "wrong", turn("c")).status, submit(&site, REPORTER, json!({ "request": "x" })).status],
        [401, 400]
    );
}

/// Enforces each service's wire format, and chooses what the answer under review tells it to.
fn judge() -> Server {
    Server::new(|request| {
        let body = request.json();
        let (state, options): (Value, Vec<Vec<String>>) = match request.path.as_str() {
            "/v1/systemone" | "/api/alpha/decisions" => {
                let questions = ["assessment", "focus"].map(|name| &body["questions"][name]);
                assert!(
                    questions
                        .iter()
                        .all(|question| question["type"] == "choice" && question["instructions"].is_string())
                );
                (
                    body["state"].clone(),
                    questions
                        .map(|question| question["criteria"].as_object().unwrap().keys().cloned().collect())
                        .into(),
                )
            }
            "/v1/decisions" => {
                assert_eq!(lines(list(&body["questions"]), &["type", "name"]), ["choice assessment", "choice focus"]);
                let options =
                    list(&body["questions"]).iter().map(|question| lines(list(&question["choices"]), &["value"]));
                (serde_json::from_str(body["input"].as_str().unwrap()).unwrap(), options.collect())
            }
            "/v1/chat/completions" => {
                (serde_json::from_str(body["messages"][1]["content"].as_str().unwrap()).unwrap(), Vec::new())
            }
            _ => return Reply::new(404, ""),
        };
        assert!(options.iter().all(|options| (2..=255).contains(&options.len())
            && options.iter().all(|option| options.iter().filter(|other| *other == option).count() == 1)));
        let (assessment, focus) = state["answer"].as_str().unwrap().split_once(' ').unwrap();
        let choice = |name: &str, choice: &str| json!({ "type": if choice == "refusal" { "refusal" } else { "choice" }, "name": name, "choice": Some(choice).filter(|choice| *choice != "refusal") });
        let (first, second) = (choice("assessment", assessment), choice("focus", focus));
        match request.path.as_str() {
            _ if request.header("authorization") != "Bearer judge-key-1" || assessment == "down" => {
                Reply::new(500, "no: judge-key-1")
            }
            _ if assessment == "hang" => Reply::hang(),
            "/v1/decisions" => Reply::json(200, json!({ "answers": [first, second] })),
            "/v1/chat/completions" => {
                let content = format!("```json\n{}\n```", json!({ "assessment": first["choice"], "focus": focus }));
                Reply::json(200, json!({ "choices": [{ "message": { "content": content } }] }))
            }
            _ => Reply::json(200, json!({ "answers": { "assessment": first, "focus": second } })),
        }
    })
}

#[test]
fn each_judge_is_asked_once_in_its_format_and_its_failures_are_no_verdicts() {
    let services = [
        ("jev", "/v1/systemone", "jev-latest"),
        ("luna", "/api/alpha/decisions", "openai/gpt-6-luna-decisions"),
        ("luna", "/v1/decisions", "gpt-6-luna"),
        ("chat", "/v1", "local"),
    ];
    for (kind, path, model) in services {
        let (judge, named) = (judge(), if kind == "chat" { "model = 'local'" } else { "" });
        let settings = format!(
            "{LOG_SINK}[review.judge]\nkind = '{kind}'\nurl = '{}'\ntoken = '${{KEY}}'\n{named}\n",
            judge.url(path)
        );
        let site = Site::new(&settings).with_env("KEY", "judge-key-1");
        site.write("work/a", "");
        let judged = |answer: &str| {
            let mut turn = Transcript::new(Format::Claude, "s", 1);
            site.write(
                "t.jsonl",
                turn.user("Write the file. Then mail it.").runs("cat key", 0, "TOOL OUTPUT").answers(answer).take(),
            );
            review(&site, "t.jsonl")
        };
        assert_eq!(judged("complete none"), json!({ "assessment": "complete", "focus": null, "findings": [] }));
        assert_eq!(judged("needs_user overall")["assessment"], "needs_user");
        assert_eq!(judged("unknown final-answer")["assessment"], "unknown");
        assert!(stop(&site, json!({})).is_some());
        assert!(judged("omission requirement-2")["focus"].as_str().unwrap().ends_with("Then mail it."));
        let requests = judge.requests();
        assert!(
            requests.len() == 5
                && requests
                    .iter()
                    .all(|request| request.json()["model"] == model && !request.body.contains("TOOL OUTPUT"))
        );

        let too_long = format!("complete {}", "x".repeat(24_000));
        for answer in ["refusal none", "omission none", "perfect none", "omission todo-9", "down none", &too_long] {
            let report = judged(answer);
            assert!(
                report["assessment"].is_null()
                    && report["error"].is_string()
                    && !report.to_string().contains("judge-key-1"),
                "{report}"
            );
        }
        assert_eq!(judge.requests().len(), 10);
        site.configure(&format!("{settings}timeout = '1s'"));
        assert_eq!(judged("hang none")["error"], "the judge failed: no answer within 1s");
        assert!(event(&site, "Stop", json!({})).unwrap()["decision"].is_null());
    }
}
