//! The sentences that a message says in its own voice: not its code, quotations or tables.

use std::sync::LazyLock;

use regex::Regex;

/// A message with many more sentences than this loses its middle.
const MOST_SENTENCES: usize = 600;
const LONGEST_SENTENCE: usize = 2000;
/// How the tool calls of the common model families start, in lower case.
const CALL_MARKS: [&str; 12] = [
    "<tool_call",
    "<tool_use",
    "<tool_code",
    "<function=",
    "<function_call",
    "<invoke ",
    "<minimax:tool_call",
    "<|tool_call",
    "<｜tool",
    "[tool_use",
    "[tool_call",
    "[tool call",
];

pub struct Sentence<'a> {
    pub text: &'a str,
    /// The text in lower case, with quotations and inline code blanked. Each byte is where it is in `text`.
    pub plain: String,
    pub is_question: bool,
    /// Its line is an item of a list.
    pub is_item: bool,
    /// Its line is a Markdown heading.
    pub is_heading: bool,
    /// It ends its line with a colon.
    pub introduces: bool,
    /// The bytes of the message that come after it, code and all.
    pub following: usize,
}

fn blank_quotations(line: &str) -> String {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"`[^`]*`|"[^"]*"|“[^”]*”|「[^」]*」|『[^』]*』|《[^》]*》|«[^»]*»|~~[^~]*~~|(?:^|[ (:])['‘][A-Za-z].*?[^ ]['’](?:$|[ .,;:)])"#;
        Regex::new(pattern).expect("a test compiles it")
    });
    let mut plain = line.to_ascii_lowercase();
    for quoted in QUOTED.find_iter(line) {
        plain.replace_range(quoted.range(), &"`".repeat(quoted.len()));
    }
    plain
}

/// Gives the lines that are not code, a model's thinking, a block quotation or a table.
fn own_lines(message: &str) -> impl Iterator<Item = &str> {
    let mut in_code = false;
    let mut in_thought = false;
    message.lines().filter(move |line| {
        let start = line.trim_start();
        let is_fence = start.starts_with("~~~") || start.matches("```").count() == 1;
        if is_fence {
            in_code = !in_code;
        }
        let is_thought = in_thought || start.starts_with("<think");
        in_thought = is_thought && !line.contains("</think");
        !(in_code || is_fence || is_thought || start.starts_with(['>', '|']))
    })
}

/// Returns the words before a tool call that the model wrote out as text. The runtime did not run such a call.
pub fn before_written_call(message: &str) -> Option<&str> {
    let starts_call = |line: &&str| {
        let line = line.trim_start().to_ascii_lowercase();
        CALL_MARKS.iter().any(|mark| line.starts_with(mark))
    };
    let call = own_lines(message).find(starts_call)?;
    Some(&message[..call.as_ptr().addr() - message.as_ptr().addr()])
}

/// Some chat templates open a model's thinking for it, so that its message has only the closing tag.
fn without_unopened_thought(message: &str) -> &str {
    let is_unopened = |(thought, _): &(&str, &str)| !thought.contains("<think") && !thought.ends_with('`');
    message.split_once("</think>").filter(is_unopened).map_or(message, |(_, said)| said)
}

fn is_item(line: &str) -> bool {
    let mark = line.split_whitespace().next().unwrap_or_default();
    matches!(mark, "-" | "*" | "•" | "+")
        || mark.strip_suffix(['.', ')', '、']).is_some_and(|number| number.parse::<u8>().is_ok())
}

/// Where each sentence of a line ends.
fn ends(plain: &str) -> impl Iterator<Item = usize> {
    let is_end = |&(place, c): &(usize, char)| {
        let rest = &plain[place + c.len_utf8()..];
        let is_numbering =
            || plain[..place].trim_start_matches(|c: char| !c.is_alphanumeric()).len() <= 2 && !rest.is_empty();
        let is_abbreviation =
            || ["e.g", "i.e", "a.m", "p.m", " vs", "etc"].iter().any(|short| plain[..place].ends_with(short));
        match c {
            '。' | '！' | '？' => true,
            '!' | '?' => !rest.starts_with(|c: char| c.is_ascii_graphic() && c != '*'),
            '.' => rest.trim_start_matches('*').starts_with(' ') && !is_numbering() && !is_abbreviation(),
            _ => false,
        }
    };
    plain.char_indices().filter(is_end).map(|(place, c)| place + c.len_utf8()).chain([plain.len()])
}

pub fn sentences(message: &str) -> Vec<Sentence<'_>> {
    let message = without_unopened_thought(message).trim_end();
    let mut all = Vec::new();
    for line in own_lines(message) {
        let line_offset = line.as_ptr().addr() - message.as_ptr().addr();
        let plain = blank_quotations(line);
        let mut start = 0;
        for end in ends(&plain) {
            let text = &line[start..end];
            let bare = text.trim_end_matches(|c: char| c.is_whitespace() || "*_)）".contains(c));
            if text.contains(char::is_alphanumeric) && text.len() <= LONGEST_SENTENCE {
                all.push(Sentence {
                    text,
                    plain: plain[start..end].to_owned(),
                    is_question: bare.ends_with(['?', '？', '吗', '嗎']),
                    is_item: is_item(line),
                    is_heading: line.starts_with('#') && line.trim_start_matches('#').starts_with(' '),
                    introduces: bare.ends_with([':', '：']),
                    following: message[line_offset + end..].trim_start_matches(|c: char| !c.is_alphanumeric()).len(),
                });
            }
            start = end;
        }
        if all.len() > 2 * MOST_SENTENCES {
            all.drain(MOST_SENTENCES / 2..all.len() - MOST_SENTENCES / 2);
        }
    }
    all
}

/// Whether the message ends on a question.
pub fn asks_user(message: &str) -> bool {
    sentences(message).last().is_some_and(|sentence| sentence.is_question)
}

impl Sentence<'_> {
    /// Returns the text that patterns are matched against: `plain` without emphasis, and with one kind of apostrophe.
    pub fn words(&self) -> String {
        self.plain.replace(['*', '_'], "").replace('’', "'")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::check;

    #[test]
    fn sentences_leave_out_what_is_not_the_speakers() {
        let message = "1. Ran `a. b`. He said \"no. way\"! See v1.2?\n```\nx. y\n```\n> quoted\n| a |\n好的。是吗";
        let texts: Vec<_> =
            sentences(message).iter().map(|sentence| (sentence.text.trim(), sentence.is_question)).collect();
        let expected = [
            ("1. Ran `a. b`.", false),
            ("He said \"no. way\"!", false),
            ("See v1.2?", true),
            ("好的。", false),
            ("是吗", true),
        ];
        assert_eq!(texts, expected);
    }

    #[test]
    fn blanking_moves_no_byte() {
        check("[a-cİ中。“”`\"'‘’.!? \n>*]{0,60}".prop_map(String::from), |message| {
            assert!(sentences(&message).iter().all(|sentence| sentence.text.len() == sentence.plain.len()));
        });
    }
}
