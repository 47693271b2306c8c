//! Reads the `OnCalendar` of a systemd timer, in the normal form in which systemd prints it.

use croner::parser::{CronParser, FixedTimeRule};

use super::pattern::{Pattern, SkippedTime};

/// Reads `[Mon..Fri] *-*-* 02:30:00 [zone]`. Returns `None` for any other form, and for fractions of a second.
pub(super) fn parse(calendar: &str) -> Option<Pattern> {
    let mut words = calendar.split_whitespace().peekable();
    let weekday = words.next_if(|word| word.starts_with(char::is_alphabetic)).unwrap_or("*");
    let date = words.next()?;
    let time = words.next()?;
    let zone = words.next().map(str::parse).transpose().ok()?;
    if words.next().is_some() {
        return None;
    }

    let [year, month, day] = date.split(['-', '~']).collect::<Vec<_>>()[..] else { return None };
    let [hour, minute, second] = time.split(':').collect::<Vec<_>>()[..] else { return None };

    // A `~` before the day counts it from the end of the month.
    let days_from_end = if date.contains('~') && day != "*" { Some(parse_days_from_end(day)?) } else { None };
    let day = if days_from_end.is_some() { "*" } else { day };

    let parser =
        CronParser::builder().sloppy_ranges(true).dom_and_dow(true).fixed_time_rule(FixedTimeRule::All).build();
    let fields = [second, minute, hour, day, month, weekday, year].join(" ").replace("..", "-");
    let cron = parser.parse(&fields).ok()?;
    Some(Pattern { cron, zone, days_from_end, skipped_time: SkippedTime::Lost })
}

/// Reads a list such as `01,03..05,09/2`. A step with no range runs towards the end of the month, so it counts down.
fn parse_days_from_end(list: &str) -> Option<Vec<u32>> {
    let number = |word: &str| word.parse::<u32>().ok().filter(|number| (1..=31).contains(number));

    let mut days = Vec::new();
    for entry in list.split(',') {
        let (range, step) = entry.split_once('/').unwrap_or((entry, "1"));
        let step = number(step)? as usize;
        match range.split_once("..") {
            Some((nearest, farthest)) => days.extend((number(nearest)?..=number(farthest)?).rev().step_by(step)),
            None if entry.contains('/') => days.extend((1..=number(range)?).rev().step_by(step)),
            None => days.push(number(range)?),
        }
    }
    Some(days)
}
