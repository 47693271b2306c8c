//! Time zones, and converting between instants and the wall time of a zone.

use std::str::FromStr;

use chrono::{NaiveDateTime, TimeDelta, TimeZone, Timelike};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::model::{Time, setting::text_setting, text};

/// An IANA time zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Zone(pub Tz);

text_setting!(Zone, "a time zone such as \"Asia/Shanghai\"");

impl Zone {
    /// Returns the zone that `$TZ` names, else the system's zone, else UTC.
    pub fn of_host() -> Zone {
        let settings = [std::env::var("TZ").ok(), iana_time_zone::get_timezone().ok()];
        for setting in settings.into_iter().flatten() {
            // The setting may be a path, as in `:/usr/share/zoneinfo/Asia/Shanghai`.
            let path = setting.trim_start_matches(':');
            let name = path.rsplit_once("zoneinfo/").map_or(path, |(_, name)| name);
            if let Ok(zone) = name.parse() {
                return zone;
            }
        }
        Zone(Tz::UTC)
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        if let Ok(zone) = name.parse() {
            return Ok(Zone(zone));
        }
        match TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name)) {
            Some(zone) => Ok(Zone(zone)),
            None => Err(format!("`{name}` is not a time zone{}", hint_for(name))),
        }
    }
}

fn hint_for(unknown_name: &str) -> String {
    let suggestion = text::did_you_mean(unknown_name, TZ_VARIANTS.iter().map(|zone| zone.name()));
    // An abbreviation such as CST means several zones, and its nearest spelling is none of them.
    let is_abbreviation = unknown_name.len() <= 4;
    if suggestion.is_empty() || is_abbreviation {
        return "; use a name such as Asia/Shanghai or UTC".to_owned();
    }
    suggestion
}

/// Converts a zone's wall time to an instant. A wall time that occurs twice gives the first instant.
/// One that a clock change skips is read with the offset from before the change.
pub fn instant(zone: Tz, wall: NaiveDateTime) -> Time {
    for hours in 0..=24 {
        let step_back = TimeDelta::hours(hours);
        if let Some(earlier) = zone.from_local_datetime(&(wall - step_back)).earliest() {
            return earlier.to_utc() + step_back;
        }
    }
    wall.and_utc()
}

/// Formats a time for people: `2027-01-05 16:00 CST`.
pub fn show_time(time: Time, zone: Tz) -> String {
    let local = time.with_timezone(&zone);
    format!("{} {:02}:{:02} {}", local.date_naive(), local.hour(), local.minute(), local.offset())
}
