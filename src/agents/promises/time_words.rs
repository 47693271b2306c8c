//! The words from which `due` reads a time: numbers, months and zones, and the times that are not deadlines.

use std::sync::LazyLock;

use chrono::TimeDelta;
use regex::Regex;

use crate::model::Zone;

pub const MONTHS: &str = "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t(?:ember)?)?|\
    oct(?:ober)?|nov(?:ember)?|dec(?:ember)?";
const NUMBERS: &str = r"[0-9]{1,3}(?:\.[0-9])?|[一两兩二三四五六七八九十半几幾]{1,3}|half an|a couple of|a couple|a few|an?|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|fifteen|twenty|thirty";

/// The zones that a clock time may name. CST and IST each name several, so the job's zone stands for them.
const ZONES: [(&str, &str); 9] = [
    ("et|est|edt|eastern", "America/New_York"),
    ("ct|cdt", "America/Chicago"),
    ("pt|pst|pdt|pacific", "America/Los_Angeles"),
    ("cet|cest", "Europe/Berlin"),
    ("bst", "Europe/London"),
    ("jst|kst", "Asia/Tokyo"),
    ("sgt|hkt|beijing|北京时间|北京時間", "Asia/Shanghai"),
    ("美东时间|美東時間", "America/New_York"),
    ("utc|gmt", "UTC"),
];

/// Compiles a pattern in which `NUMBER` stands for a number in digits or in words, and `MONTH` for a month's name.
pub fn pattern(text: &str) -> Regex {
    let text = text.replace("NUMBER", &format!("(?:{NUMBERS})")).replace("MONTH", &format!("(?:{MONTHS})"));
    Regex::new(&text.replace(r"\b", r"(?-u:\b)")).expect("a test compiles it")
}

/// Returns whether the text has one of the words, which `|` separates. An English word must stand alone.
pub fn has_any(text: &str, words: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_alphabetic();
    let stands_alone = |(start, word): (usize, &str)| {
        !word.is_ascii() || !(text[..start].ends_with(is_letter) || text[start + word.len()..].starts_with(is_letter))
    };
    words.split('|').any(|word| text.match_indices(word).any(stands_alone))
}

pub fn number(text: &str) -> Option<f64> {
    const WORDS: [&str; 12] =
        ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"];
    let digit =
        |text: &str| "一二三四五六七八九".find(&text.replace(['两', '兩'], "二")).map(|place| place as f64 / 3.0 + 1.0);
    match (text, text.split_once('十')) {
        ("a" | "an", _) => Some(1.0),
        ("half an" | "半", _) => Some(0.5),
        ("a couple" | "a couple of", _) => Some(2.0),
        ("a few" | "几" | "幾", _) => Some(5.0),
        ("fifteen", _) => Some(15.0),
        ("twenty", _) => Some(20.0),
        ("thirty", _) => Some(30.0),
        (_, Some((tens, ones))) => {
            let ones = if ones.is_empty() { 0.0 } else { digit(ones)? };
            Some(10.0 * digit(tens)? + ones)
        }
        (_, None) => {
            let english = WORDS.iter().position(|word| *word == text).map(|index| index as f64 + 1.0);
            text.parse().ok().or(digit(text)).or(english)
        }
    }
}

/// Removes the times that say what the work is about, and the numbers that only look like times.
pub fn without_other_times(text: &str) -> String {
    static OTHER_TIMES: LazyLock<Regex> = LazyLock::new(|| {
        let moment = r"(?:(?:mon|tues|wednes|thurs|fri|satur|sun)day|today|tonight|tomorrow|morning|afternoon|evening|night|weekend|MONTH [0-9]{1,2}(?:st|nd|rd|th)?|[0-9]{1,2}(?::[0-9]{2})? ?[ap]m|[0-9]{1,2}:[0-9]{2})";
        let others = [
            // Monday's logs.
            r"\b(?:(?:this|next) )?[a-z]+['’]s\b".to_owned(),
            // Last Friday, and the agenda for Friday. What is set for Friday is due then.
            format!(r"\b(?:last|since|from|yesterday(?: at)?|(?:agenda|notes|slides|data|logs|forecast|tickets?) for) {moment}\b"),
            // The 9:00 job.
            format!(r"\b(?:the|your|our|a) {moment} (?:report|meeting|call|job|run|digest|brief|standup|logs?|backup|build|release|email|summary|data|numbers|batch|flight)"),
            // An address, or a place in a file.
            r"[a-z0-9]\.[a-z0-9]+(?::[0-9]+)+".to_owned(),
            "(?:上个?(?:周|週|星期)|昨天|昨晚)[一二三四五六日天]?(?:[上下]午|[早晚]上)?(?:NUMBER ?[点點])?".to_owned(),
            "(?:[今明后後][天日晚早]|[本这這下][周週月].?|[周週].|[上下]午|[早晚]上|NUMBER ?月 ?NUMBER ?[日号號]|NUMBER ?[点點]半?)+的".to_owned(),
            // 点 also counts the points of a list.
            "(?:第|这|這|那|以下|以上) ?NUMBER ?[点點]|NUMBER ?[点點](?:建议|建議|意见|意見|问题|問題|要求|原因|内容)".to_owned(),
        ];
        pattern(&others.join("|"))
    });
    OTHER_TIMES.replace_all(text, " ").into_owned()
}

/// Reads the zone that stands beside a clock time, and the offset from it, as in "18:00 UTC+2".
pub fn clock_zone(text: &str) -> Option<(Zone, TimeDelta)> {
    static BESIDE_CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"[0-9点點]\s?(?:[ap]\.?m\.?)?\s?[(（]?([a-z]+)\b(?:([+-])([0-9]{1,2})(?::([0-9]{2}))?)?",
            r"|(..时间|..時間)|\b(utc) ?[0-9]",
        ))
    });
    BESIDE_CLOCK.captures_iter(text).find_map(|found| {
        let word = found.get(1).or(found.get(5)).or(found.get(6))?.as_str();
        let (_, name) = ZONES.iter().find(|(words, _)| words.split('|').any(|known| known == word))?;
        let figure = |place: usize| found.get(place).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(0);
        let offset = TimeDelta::hours(figure(3)) + TimeDelta::minutes(figure(4));
        let is_behind = found.get(2).is_some_and(|sign| sign.as_str() == "-");
        Some((name.parse().ok()?, if is_behind { -offset } else { offset }))
    })
}
