//! The hook and the promise scanner, on large transcripts.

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

pub fn transcripts() {
    let site = Site::new(&format!(
        "{LOG_SINK}[jobs.promises]\nkind = 'promises'\nsource = {{ kind = 'transcripts', path = 'logs' }}"
    ));
    (0..20).for_each(|n| site.write(&format!("logs/{n}.jsonl"), session(&n.to_string(), 50_000_000, false)));
    let (once, more) = (["run", "--once"], session("0", 1_000_000, false));
    println!("  a first scan of 1 GB: {}", cost(&site, &once, 0, || drop(std::fs::remove_dir_all(site.path("state")))));
    println!("  again, with nothing new: {}", cost(&site, &once, 0, || ()));
    println!("  again, with 1 MB more: {}", cost(&site, &once, 0, || site.append("logs/0.jsonl", &more)));
}
