use std::str::FromStr;

use chrono::{NaiveDateTime, TimeDelta, TimeZone, Timelike};
use chrono_tz::{TZ_VARIANTS, Tz};

use crate::model::{Time, setting::text_setting, text};

/// An IANA time zone.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Zone(pub Tz);

text_setting!(Zone, "a time zone such as \"Asia/Shanghai\"");

impl Zone {
    /// `$TZ`, else the system's zone, else UTC.
    pub fn of_host() -> Zone {
        let names = [std::env::var("TZ").ok(), iana_time_zone::get_timezone().ok()];
        let named = names.into_iter().flatten().find_map(|name| {
            let name = name.trim_start_matches(':');
            name.rsplit("zoneinfo/").next()?.parse().ok()
        });
        named.unwrap_or(Zone(Tz::UTC))
    }
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        let any_case = || TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
        name.parse().ok().or_else(any_case).map(Zone).ok_or_else(|| {
            let close = text::did_you_mean(name, TZ_VARIANTS.iter().map(|zone| zone.name()));
            // An abbreviation such as CST means several zones, and its nearest spelling is none of them.
            let hint =
                if close.is_empty() || name.len() <= 4 { "; use a name such as Asia/Shanghai or UTC" } else { &close };
            format!("`{name}` is not a time zone{hint}")
        })
    }
}

/// A wall time's instant: the first if it occurs twice, and with the earlier offset if it is skipped.
pub fn instant(zone: Tz, wall: NaiveDateTime) -> Time {
    (0..=24)
        .map(TimeDelta::hours)
        .find_map(|back| Some(zone.from_local_datetime(&(wall - back)).earliest()?.to_utc() + back))
        .unwrap_or_else(|| wall.and_utc())
}

/// A time for people: `2027-01-05 16:00 CST`.
pub fn show_time(time: Time, zone: Tz) -> String {
    let local = time.with_timezone(&zone);
    format!("{} {:02}:{:02} {}", local.date_naive(), local.hour(), local.minute(), local.offset())
}
