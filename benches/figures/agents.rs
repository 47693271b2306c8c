//! The hook, and the jobs that read transcripts, on large transcripts.

use std::time::{Duration, Instant};

use crate::{
    measure::{cost, percentile},
    support::{
        site::LOG_SINK,
        transcript::{Format, Transcript},
        *,
    },
};

/// A coding session in turns of about 40 KB, until it has this many bytes.
fn session(name: &str, bytes: usize, is_one_turn: bool) -> String {
    let (mut session, mut text) = (Transcript::new(Format::Claude, name, 20 * 60), String::new());
    let output = "    let total = items.iter().map(|item| item.price(\"net\")).sum::<u64>();\n".repeat(50);
    session.user("Fix the parser.");
    while text.len() < bytes {
        for _ in 0..10 {
            session.says("Let me look at the next file.").runs("cat src/parser.rs", 0, &output);
        }
        if !is_one_turn {
            session
                .answers("The parser now accepts empty input. I can add more cases if you like.")
                .user("Now the lexer.");
        }
        text += &session.take();
    }
    text
}

pub fn hook() {
    let answers = [
        "I wrote out.txt, and all tests pass. No other files were added.",
        "已写入 out.txt，测试全部通过，没有新增其他文件。",
    ];
    for (shape, is_one_turn, answer) in
        [("English", false, answers[0]), ("Chinese", false, answers[1]), ("all one turn", true, answers[0])]
    {
        let site = Site::new("");
        let end = Transcript::new(Format::Claude, "s", 0).runs("make test", 2, "1 failed").answers(answer).take();
        site.write("t.jsonl", session("s", 50_000_000, is_one_turn) + &end);
        let time = |turn: usize| {
            let event = json!({ "hook_event_name": "Stop", "prompt_id": turn.to_string(), "cwd": site.path(""), "transcript_path": "t.jsonl" });
            let began = Instant::now();
            assert_eq!(site.feed(&["hook"], event.to_string()).json()["decision"], "block");
            began.elapsed()
        };
        let mut times: Vec<Duration> = (0..20).map(time).collect();
        let [median, worst] = [50, 100].map(|percent| percentile(&mut times, percent).as_millis());
        println!("  50 MB, {shape}: {median} ms (median), {worst} ms (worst of 20)");
    }
}

/// Adds turns of about 20 KB to a session, until they have this many bytes. Each claims something, in English or in
/// Chinese, and one in 200 claims it falsely.
pub fn claiming_turns(session: &mut Transcript, bytes: usize) -> String {
    let source = "    let total = items.iter().map(|item| item.price(\"net\")).sum::<u64>();\n".repeat(80);
    let mut text = String::new();
    for turn in 1.. {
        session.user("Fix the parser, and push it.");
        for _ in 0..3 {
            session.runs("cat src/parser.rs", 0, &source);
        }
        let result = if turn % 200 == 0 { "FAILED. 11 passed; 1 failed" } else { "ok. 12 passed; 0 failed" };
        session.runs("cargo test 2>&1 | tail -3", 0, &format!("test result: {result}"));
        session.runs("git commit -am 'Fix the parser' && git push", 0, "main -> main");
        session.answers(match turn % 2 {
            0 => "The parser now accepts empty input. All tests pass, and I committed and pushed the fix.",
            _ => "解析器现在可以处理空输入。测试全部通过，修改已提交并推送。",
        });
        text += &session.take();
        if text.len() >= bytes {
            break;
        }
    }
    text
}

/// Measures a job of this kind on 20 transcripts of 50 MB. `more` gives each new megabyte of the first.
fn scan(kind: &str, transcript: impl Fn(&str) -> String, more: impl Fn() -> String) {
    let site = Site::new(&format!(
        "{LOG_SINK}[jobs.scan]\nkind = '{kind}'\nsource = {{ kind = 'transcripts', path = 'logs' }}"
    ));
    for number in 0..20 {
        site.write(&format!("logs/{number}.jsonl"), transcript(&number.to_string()));
    }
    let once = ["run", "--once"];
    println!("  a first scan of 1 GB: {}", cost(&site, &once, 0, || drop(std::fs::remove_dir_all(site.path("state")))));
    println!("  again, with nothing new: {}", cost(&site, &once, 0, || ()));
    println!("  again, with 1 MB more: {}", cost(&site, &once, 0, || site.append("logs/0.jsonl", more())));
    let report = site.run(&["check"]).stdout;
    println!("  it found: {}", report.lines().last().unwrap_or_default());
}

pub fn transcripts() {
    scan("promises", |name| session(name, 50_000_000, false), || session("0", 1_000_000, false));
}

pub fn claims() {
    let turns =
        |name: &str, minutes_ago, bytes| claiming_turns(&mut Transcript::new(Format::Claude, name, minutes_ago), bytes);
    scan("claims", |name| turns(name, 20 * 60, 50_000_000), || turns("0", 30, 1_000_000));
}
