//! Splits a cron line into its fields, and rewrites what croner does not read into what it does.

use croner::parser::{CronParser, FixedTimeRule};

use super::{
    CronDialect, ScheduleError,
    pattern::{Pattern, SkippedTime},
};
use crate::model::Zone;

/// The ways in which cronie, Kubernetes and Go's schedulers put a zone before the fields.
const ZONE_PREFIXES: [&str; 2] = ["CRON_TZ=", "TZ="];

const NICKNAMES: [(&str, &str); 7] = [
    ("@yearly", "0 0 1 1 *"),
    ("@annually", "0 0 1 1 *"),
    ("@monthly", "0 0 1 * *"),
    ("@weekly", "0 0 * * 0"),
    ("@daily", "0 0 * * *"),
    ("@midnight", "0 0 * * *"),
    ("@hourly", "0 * * * *"),
];

const MONTH_NAMES: &[&str] = &["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"];
const WEEKDAY_NAMES: &[&str] = &["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

const MINUTES: Cycle = Cycle { first: 0, last: 59, length: 60, names: &[] };
const SECONDS: Cycle = MINUTES;
const HOURS: Cycle = Cycle { first: 0, last: 23, length: 24, names: &[] };
const DAYS: Cycle = Cycle { first: 1, last: 31, length: 31, names: &[] };
const MONTHS: Cycle = Cycle { first: 1, last: 12, length: 12, names: MONTH_NAMES };
/// Both 0 and 7 are Sunday.
const WEEKDAYS: Cycle = Cycle { first: 0, last: 7, length: 7, names: WEEKDAY_NAMES };
const QUARTZ_WEEKDAYS: Cycle = Cycle { first: 1, last: 7, length: 7, names: WEEKDAY_NAMES };

/// One cron line, split into words.
pub(super) struct Line<'a> {
    text: &'a str,
    fields: Vec<&'a str>,
    zone: Option<Zone>,
}

impl<'a> Line<'a> {
    pub fn split(text: &'a str) -> Result<Line<'a>, ScheduleError> {
        let mut fields: Vec<&str> = text.split_whitespace().collect();
        let zone = take_zone(&mut fields)?;

        if let [word] = fields[..]
            && word.starts_with('@')
        {
            let Some((_, meaning)) = NICKNAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) else {
                let names = NICKNAMES.map(|(name, _)| name).join(", ");
                let cause = format!("the names of schedules are {names}");
                return Err(ScheduleError::BadCron { text: text.to_owned(), cause });
            };
            fields = meaning.split(' ').collect();
        }
        Ok(Line { text, fields, zone })
    }

    pub fn refuse_seconds(&self) -> Result<(), ScheduleError> {
        if self.fields.len() == 5 { Ok(()) } else { Err(self.wrong_field_count()) }
    }

    fn wrong_field_count(&self) -> ScheduleError {
        ScheduleError::WrongFieldCount { text: self.text.to_owned(), fields: self.fields.len() }
    }

    pub fn to_pattern(&self, dialect: CronDialect) -> Result<Pattern, ScheduleError> {
        let [second, minute, hour, day, month, weekday, year] = match self.fields[..] {
            [minute, hour, day, month, weekday] => ["0", minute, hour, day, month, weekday, "*"],
            [second, minute, hour, day, month, weekday] => [second, minute, hour, day, month, weekday, "*"],
            [second, minute, hour, day, month, weekday, year] => [second, minute, hour, day, month, weekday, year],
            _ => return Err(self.wrong_field_count()),
        };

        let has_seconds = self.fields.len() > 5;
        let dialect = if has_seconds { dialect } else { dialect.without_seconds() };
        if has_seconds && dialect == CronDialect::Crontab && has_numbered_weekday(weekday) {
            return Err(ScheduleError::AmbiguousWeekday(self.text.to_owned()));
        }

        // A time of day is fixed unless its minute or its hour starts with a wildcard. It then runs once when the
        // clocks go back, while other lines run at both readings of the repeated hour.
        let is_fixed_time = !minute.starts_with(['*', '/']) && !hour.starts_with(['*', '/']);
        let skipped_time = if dialect.makes_up_skipped_times() { SkippedTime::MadeUp } else { SkippedTime::Lost };
        let runs_once = is_fixed_time || skipped_time == SkippedTime::Lost;
        let needs_both_days = dialect.needs_both_days(day, weekday);
        let parser = CronParser::builder()
            .sloppy_ranges(true)
            .alternative_weekdays(dialect == CronDialect::Quartz)
            .dom_and_dow(needs_both_days)
            .fixed_time_rule(if runs_once { FixedTimeRule::All } else { FixedTimeRule::NoWildcard })
            .build();

        // A pattern's `days_from_end` can only narrow its weekdays. Where either would do, croner refuses the field.
        let is_narrowing = needs_both_days || matches!(weekday, "*" | "?");
        let days_from_end = days_before_last(day).filter(|_| is_narrowing).map(|days| vec![days + 1]);
        // pg_cron writes the last day of the month as `$`.
        let day = if days_from_end.is_some() { "*".to_owned() } else { day.replace('$', "L") };
        let fields = [
            SECONDS.unwrap_ranges(second),
            MINUTES.unwrap_ranges(minute),
            HOURS.unwrap_ranges(hour),
            DAYS.unwrap_ranges(&day),
            MONTHS.unwrap_ranges(month),
            rewrite_weekday(weekday, dialect),
            year.to_owned(),
        ];

        let cron = parser.parse(&fields.join(" ")).map_err(|cause| ScheduleError::bad_cron(self.text, &cause))?;
        Ok(Pattern { cron, zone: self.zone, days_from_end, skipped_time })
    }
}

/// Removes the zone that is written before or after the fields, and returns it.
fn take_zone(words: &mut Vec<&str>) -> Result<Option<Zone>, ScheduleError> {
    let [first, .., last] = words[..] else { return Ok(None) };
    if let Some(name) = ZONE_PREFIXES.iter().find_map(|prefix| first.strip_prefix(prefix)) {
        words.remove(0);
        return name.parse().map(Some).map_err(ScheduleError::BadZone);
    }

    let is_weekday = last.get(..3).is_some_and(|start| WEEKDAYS.value_of(start).is_some());
    let follows_fields = words.len() > 5 || first.starts_with('@');
    if !follows_fields || is_weekday || !last.starts_with(char::is_alphabetic) {
        return Ok(None);
    }
    match last.parse() {
        Ok(zone) => {
            words.pop();
            Ok(Some(zone))
        }
        Err(cause) if last.contains('/') => Err(ScheduleError::BadZone(cause)),
        // The word may as well be the user or the command of a crontab's line, so it stays and counts as a field.
        Err(_) => Ok(None),
    }
}

/// Tells whether a weekday field depends on how the days are numbered. The 2 of `MON#2` counts weeks, so it does not.
fn has_numbered_weekday(field: &str) -> bool {
    let mut days = field.split(',').filter_map(|entry| entry.split('#').next());
    days.any(|day| day.contains(|c: char| c.is_ascii_digit()))
}

/// Reads `L-3`, which in Quartz and Spring is three days before the last of the month.
fn days_before_last(day: &str) -> Option<u32> {
    let days: u8 = day.strip_prefix(['L', 'l'])?.strip_prefix('-')?.parse().ok()?;
    Some(days.into())
}

fn rewrite_weekday(field: &str, dialect: CronDialect) -> String {
    match dialect {
        CronDialect::Quartz => QUARTZ_WEEKDAYS.unwrap_ranges(field),
        // Spring's week starts on Monday, and so do its steps.
        CronDialect::Spring => WEEKDAYS.unwrap_ranges(&field.replace("*/", "1-7/")),
        CronDialect::Kubernetes => {
            let entries: Vec<String> = field.split(',').map(end_step_on_saturday).collect();
            WEEKDAYS.unwrap_ranges(&entries.join(","))
        }
        CronDialect::Crontab | CronDialect::Celery | CronDialect::Croner | CronDialect::Systemd => {
            WEEKDAYS.unwrap_ranges(field)
        }
    }
}

/// Rewrites `1/2` as `1-6/2`. croner would step on to 7, which is Sunday again.
fn end_step_on_saturday(entry: &str) -> String {
    let open_step = entry.split_once('/').and_then(|(start, step)| Some((WEEKDAYS.value_of(start)?, step)));
    open_step.map_or_else(|| entry.to_owned(), |(start, step)| format!("{start}-6/{step}"))
}

/// The values of a field, which start over after `length` of them.
struct Cycle {
    first: usize,
    /// The highest number that may be written.
    last: usize,
    length: usize,
    /// The names of the values, from the first on.
    names: &'static [&'static str],
}

impl Cycle {
    /// Rewrites each range that wraps, such as `22-2` or `FRI-MON`, as a list of its values.
    fn unwrap_ranges(&self, field: &str) -> String {
        let entries = field.split(',').map(|entry| self.unwrap_range(entry).unwrap_or_else(|| entry.to_owned()));
        entries.collect::<Vec<_>>().join(",")
    }

    /// Returns `None` for anything but a valid range that wraps, so that croner reads it or says what is wrong.
    fn unwrap_range(&self, entry: &str) -> Option<String> {
        let (range, step) = entry.split_once('/').unwrap_or((entry, "1"));
        let step: usize = step.parse().ok().filter(|step| *step > 0)?;
        let (start, end) = range.split_once('-')?;
        let start = self.value_of(start)?;
        let end = self.value_of(end)?;
        if start <= end {
            return None;
        }

        let values = (start..=end + self.length).step_by(step);
        let wrapped = values.map(|value| (value - self.first) % self.length + self.first);
        Some(wrapped.map(|value| value.to_string()).collect::<Vec<_>>().join(","))
    }

    fn value_of(&self, word: &str) -> Option<usize> {
        match self.names.iter().position(|name| name.eq_ignore_ascii_case(word)) {
            Some(index) => Some(self.first + index),
            None => word.parse().ok().filter(|number| (self.first..=self.last).contains(number)),
        }
    }
}
