//! Durations, as the configuration and sources write them and as messages show them.

use std::{fmt, str::FromStr, sync::LazyLock, time::Duration};

use chrono::TimeDelta;
use regex::Regex;

use crate::model::{Language, setting::text_setting};

const SECONDS_PER_DAY: f64 = 86_400.0;
/// This is far beyond any real interval, and far within what date arithmetic can hold.
const LONGEST_SECONDS: f64 = 100.0 * 366.0 * SECONDS_PER_DAY;

const NAMED_INTERVALS: [(&str, Span); 3] =
    [("hourly", Span::hours(1)), ("daily", Span::hours(24)), ("weekly", Span::hours(7 * 24))];

/// Matches `02:00:00`, and the ways to put days before it: `1 day, ` (Python), `1.` and `1:` (.NET), `1-` (ps and
/// Slurm), and `1 ` (Django and standard SQL).
static CLOCK_FORM: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        "^[+]?(?:(?<days>[0-9]+)[-.: ]|(?<units>[^:]*[^0-9:]) )?",
        "(?<hours>[0-9]+):(?<minutes>[0-9]{1,2}):(?<seconds>[0-9]{1,2}(?:[.,][0-9]+)?)$",
    );
    Regex::new(pattern).expect("a valid pattern")
});

/// Why text or a number is not a duration.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum SpanError {
    #[error("`{0}` is not a duration; write it like \"90s\", \"15m\", \"1h30m\" or \"7d\"")]
    Malformed(String),
    #[error("`{0}` has no unit; write \"{0}s\", \"{0}m\" or \"{0}h\"")]
    NoUnit(String),
    #[error("`{number}M` could be minutes or months; write \"{number}m\" for minutes, or use days")]
    MinutesOrMonths { number: String },
    #[error("`{0}` could be hours or minutes; write it as H:MM:SS or like 1h30m")]
    HoursOrMinutes(String),
    #[error("`{0}`: months and years vary in length; use days, or a cron schedule")]
    MonthsOrYears(String),
    #[error("a duration must be between zero and 100 years")]
    OutOfRange,
}

/// A length of time, never negative.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub TimeDelta);

text_setting!(Span, "a duration such as \"90s\", \"1h30m\" or \"7d\"");

impl Span {
    pub const fn seconds(count: i64) -> Span {
        Span(TimeDelta::seconds(count))
    }

    pub const fn minutes(count: i64) -> Span {
        Span::seconds(count * 60)
    }

    pub const fn hours(count: i64) -> Span {
        Span::seconds(count * 3600)
    }

    pub fn from_seconds(seconds: f64) -> Result<Span, SpanError> {
        if !(0.0..=LONGEST_SECONDS).contains(&seconds) {
            return Err(SpanError::OutOfRange);
        }
        Ok(Span(TimeDelta::milliseconds((seconds * 1000.0).round() as i64)))
    }

    pub fn to_std(self) -> Duration {
        self.0.to_std().unwrap_or(Duration::ZERO)
    }

    pub fn is_zero(self) -> bool {
        self.0.is_zero()
    }

    /// Reads a duration as the configuration writes it: numbers with units, such as `90s` or `1 hour, 30 minutes`.
    pub fn parse(text: &str) -> Result<Span, SpanError> {
        let malformed = || SpanError::Malformed(text.to_owned());
        let mut rest = text.trim();
        if rest.parse::<f64>().is_ok_and(|number| number.is_finite() && number >= 0.0) {
            return Err(SpanError::NoUnit(rest.to_owned()));
        }

        let mut seconds = 0.0;
        loop {
            let (number, after_number) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
            let (unit, after_unit) = split_while(after_number.trim_start(), char::is_alphabetic);
            let count: f64 = number.parse().map_err(|_| malformed())?;
            if unit == "M" {
                return Err(SpanError::MinutesOrMonths { number: number.to_owned() });
            }
            let varies_in_length = ["mo", "y", "年", "月", "个月"].iter().any(|start| unit.starts_with(start));
            if !varies_in_length {
                seconds += count * unit_seconds(unit).ok_or_else(malformed)?;
            } else if count != 0.0 {
                return Err(SpanError::MonthsOrYears(text.to_owned()));
            }

            rest = after_unit.trim_start_matches(|c: char| c.is_whitespace() || c == ',').trim_start_matches("and ");
            if rest.is_empty() {
                return Span::from_seconds(seconds);
            }
        }
    }

    /// Reads a duration from a source's data. Beside what `parse` reads, this takes bare seconds, `01:30:00` with or
    /// without days before it, ISO 8601's `PT90M`, and words such as `daily`.
    pub fn from_data(text: &str) -> Result<Span, SpanError> {
        let text = text.trim();
        let malformed = || SpanError::Malformed(text.to_owned());
        if let Ok(seconds) = text.parse() {
            return Span::from_seconds(seconds);
        }
        if let Some(iso) = text.strip_prefix('P') {
            // Only the part after the T is put in lower case. Before it, M is months, which `parse` reads only as zero.
            let (days, time) = iso.split_once('T').unwrap_or((iso, ""));
            let units = format!("{}{}", days.replace('M', "mon").to_lowercase(), time.to_lowercase());
            return Span::parse(&units.replace(',', ".")).map_err(|_| malformed());
        }
        if let Some((_, length)) = NAMED_INTERVALS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            return Ok(*length);
        }
        if !text.contains(':') {
            // PostgreSQL's verbose style starts with `@`.
            return Span::parse(["@ ", "every "].iter().find_map(|start| text.strip_prefix(start)).unwrap_or(text));
        }

        let Some(groups) = CLOCK_FORM.captures(text) else {
            let has_two_fields = text.matches(':').count() == 1;
            return Err(if has_two_fields { SpanError::HoursOrMinutes(text.to_owned()) } else { malformed() });
        };
        let group = |name: &str| groups.name(name).map_or("", |found| found.as_str());
        let days = if group("days").is_empty() { group("units").to_owned() } else { format!("{}d", group("days")) };
        let seconds = group("seconds").replace(',', ".");
        Span::parse(&format!("{days} {}h {}m {seconds}s", group("hours"), group("minutes"))).map_err(|_| malformed())
    }
}

fn unit_seconds(unit: &str) -> Option<f64> {
    Some(match unit.to_lowercase().as_str() {
        "ns" | "nsec" => 1e-9,
        "us" | "µs" | "μs" | "usec" | "microsecond" | "microseconds" => 1e-6,
        "ms" | "msec" | "millis" | "millisecond" | "milliseconds" | "毫秒" => 0.001,
        "s" | "sec" | "secs" | "second" | "seconds" | "秒" | "秒钟" => 1.0,
        "m" | "min" | "mins" | "minute" | "minutes" | "分" | "分钟" => 60.0,
        "h" | "hr" | "hrs" | "hour" | "hours" | "时" | "小时" | "个小时" => 3600.0,
        "d" | "day" | "days" | "天" | "日" => SECONDS_PER_DAY,
        "w" | "wk" | "week" | "weeks" | "周" | "星期" => 7.0 * SECONDS_PER_DAY,
        _ => return None,
    })
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Span::parse(text).map_err(|error| error.to_string())
    }
}

/// Splits text before the first character for which `belongs` is false.
fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !belongs(c)).unwrap_or(text.len()))
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&show_span(self.0, Language::En))
    }
}

/// Formats a length of time for people, in its two largest units: `1h 31m`.
pub fn show_span(span: TimeDelta, language: Language) -> String {
    let millis = span.num_milliseconds().max(0);
    if (1..1000).contains(&millis) {
        return format!("{millis}{}", language.pick("ms", " 毫秒"));
    }

    let seconds = millis / 1000;
    let parts = [
        (seconds / 86_400, language.pick("d", " 天")),
        (seconds / 3600 % 24, language.pick("h", " 小时")),
        (seconds / 60 % 60, language.pick("m", " 分钟")),
        (seconds % 60, language.pick("s", " 秒")),
    ];
    let largest = parts.iter().position(|&(count, _)| count > 0).unwrap_or(parts.len() - 1);
    let (count, unit) = parts[largest];
    match parts.get(largest + 1) {
        Some(&(next_count, next_unit)) if next_count > 0 => format!("{count}{unit} {next_count}{next_unit}"),
        _ => format!("{count}{unit}"),
    }
}

/// A duration, or `"never"`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Limit(pub Option<TimeDelta>);

text_setting!(Limit, "a duration such as \"30m\", or \"never\"");

impl FromStr for Limit {
    type Err = SpanError;

    fn from_str(text: &str) -> Result<Self, SpanError> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Limit(None));
        }
        let Span(length) = Span::parse(text)?;
        Ok(Limit(Some(length)))
    }
}

/// How far back an audit looks: to the start of the day, or by a fixed duration.
#[derive(Clone, Copy)]
pub enum Lookback {
    Today,
    Last(Span),
}

text_setting!(Lookback, "a duration such as \"24h\", or \"today\"");

impl FromStr for Lookback {
    type Err = SpanError;

    fn from_str(text: &str) -> Result<Self, SpanError> {
        if text.trim().eq_ignore_ascii_case("today") {
            return Ok(Lookback::Today);
        }
        Span::parse(text).map(Lookback::Last)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::check;

    #[test]
    fn reads_every_spelling() {
        for text in ["90m", "1h30m", "1.5h", "1 hour 30 minutes", "1H 30min", "5400s", "1小时30分钟"] {
            assert_eq!(text.parse(), Ok(Span::minutes(90)), "{text}");
        }
        for text in ["5400", "5400.0", "01:30:00", "0 days 01:30:00", "PT1H30M", "90m"] {
            assert_eq!(Span::from_data(text), Ok(Span::minutes(90)), "{text}");
        }
        assert_eq!(Span::from_data("1 day, 2:00:00"), Ok(Span::hours(26)));
        assert_eq!(Span::from_data("P1DT2H"), Ok(Span::hours(26)));
    }

    #[test]
    fn refuses_the_ambiguous_with_a_hint() {
        let error = |text: &str| text.parse::<Span>().unwrap_err();
        assert!(error("5M").contains("\"5m\""));
        assert!(error("30").contains("\"30s\""));
        assert!(error("1 month").contains("use days"));
        assert!(error("").contains("not a duration"));
        assert!(error("-5m").contains("not a duration"));
        assert!(Span::from_data("1:30").unwrap_err().to_string().contains("hours or minutes"));
        assert!(Span::from_data("P1M").is_err());
        assert!(Span::from_data("NaN").is_err());
    }

    #[test]
    fn reads_back_what_it_shows() {
        check((0..400i64, 0..24i64), |(days, hours)| {
            let span = Span::hours(days * 24 + hours);
            for language in [Language::En, Language::Zh] {
                assert_eq!(show_span(span.0, language).parse(), Ok(span));
            }
        });
    }

    #[test]
    fn any_text_gives_an_error_or_a_sane_span() {
        check("[0-9.:PTDHMhmsdwe, 天-]{0,14}", |text| {
            if let Ok(span) = Span::from_data(&text) {
                assert!((0.0..=LONGEST_SECONDS).contains(&span.0.as_seconds_f64()));
            }
        });
    }
}
