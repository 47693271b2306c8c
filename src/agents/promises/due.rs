//! Reads the time that a promise names, in English or Chinese.

use std::sync::LazyLock;

use chrono::{Datelike, Days, Months, NaiveDate, NaiveTime, TimeDelta};
use regex::Regex;

use super::time_words::{MONTHS, clock_zone, has_any, number, pattern, without_other_times};
use crate::model::{Time, Zone};

const HALF_DAY_MINUTES: i64 = 12 * 60;
const DAY_MINUTES: i64 = 24 * 60;

/// A time of day, as a text names it.
struct TimeOfDay {
    /// Minutes since midnight.
    minute: i64,
    /// The text could as well mean twelve hours later.
    is_ambiguous: bool,
}

/// A time that is counted from the promise.
enum Span {
    Elapsed(TimeDelta),
    WorkingDays(usize),
}

/// Reads a span, such as "in 30 minutes" or "两小时内". Of a range it takes the end.
fn span(text: &str) -> Option<Span> {
    static SPAN: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"\b(?:in|within|give me) (?:about |around |roughly |another |under |the next |~)?(?:NUMBER ?(?:-|–|to|or) ?)?",
            r"(NUMBER|the) ?(?:more )?(second|sec|minute|min|hour|hr|h|business day|working day|day|week|month)s?\b",
            r"|(?:[过過]|[给給等]我)再? ?(?:NUMBER ?[-~到至] ?)?(NUMBER) ?(个半小时|[个個]?(?:分|小时|小時|天))",
            r"|(NUMBER) ?(个半小时|[个個]?(?:秒|分钟|分鐘|小时|小時|天|工作日|周|週|星期)|[个個]月)(?:左右)?[之以]?[内內后後]",
        ))
    });
    let found = SPAN.captures(text)?;
    let mut parts = found.iter().skip(1).flatten().map(|part| part.as_str());
    let count = parts.next()?;
    let unit = parts.next()?.trim_start_matches(['个', '個']);
    // "In a minute" and "in a few seconds" are "at once".
    let is_vague = count == "a" || count.contains("few") || count.contains("couple");
    if is_vague && (unit.starts_with("min") || unit.starts_with("sec")) {
        return None;
    }

    let count = if count == "the" { 1.0 } else { number(count)? };
    let minutes = match unit {
        "business day" | "working day" | "工作日" => return Some(Span::WorkingDays(count.ceil() as usize)),
        "second" | "sec" | "秒" => count / 60.0,
        "minute" | "min" | "分" | "分钟" | "分鐘" => count,
        "hour" | "hr" | "h" | "小时" | "小時" => count * 60.0,
        "半小时" => count * 60.0 + 30.0,
        "day" | "天" => count * 1440.0,
        "month" | "月" => count * 31.0 * 1440.0,
        _ => count * 7.0 * 1440.0,
    };
    Some(Span::Elapsed(TimeDelta::minutes(minutes.ceil() as i64)))
}

/// Reads the day that the text names: a date, a weekday, a day of the month, or a word such as "tomorrow".
fn day(text: &str, today: NaiveDate) -> Option<NaiveDate> {
    static WEEKDAY: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"\b(next )?(mon|tues|wednes|thurs|fri|satur|sun)day\b|(下[个個]?)?(?:周|週|星期|礼拜|禮拜)([一二三四五六日天])",
        )
    });
    static OF_MONTH: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"\b(?:on|by) the ([0-9]{1,2})(?:st|nd|rd|th)\b|(NUMBER) ?[号號日](?:之?前|我|给|发|[上下]午|[早晚]上|[，。]|$)",
        )
    });
    if let Some(date) = date(text, today) {
        return Some(date);
    }
    if let Some(found) = WEEKDAY.captures(text) {
        let weekday = today.weekday().num_days_from_monday();
        let name = found.get(2).or(found.get(4))?.as_str();
        let names = ["mon一", "tues二", "wednes三", "thurs四", "fri五", "satur六", "sun日天"];
        let named = names.iter().position(|both| both.contains(name))? as u32;
        let is_next_week = found.get(1).or(found.get(3)).is_some() || text.contains("next week") || named < weekday;
        let days_ahead = if is_next_week { named + 7 - weekday } else { named - weekday };
        return Some(today + Days::new(days_ahead.into()));
    }
    if let Some(found) = OF_MONTH.captures(text) {
        let named = number(found.get(1).or(found.get(2))?.as_str())? as u32;
        let is_next_month = has_any(text, "next month|下个月|下個月|下月");
        let first = if is_next_month { today.with_day(1)?.checked_add_months(Months::new(1))? } else { today };
        return first.iter_days().take(62).find(|day| day.day() == named);
    }
    relative_day(text, today)
}

/// Reads a month and its day.
fn date(text: &str, today: NaiveDate) -> Option<NaiveDate> {
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"\b(MONTH)\.? ([0-9]{1,2})(?:st|nd|rd|th)?\b|\b([0-9]{1,2})(?:st|nd|rd|th)? (?:of )?(MONTH)\b",
            r"|(NUMBER) ?月 ?(NUMBER) ?[日号號]|\b20[0-9]{2}-([0-9]{2})-([0-9]{2})",
        ))
    });
    DATE.captures_iter(text).find_map(|found| {
        let group = |places: [usize; 4]| Some(places.iter().find_map(|&place| found.get(place))?.as_str());
        let month = group([1, 4, 5, 7])?;
        let month = match MONTHS.split('|').position(|name| name.get(..3) == month.get(..3)) {
            Some(index) => index as u32 + 1,
            None => number(month)? as u32,
        };
        let day = number(group([2, 3, 6, 8])?)? as u32;
        // The search stops short of a year, because a date that has just passed is what the work is about.
        today.iter_days().take(200).find(|date| date.month() == month && date.day() == day)
    })
}

/// Reads a day that is named relative to today. A week or a month stands for its last day.
fn relative_day(text: &str, today: NaiveDate) -> Option<NaiveDate> {
    let in_days = |days: u32| Some(today + Days::new(days.into()));
    let month_end = |months| today.with_day(1)?.checked_add_months(Months::new(months))?.pred_opt();
    let weekday = today.weekday().num_days_from_monday();
    let days = [
        ("大后天|大後天", in_days(3)),
        ("day after tomorrow|后天|後天", in_days(2)),
        ("tomorrow|overnight|明天|明日|明早|明晚", in_days(1)),
        ("next week|next weekend|下周|下週|下个星期", in_days(13 - weekday)),
        ("this week|end of the week|end of week|weekend|本周|这周|本週|這週|周末|週末", in_days(6 - weekday)),
        ("next month|下个月|下個月|下月", month_end(2)),
        ("this month|end of the month|end of month|月底|月末|本月", month_end(1)),
        ("today|tonight|end of day|end of the day|close of business|eod|今天|今日|今晚|今夜|下班前", Some(today)),
    ];
    days.into_iter().find(|(words, _)| has_any(text, words))?.1
}

/// Returns the minute by which the part of the day that the text names is over.
fn part_of_day(text: &str) -> Option<i64> {
    let parts = [
        ("evening|tonight|night|midnight|晚上|今晚|明晚|今夜|傍晚", 24),
        ("afternoon|after lunch|下午", 18),
        ("中午", 13),
        ("morning|noon|midday|first thing|overnight|上午|早上|明早|一早|凌晨", 12),
    ];
    parts.iter().find(|(words, _)| has_any(text, words)).map(|(_, hour)| hour * 60)
}

/// Reads a clock time, such as "at 3pm" or "三点半".
fn clock(text: &str) -> Option<TimeOfDay> {
    static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"\b([0-9]{1,2})(?:[:.]([0-9]{2}))?\s?([ap])\.?m\b|\b([0-9]{1,2})[:：]([0-9]{2})\b",
            r"|\b(?:at|by|before|around) ([0-9]{1,2}|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve)",
            r"(?: (?:o'clock|utc|sharp|to [a-z]|on |in the|tomorrow|tonight|this |today)|[.,!](?: |$)|$)",
            r"|(NUMBER) ?[点點](半|一刻|三刻|[0-9]{2}|[二三四五]?十[一二三四五六七八九]?)?",
        ))
    });
    let part = part_of_day(text);
    // 一点 is also "a little".
    let found = CLOCK.captures_iter(text).find(|found| !found[0].starts_with('一') || part.is_some())?;
    let group = |places: &[usize]| places.iter().find_map(|&place| found.get(place)).map(|part| part.as_str());
    let hour = number(group(&[1, 4, 6, 7])?).filter(|hour| (0.0..=24.0).contains(hour))? as i64;
    let minute = match group(&[2, 5, 8]) {
        None => 0,
        Some("一刻") => 15,
        Some("半") => 30,
        Some("三刻") => 45,
        Some(minute) => number(minute).filter(|&minute| minute < 60.0)? as i64,
    };

    let has_leading_zero = found[0].starts_with('0');
    let (hour, is_ambiguous) = match (group(&[3]), part) {
        (Some("a"), _) => (hour % 12, false),
        (Some(_), _) => (hour % 12 + 12, false),
        // The night goes on after midnight, and 中午 starts before noon.
        (None, Some(DAY_MINUTES)) if hour == 12 || hour < 4 => (hour % 12 + 24, false),
        (None, Some(ends)) if ends > HALF_DAY_MINUTES && (hour + 12) * 60 <= ends + 60 => (hour + 12, false),
        (None, _) => (hour, part.is_none() && hour < 12 && !has_leading_zero),
    };
    Some(TimeOfDay { minute: hour * 60 + minute, is_ambiguous })
}

/// The end of the time that the text names, if that is after it was said.
pub fn named_time(text: &str, said: Time, zone: Zone) -> Option<Time> {
    let text = without_other_times(&text.to_lowercase());
    let clock = clock(&text);
    let (zone, offset) = clock.as_ref().and_then(|_| clock_zone(&text)).unwrap_or((zone, TimeDelta::zero()));
    let today = zone.local(said + offset).date_naive();

    let day = match span(&text) {
        Some(Span::Elapsed(span)) if span.num_days() == 0 || clock.is_none() => return Some(said + span),
        Some(Span::Elapsed(span)) => Some(today + span),
        Some(Span::WorkingDays(count)) => {
            let working_days = today.iter_days().skip(1).filter(|day| day.weekday().number_from_monday() <= 5);
            working_days.take(count).last()
        }
        None => day(&text, today),
    };
    let end_of_day = day.map(|_| DAY_MINUTES);
    let end = part_of_day(&text).or(end_of_day).map(|minute| TimeOfDay { minute, is_ambiguous: false });
    let TimeOfDay { minute, is_ambiguous } = clock.or(end)?;

    // The promise is due the next time that the clock shows this time. On a named day, "at 3" is in the afternoon.
    let delays: &[i64] = if !is_ambiguous {
        &[0, DAY_MINUTES]
    } else if day.is_some() && minute < 7 * 60 {
        &[HALF_DAY_MINUTES, DAY_MINUTES]
    } else {
        &[0, HALF_DAY_MINUTES, DAY_MINUTES]
    };
    let midnight = day.unwrap_or(today).and_time(NaiveTime::MIN);
    let mut candidates =
        delays.iter().map(|delay| zone.instant(midnight + TimeDelta::minutes(minute + delay)) - offset);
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
            ("两个工作日内反馈", "01-08 00:00"),
            ("within 5 business days", "01-13 00:00"),
            ("I'll send the 2 marketing emails tomorrow", "01-07 00:00"),
            ("I'll make the 3 decisions today", "01-06 00:00"),
            ("I'll report the outcome at 3pm", "01-05 15:00"),
            ("I'll post at 9am PT", "01-06 01:00"),
            ("I'll post at 18:00 UTC+2", "01-06 00:00"),
            ("I'll fix the UTC bug at 4pm", "01-05 16:00"),
            ("I'll send the Friday report tomorrow", "01-07 00:00"),
            ("I'll rerun the 9:00 job tonight", "01-06 00:00"),
            ("I'll send the agenda for Friday by tomorrow", "01-07 00:00"),
            ("I'll send the morning digest tomorrow", "01-07 00:00"),
            ("I'll check in 5-10 minutes", "01-05 10:10"),
            ("in a couple of hours", "01-05 12:00"),
            ("in 1.5 hours", "01-05 11:30"),
            ("in 2 days at 3pm", "01-07 15:00"),
            ("I'll call tomorrow 9:15 pm", "01-06 21:15"),
            ("tomorrow at 06:00", "01-06 06:00"),
            ("on Thursday next week", "01-15 00:00"),
            ("by midnight", "01-06 00:00"),
            ("一个半小时后给你", "01-05 11:30"),
            ("今晚12点前发你", "01-06 00:00"),
            ("明天中午11点提醒你", "01-06 11:00"),
            ("下午三点二十提醒你", "01-05 15:20"),
            ("明天把这3点改掉", "01-07 00:00"),
            ("今天把上周五的数据发你", "01-06 00:00"),
            ("今晚把明天的议程发你", "01-06 00:00"),
            ("下个月10号给你", "02-11 00:00"),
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
            "I'll fix it in 3 minor steps",
            "I'll put it in a weekly digest",
            "I'll compare it with last Friday",
            "I'll restart 10.0.0.1:8080",
            "I'll look at main.rs:12:30",
            "I'll raise it by 2.5 percent",
            "我来改第3点",
            "我补充两点建议",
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
