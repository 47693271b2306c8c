//! Times as other systems write them.

use std::{str::FromStr, sync::LazyLock};

use chrono::{
    DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, TimeDelta,
    format::{Item, StrftimeItems},
};
use chrono_tz::Tz;
use regex::Regex;

use super::zone::instant;
use crate::model::{Time, setting::text_setting};

/// How a source writes times that could be read in more than one way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TimeFormat {
    Pattern(String),
    /// A spreadsheet's days since 1899-12-30.
    Excel,
}

text_setting!(TimeFormat, "a strftime pattern such as \"%d/%m/%Y %H:%M\", or \"excel\"");

impl FromStr for TimeFormat {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("excel") {
            return Ok(TimeFormat::Excel);
        }
        if !text.contains('%') || StrftimeItems::new(text).any(|item| item == Item::Error) {
            return Err(format!("`{text}` is not a time format; write it like \"%d/%m/%Y %H:%M\", or \"excel\""));
        }
        Ok(TimeFormat::Pattern(text.to_owned()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReadTime {
    pub time: Time,
    /// The zone that was assumed because the text named none.
    pub assumed: Option<Tz>,
}

#[derive(Debug, Clone)]
pub struct TimeReader {
    pub zone: Tz,
    pub format: Option<TimeFormat>,
}

/// An error says what is wrong with the value, to follow a mention of it.
type Reading = Result<Option<ReadTime>, String>;

const NOT_A_TIME: &str = "is not a time that roundsman can read; set the source's `time_format`";

/// Dates with a month's name, which leaves no doubt about the order.
const NAMED_DATES: [&str; 7] =
    ["%d %B %Y", "%B %d, %Y", "%B %d %Y", "%d-%B-%Y", "%A, %B %d, %Y", "%A, %d %B %Y", "%a %Y-%m-%d"];

static YEAR_FIRST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^([0-9]{4}) ?[-/.年] ?([0-9]{1,2}) ?[-/.月] ?([0-9]{1,2})(?: ?[日号])?").expect("a valid pattern")
});
static YEAR_LAST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^[0-9]{1,2}([-/.])[0-9]{1,2}[-/.]([0-9]{4}|[0-9]{2})( |,|$)").expect("a valid pattern")
});
static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = "^(上午|下午|晚上|凌晨)? ?([0-9]{1,2})[:：时点]([0-9]{1,2})分?(?:[:：]?([0-9]{1,2})(?:[.,]([0-9]+))?秒?)? ?([AaPp][Mm])?";
    Regex::new(pattern).expect("a valid pattern")
});

impl TimeReader {
    pub fn in_zone(zone: Tz) -> Self {
        TimeReader { zone, format: None }
    }

    /// `None` for the values that systems write for "never": zero, and the zero date.
    pub fn read_text(&self, text: &str) -> Reading {
        if let Some(wall) = plain_wall_time(text).filter(|wall| self.format.is_none() && wall.year() > 1) {
            return plausible(self.assumed(wall));
        }
        let spaced = text.replace(['\u{a0}', '\u{202f}', '\u{3000}'], " ");
        let text = spaced.trim();
        if text.is_empty() || text.starts_with("0000-00-00") || text.starts_with("0001-01-01") {
            return Ok(None);
        }
        if let Some(TimeFormat::Pattern(pattern)) = &self.format
            && let Some(read) = self.by_pattern(text, pattern)
        {
            return plausible(read);
        }
        if let Ok(time) = DateTime::parse_from_rfc3339(text) {
            return plausible(exact(time));
        }
        if let Ok(number) = text.parse() {
            return self.read_number(number);
        }
        if let Some(parts) = YEAR_FIRST.captures(text) {
            let number = |index: usize| parts[index].parse::<u32>().unwrap_or_default();
            let date = NaiveDate::from_ymd_opt(number(1) as i32, number(2), number(3));
            return self.with_clock(date.ok_or("is not a date in the calendar")?, &text[parts[0].len()..]);
        }
        if let Ok(time) = DateTime::parse_from_rfc2822(text) {
            return plausible(exact(time));
        }
        if let Some(reading) = self.with_month_name(text) {
            return reading;
        }
        Err(match (&self.format, YEAR_LAST.captures(text)) {
            (Some(TimeFormat::Pattern(pattern)), _) => {
                format!("does not match the source's `time_format` \"{pattern}\"")
            }
            (_, Some(parts)) => {
                let (mark, year) = (&parts[1], if parts[2].len() == 4 { "%Y" } else { "%y" });
                format!(
                    "is in a form that has the day first in some places and the month in others; set the source's `time_format` to \
                     \"%d{mark}%m{mark}{year}\" or \"%m{mark}%d{mark}{year}\""
                )
            }
            _ => NOT_A_TIME.into(),
        })
    }

    /// Unix seconds, milliseconds, microseconds or nanoseconds, told apart by size; or `20270105[080000]`.
    pub fn read_number(&self, number: f64) -> Reading {
        if number == 0.0 {
            return Ok(None);
        }
        if let Some(TimeFormat::Pattern(pattern)) = &self.format
            && let Some(read) = self.by_pattern(&number.to_string(), pattern)
        {
            return plausible(read);
        }
        if self.format == Some(TimeFormat::Excel) && (1.0..1e6).contains(&number) {
            let seconds = TimeDelta::seconds(((number - 25_569.0) * 86_400.0).round() as i64);
            return plausible(self.assumed(Time::UNIX_EPOCH.naive_utc() + seconds));
        }
        // As Unix times these would be in the 1970s, or six centuries from now.
        if number.fract() == 0.0 && [1e7, 1e11, 1e13].iter().any(|scale| (1.9..2.2).contains(&(number / scale))) {
            let digits = format!("{:0<14}", number as u64);
            let wall = NaiveDateTime::parse_from_str(&digits, "%Y%m%d%H%M%S").map_err(|_| NOT_A_TIME)?;
            return plausible(self.assumed(wall));
        }
        let millis = match number {
            20_000.0..80_000.0 => {
                return Err("looks like a spreadsheet's day number; set the source's `time_format` to \"excel\"".into());
            }
            1e8..1e11 => number * 1e3,
            1e11..1e14 => number,
            1e14..1e17 => number / 1e3,
            1e17..1e19 => number / 1e6,
            _ => return Err("is not a Unix time in seconds, milliseconds or microseconds".into()),
        };
        plausible(ReadTime { time: super::from_millis(millis.round() as i64), assumed: None })
    }

    /// A pattern with only a date also reads any usual time of day after it.
    fn by_pattern(&self, text: &str, pattern: &str) -> Option<ReadTime> {
        let whole = DateTime::parse_from_str(text, pattern).map(exact);
        let whole = whole.or_else(|_| NaiveDateTime::parse_from_str(text, pattern).map(|wall| self.assumed(wall)));
        whole.ok().or_else(|| {
            let date_part = ["%H", "%I", "%T", "%R"].iter().filter_map(|hour| pattern.find(hour)).min();
            let date_pattern = pattern[..date_part.unwrap_or(pattern.len())].trim_end_matches([' ', 'T', ',']);
            let (date, rest) = NaiveDate::parse_and_remainder(text, date_pattern).ok()?;
            self.with_clock(date, rest).ok().flatten()
        })
    }

    fn with_month_name(&self, text: &str) -> Option<Reading> {
        if let Some((date, rest)) = NAMED_DATES
            .iter()
            .find_map(|date| NaiveDate::parse_and_remainder(text, date).ok().filter(|(date, _)| date.year() > 1000))
        {
            return Some(self.with_clock(date, rest));
        }
        // As date(1) and ctime(3) write it: `Tue Jan  5 08:00:00 [UTC] 2027`.
        let words: Vec<&str> = text.split_whitespace().collect();
        let [_, month, day, clock @ .., year] = &words[..] else { return None };
        let date = NaiveDate::parse_from_str(&format!("{year} {month} {day}"), "%Y %B %d").ok()?;
        Some(self.with_clock(date, &clock.join(" ")))
    }

    fn with_clock(&self, date: NaiveDate, rest: &str) -> Reading {
        let rest = rest.trim_start_matches([' ', 'T', 't', ',', '_']);
        if rest.is_empty() {
            return plausible(self.assumed(date.and_time(NaiveTime::MIN)));
        }
        let parts = CLOCK.captures(rest).ok_or(NOT_A_TIME)?;
        let text = |index: usize| parts.get(index).map_or("", |part| part.as_str());
        let number = |index: usize| text(index).parse::<u32>().unwrap_or_default();
        let hour = match (format!("{}{}", text(1), text(6)).to_lowercase().as_str(), number(2)) {
            ("am" | "上午" | "凌晨", 12) => 0,
            ("pm" | "下午" | "晚上", hour @ 1..12) => hour + 12,
            (_, hour) => hour,
        };
        let millis = format!("{:0<3.3}", text(5)).parse().unwrap_or_default();
        let wall = date.and_hms_milli_opt(hour, number(3), number(4), millis).ok_or("is not a time of day")?;
        self.with_zone(wall, rest[parts[0].len()..].trim())
    }

    fn with_zone(&self, wall: NaiveDateTime, name: &str) -> Reading {
        let local = self.assumed(wall);
        if name.is_empty() {
            return plausible(local);
        }
        let time = if let Some(offset) = parse_offset(name) {
            (wall - offset).and_utc()
        } else if local.time.with_timezone(&self.zone).format("%Z").to_string() == name {
            local.time
        } else if let Some(zone) = name.parse().ok().filter(|_| name.contains('/')) {
            instant(zone, wall)
        } else if name.chars().all(|c| c.is_ascii_alphabetic()) {
            return Err(format!("names the zone {name}, which is not {}; set the source's `timezone`", self.zone));
        } else {
            return Err(NOT_A_TIME.into());
        };
        plausible(ReadTime { time, assumed: None })
    }

    fn assumed(&self, wall: NaiveDateTime) -> ReadTime {
        ReadTime { time: instant(self.zone, wall), assumed: Some(self.zone) }
    }
}

/// `2027-01-05 08:00:00`, which is how databases write nearly every time that we read.
fn plain_wall_time(text: &str) -> Option<NaiveDateTime> {
    let fits = |(byte, form): (u8, u8)| if form == b'0' { byte.is_ascii_digit() } else { byte == form };
    let text = Some(text).filter(|text| text.len() == 19 && text.bytes().zip(*b"0000-00-00 00:00:00").all(fits))?;
    let number = |from: usize| text[from..from + 2].parse().ok();
    NaiveDate::from_ymd_opt(text[..4].parse().ok()?, number(5)?, number(8)?)?.and_hms_opt(
        number(11)?,
        number(14)?,
        number(17)?,
    )
}

fn exact(time: DateTime<FixedOffset>) -> ReadTime {
    ReadTime { time: time.to_utc(), assumed: None }
}

fn plausible(read: ReadTime) -> Reading {
    match read.time.year() {
        1900..=9999 => Ok(Some(read)),
        year => Err(format!("would be in the year {year}; set the source's `time_format`")),
    }
}

/// `Z`, `UTC`, `+08`, `+0800`, `GMT+8`, and Go's `+0800 CST`.
fn parse_offset(name: &str) -> Option<FixedOffset> {
    let first = name.split(' ').next()?.to_ascii_uppercase();
    let signed = ["UTC", "GMT", "Z"].iter().find_map(|utc| first.strip_prefix(utc)).unwrap_or(&first);
    if signed.is_empty() {
        return FixedOffset::east_opt(0).filter(|_| !name.contains(' '));
    }
    let (sign, digits) = signed.split_at_checked(1)?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "0"),
    };
    let (hours, minutes) = (hours.parse::<u8>().ok()?, minutes.parse::<u8>().ok().filter(|&minutes| minutes < 60)?);
    let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
    match sign {
        "+" => FixedOffset::east_opt(seconds),
        "-" => FixedOffset::west_opt(seconds),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use chrono_tz::Asia::Shanghai;

    use super::*;
    use crate::testing::{at, check};

    fn read(text: &str, format: Option<&str>) -> Result<Option<Time>, String> {
        let reader = TimeReader { zone: Shanghai, format: format.map(|format| format.parse().unwrap()) };
        reader.read_text(text).map(|read| read.map(|read| read.time))
    }

    #[test]
    fn every_spelling_is_the_same_instant() {
        for text in [
            "2027-01-05T08:00:00Z",
            "2027-01-05T16:00:00+08:00",
            "2027-01-05 16:00",
            "2027-01-05 16:00:00.000",
            "2027-01-05 16:00:00,000",
            "2027-01-05T16:00",
            "2027-01-05 16:00:00+08",
            "2027-01-05 16:00:00 +0800 CST",
            "2027-01-05 08:00:00 UTC",
            "2027-01-05 16:00 CST",
            "2027-01-05 09:00 Europe/Berlin",
            "2027/1/5 16:00",
            "2027.01.05 4:00 PM",
            "2027年1月5日 16:00",
            "2027年01月05日16时00分00秒",
            "2027/1/5 下午4:00:00",
            "Tue, 05 Jan 2027 08:00:00 GMT",
            "5 Jan 2027 16:00",
            "January 5, 2027 4:00\u{202f}PM",
            "Tue Jan  5 08:00:00 UTC 2027",
            "Tue 2027-01-05 08:00:00 UTC",
            "20270105160000",
            "202701051600",
            "1799136000",
            "1799136000.0",
            "1799136000000",
            "1799136000000000",
        ] {
            assert_eq!(read(text, None), Ok(Some(at("2027-01-05 08:00"))), "{text}");
        }
    }

    #[test]
    fn an_ambiguous_time_names_the_key_that_settles_it() {
        for text in ["05/01/2027", "25/01/2027 08:00", "5.1.27", "46392.5"] {
            assert!(read(text, None).unwrap_err().contains("`time_format`"), "{text}");
        }
        assert!(read("2027-01-05 08:00 EST", None).unwrap_err().contains("`timezone`"));
        for format in ["%d/%m/%Y", "%d/%m/%Y %H:%M", "%d/%m/%Y %H:%M:%S"] {
            assert_eq!(read("05/01/2027 16:00", Some(format)), Ok(Some(at("2027-01-05 08:00"))), "{format}");
        }
        assert_eq!(read("46392.5", Some("excel")), Ok(Some(at("2027-01-05 04:00"))));
        assert!(read("05/01/27", Some("%d/%m/%Y")).is_err());
    }

    #[test]
    fn zero_means_never() {
        for text in ["0", "", "0000-00-00 00:00:00", "0001-01-01T00:00:00Z"] {
            assert_eq!(read(text, None), Ok(None), "{text}");
        }
    }

    #[test]
    fn reads_back_any_instant() {
        let formats = ["%+", "%F %T", "%Y/%-m/%-d %-I:%M:%S %p", "%Y年%-m月%-d日 %T", "%s", "%a, %d %b %Y %T %z"];
        check((1_000_000_000..4_000_000_000i64, 0..formats.len()), |(seconds, format)| {
            let time = Time::from_timestamp(seconds, 0).unwrap();
            let text = time.with_timezone(&Shanghai).format(formats[format]).to_string();
            assert_eq!(read(&text, None), Ok(Some(time)), "{text}");
        });
    }

    #[test]
    fn any_text_gives_an_error_or_a_plausible_time() {
        check("(2027-01-05|Jan|UTC|PM|年|时|[-+/.:T e]|[0-9]{1,6}){0,10}", |text| {
            for format in [None, Some("%d/%m/%Y %H:%M"), Some("excel")] {
                if let Ok(Some(time)) = read(&text, format) {
                    assert!((1900..=9999).contains(&time.year()));
                }
            }
        });
    }
}
