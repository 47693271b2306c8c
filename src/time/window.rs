use std::{ops::RangeInclusive, str::FromStr};

use chrono::{Datelike, NaiveDate, NaiveTime, TimeDelta, Timelike, Weekday};
use chrono_tz::Tz;
use schemars::JsonSchema;
use serde::Deserialize;

use super::zone::instant;
use crate::model::{
    Time,
    setting::{List, text_setting},
};

const DAY_MINUTES: u32 = 24 * 60;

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
        listed(&self.workdays) || (!listed(&self.holidays) && day.weekday().number_from_monday() <= 5)
    }
}

#[derive(Debug, Clone)]
struct Dates(RangeInclusive<NaiveDate>);

text_setting!(Dates, "a date such as \"2027-10-01\", or \"2027-10-01..2027-10-07\"");

impl FromStr for Dates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let date = |part: &str| {
            let wrong = |_| format!("`{}` is not a date; write it like 2027-10-01", part.trim());
            part.trim().parse::<NaiveDate>().map_err(wrong)
        };
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        let dates = date(first)?..=date(last)?;
        if dates.is_empty() { Err(format!("`{text}` ends before it starts")) } else { Ok(Dates(dates)) }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Days {
    /// One bit a weekday, Monday lowest.
    Week(u8),
    Workdays,
    /// Every day that is not a workday.
    Holidays,
}

/// Days, hours, or both. Hours that pass midnight belong to the day on which they start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Window {
    days: Days,
    /// Minutes since midnight; `end` is past a day's worth when the window runs overnight.
    start: u32,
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
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let wrong = || {
            format!(
                "`{text}` is not a time window; write it like \"09:00-18:00\", \"Mon-Fri 09:00-18:00\", \
                 \"Sat 22:00-04:00\", \"workdays\" or \"holidays\""
            )
        };
        let packed: String = text.replace(['–', '~'], "-").to_lowercase().split_whitespace().collect();
        if packed.is_empty() {
            return Err(wrong());
        }
        let (days, hours) = packed.split_at(packed.find(|c: char| c.is_ascii_digit()).unwrap_or(packed.len()));
        let days = parse_days(days).ok_or_else(wrong)?;
        if hours.is_empty() {
            return Ok(Window { days, start: 0, end: DAY_MINUTES });
        }
        let (start, end) = hours.split_once('-').ok_or_else(wrong)?;
        let start = parse_minutes(start).filter(|&start| start < DAY_MINUTES).ok_or_else(wrong)?;
        match parse_minutes(end).ok_or_else(wrong)? {
            end if end == start => Err(format!("`{text}` starts when it ends; for a whole day write 00:00-24:00")),
            end if end < start => Ok(Window { days, start, end: end + DAY_MINUTES }),
            end => Ok(Window { days, start, end }),
        }
    }
}

fn parse_days(text: &str) -> Option<Days> {
    let mut bits = 0;
    match text {
        "" | "daily" => return Some(Days::Week(0x7f)),
        "workdays" | "workday" => return Some(Days::Workdays),
        "holidays" | "holiday" => return Some(Days::Holidays),
        _ => {}
    }
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (Weekday, Weekday) = (first.parse().ok()?, last.parse().ok()?);
        for step in 0..=last.days_since(first) {
            bits |= 1 << ((first.num_days_from_monday() + step) % 7);
        }
    }
    Some(Days::Week(bits))
}

fn parse_minutes(text: &str) -> Option<u32> {
    let (hours, minutes) = text.split_once(':').filter(|(_, minutes)| minutes.len() == 2)?;
    let (hours, minutes) = (u32::from(hours.parse::<u8>().ok()?), u32::from(minutes.parse::<u8>().ok()?));
    Some(hours * 60 + minutes).filter(|&total| minutes < 60 && total <= DAY_MINUTES)
}

/// Windows, with the zone and calendar that give them meaning.
#[derive(Clone, Copy)]
pub struct Hours<'a> {
    pub windows: &'a [Window],
    pub zone: Tz,
    pub calendar: &'a Calendar,
}

impl Hours<'_> {
    pub fn contains(&self, time: Time) -> bool {
        let local = time.with_timezone(&self.zone);
        let (today, minute) = (local.date_naive(), local.hour() * 60 + local.minute());
        self.windows.iter().any(|window| {
            let open =
                |day, minute| (window.start..window.end).contains(&minute) && window.opens_on(day, self.calendar);
            open(today, minute) || today.pred_opt().is_some_and(|yesterday| open(yesterday, minute + DAY_MINUTES))
        })
    }

    /// When "today" began: at midnight, or with an overnight window that began yesterday and is still
    /// open, since a night shift's work does not vanish at 00:00.
    pub fn start_of_day(&self, time: Time) -> Time {
        let local = time.with_timezone(&self.zone);
        let midnight = local.date_naive().and_time(NaiveTime::MIN);
        let minute = local.hour() * 60 + local.minute() + DAY_MINUTES;
        let yesterday = midnight - TimeDelta::days(1);
        let shifts = self.windows.iter().filter(|w| minute < w.end && w.opens_on(yesterday.date(), self.calendar));
        let start = shifts.map(|window| yesterday + TimeDelta::minutes(window.start.into())).min();
        instant(self.zone, start.unwrap_or(midnight))
    }

    /// How much of the time between two instants of one day was inside the windows.
    pub fn time_between(&self, from: Time, to: Time) -> TimeDelta {
        let minute = TimeDelta::minutes(1);
        let minutes = std::iter::successors(Some(from), |&start| Some(start + minute));
        let inside = minutes.take_while(|&start| start < to).filter(|&start| self.contains(start));
        inside.map(|start| minute.min(to - start)).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, check, settings};

    fn inside(window: &str, calendar: &Calendar, time: &str) -> bool {
        Hours { windows: &[window.parse().unwrap()], zone: Tz::UTC, calendar }.contains(at(time))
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
        let (windows, calendar) = (["22:00-06:00".parse().unwrap()], Calendar::default());
        let hours = Hours { windows: &windows, zone: Tz::UTC, calendar: &calendar };
        let start = hours.start_of_day(at("2027-01-06 03:00"));
        assert_eq!(start, at("2027-01-05 22:00"));
        assert_eq!(hours.time_between(start, at("2027-01-06 03:00")), TimeDelta::hours(5));
    }

    #[test]
    fn a_window_is_open_for_as_long_as_it_says() {
        check((0..DAY_MINUTES, 1..DAY_MINUTES), |(start, length)| {
            let end = (start + length) % DAY_MINUTES;
            let text = format!("{}:{:02}-{}:{:02}", start / 60, start % 60, end / 60, end % 60);
            let (windows, calendar) = ([text.parse().unwrap()], Calendar::default());
            let hours = Hours { windows: &windows, zone: Tz::UTC, calendar: &calendar };
            let open = hours.time_between(at("2027-01-05 00:00"), at("2027-01-06 00:00"));
            assert_eq!(open.num_minutes(), i64::from(length), "{text}");
        });
    }

    #[test]
    fn any_text_gives_an_error_or_a_sane_window() {
        check("(Mon|sat|workdays|周一|[-, :.]|[0-9]{1,3}){0,9}", |text| {
            if let Ok(window) = text.parse::<Window>() {
                assert!(window.start < window.end && window.end - window.start <= DAY_MINUTES);
            }
            if let Ok(dates) = text.parse::<Dates>() {
                assert!(!dates.0.is_empty());
            }
        });
    }
}
