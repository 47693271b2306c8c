//! Reads the program's source, and fails for a message, a code or a label that has no Chinese.

use super::*;

/// The files whose sentences reach no alert and no page: they are for a terminal, an agent, a model or a program, or
/// they are words that are searched for.
const NOT_SHOWN: [&str; 30] = [
    "agents/claims/calls.rs",
    "agents/promises/due.rs",
    "agents/promises/time_words.rs",
    "agents/prose.rs",
    "agents/review/file_claims.rs",
    "agents/review/judge/",
    "agents/transcripts/call_list.rs",
    "agents/transcripts/failures.rs",
    "agents/transcripts/results.rs",
    "agents/transcripts/topic.rs",
    "api/",
    "cli/",
    "simulation/",
    "config/test_file.rs",
    "engine/audit/given.rs",
    "config/load/recovery.rs",
    "config/saved.rs",
    "formats/error_body.rs",
    "guard/",
    "server/access.rs",
    "server/metrics.rs",
    "server/pings.rs",
    "server/review_api.rs",
    "server/summary_api.rs",
    "server/task_api.rs",
    "sinks/feishu_reply.rs",
    "store/transfer.rs",
    "tasks/evidence.rs",
    "tasks/tool_",
    "time/spelling.rs",
];
/// The starts of literals in the other files that look like sentences, and are no messages.
const NO_MESSAGES: [&str; 20] = [
    "<",
    " at line 1 ",
    "an object",
    "application/",
    "BTreeMap",
    "client error",
    "default-src",
    "error sending request",
    "for {} in",
    "invalid operation",
    "log sink",
    "promises done",
    "range has too many",
    "tcp connect error",
    "text/plain",
    "the store neither",
    "the tests compile",
    "the text {NOT_UTF_8}",
    "{} jobs, ",
    "is not UTF-8; ",
];
/// The calls whose literals are bilingual, logged, searched for or about the program's own faults.
const OTHER_CALLS: &str = r"say!|\.pick$|^tracing::|\.expect$|Regex|assert|unreachable|panic|^allow|text_setting|text_schema|json_schema|UpgradeStep$|(contains|starts_with|ends_with|strip_prefix|strip_suffix|split_once|database_says)$";

/// Lists each file that is shown, without its tests.
fn sources() -> Vec<(String, String)> {
    let root = concat!(env!("CARGO_MANIFEST_DIR"), "/src/");
    let is_test = Regex::new(r"(tests?|timelines|fixture|samples|testing)\.rs$").unwrap();
    let mut sources = Vec::new();
    for path in glob::glob(&format!("{}**/*.rs", glob::Pattern::escape(root))).unwrap().flatten() {
        let name = path.to_str().unwrap().strip_prefix(root).unwrap().to_owned();
        if !is_test.is_match(&name) && !NOT_SHOWN.iter().any(|start| name.starts_with(start)) {
            let text = std::fs::read_to_string(&path).unwrap();
            sources.push((name, text.split("#[cfg(test)]\nmod tests {").next().unwrap().to_owned()));
        }
    }
    sources
}

/// Lists a file's string literals that are outside `OTHER_CALLS`.
fn literals(source: &str) -> Vec<String> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r##"(?s)//[^\n]*|r#".*?"#|r"[^"]*"|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.[^']*)'|[\w:!.#]*[(\[]|[)\]]"##)
            .unwrap()
    });
    static OTHER_CALL: LazyLock<Regex> = LazyLock::new(|| Regex::new(OTHER_CALLS).unwrap());
    static CONTINUATION: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\\\n\s*").unwrap());

    let mut open_calls: Vec<&str> = Vec::new();
    let mut literals = Vec::new();
    for token in TOKEN.find_iter(source).map(|found| found.as_str()).filter(|token| !token.starts_with("//")) {
        if token.starts_with('"') && !open_calls.iter().any(|call| OTHER_CALL.is_match(call)) {
            literals.push(CONTINUATION.replace_all(&token[1..token.len() - 1], "").replace("\\\"", "\""));
        } else if let Some(call) = token.strip_suffix(['(', '[']) {
            open_calls.push(call);
        } else if matches!(token, ")" | "]") {
            open_calls.pop();
        }
    }
    literals
}

fn has_translation(literal: &str) -> bool {
    let shape = Pattern::parse(literal).fixed.join("\0");
    // A literal that is no format string has its braces as they are.
    let is_part_of = |english: &Pattern| [&shape, literal].iter().any(|part| english.fixed.join("\0").contains(*part));
    let sample = Pattern::parse(literal).fixed.join("7");
    let is_whole_match =
        |english: &Pattern| english.fixed.concat().len() * 2 > sample.len() && english.values_in(&sample).is_some();
    MESSAGES.iter().any(|Translation { english, .. }| is_part_of(english) || is_whole_match(english))
}

#[test]
fn every_message_has_a_translation() {
    let code_or_value = Regex::new(r"\{\w*\}|`[^`]*`").unwrap();
    let two_words = Regex::new("[a-zA-Z]{2,}[,;:]? +[a-z]{2,}").unwrap();
    let sql_or_chinese = Regex::new(r"SELECT |INSERT |UPDATE |DELETE |WHERE|ORDER BY|WITH |PRAGMA|PREPARE|EXECUTE|CASE WHEN|NULL|SET | AND |\p{Han}").unwrap();

    let mut checked = 0;
    let mut missing = Vec::new();
    for (name, source) in sources() {
        for literal in literals(&source) {
            let is_sentence = two_words.is_match(&code_or_value.replace_all(&literal, ""));
            let is_other =
                NO_MESSAGES.iter().any(|start| literal.starts_with(start)) || sql_or_chinese.is_match(&literal);
            if is_sentence && !is_other {
                checked += 1;
                if !has_translation(&literal) {
                    missing.push(format!("{name}: {literal}"));
                }
            }
        }
    }
    assert!(checked > 400, "only {checked} messages were found");
    assert!(missing.is_empty(), "add these to config/messages.zh.toml:\n{}", missing.join("\n"));
}

#[test]
fn every_reason_and_every_key_of_evidence_has_its_words() {
    let label = Regex::new(r#"(?:[Dd]etails\b[^;]*?)\.with(?:_time|_some)?\(\s*"(\w+)""#).unwrap();
    let chained_label = Regex::new(r#"\.with_(?:time|some)\(\s*"(\w+)""#).unwrap();
    let reason =
        Regex::new(r#"(?:Verdict::\w+, |Finding::blind\(|drop_incident\(\w+, |Reason::\w+ => )"(\w+)""#).unwrap();
    let reasons_enum =
        Regex::new(r"(?s)enum (?:Reason|RunReason|Rule|JobKind|Event|Proof|DeliveryState) \{(.*?)\n\}").unwrap();
    let variant = Regex::new(r"(?m)^    ([A-Z]\w+),$").unwrap();
    let word_start = Regex::new("([a-z])([A-Z])").unwrap();

    let mut missing = Vec::new();
    for (name, source) in sources() {
        let found = |pattern: &Regex, text: &str| {
            pattern.captures_iter(text).map(|found| found[1].to_owned()).collect::<Vec<_>>()
        };
        let mut codes = found(&reason, &source);
        for variants in found(&reasons_enum, &source) {
            codes.extend(
                found(&variant, &variants).iter().map(|name| word_start.replace_all(name, "${1}_$2").to_lowercase()),
            );
        }
        // This variant is stored as `doer_failed`.
        codes.retain(|code| !WORDS.codes.contains_key(code) && code != "worker_failed");
        let labels = [found(&label, &source), found(&chained_label, &source)].concat();
        let labels = labels.into_iter().filter(|key| !WORDS.labels.contains_key(key));
        missing.extend(codes.into_iter().chain(labels).map(|word| format!("{name}: {word}")));
    }
    assert!(missing.is_empty(), "add these to config/words.toml:\n{}", missing.join("\n"));
}

#[test]
fn every_translation_has_each_value_once() {
    for Translation { english, chinese } in MESSAGES.iter() {
        let mut indices: Vec<usize> = chinese.value_indices().collect();
        indices.sort_unstable();
        assert_eq!(indices, Vec::from_iter(0..english.placeholders.len()), "{:?}", english.fixed);
    }
}

#[test]
fn a_message_is_translated_with_the_messages_in_it_but_not_with_what_it_quotes() {
    for (english, chinese) in [
        ("page 2: /srv/a.csv is not a regular file", "第 2 页：/srv/a.csv 不是普通文件"),
        ("the command failed with exit status 2: the file is empty", "命令失败，退出码 2：the file is empty"),
        ("the value '' in the template is empty", "模板中的值 '' 为空"),
        ("no job `text`; did you mean `test`?", "没有任务 `text`；是不是想写 `test`？"),
        ("cannot look for 1 in 2", "无法在 2 中查找 1"),
        ("Segmentation fault", "Segmentation fault"),
    ] {
        assert_eq!(Language::Zh.translate(english), chinese);
        assert_eq!(Language::En.translate(english), english);
    }
}

#[test]
fn a_duration_and_a_librarys_cause_are_translated_too() {
    let translate = |text| Language::Zh.translate(text).into_owned();
    assert!(
        translate("a time is 3d 13h in the future, so it has no age; check its time zone").contains("3 天 13 小时")
    );
    assert_eq!(translate("key must be a string at line 1 column 2"), "第 1 行第 2 列：键必须是字符串");
}
