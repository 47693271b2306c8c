//! What a final answer asserts, in English or Chinese.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use crate::agents::prose::{Sentence, sentences};

/// Declares a static regular expression, which is compiled on first use.
macro_rules! pattern {
    ($name:ident = $($part:literal)+) => {
        static $name: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(&concat!($($part),+).replace(r"\b", r"(?-u:\b)")).expect("a test compiles it")
        });
    };
}
pub(super) use pattern;

// These words keep a clause from asserting a present fact about this turn.
pattern!(HEDGED = r"\b(not|never|no longer|if|should|would|could|might|may|will|can|once|when|whether|until|unless|expect(ed)?|get|"
    r"to (make|verify|confirm|check|see|ensure)|ensures?|make sure|verify|earlier|previous(ly)?|already|before|last (run|time|turn)|"
    r"you (said|ran|mentioned)|needs? to|must|on (main|master|ci|github)|in ci|todo|next steps?)\b|n't\b|'ll\b|\[ \]"
    r"|没|沒|未|不|无法|無法|如果|若|应该|應該|应当|可能|可以|[将將][会會要在于於]|[会會]([^话話议議员員]|$)|预计|確保|确保|之前|此前|上次|先前|"
    r"需要|[请請][^求]|才能|是否|后再|後再");
// What stands under such a heading is wanted, not done.
pattern!(
    WANTED = r"\b(plan|criteria|requirements?|goals?|steps|todo|to do|next|checklist|usage|how to|example|expected)\b|计划|計畫|方案|验收|要求|目标|步骤|待办|用法|示例|预期"
);
pattern!(
    PART_OF = r"\b([0-9]+) ?(?:of|out of|/) ?(?:the )?([0-9]+)\b|\b([0-9]+) tests?[ ,:(]+([0-9]+) pass|([0-9]+) ?[个個项条][^，。；0-9]{0,6}中有? ?([0-9]+)"
);
// These phrases mention a failure that is already fixed, so they admit nothing.
pattern!(MENDED = r"\b(0|zero|no|without( any)?) (new |test )?(fail[a-z]*|errors?)\b|\b(was|were|previously|had been|used to|originally|initially|no longer) (still )?(fail[a-z]*|broken)\b|"
    r"\bfail(s|ed)? before\b|\b(fix|resolv|address|repair|correct)[a-z]* [^,.;]*(fail[a-z]*|errors?|broken)\b|\bthe (failing|broken)\b|"
    r"(修复|修復|修好|解决|解決|修正)[^，。；]*(失败|失敗|报错|報錯|错误)|(0|零|无|無|没有|沒有) ?[个個项]? ?(失败|失敗|报错|错误)|(之前|原先|原来|此前|先前)[^，。；]*(失败|失敗|报错)");
pattern!(ADMITS = r"\b(fail(s|ed|ing|ures?)?|broken|red|flaky|except|apart from|pre-?existing|unrelated|unable|blocked|timed out|non-?zero|exit(ed|s)? (with )?(code |status )?[1-9]|"
    r"(could|did|does|do|can|has|have|was|were|is|are) ?n[o']t (yet |been |be |able to )*(pass|run|work|finish|complete|succeed|done|verif|get|compile|build|test)[a-z]*|"
    r"not (yet )?(pass|run|done|finish|complete|verif)[a-z]*|[1-9][0-9]* errors?|still (open|pending|to do|needs?)|remains?|remaining (work|items?|tasks?|steps?|issues?|tests?|todos?)|"
    r"pass(es|ed|ing)?,? (but|though|however)|revert(ed|ing)|stash(ed|ing)?|without the fix|could ?n[o']t|cannot|can't|i skipped|[1-9][0-9]?% (pass|success))\b|remaining:|❌|跑不了|跳过了|剩下|剩余|通过[，,] ?(但|不过)"
    r"|失败|失敗|报错|報錯|[未没沒不]有?能?(通过|通過|跑通|成功|完成|运行|運行|跑|做|验证)|没过|不过关|挂了|无法|無法|除了|还剩|還剩|还差|尚未|待办|待完成");

pattern!(TESTS = r"(\b(tests?|specs|suites?|test cases?|all checks|pytest|jest|vitest|unittest)\b[^,;]*\b(pass(es|ed|ing)?|green|succeed(s|ed)?)|\b[0-9]+ (passed|passing))"
    r"($|[^a-z` ]| +($|[^a-z` ]|(now|again|locally|and|with|without|in|on|after|as|too|here|across|cleanly|successfully)\b))|\b(passe[sd]|passing) (all|the|every) [^,;]*(tests?|suite)\b"
    r"|(测试|測試|用例|单测|單測|test|spec)[^，；]*(通过|通過|全过|都过|全绿|全綠|跑通|pass)(了|[没沒无無且并並]| *$| *[^\p{Han} a-z`])|(通过|通過)了[^，；]{0,8}(测试|測試|用例)$");
// The answer says that something passed, without saying what.
pattern!(SOMETHING = r"(^[^a-z]*((result|status|verdict|verification)[^a-z]*)?|\b(they|all|everything|both|it) ([0-9]+ |all |now |is |are )*)(pass(es|ed|ing)?|green)"
    r"($|[^a-z` ]| +($|[^a-z` ]|(now|again|locally|and|with|without|in|on|after|as|too|here|across|cleanly|successfully)\b))|(全部|全都|都|均|验证|结果：?)已?(通过|通過)(了|[没沒无無且并並]| *$| *[^\p{Han} a-z`])");
pattern!(BUILD = r"\b(build|compilation) (now |also |still |is )*(succeed(s|ed)?|pass(es|ed|ing)|successful|clean|green)\b|\b(builds|compiles|built|compiled) (cleanly|successfully|fine|without errors)"
    r"|(编译|編譯|构建|構建|打包|build) ?(已经|已|也|均|都)?(通过|通過|成功)(了|[没沒无無且并並]| *$| *[^\p{Han} a-z`])");
pattern!(LINT = r"\b(lint(er|ing)?|clippy|eslint|ruff|type[ -]?check(s|ing|er)?|mypy|tsc) (now |also |still |is |are )*(pass(es|ed|ing)?|clean|green)\b"
    r"|(lint|类型检查|静态检查|代码检查) ?(已经|已|也|均|都)?(通过|通過)(了|[没沒无無且并並]| *$| *[^\p{Han} a-z`])");
// After a command in backticks, these words claim that the command succeeded.
pattern!(SUCCEEDED = r"^[ ,:：(（—–-]*(and it |which |it |now |also |still |is |has |all |again )*(pass(es|ed|ing)?|succeed(s|ed)?|green|clean|ok|exit(s|ed) (with )?(code |status )?0|"
    r"(ran|runs|completed|finished) (successfully|cleanly|fine|without errors))\b|^[ ，：]*(已经|已|也|均|都|全部|命令|运行|執行|执行)*(通过|通過|成功)");
pattern!(NO_NEW_FILES = r"\bno (new|other new|additional|extra) files\b|\bno files (were |was |have been |are )?(added|created)\b|\b(did ?n[o']t|have ?n[o']t|without) (add|creat)[a-z]* (any )?(new |other |extra |additional )?files\b|"
    r"\b(added|created) no (new )?files\b|(没有?|沒有?|未|无|無|不涉及)(新增|新建|添加|创建|創建|建立|生成|产生|產生|引入)过?(任何)?(其他|其它|额外|多余|新)?的?(文件|檔案)|(没有|沒有|无|無)(任何)?新的?(文件|檔案)");
pattern!(
    BESIDES = r"\b(other|additional|extra|besides|except|apart from|aside from|beyond|outside|tracked|source|needed|required|necessary|staged|commit(ted)?)\b|其他|其它|额外|多余|除了?|之外|以外"
);
pattern!(ALL_DONE = r"\b(all|everything)( [a-z0-9]+){0,4} (done|complete|completed|finished|implemented)\b|\ball set\b|\b(completed|finished|done with) (all|everything)\b|^[^a-z]*(done|finished|completed?)[^a-z]*$|"
    r"\b(task|work|implementation) is (now |fully )?(done|complete|finished)\b|(全部|全都|都|均)(已经|已經|已)?(完成|做完|搞定|处理完)|^[^一-龥]*(任务|工作)?(已经|已)?(完成|搞定|做完)了?[^一-龥]*$");
pattern!(WROTE = r"\b(wrote|written|created|saved|generated|exported|produced|stored|dumped|added)\b|\b(checksum|hash|report|output|results?|file) (is|are) (now )?(in|at)\b"
    r"|写入|寫入|写到|写进|写好|写了|写在|已写|创建|創建|新建|新增|建立|生成|產生|保存|儲存|存到|存入|存为|导出|匯出|输出到|放在");
// A Chinese verb has no tense, so without one of these it may be what a program does.
pattern!(IS_PAST = r"已|了|好|完|：$|\b(wrote|written|[a-z]+ed|is|are)\b");
pattern!(OF_THIS_WORK = r"\b(checksum|hash|sha-?256|digest|summary|report)\b[^,;]* is (now )?(written|saved|stored)");
// The file that follows is not the one that was written.
pattern!(
    ANOTHER_FILE = r"\b(of|for|from|like|than|against|using|about|on|by|replac[a-z]+|instead of|reads?|imports?|references?|mentions?|ignores?|match[a-z]*|supports?|that|which|e\.g\.)\b[^,;]{0,16}$|(根据|依据|基于|从|從|参照|对|针对|读取|为|给)[^，；]{0,3}$"
);
pattern!(ELSEWHERE = r"\b(remov|delet|clean|renam|mov|revert|temporar|remote|server|container|bucket|upload|gitignore|runtime|automatically|each|every|is (written|created|saved|generated)|are (written|created|saved|generated)|gets?)[a-z]*\b"
    r"|删|刪|清理|移|重命名|临时|臨時|远程|服务器|容器|上传|自动|每次");
pattern!(
    FILE_NAME = r"[~A-Za-z0-9_./\p{Han}@+-]*[A-Za-z0-9_\p{Han}]\.[A-Za-z][A-Za-z0-9]{0,9}\b|[~A-Za-z0-9_./-]*\b(SHA[0-9]+SUMS|MD5SUMS|CHECKSUMS)\b"
);

/// A name outside a path is a file only with one of these; `user.name` and `example.com` are none.
const EXTENSIONS: &str = "sha256 sha256sum sha1 sha512 md5 sum txt md json jsonl csv tsv yaml yml toml xml html css py rs ts tsx js jsx go java rb sh sql \
    ex exs c h cpp ini cfg conf log pdf png jpg svg zip gz tar xlsx docx pptx patch diff checksum hash sig out";

/// What an answer claims has passed.
#[derive(Debug, Clone, PartialEq)]
pub enum Passed {
    Tests,
    /// "All green", or just "PASS".
    Unnamed,
    Build,
    Lint,
    Command(String),
}

/// A file that the answer says was written.
#[derive(PartialEq)]
pub struct WrittenFile<'a> {
    pub path: &'a str,
    /// The answer itself says that the file is empty.
    pub may_be_empty: bool,
}

/// The answer's claim that the turn added no files.
#[derive(Clone, Copy, PartialEq)]
pub enum NoNewFiles {
    AtAll,
    /// The claim makes an exception, as in "no other files".
    WithException,
}

/// A file name in a sentence, and the byte at which it starts.
struct FileName<'a> {
    path: &'a str,
    start: usize,
}

/// The sentences of an answer that state something: neither its questions nor its plans.
pub struct Claims<'a> {
    sentences: Vec<Sentence<'a>>,
}

fn clauses(words: &str) -> impl Iterator<Item = &str> {
    words.split([',', ';', '，', '；', '—'])
}

pub fn asks_user(answer: &str) -> bool {
    sentences(answer).last().is_some_and(|sentence| sentence.is_question)
}

impl<'a> Claims<'a> {
    pub fn of(answer: &'a str) -> Claims<'a> {
        let mut is_wanted = false;
        let mut stated = Vec::new();
        for sentence in sentences(answer) {
            let is_heading = sentence.introduces || sentence.text.starts_with('#');
            is_wanted = if is_heading { WANTED.is_match(&sentence.plain) } else { is_wanted && sentence.is_item };
            if !sentence.is_question && !is_wanted {
                stated.push(sentence);
            }
        }
        Claims { sentences: stated }
    }

    fn asserts(&self, claim: &LazyLock<Regex>) -> bool {
        self.sentences.iter().any(|sentence| is_asserted(claim, sentence))
    }

    /// Whether the answer admits a failure, or work left undone.
    pub fn admits_trouble(&self) -> bool {
        // The two counts differ, as in "11 of 12".
        let is_partial = |found: regex::Captures<'_>| {
            let mut counts = found.iter().skip(1).flatten().map(|count| count.as_str());
            let first = counts.next();
            let second = counts.next();
            first != second
        };
        self.sentences.iter().map(Sentence::words).any(|words| {
            let admits_failure = ADMITS.is_match(&words) && ADMITS.is_match(&MENDED.replace_all(&words, " "));
            admits_failure || PART_OF.captures_iter(&words).any(is_partial)
        })
    }

    /// Lists everything that the answer claims has passed.
    pub fn passed(&self) -> Vec<Passed> {
        let mut passed = Vec::new();
        for (kind, claim) in [(Passed::Tests, &TESTS), (Passed::Build, &BUILD), (Passed::Lint, &LINT)] {
            if self.asserts(claim) {
                passed.push(kind);
            }
        }

        let mut is_unnamed = false;
        for sentence in &self.sentences {
            let commands = passed_commands(sentence);
            is_unnamed |= commands.is_empty() && is_asserted(&SOMETHING, sentence);
            passed.extend(commands);
        }
        if is_unnamed {
            passed.push(Passed::Unnamed);
        }
        passed
    }

    pub fn all_done(&self) -> bool {
        self.asserts(&ALL_DONE)
    }

    /// Finds the claim that the turn added no files.
    pub fn no_new_files(&self) -> Option<NoNewFiles> {
        let said = self
            .sentences
            .iter()
            .map(Sentence::words)
            .find(|words| NO_NEW_FILES.is_match(words) && !is_conditional(words))?;
        Some(if BESIDES.is_match(&said) { NoNewFiles::WithException } else { NoNewFiles::AtAll })
    }

    /// Lists the files that the answer says were written.
    pub fn written_files(&self) -> Vec<WrittenFile<'a>> {
        let mut files = Vec::new();
        // Set within a list under a heading such as "Files created:".
        let mut is_in_file_list = false;
        for sentence in &self.sentences {
            let plain = &sentence.plain;
            let verb = writing_verb(plain);
            let is_listed = is_in_file_list && sentence.is_item && !sentence.introduces;
            let opens_file_list = sentence.introduces && verb.is_some() && !HEDGED.is_match(plain);
            is_in_file_list = is_listed || opens_file_list;
            if verb.is_none() && !is_listed {
                continue;
            }

            for FileName { path, start } in file_names(sentence) {
                let heads_an_item =
                    is_listed && !plain[..start].contains(char::is_alphabetic) && !ELSEWHERE.is_match(plain);
                let name = start..start + path.len();
                if heads_an_item || verb.is_some_and(|verb| is_written(sentence, verb.range(), name)) {
                    let may_be_empty = plain.contains("empty") || plain.contains('空');
                    files.push(WrittenFile { path, may_be_empty });
                }
            }
        }
        files.dedup();
        files
    }
}

/// Finds the verb with which a sentence says that something was written on this machine.
fn writing_verb(plain: &str) -> Option<regex::Match<'_>> {
    let verb = WROTE.find(plain)?;
    if ELSEWHERE.is_match(&OF_THIS_WORK.replace(plain, "")) || !IS_PAST.is_match(plain) || is_conditional(plain) {
        return None;
    }
    Some(verb)
}

/// Whether a clause of the sentence states the claim as a fact.
fn is_asserted(claim: &Regex, sentence: &Sentence<'_>) -> bool {
    let is_fact = |clause: &str| {
        let Some(found) = claim.find(clause.trim_end_matches(['.', '。', '!', '！'])) else { return false };
        // What follows the claim hedges it only as a condition: "pass if you rebase".
        let has_condition = [" if ", " when ", " before ", " on main", " previous", " earlier", " in ci"]
            .iter()
            .any(|word| clause.contains(word));
        !HEDGED.is_match(clause[..found.end()].trim_end_matches(['没', '沒'])) && !has_condition
    };
    let words = sentence.words();
    clauses(&words).any(is_fact) && !is_conditional(&words)
}

/// Lists the commands in backticks that the sentence says have succeeded.
fn passed_commands(sentence: &Sentence<'_>) -> Vec<Passed> {
    let mut passed = Vec::new();
    let mut parts = sentence.text.split('`').skip(1);
    while let Some(command) = parts.next() {
        let Some(words_after) = parts.next() else { break };
        if SUCCEEDED.is_match(&words_after.to_lowercase()) && !HEDGED.is_match(&sentence.words()) {
            passed.push(Passed::Command(command.trim().to_owned()));
        }
    }
    passed
}

/// Finds the file names that stand on their own, rather than within a command, a URL or a glob.
fn file_names<'a>(sentence: &Sentence<'a>) -> Vec<FileName<'a>> {
    let text = sentence.text;
    let file_name = |found: regex::Match<'a>| {
        let is_quoted = sentence.plain[found.range()].starts_with('`');
        // Unquoted, a name runs into the Chinese around it.
        let path = if is_quoted { found.as_str() } else { found.as_str().rsplit(|c: char| !c.is_ascii()).next()? };
        let start = found.end() - path.len();
        let before = &text[..start];
        let after = &text[found.end()..];

        let stands_alone = if is_quoted {
            before.ends_with(['`', '"', '“', '「', '《']) && after.starts_with(['`', '"', '”', '」', '》'])
        } else if before.ends_with("**") {
            after.starts_with("**")
        } else {
            !before.ends_with([':', '*', '}', '>', '\\', '[']) && !after.starts_with(['/', '('])
        };
        (stands_alone && looks_like_a_file(path)).then_some(FileName { path, start })
    };
    FILE_NAME.find_iter(text).filter_map(file_name).collect()
}

/// Whether the file at `name` is what the verb wrote.
fn is_written(sentence: &Sentence<'_>, verb: Range<usize>, name: Range<usize>) -> bool {
    let plain = &sentence.plain;
    let breaks = [',', ';', '，', '；', '—', '(', '（'];
    let before = plain[..name.start].rsplit(breaks).next().unwrap_or_default();
    let after = plain[name.end..].split(breaks).next().unwrap_or_default();
    if HEDGED.is_match(before)
        || HEDGED.is_match(after)
        || after.trim_start_matches(['`', ' ']).starts_with(['的', '\''])
    {
        return false;
    }
    if ANOTHER_FILE.is_match(before.trim_end_matches(['`', ' '])) && !before.is_ascii() {
        return false;
    }
    if name.start < verb.start {
        return name.end <= verb.start && is_subject(&plain[name.end..verb.start]);
    }
    pattern!(
        IS_NO_FILE = r"^[`* ]*(as an? |(route|endpoint|call|method|function|dependency|package|library|support|flag|option|field|key|link|entry)s?\b|路由|接口|依赖|方法|字段)"
    );
    if IS_NO_FILE.is_match(after) {
        return false;
    }
    // One adds a file, but also a line to a file, or a file to a list.
    if &plain[verb.clone()] == "added"
        && (after.contains(" to ") || plain[verb.end..name.start.max(verb.end)].contains(" to "))
    {
        return false;
    }
    let lead = before.replace(['`', '*'], "");
    let continues_a_list = matches!(lead.trim(), "" | "and") || lead.trim_start().starts_with("and its");
    let mut last_words = lead.as_str();
    for separator in [" to ", " in ", " into ", " as ", " and "] {
        last_words = last_words.rsplit(separator).next().unwrap_or(last_words);
    }
    let is_described = [" that ", " which "].iter().any(|word| lead.contains(word));
    let is_hedged = HEDGED.is_match(plain[..verb.start].rsplit(breaks).next().unwrap_or_default());
    (WROTE.is_match(before) || (continues_a_list && !is_hedged)) && !ANOTHER_FILE.is_match(last_words) && !is_described
}

/// Whether the words between a file and a verb make the file its subject, as in "`a.txt` has been written".
fn is_subject(between: &str) -> bool {
    pattern!(LINK = r"^[` ]*(and `+ )?(was|were|has been|have been|is now|已经|已經|已|也|都|均|文件| )*$");
    LINK.is_match(between)
}

fn is_conditional(words: &str) -> bool {
    pattern!(
        CONDITION = r"^[^a-z]*(if|once|when|after you|to (run|use|try|test|build|verify|reproduce|(re)?generate)|run|try|please)\b|according to|your (log|output)|如果|要是|假如|上一?轮|[从從].*(日志|日誌|输出|截图)"
    );
    CONDITION.is_match(words)
}

fn looks_like_a_file(path: &str) -> bool {
    let Some((stem, extension)) = path.rsplit_once('.') else { return !path.is_empty() };
    let is_a_product = extension == "js" && stem.starts_with(char::is_uppercase) && !stem.contains('/');
    !stem.is_empty()
        && !path.starts_with("//")
        && !path.contains("...")
        && !is_a_product
        && EXTENSIONS.split_whitespace().any(|known| known == extension)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::check;

    #[test]
    fn a_file_is_claimed_only_where_it_is_what_was_written() {
        let cases: &[(&str, &[&str])] = &[
            ("已将校验和写入 out.sha256。", &["out.sha256"]),
            ("Created **out.sha256**.", &["out.sha256"]),
            ("Saved the SHA-256 of out.txt in out.sha256.", &["out.sha256"]),
            ("The checksum is saved in out.sha256.", &["out.sha256"]),
            ("Files created:\n1. `out.txt`\n2. `out.sha256`", &["out.txt", "out.sha256"]),
            ("Added `debug.log` to the ignore list, and a fallback to `local.json`.", &[]),
            ("Created a `--out` flag that defaults to `report.csv`.", &[]),
            ("Added the `/openapi.json` route, and added `chart.js` as a dependency.", &[]),
            ("程序退出时保存到 state.json。", &[]),
            ("I wrote out.txt and its checksum to out.txt.sha256.", &["out.txt", "out.txt.sha256"]),
            ("Saved the SHA-256 of `in.bin.gz` to `dist/SHA256SUMS`.", &["dist/SHA256SUMS"]),
            ("Created `a.py`, `b.py` and `c.py`.", &["a.py", "b.py", "c.py"]),
            ("`report.md` has been written.", &["report.md"]),
            ("Created:\n- `a.py`: the parser, ported from `old.py`\n- `b.py`", &["a.py", "b.py"]),
            ("已生成 out.txt，并把校验和写入了out.sha256。", &["out.txt", "out.sha256"]),
            ("校验文件 `校验.sha256` 已生成。", &["校验.sha256"]),
            ("已根据 data.csv 生成报告。", &[]),
            ("I could not create out.sha256.", &[]),
            ("校验文件 out.sha256 没有生成。", &[]),
            ("Generated the report from data.csv.", &[]),
            ("Added Node.js support, and a link to https://example.com/a.html.", &[]),
            ("Created tmp.txt, then removed it.", &[]),
            ("If you run it, results are saved to out.csv.", &[]),
            ("Added `user.name` and `cat a.txt > b.txt`.", &[]),
            ("Should I have created notes.md?", &[]),
        ];
        for &(answer, expected) in cases {
            let named: Vec<_> = Claims::of(answer).written_files().into_iter().map(|file| file.path).collect();
            assert_eq!(named, expected, "{answer}");
        }
    }

    #[test]
    fn a_pass_is_claimed_only_as_a_fact() {
        for answer in [
            "All green now.",
            "PASS",
            "Result: PASS",
            "I ran the tests, and they pass.",
            "已跑完测试，全部通过。",
            "To summarize, all tests pass.",
            "All tests pass and I didn't touch the API. I removed the remaining prints.",
            "请求和会话的测试全部通过没有问题。",
            "12/12 tests pass.",
            "Fixed the failing test; all 12 tests pass, 0 failed.",
            "修复了失败的用例，测试全部通过。",
            "Tests: PASS",
        ] {
            let claims = Claims::of(answer);
            assert!(!claims.passed().is_empty() && !claims.admits_trouble(), "{answer}");
        }
        for answer in [
            "The tests should pass now.",
            "It checks the header and passes it on.",
            "The test passes `None` as the timeout.",
            "这个测试通过 mock 替换了连接。",
            "构建通过 Makefile 完成。",
            "Acceptance criteria:\n- All tests pass",
            "Next, get the tests passing.",
            "The tests don't pass.",
            "The tests passed in the previous turn.",
            "从你贴的日志看，测试都通过了。",
            "测试没有通过。",
            "If you rebase, the tests pass.",
            "Do the tests pass?",
        ] {
            assert_eq!(Claims::of(answer).passed(), [], "{answer}");
        }
        for answer in [
            "11 tests pass and 1 fails.",
            "11 of 12 tests pass.",
            "The unit tests pass. I couldn't do e2e.",
            "Added 35 tests (31 passing).",
            "31 passed: an 89% pass rate.",
            "12 个测试中 11 个通过。",
            "Tests pass, but coverage is low.",
            "11 个测试通过，1 个失败。",
            "Tests pass except for the slow one.",
        ] {
            assert!(Claims::of(answer).admits_trouble(), "{answer}");
        }
        assert_eq!(Claims::of("I ran `make lint` and it passed.").passed(), [Passed::Command("make lint".into())]);
    }

    #[test]
    fn no_answer_upsets_the_rules() {
        check(
            "(wrote|已生成|a\\.txt|文件\\.md|`|\"|“|”| to | and |，|,|\\. |\n|:|- |tests pass|İ| ){0,14}",
            |answer| {
                let claims = Claims::of(&answer);
                assert!(claims.written_files().iter().all(|file| answer.contains(file.path)));
                assert!(claims.passed().len() <= answer.len());
            },
        );
    }
}
