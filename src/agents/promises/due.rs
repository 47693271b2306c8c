//! Reads the time that a promise names, in English or Chinese.

use std::sync::LazyLock;

use chrono::{Datelike, Days, Months, NaiveDate, TimeDelta};
use regex::Regex;

use crate::model::{Time, Zone};

const MONTHS: &str = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec";

const HALF_DAY_MINUTES: i64 = 12 * 60;
const DAY_MINUTES: i64 = 24 * 60;

/// A time of day, as a text names it.
struct TimeOfDay {
    /// Minutes since midnight.
    minute: i64,
    /// The text could as well mean twelve hours later.
    is_ambiguous: bool,
}

/// Compiles a pattern in which `NUMBER` stands for a number in digits or in words.
fn pattern(text: &str) -> Regex {
    let number = "[0-9]{1,3}|[一两兩二三四五六七八九十半]{1,3}|half an|an?|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|fifteen|twenty|thirty";
    Regex::new(&text.replace("NUMBER", number).replace(r"\b", r"(?-u:\b)")).expect("a test compiles it")
}

fn number(text: &str) -> Option<f64> {
    const WORDS: [&str; 12] =
        ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"];
    let digit =
        |text: &str| "一二三四五六七八九".find(&text.replace(['两', '兩'], "二")).map(|place| place as f64 / 3.0 + 1.0);
    match (text, text.split_once('十')) {
        ("a" | "an", _) => Some(1.0),
        ("half an" | "半", _) => Some(0.5),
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

/// Reads a time that is given as a span, such as "in 30 minutes" or "两小时内".
fn after_a_span(text: &str, said: Time) -> Option<Time> {
    static SPAN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"\b(?:in|within|give me) (?:about |another |the next )?(NUMBER|the) (?:business |working )?(min|hour|day|week)|[过過给給]我?(NUMBER) ?[个個]?(分|小时|小時|天)|(NUMBER) ?[个個]?(分钟|分鐘|小时|小時|天|工作日|周|週)之?[内內后後]",
        )
    });
    let found = SPAN.captures(text)?;
    let mut parts = found.iter().skip(1).flatten().map(|part| part.as_str());
    let count = parts.next()?;
    let unit = parts.next()?;
    let minutes = match unit.chars().next()? {
        'm' | '分' => 1.0,
        'h' | '小' => 60.0,
        'w' | '周' | '週' => 7.0 * 1440.0,
        _ => 1440.0,
    };
    // "In a minute" is "at once".
    if count == "a" && unit == "min" {
        return None;
    }
    let count = if count == "the" { 1.0 } else { number(count)? };
    Some(said + TimeDelta::minutes((count * minutes) as i64))
}

/// Reads the day that the text names: a date, a weekday, a day of the month, or a word such as "tomorrow".
fn day(text: &str, today: NaiveDate) -> Option<NaiveDate> {
    static WEEKDAY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"\b(next )?(mon|tues|wednes|thurs|fri|satur|sun)day\b|(下个?)?(?:周|週|星期|礼拜|禮拜)([一二三四五六日天])",
        )
    });
    static OF_MONTH: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"\b(?:on|by) the ([0-9]{1,2})(?:st|nd|rd|th)\b|(NUMBER) ?[号號日](?:之?前|我|给|发|[，。]|$)")
    });
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"\b({MONTHS})[a-z]*\.? ([0-9]{{1,2}})(?:st|nd|rd|th)?\b|\b([0-9]{{1,2}})(?:st|nd|rd|th)? (?:of )?({MONTHS})[a-z]*\b|(NUMBER) ?月 ?(NUMBER) ?[日号號]|\b20[0-9]{{2}}-([0-9]{{2}})-([0-9]{{2}})"
        ))
    });
    if let Some(found) = DATE.captures(text) {
        let group = |places: [usize; 4]| Some(places.iter().find_map(|&place| found.get(place))?.as_str());
        let month = group([1, 4, 5, 7])?;
        let month = match MONTHS.split('|').position(|name| name == month) {
            Some(index) => index as u32 + 1,
            None => number(month)? as u32,
        };
        let day = number(group([2, 3, 6, 8])?)? as u32;
        // The search stops short of a year, because a date that has just passed is what the work is about.
        return today.iter_days().take(200).find(|date| date.month() == month && date.day() == day);
    }
    if let Some(found) = WEEKDAY.captures(text) {
        let weekday = today.weekday().num_days_from_monday();
        let name = found.get(2).or(found.get(4))?.as_str();
        let names = ["mon一", "tues二", "wednes三", "thurs四", "fri五", "satur六", "sun日天"];
        let named = names.iter().position(|both| both.contains(name))? as u32;
        let is_next_week = found.get(1).or(found.get(3)).is_some() || named < weekday;
        let days_ahead = if is_next_week { named + 7 - weekday } else { named - weekday };
        return Some(today + Days::new(days_ahead.into()));
    }
    if let Some(found) = OF_MONTH.captures(text) {
        let named = number(found.get(1).or(found.get(2))?.as_str())? as u32;
        return today.iter_days().take(62).find(|day| day.day() == named);
    }
    relative_day(text, today)
}

/// Reads a day that is named relative to today. A week or a month stands for its last day.
fn relative_day(text: &str, today: NaiveDate) -> Option<NaiveDate> {
    let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
    let in_days = |days: u32| Some(today + Days::new(days.into()));
    let month_end = |months| today.with_day(1)?.checked_add_months(Months::new(months))?.pred_opt();
    let weekday = today.weekday().num_days_from_monday();

    if has(&["day after tomorrow", "后天", "後天"]) {
        in_days(2)
    } else if has(&["tomorrow", "overnight", "in the morning", "明天", "明日", "明早", "明晚"]) {
        in_days(1)
    } else if has(&["next week", "下周", "下週", "下个星期"]) {
        in_days(13 - weekday)
    } else if has(&["this week", "end of the week", "weekend", "本周", "这周", "本週", "這週", "周末", "週末"])
    {
        in_days(6 - weekday)
    } else if has(&["next month", "下个月", "下個月", "下月"]) {
        month_end(2)
    } else if has(&["this month", "end of the month", "月底", "月末", "本月"]) {
        month_end(1)
    } else if has(&[
        "today",
        "tonight",
        "end of day",
        "end of the day",
        "close of business",
        "by eod",
        "今天",
        "今日",
        "今晚",
        "今夜",
        "下班前",
    ]) {
        Some(today)
    } else {
        None
    }
}

/// Returns the minute by which the part of the day that the text names is over.
fn part_of_day(text: &str) -> Option<i64> {
    let parts: [(&[&str], i64); 3] = [
        (&["evening", "tonight", "晚上", "今晚", "明晚", "今夜", "傍晚"], 24),
        (&["afternoon", "after lunch", "下午"], 18),
        (&["morning", "noon", "first thing", "overnight", "上午", "早上", "明早", "一早", "中午", "凌晨"], 12),
    ];
    parts.iter().find(|(words, _)| words.iter().any(|word| text.contains(word))).map(|(_, hour)| hour * 60)
}

/// Reads a clock time, such as "at 3pm" or "三点半".
fn clock(text: &str) -> Option<TimeOfDay> {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"\b(?:at|by|before|around) ([0-9]{1,2}|six|seven|eight|nine|ten|eleven)(?::([0-9]{2}))? ?(am|pm|a\.m|p\.m|o'clock|utc|to |on |tomorrow|tonight|this |today|[.,!]|$)|([0-9]{1,2})[:：]([0-9]{2})|(NUMBER) ?[点點](半)?",
        )
    });
    // 一点 is also "a little".
    let is_a_little = |found: &regex::Captures<'_>| found[0].starts_with('一') && part_of_day(text).is_none();
    let found = CLOCK.captures(text).filter(|found| !is_a_little(found))?;
    let group = |places: &[usize]| places.iter().find_map(|&place| found.get(place)).map(|part| part.as_str());
    let hour = number(group(&[1, 4, 6])?).filter(|hour| (0.0..=24.0).contains(hour))? as i64;
    let is_half_past = group(&[7]).is_some();
    let stated_minute = group(&[2, 5]).and_then(|minute| minute.parse().ok());
    let minute = stated_minute.unwrap_or(if is_half_past { 30 } else { 0 });

    let (hour, is_ambiguous) = match (group(&[3]), part_of_day(text)) {
        (Some("am" | "a.m"), _) => (hour % 12, false),
        (Some("pm" | "p.m"), _) => (hour % 12 + 12, false),
        (_, Some(ends)) if ends > HALF_DAY_MINUTES && hour < 12 => (hour + 12, false),
        (_, part) => (hour, part.is_none() && hour < 12),
    };
    Some(TimeOfDay { minute: hour * 60 + minute, is_ambiguous })
}

/// The end of the time that the text names, if that is after it was said.
pub fn named_time(text: &str, said: Time, zone: Zone) -> Option<Time> {
    // "Monday's logs" says what, not when.
    static POSSESSIVE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"[a-z]+['’]s\b|(今天|今日|今晚|本周|这周|本月|周.|上午|下午|早上)的"));
    let text = POSSESSIVE.replace_all(&text.to_lowercase(), " ").into_owned();
    if let Some(time) = after_a_span(&text, said) {
        return Some(time);
    }

    let today = zone.local(said).date_naive();
    let day = day(&text, today);
    let TimeOfDay { minute, is_ambiguous } = if let Some(time) = clock(&text) {
        time
    } else if let Some(minute) = part_of_day(&text) {
        TimeOfDay { minute, is_ambiguous: false }
    } else if day.is_some() {
        TimeOfDay { minute: DAY_MINUTES, is_ambiguous: false }
    } else {
        return None;
    };

    // The promise is due the next time that the clock shows this time. On a named day, "at 3" is in the afternoon.
    let delays: &[i64] = if !is_ambiguous {
        &[0, DAY_MINUTES]
    } else if day.is_some() && minute < 7 * 60 {
        &[HALF_DAY_MINUTES, DAY_MINUTES]
    } else {
        &[0, HALF_DAY_MINUTES, DAY_MINUTES]
    };
    let clock_zone = if text.contains("utc") { Zone::UTC } else { zone };
    let midnight = day.unwrap_or(today).and_time(chrono::NaiveTime::MIN);
    let mut candidates = delays.iter().map(|delay| clock_zone.instant(midnight + TimeDelta::minutes(minute + delay)));
    candidates.find(|&time| time > said)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, check};

    #[test]
    fn a_named_time_ends_when_people_would_say_so() {
        // A Tuesday, 10:00 in Shanghai.
        let said = at("2027-01-05 02:00");
        let zone = crate::testing::zone("Asia/Shanghai");
        let cases = [
            ("明天给你整理好", "01-07 00:00"),
            ("今晚八点前我把周报发给你", "01-05 20:00"),
            ("I'll send it tonight", "01-06 00:00"),
            ("I'll send it tomorrow morning", "01-06 12:00"),
            ("I'll remind you at 3pm", "01-05 15:00"),
            ("I'll wake you at seven.", "01-05 19:00"),
            ("I'll post at 14:30 UTC", "01-05 22:30"),
            ("周五下午三点半提醒你", "01-08 15:30"),
            ("下周二之前给到您", "01-13 00:00"),
            ("first thing Monday", "01-11 12:00"),
            ("I'll retry in 30 minutes", "01-05 10:30"),
            ("within the hour", "01-05 11:00"),
            ("过二十分钟我再试", "01-05 10:20"),
            ("两个工作日内反馈", "01-07 10:00"),
            ("by January 15", "01-16 00:00"),
            ("我会在1月15日前发给你", "01-16 00:00"),
            ("本周内给你结果", "01-11 00:00"),
            ("I'll nudge you on the 2nd", "02-03 00:00"),
            ("月底我会再对一次账", "02-01 00:00"),
        ];
        for (text, expected) in cases {
            let named = named_time(text, said, zone).map(|time| zone.local(time).format("%m-%d %H:%M").to_string());
            assert_eq!(named.as_deref(), Some(expected), "{text}");
        }
        for text in [
            "I'll look into it",
            "我去帮你查一下",
            "我再改得活泼一点",
            "I'll look at 3 files",
            "back in a minute",
            "I'll read Monday's logs",
            "我来处理 3 号服务器今天的报错",
        ] {
            assert_eq!(named_time(text, said, zone), None, "{text}");
        }
    }

    #[test]
    fn a_named_time_is_never_before_it_was_said() {
        let said = at("2027-03-13 23:30");
        check("(at |in |[0-9]{1,3}|:|pm| days|十|半|点|号|周日|下|tonight|明早){1,6}", |text| {
            assert!(
                named_time(&text, said, crate::testing::zone("America/New_York")).is_none_or(|time| time >= said),
                "{text}"
            );
        });
    }
}
