//! Cron expressions, as crontab and other schedulers read them.

mod dialect;
mod fields;
mod on_calendar;
mod pattern;

use std::{fmt, str::FromStr, sync::Arc};

use croner::errors::CronError;

pub use self::dialect::CronDialect;
use self::{fields::Line, pattern::Pattern};
use super::span::SpanError;
use crate::model::{Time, Zone};

#[derive(Debug, Clone, thiserror::Error)]
pub enum ScheduleError {
    #[error("`{text}` is not a cron schedule: {cause}")]
    BadCron { text: String, cause: String },
    #[error("`{text}` has {fields} fields; a cron schedule has five: minute, hour, day, month, weekday")]
    WrongFieldCount { text: String, fields: usize },
    #[error(
        "`{0}` gives its weekday as a number, and with seconds first schedulers count those differently; \
         name the day or, for a `cron`, set `cron_dialect` to \"quartz\" (1 is Sunday) or \"spring\" (1 is Monday)"
    )]
    AmbiguousWeekday(String),
    #[error("`{0}` is not a systemd calendar that can be followed")]
    BadCalendar(String),
    #[error("{0}")]
    BadZone(String),
    #[error("the schedule `{0}` never comes due")]
    NeverDue(String),
    #[error("the shortest schedule is \"1s\"")]
    IntervalTooShort,
    #[error("{0}")]
    BadInterval(String),
}

impl ScheduleError {
    fn bad_cron(text: &str, cause: &CronError) -> ScheduleError {
        ScheduleError::BadCron { text: text.to_owned(), cause: cause.to_string() }
    }
}

impl From<SpanError> for ScheduleError {
    fn from(error: SpanError) -> ScheduleError {
        ScheduleError::BadInterval(error.to_string())
    }
}

/// A cron expression: one line, or several joined by `|`.
#[derive(Debug, Clone)]
pub struct Cron {
    text: Arc<str>,
    /// The schedule is due whenever any of these patterns is.
    patterns: Arc<[Pattern]>,
}

impl Cron {
    /// Reads an expression that a scheduler has stored. It may have seconds first, and a year last.
    pub(super) fn from_data(text: &str, dialect: CronDialect) -> Result<Cron, ScheduleError> {
        let text = text.trim();
        let mut patterns = Vec::new();
        for line in text.split('|').map(str::trim) {
            if dialect == CronDialect::Systemd {
                patterns.push(on_calendar::parse(line).ok_or_else(|| ScheduleError::BadCalendar(line.to_owned()))?);
            } else {
                patterns.push(Line::split(line)?.to_pattern(dialect)?);
            }
        }

        let cron = Cron { text: text.into(), patterns: patterns.into() };
        if cron.next_after(Time::UNIX_EPOCH, Zone::UTC).is_none() {
            return Err(ScheduleError::NeverDue(text.to_owned()));
        }
        Ok(cron)
    }

    /// Reads an expression that a person has written in the configuration. A sixth field there is more often a slip
    /// than a second, so it needs a dialect, or the `?` that only schedulers with seconds write.
    pub(super) fn from_setting(text: &str, dialect: CronDialect) -> Result<Cron, ScheduleError> {
        let may_have_seconds = dialect != CronDialect::Crontab || text.contains('?');
        if !may_have_seconds {
            for line in text.split('|') {
                Line::split(line.trim())?.refuse_seconds()?;
            }
        }
        Cron::from_data(text, dialect)
    }

    /// Returns the zone that the expression itself names, if it names one.
    pub fn zone(&self) -> Option<Zone> {
        self.patterns.iter().find_map(|pattern| pattern.zone)
    }

    /// Returns the first slot strictly after `time`. `zone` is for the lines that name none.
    pub fn next_after(&self, time: Time, zone: Zone) -> Option<Time> {
        self.patterns.iter().filter_map(|pattern| pattern.next_after(time, zone)).min()
    }

    /// Returns the last slot strictly before `time`. `zone` is for the lines that name none.
    pub fn last_before(&self, time: Time, zone: Zone) -> Option<Time> {
        self.patterns.iter().filter_map(|pattern| pattern.last_before(time, zone)).max()
    }
}

impl FromStr for Cron {
    type Err = ScheduleError;

    fn from_str(text: &str) -> Result<Self, ScheduleError> {
        Cron::from_setting(text, CronDialect::Crontab)
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
