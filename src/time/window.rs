//! Time windows such as `Mon-Fri 09:00-18:00`, and the calendar of workdays and holidays.

use std::{cmp::Ordering, ops::RangeInclusive, str::FromStr};

use chrono::{Datelike, NaiveDate, NaiveTime, TimeDelta, Timelike, Weekday};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{
    Time, Zone,
    setting::{List, text_setting},
};

const MINUTES_PER_DAY: u32 = 24 * 60;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WindowError {
    #[error(
        "`{0}` is not a time window; write it like \"09:00-18:00\", \"Mon-Fri 09:00-18:00\", \
         \"Sat 22:00-04:00\", \"workdays\" or \"holidays\""
    )]
    Malformed(String),
    #[error("`{0}` starts when it ends; for a whole day write 00:00-24:00")]
    Empty(String),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum DatesError {
    #[error("`{0}` is not a date; write it like 2027-10-01")]
    Malformed(String),
    #[error("`{0}` ends before it starts")]
    Reversed(String),
}

/// What "workdays" and "holidays" mean in a time window. Without it, workdays are Monday to Friday.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Calendar {
    /// Days off: "2027-10-01" or "2027-10-01..2027-10-07".
    holidays: List<Dates>,
    /// Make-up workdays. They win over weekends and holidays.
    workdays: List<Dates>,
}

impl Calendar {
    fn is_workday(&self, day: NaiveDate) -> bool {
        let listed = |list: &[Dates]| list.iter().any(|dates| dates.0.contains(&day));
        let is_weekend = matches!(day.weekday(), Weekday::Sat | Weekday::Sun);
        listed(&self.workdays) || !(is_weekend || listed(&self.holidays))
    }
}

#[derive(Debug, Clone)]
struct Dates(RangeInclusive<NaiveDate>);

text_setting!(Dates, "a date such as \"2027-10-01\", or \"2027-10-01..2027-10-07\"");

impl FromStr for Dates {
    type Err = DatesError;

    fn from_str(text: &str) -> Result<Self, DatesError> {
        let parse_date = |part: &str| part.parse::<NaiveDate>().map_err(|_| DatesError::Malformed(part.to_owned()));
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        let first = parse_date(first.trim())?;
        let last = parse_date(last.trim())?;
        if last < first {
            return Err(DatesError::Reversed(text.to_owned()));
        }
        Ok(Dates(first..=last))
    }
}

/// The days on which a window opens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Days {
    /// A set of weekdays, with one bit for each. Monday is the lowest bit.
    Week(u8),
    Workdays,
    /// Every day that is not a workday.
    Holidays,
}

/// Days, hours, or both. Hours that pass midnight belong to the day on which they start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    days: Days,
    /// The opening time, in minutes since midnight.
    start: u32,
    /// The closing time, in minutes since the same midnight. It exceeds a day when the window runs overnight.
    end: u32,
}

text_setting!(Window, "a time window such as \"Mon-Fri 09:00-18:00\", \"22:00-06:00\" or \"holidays\"");

impl Window {
    fn opens_on(&self, day: NaiveDate, calendar: &Calendar) -> bool {
        match self.days {
            Days::Week(bits) => bits & (1 << day.weekday().num_days_from_monday()) != 0,
            Days::Workdays => calendar.is_workday(day),
            Days::Holidays => !calendar.is_workday(day),
        }
    }

    /// Whether the window that opens on `day` is open `minute` minutes after that day's midnight.
    fn is_open(&self, day: NaiveDate, minute: u32, calendar: &Calendar) -> bool {
        (self.start..self.end).contains(&minute) && self.opens_on(day, calendar)
    }
}

impl FromStr for Window {
    type Err = WindowError;

    fn from_str(text: &str) -> Result<Self, WindowError> {
        let malformed = || WindowError::Malformed(text.to_owned());
        let compact: String = text.replace(['–', '~'], "-").to_lowercase().split_whitespace().collect();
        if compact.is_empty() {
            return Err(malformed());
        }

        let first_digit = compact.find(|c: char| c.is_ascii_digit()).unwrap_or(compact.len());
        let (days, hours) = compact.split_at(first_digit);
        let days = parse_days(days).ok_or_else(malformed)?;
        if hours.is_empty() {
            return Ok(Window { days, start: 0, end: MINUTES_PER_DAY });
        }

        let (start, end) = hours.split_once('-').ok_or_else(malformed)?;
        let start = parse_minutes(start).filter(|&start| start < MINUTES_PER_DAY).ok_or_else(malformed)?;
        let end = parse_minutes(end).ok_or_else(malformed)?;
        match end.cmp(&start) {
            Ordering::Greater => Ok(Window { days, start, end }),
            Ordering::Less => Ok(Window { days, start, end: end + MINUTES_PER_DAY }),
            Ordering::Equal => Err(WindowError::Empty(text.to_owned())),
        }
    }
}

fn parse_days(text: &str) -> Option<Days> {
    match text {
        "" | "daily" => Some(Days::Week(0b111_1111)),
        "workdays" | "workday" => Some(Days::Workdays),
        "holidays" | "holiday" => Some(Days::Holidays),
        _ => parse_weekdays(text).map(Days::Week),
    }
}

/// Parses a list such as `fri-mon,wed` into the bits of `Days::Week`. A range may wrap around the end of the week.
fn parse_weekdays(text: &str) -> Option<u8> {
    let mut bits = 0;
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first: Weekday = first.parse().ok()?;
        let last: Weekday = last.parse().ok()?;
        for offset in 0..=last.days_since(first) {
            bits |= 1 << ((first.num_days_from_monday() + offset) % 7);
        }
    }
    Some(bits)
}

/// Parses `H:MM`, up to `24:00`, into minutes since midnight.
fn parse_minutes(text: &str) -> Option<u32> {
    let (hours, minutes) = text.split_once(':')?;
    if minutes.len() != 2 {
        return None;
    }
    let hours: u8 = hours.parse().ok()?;
    let minutes: u8 = minutes.parse().ok()?;
    let total = u32::from(hours) * 60 + u32::from(minutes);
    (minutes < 60 && total <= MINUTES_PER_DAY).then_some(total)
}

/// Windows, with the zone and calendar that give them meaning.
#[derive(Clone, Copy)]
pub struct Hours<'a> {
    pub windows: &'a [Window],
    pub zone: Zone,
    pub calendar: &'a Calendar,
}

impl Hours<'_> {
    /// Whether any of the windows is open at `time`.
    pub fn contains(&self, time: Time) -> bool {
        let local = self.zone.local(time);
        let today = local.date_naive();
        let minute = local.hour() * 60 + local.minute();
        self.windows.iter().any(|window| {
            let open_since = |yesterday| window.is_open(yesterday, minute + MINUTES_PER_DAY, self.calendar);
            window.is_open(today, minute, self.calendar) || today.pred_opt().is_some_and(open_since)
        })
    }

    /// Returns when "today" began: at midnight, or with an overnight window that opened yesterday and is still
    /// open, since a night shift's work does not vanish at 00:00.
    pub fn start_of_day(&self, time: Time) -> Time {
        let local = self.zone.local(time);
        let midnight = local.date_naive().and_time(NaiveTime::MIN);
        let yesterday = midnight - TimeDelta::days(1);
        let minutes_since_yesterday = MINUTES_PER_DAY + local.hour() * 60 + local.minute();

        let mut start = midnight;
        for window in self.windows {
            if window.is_open(yesterday.date(), minutes_since_yesterday, self.calendar) {
                start = start.min(yesterday + TimeDelta::minutes(window.start.into()));
            }
        }
        self.zone.instant(start)
    }

    /// Returns how much of the time between two instants was inside the windows.
    /// It counts minute by minute, so the instants should be within one day.
    pub fn time_between(&self, from: Time, to: Time) -> TimeDelta {
        let minute = TimeDelta::minutes(1);
        let mut inside = TimeDelta::zero();
        let mut time = from;
        while time < to {
            if self.contains(time) {
                inside += minute.min(to - time);
            }
            time += minute;
        }
        inside
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, check, settings};

    fn inside(window: &str, calendar: &Calendar, time: &str) -> bool {
        Hours { windows: &[window.parse().unwrap()], zone: Zone::UTC, calendar }.contains(at(time))
    }

    #[test]
    fn an_overnight_window_belongs_to_the_day_it_starts() {
        let plain = Calendar::default();
        // 2027-01-09 is a Saturday.
        assert!(inside("Sat 22:00-04:00", &plain, "2027-01-09 22:00"));
        assert!(inside("Sat 22:00-04:00", &plain, "2027-01-10 03:59"));
        assert!(!inside("Sat 22:00-04:00", &plain, "2027-01-10 04:00"));
        assert!(!inside("Sat 22:00-04:00", &plain, "2027-01-09 03:00"));
        assert!(inside("fri - mon, Wednesday", &plain, "2027-01-10 12:00"));
        assert!(!inside("fri - mon, Wednesday", &plain, "2027-01-12 12:00"));
    }

    #[test]
    fn the_calendar_moves_workdays() {
        let calendar: Calendar = settings("holidays = ['2027-10-01..2027-10-07']\nworkdays = [2027-10-09]");
        assert!(!inside("workdays", &calendar, "2027-10-05 10:00"));
        assert!(inside("holidays", &calendar, "2027-10-05 10:00"));
        assert!(inside("workdays 09:00-18:00", &calendar, "2027-10-09 10:00"));
        assert!(inside("holidays", &calendar, "2027-10-10 10:00"));
    }

    #[test]
    fn a_night_shift_is_one_day() {
        let windows = ["22:00-06:00".parse().unwrap()];
        let calendar = Calendar::default();
        let hours = Hours { windows: &windows, zone: Zone::UTC, calendar: &calendar };
        let start = hours.start_of_day(at("2027-01-06 03:00"));
        assert_eq!(start, at("2027-01-05 22:00"));
        assert_eq!(hours.time_between(start, at("2027-01-06 03:00")), TimeDelta::hours(5));
    }

    #[test]
    fn a_window_is_open_for_as_long_as_it_says() {
        check((0..MINUTES_PER_DAY, 1..MINUTES_PER_DAY), |(start, length)| {
            let end = (start + length) % MINUTES_PER_DAY;
            let text = format!("{}:{:02}-{}:{:02}", start / 60, start % 60, end / 60, end % 60);
            let windows = [text.parse().unwrap()];
            let calendar = Calendar::default();
            let hours = Hours { windows: &windows, zone: Zone::UTC, calendar: &calendar };
            let open = hours.time_between(at("2027-01-05 00:00"), at("2027-01-06 00:00"));
            assert_eq!(open.num_minutes(), i64::from(length), "{text}");
        });
    }

    #[test]
    fn any_text_gives_an_error_or_a_sane_window() {
        check("(Mon|sat|workdays|周一|[-, :.]|[0-9]{1,3}){0,9}", |text| {
            if let Ok(window) = text.parse::<Window>() {
                assert!(window.start < window.end && window.end - window.start <= MINUTES_PER_DAY);
            }
            if let Ok(dates) = text.parse::<Dates>() {
                assert!(!dates.0.is_empty());
            }
        });
    }
}
