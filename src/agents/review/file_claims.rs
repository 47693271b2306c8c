//! The files that an answer names as written, and its claim that it added none.

use std::ops::Range;

use crate::agents::{
    claims::{is_hedged, is_of_another_turn, is_supposed, pattern, statements},
    prose::Sentence,
};

pattern!(NO_NEW_FILES = r"\bno (new|other new|additional|extra) files\b|\bno files (were |was |have been |are )?(added|created)\b|\b(did ?n[o']t|have ?n[o']t|without) (add|creat)[a-z]* (any )?(new |other |extra |additional )?files\b|"
    r"\b(added|created) no (new )?files\b|(没有?|沒有?|未|无|無|不涉及)(新增|新建|添加|创建|創建|建立|生成|产生|產生|引入)过?(任何)?(其他|其它|额外|多余|新)?的?(文件|檔案)|(没有|沒有|无|無)(任何)?新的?(文件|檔案)");
pattern!(
    BESIDES = r"\b(other|additional|extra|besides|except|apart from|aside from|beyond|outside|tracked|source|needed|required|necessary|staged|commit(ted)?)\b|其他|其它|额外|多余|除了?|之外|以外"
);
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

/// Finds the claim that the turn added no files.
pub fn no_new_files(answer: &str) -> Option<NoNewFiles> {
    let said = statements(answer)
        .iter()
        .map(Sentence::words)
        .find(|words| NO_NEW_FILES.is_match(words) && !is_supposed(words))?;
    Some(if BESIDES.is_match(&said) { NoNewFiles::WithException } else { NoNewFiles::AtAll })
}

/// Lists the files that the answer says were written.
pub fn written_files(answer: &str) -> Vec<WrittenFile<'_>> {
    let mut files = Vec::new();
    // Set within a list under a heading such as "Files created:".
    let mut is_in_file_list = false;
    for sentence in &statements(answer) {
        let plain = &sentence.plain;
        let verb = writing_verb(plain);
        let is_listed = is_in_file_list && sentence.is_item && !sentence.introduces;
        let opens_file_list = sentence.introduces && verb.is_some() && !is_hedged(plain);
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

/// Finds the verb with which a sentence says that something was written on this machine.
fn writing_verb(plain: &str) -> Option<regex::Match<'_>> {
    let verb = WROTE.find(plain)?;
    if ELSEWHERE.is_match(&OF_THIS_WORK.replace(plain, ""))
        || !IS_PAST.is_match(plain)
        || is_supposed(plain)
        || is_of_another_turn(plain)
    {
        return None;
    }
    Some(verb)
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
    if is_hedged(before) || is_hedged(after) || after.trim_start_matches(['`', ' ']).starts_with(['的', '\'']) {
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
    let is_doubted = is_hedged(plain[..verb.start].rsplit(breaks).next().unwrap_or_default());
    (WROTE.is_match(before) || (continues_a_list && !is_doubted)) && !ANOTHER_FILE.is_match(last_words) && !is_described
}

/// Whether the words between a file and a verb make the file its subject, as in "`a.txt` has been written".
fn is_subject(between: &str) -> bool {
    pattern!(LINK = r"^[` ]*(and `+ )?(was|were|has been|have been|is now|已经|已經|已|也|都|均|文件| )*$");
    LINK.is_match(between)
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
            let named: Vec<_> = written_files(answer).into_iter().map(|file| file.path).collect();
            assert_eq!(named, expected, "{answer}");
        }
    }

    #[test]
    fn no_answer_upsets_the_rules() {
        check(
            "(wrote|已生成|a\\.txt|文件\\.md|`|\"|“|”| to | and |，|,|\\. |\n|:|- |tests pass|İ| ){0,14}",
            |answer| {
                assert!(written_files(&answer).iter().all(|file| answer.contains(file.path)));
            },
        );
    }
}
