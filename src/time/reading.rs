//! Reads times in the many forms in which other systems write them.

use std::{ops::Range, str::FromStr, sync::LazyLock};

use chrono::{
    DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, TimeDelta,
    format::{self, Item, Parsed, StrftimeItems},
};
use regex::Regex;

use super::{clock::from_millis, spelling::Spelling, zone_names::instant_in_named_zone};
use crate::model::{Time, Zone, setting::text_setting};

/// How a source writes times that could be read in more than one way.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TimeFormat {
    /// A strftime pattern.
    Pattern(String),
    /// A spreadsheet's days since 1899-12-30.
    Excel,
}

text_setting!(TimeFormat, "a strftime pattern such as \"%d/%m/%Y %H:%M\", or \"excel\"");

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a time format; write it like \"%d/%m/%Y %H:%M\", or \"excel\"")]
pub struct TimeFormatError(String);

impl FromStr for TimeFormat {
    type Err = TimeFormatError;

    fn from_str(text: &str) -> Result<Self, TimeFormatError> {
        if text.eq_ignore_ascii_case("excel") {
            return Ok(TimeFormat::Excel);
        }
        if !text.contains('%') || StrftimeItems::new(text).any(|item| item == Item::Error) {
            return Err(TimeFormatError(text.to_owned()));
        }
        Ok(TimeFormat::Pattern(text.to_owned()))
    }
}

/// A time that was read from a source's data.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ReadTime {
    pub time: Time,
    /// The zone that was assumed because the text named none.
    pub assumed_zone: Option<Zone>,
}

impl ReadTime {
    /// Returns the instant that the time is if UTC is assumed in place of the reader's zone.
    pub fn as_if_utc(self) -> Time {
        self.assumed_zone.map_or(self.time, |zone| zone.local(self.time).naive_local().and_utc())
    }
}

/// Why a value cannot be read as a time. The message has no subject: the caller puts the value before it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReadTimeError {
    #[error("is not a time that roundsman can read; set the source's `time_format`")]
    UnknownForm,
    #[error("is not a date in the calendar")]
    NoSuchDate,
    #[error("has no year of four digits; have it written with one, or set the source's `time_format`")]
    NoYear,
    #[error("is not a time of day")]
    NoSuchTimeOfDay,
    #[error("does not match the source's `time_format` \"{pattern}\"")]
    PatternMismatch { pattern: String },
    #[error(
        "is in a form that has the day first in some places and the month in others; set the source's `time_format` to \
         \"%d{separator}%m{separator}{year_specifier}\" or \"%m{separator}%d{separator}{year_specifier}\""
    )]
    AmbiguousOrder { separator: String, year_specifier: &'static str },
    #[error("looks like a spreadsheet's day number; set the source's `time_format` to \"excel\"")]
    SpreadsheetDay,
    #[error("is not a Unix time in seconds, milliseconds or microseconds")]
    NotUnixTime,
    #[error("names the zone {named}, which is not {expected}; set the source's `timezone`")]
    OtherZone { named: String, expected: Zone },
    #[error("would be in the year {0}; set the source's `time_format`")]
    ImplausibleYear(i32),
}

/// `Ok(None)` stands for the values that systems write for "never": zero, empty text and the zero date.
type ReadResult = Result<Option<ReadTime>, ReadTimeError>;

/// Reads the times of one source.
#[derive(Debug, Clone)]
pub struct TimeReader {
    /// The zone of a time that names none.
    pub zone: Zone,
    /// Whether `zone` is the source's own `timezone`, and not just the job's.
    pub zone_is_stated: bool,
    pub format: Option<TimeFormat>,
}

/// The spreadsheet day number of 1970-01-01.
const EXCEL_UNIX_EPOCH: f64 = 25_569.0;
const SECONDS_PER_DAY: f64 = 86_400.0;

/// Matches `05/01/2027` or `5.1.27`. The first two groups are the separator and the year.
static YEAR_LAST: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("^[0-9]{1,2}([-/.])[0-9]{1,2}[-/.]([0-9]{4}|[0-9]{2})( |,|$)").expect("a valid pattern")
});
/// Matches a Unix time with marks around it: `@1799136000`, git's `1799136000 +0800` or .NET's `/Date(1799136000000)/`.
static MARKED_UNIX_TIME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^(?:@|/Date\()?([0-9]{9,11}|[0-9]{13})(?: ?[-+][0-9]{4})?(?:\)/)?$").expect("a valid pattern")
});

impl TimeReader {
    pub fn in_zone(zone: Zone) -> Self {
        TimeReader { zone, zone_is_stated: false, format: None }
    }

    /// Reads text in the source's own format, or else in any form that has only one meaning.
    pub fn read_text(&self, text: &str) -> ReadResult {
        if self.format.is_none()
            && let Some(wall) = parse_database_time(text)
            && wall.year() > 1
        {
            return check_year(self.assume_zone(wall));
        }

        let with_plain_spaces = text.replace(['\u{a0}', '\u{202f}', '\u{3000}'], " ");
        let text = with_plain_spaces.trim();
        if text.is_empty() || text.starts_with("0000-00-00") || text.starts_with("0001-01-01") {
            return Ok(None);
        }

        if let Some(TimeFormat::Pattern(pattern)) = &self.format
            && let Some(read) = self.read_by_pattern(text, pattern)
        {
            return check_year(read?);
        }
        if let Ok(time) = DateTime::parse_from_rfc3339(text) {
            return check_year(with_own_offset(time));
        }
        if let Ok(number) = text.parse() {
            return self.read_number(number);
        }
        if let Some(number) = MARKED_UNIX_TIME.captures(text).and_then(|groups| groups[1].parse().ok()) {
            return self.read_number(number);
        }

        let error = match Spelling::parse(text).and_then(|spelling| self.place(&spelling)) {
            Ok(read) => return check_year(read),
            Err(error) => error,
        };
        // Mail headers may have a year of two digits, and their standard gives the American zones' names one meaning.
        if let Ok(time) = DateTime::parse_from_rfc2822(text) {
            return check_year(with_own_offset(time));
        }
        Err(if error == ReadTimeError::UnknownForm { self.unreadable_text_error(text) } else { error })
    }

    /// Chooses the most helpful error for text that is in none of the known forms.
    fn unreadable_text_error(&self, text: &str) -> ReadTimeError {
        if let Some(TimeFormat::Pattern(pattern)) = &self.format {
            return ReadTimeError::PatternMismatch { pattern: pattern.clone() };
        }
        let Some(groups) = YEAR_LAST.captures(text) else {
            return ReadTimeError::UnknownForm;
        };
        let year_specifier = if groups[2].len() == 4 { "%Y" } else { "%y" };
        ReadTimeError::AmbiguousOrder { separator: groups[1].to_owned(), year_specifier }
    }

    /// Reads a number in the source's own format, as the digits of a date such as `20270105`, or as a Unix time.
    pub fn read_number(&self, number: f64) -> ReadResult {
        if number == 0.0 {
            return Ok(None);
        }
        if let Some(TimeFormat::Pattern(pattern)) = &self.format
            && let Some(read) = self.read_by_pattern(&number.to_string(), pattern)
        {
            return check_year(read?);
        }
        if self.format == Some(TimeFormat::Excel) && (1.0..1e6).contains(&number) {
            let seconds = ((number - EXCEL_UNIX_EPOCH) * SECONDS_PER_DAY).round();
            let wall = Time::UNIX_EPOCH.naive_utc() + TimeDelta::seconds(seconds as i64);
            return check_year(self.assume_zone(wall));
        }
        if looks_like_date_digits(number) {
            let digits = format!("{:0<14}", number as u64);
            let wall =
                NaiveDateTime::parse_from_str(&digits, "%Y%m%d%H%M%S").map_err(|_| ReadTimeError::UnknownForm)?;
            return check_year(self.assume_zone(wall));
        }

        let millis = unix_millis(number)?;
        check_year(ReadTime { time: from_millis(millis.round() as i64), assumed_zone: None })
    }

    /// Reads text by a strftime pattern, or returns `None` if it does not match. If only the pattern's date matches, any
    /// usual time of day may follow it.
    fn read_by_pattern(&self, text: &str, pattern: &str) -> Option<Result<ReadTime, ReadTimeError>> {
        if let Ok(time) = DateTime::parse_from_str(text, pattern) {
            return Some(Ok(with_own_offset(time)));
        }
        if let Some(spelling) = parse_whole_pattern(text, pattern) {
            return Some(self.place(&spelling));
        }

        let hour_position = ["%H", "%I", "%T", "%R"].iter().filter_map(|hour| pattern.find(hour)).min();
        let date_pattern = pattern[..hour_position.unwrap_or(pattern.len())].trim_end_matches([' ', 'T', ',']);
        let (date, rest) = NaiveDate::parse_and_remainder(text, date_pattern).ok()?;
        match Spelling::on_date(date, rest).and_then(|spelling| self.place(&spelling)) {
            Err(ReadTimeError::UnknownForm) => None,
            read => Some(read),
        }
    }

    /// Finds the instant of a written time, in the zone that it names or else in the reader's.
    fn place(&self, spelling: &Spelling) -> Result<ReadTime, ReadTimeError> {
        if spelling.zone_words.is_empty() {
            return Ok(self.assume_zone(spelling.wall));
        }
        // A pattern can give any year, and date arithmetic overflows at the ends of chrono's range.
        if !(0..=9999).contains(&spelling.wall.year()) {
            return Err(ReadTimeError::ImplausibleYear(spelling.wall.year()));
        }
        let time = instant_in_named_zone(spelling.wall, &spelling.zone_words, self.zone)?;
        Ok(ReadTime { time, assumed_zone: None })
    }

    fn assume_zone(&self, wall: NaiveDateTime) -> ReadTime {
        ReadTime { time: self.zone.instant(wall), assumed_zone: Some(self.zone) }
    }
}

/// Parses text by a pattern, and keeps the zone that stands at `%Z` or is written out in the pattern. chrono skips both.
fn parse_whole_pattern(text: &str, pattern: &str) -> Option<Spelling> {
    let Some((before_zone, after_zone)) = pattern.split_once("%Z") else {
        let wall = NaiveDateTime::parse_from_str(text, pattern).ok()?;
        let says_utc = pattern.ends_with('Z') || pattern.ends_with("UTC") || pattern.ends_with("GMT");
        return Some(Spelling { wall, zone_words: if says_utc { vec!["UTC".to_owned()] } else { Vec::new() } });
    };

    let mut parsed = Parsed::new();
    let rest = format::parse_and_remainder(&mut parsed, text, StrftimeItems::new(before_zone)).ok()?;
    let name_length = rest.find(|c: char| !c.is_alphanumeric() && !"/_+-:".contains(c)).unwrap_or(rest.len());
    let (name, rest) = rest.split_at(name_length);
    format::parse(&mut parsed, rest, StrftimeItems::new(after_zone)).ok()?;

    let wall = parsed.to_naive_datetime_with_offset(0).ok()?;
    // Python writes nothing at `%Z` for a time that has no zone.
    Some(Spelling { wall, zone_words: if name.is_empty() { Vec::new() } else { vec![name.to_owned()] } })
}

fn with_own_offset(time: DateTime<FixedOffset>) -> ReadTime {
    ReadTime { time: time.to_utc(), assumed_zone: None }
}

/// Refuses a year that can only come from reading the value in the wrong format.
fn check_year(read: ReadTime) -> ReadResult {
    match read.time.year() {
        1900..=9999 => Ok(Some(read)),
        year => Err(ReadTimeError::ImplausibleYear(year)),
    }
}

/// Parses `2027-01-05 08:00:00`. This is a fast path: databases write nearly every time that we read in this form.
fn parse_database_time(text: &str) -> Option<NaiveDateTime> {
    const FORM: &[u8] = b"0000-00-00 00:00:00";

    let fits = |(byte, &expected): (u8, &u8)| if expected == b'0' { byte.is_ascii_digit() } else { byte == expected };
    if text.len() != FORM.len() || !text.bytes().zip(FORM).all(fits) {
        return None;
    }

    let number = |digits: Range<usize>| text[digits].parse::<u32>().ok();
    let date = NaiveDate::from_ymd_opt(number(0..4)? as i32, number(5..7)?, number(8..10)?)?;
    date.and_hms_opt(number(11..13)?, number(14..16)?, number(17..19)?)
}

/// Whether a number has 8, 12 or 14 digits and starts with a year from 1900 to 2199.
/// As a Unix time, such a number would be in the 1970s, or six centuries from now.
fn looks_like_date_digits(number: f64) -> bool {
    number.fract() == 0.0 && [1e7, 1e11, 1e13].iter().any(|scale| (1.9..2.2).contains(&(number / scale)))
}

/// Converts Unix seconds, milliseconds, microseconds or nanoseconds, which are told apart by their size.
fn unix_millis(number: f64) -> Result<f64, ReadTimeError> {
    match number {
        20_000.0..80_000.0 => Err(ReadTimeError::SpreadsheetDay),
        1e8..1e11 => Ok(number * 1e3),
        1e11..1e14 => Ok(number),
        1e14..1e17 => Ok(number / 1e3),
        1e17..1e19 => Ok(number / 1e6),
        _ => Err(ReadTimeError::NotUnixTime),
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::testing::{at, check, zone};

    fn read(text: &str, format: Option<&str>) -> Result<Option<Time>, String> {
        let format = format.map(|format| format.parse().unwrap());
        let reader = TimeReader { format, ..TimeReader::in_zone(zone("Asia/Shanghai")) };
        let read = reader.read_text(text).map_err(|error| error.to_string())?;
        Ok(read.map(|read| read.time))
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
        assert!(read("2027-01-05 08:00 IST", None).unwrap_err().contains("`timezone`"));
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
            let text = zone("Asia/Shanghai").local(time).format(formats[format]).to_string();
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
