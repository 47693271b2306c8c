//! Time zones, and converting between instants and the wall time of a zone.

use std::{collections::BTreeSet, fmt, str::FromStr, sync::LazyLock};

use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, TimeDelta, Timelike, Utc};
use jiff::{
    Timestamp, ZonedDateTime,
    tz::{self, TimeZone, TimeZoneDatabase},
};
use parking_lot::Mutex;
use serde::{Serialize, Serializer};

use super::{Time, setting::text_setting, text};

/// An IANA time zone. It holds only the name, so that an update of the host's tzdata takes effect without a restart, as
/// it does for cron.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Zone(&'static str);

text_setting!(Zone, "a time zone such as \"Asia/Shanghai\"");

/// Debian ships old names such as `PRC` in a package of their own, which a host may lack.
static BUNDLED_ZONES: LazyLock<TimeZoneDatabase> = LazyLock::new(TimeZoneDatabase::bundled);

impl Zone {
    pub const UTC: Zone = Zone("UTC");
    /// The host's zone where that has rules and no name, as with `TZ=CST-8` or a copied `/etc/localtime`.
    const UNNAMED_HOST: Zone = Zone("localtime");

    /// Returns the zone that `$TZ` names, else the system's zone, else UTC.
    pub fn of_host() -> Zone {
        let Ok(rules) = TimeZone::try_system() else { return Zone::UTC };
        rules.iana_name().map_or(Zone::UNNAMED_HOST, Zone::interned)
    }

    /// Keeps one copy of each name for the life of the process. There are about 600 names.
    fn interned(name: &str) -> Zone {
        static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock();
        if let Some(known) = names.get(name) {
            return Zone(known);
        }
        let name: &'static str = name.to_owned().leak();
        names.insert(name);
        Zone(name)
    }

    pub fn name(self) -> &'static str {
        self.0
    }

    /// Whether other programs know the zone by its name.
    pub fn has_name(self) -> bool {
        self != Zone::UNNAMED_HOST
    }

    /// Returns the zone's current rules.
    fn rules(self) -> TimeZone {
        match self {
            Zone::UTC => TimeZone::UTC,
            Zone::UNNAMED_HOST => TimeZone::system(),
            // Only a name that is newer than the bundle, and has since left the host, can be missing.
            Zone(name) => find_rules(name).unwrap_or(TimeZone::UTC),
        }
    }

    /// Returns how far the zone's clocks are from UTC at `time`.
    pub fn offset(self, time: Time) -> FixedOffset {
        let offset = self.rules().to_offset(to_timestamp(time));
        FixedOffset::east_opt(offset.seconds()).unwrap_or(Utc.fix())
    }

    /// Returns what the zone is called at `time`, such as `CEST` or `+07`.
    pub fn abbreviation(self, time: Time) -> String {
        self.rules().to_offset_info(to_timestamp(time)).abbreviation().to_owned()
    }

    /// Returns `time` as the zone's clocks show it.
    pub fn local(self, time: Time) -> DateTime<FixedOffset> {
        time.with_timezone(&self.offset(time))
    }

    /// Returns `time` together with the zone's rules, for searches that cross clock changes.
    pub fn zoned(self, time: Time) -> ZonedDateTime {
        ZonedDateTime::new(to_timestamp(time), self.rules())
    }

    /// Converts a wall time to an instant. A wall time that occurs twice gives the first instant.
    /// One that a clock change skips is read with the offset from before the change.
    pub fn instant(self, wall: NaiveDateTime) -> Time {
        let as_utc = wall.and_utc();
        let civil = tz::Offset::UTC.to_datetime(to_timestamp(as_utc));
        let offset = match self.rules().to_ambiguous_timestamp(civil).offset() {
            tz::AmbiguousOffset::Unambiguous { offset } => offset,
            tz::AmbiguousOffset::Gap { before, .. } | tz::AmbiguousOffset::Fold { before, .. } => before,
        };
        as_utc.checked_sub_signed(TimeDelta::seconds(offset.seconds().into())).unwrap_or(as_utc)
    }

    /// Formats a time for people: `2027-01-05 16:00 CST`.
    pub fn show(self, time: Time) -> String {
        let local = self.local(time);
        format!("{} {:02}:{:02} {}", local.date_naive(), local.hour(), local.minute(), self.abbreviation(time))
    }
}

/// Converts an instant for jiff. One beyond jiff's years becomes the nearest that it has.
fn to_timestamp(time: Time) -> Timestamp {
    let nearest = if time.timestamp() < 0 { Timestamp::MIN } else { Timestamp::MAX };
    Timestamp::from_microsecond(time.timestamp_micros()).unwrap_or(nearest)
}

/// Looks a name up, in any letter case.
fn find_rules(name: &str) -> Option<TimeZone> {
    let rules = tz::db().get(name).or_else(|_| BUNDLED_ZONES.get(name)).ok()?;
    (!rules.is_unknown()).then_some(rules)
}

impl FromStr for Zone {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.trim();
        if name == Zone::UNNAMED_HOST.0 {
            return Ok(Zone::UNNAMED_HOST);
        }
        match find_rules(name).as_ref().and_then(TimeZone::iana_name) {
            Some(spelling) => Ok(Zone::interned(spelling)),
            None => Err(format!("`{name}` is not a time zone{}", hint_for(name))),
        }
    }
}

fn hint_for(unknown_name: &str) -> String {
    let names: Vec<String> = BUNDLED_ZONES.available().map(|name| name.to_string()).collect();
    let suggestion = text::did_you_mean(unknown_name, names.iter().map(String::as_str));
    // An abbreviation such as CST means several zones, and its nearest spelling is none of them.
    let is_abbreviation = unknown_name.len() <= 4;
    if suggestion.is_empty() || is_abbreviation {
        return "; use a name such as Asia/Shanghai or UTC".to_owned();
    }
    suggestion
}

impl fmt::Display for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Serialize for Zone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0)
    }
}
