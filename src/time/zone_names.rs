//! Reads the words with which a written time names its zone.

use chrono::{FixedOffset, NaiveDateTime, TimeDelta};

use super::reading::ReadTimeError;
use crate::model::{Time, Zone};

const UTC_NAMES: [&str; 3] = ["UTC", "GMT", "Z"];

/// The abbreviations that have one meaning, by their minutes east of UTC. Others, such as CST, IST, PST and BST, stand
/// for several zones.
const ABBREVIATIONS: [(i64, &[&str]); 19] = [
    (-600, &["HST"]),
    (-540, &["AKST"]),
    (-480, &["AKDT"]),
    (-420, &["PDT", "MST"]),
    (-360, &["MDT"]),
    (-300, &["EST"]),
    (-240, &["EDT"]),
    (0, &["UTC", "GMT", "Z", "WET"]),
    (60, &["CET", "MEZ", "WEST", "WAT"]),
    (120, &["CEST", "MESZ", "EET", "SAST", "CAT"]),
    (180, &["EEST", "MSK", "EAT"]),
    (300, &["PKT"]),
    (420, &["WIB"]),
    (480, &["HKT", "SGT", "AWST"]),
    (540, &["JST", "KST"]),
    (600, &["AEST"]),
    (660, &["AEDT"]),
    (720, &["NZST"]),
    (780, &["NZDT"]),
];

/// Returns the instant of a wall time in the zone that `words` name: an offset, an abbreviation or an IANA name.
/// An abbreviation with several meanings is read only if `own_zone` has it.
pub(super) fn instant_in_named_zone(
    wall: NaiveDateTime,
    words: &[String],
    own_zone: Zone,
) -> Result<Time, ReadTimeError> {
    if let Some(offset) = words.iter().find_map(|word| parse_offset(word)) {
        // Names may stand beside an offset, as in `+0800 CST` and `GMT+0800 (China Standard Time)`.
        let is_name = |word: &str| word.starts_with(|c: char| c.is_alphabetic() && !c.is_ascii_lowercase());
        let is_about_zone = |word: &String| is_name(word) || parse_offset(word) == Some(offset);
        return if words.iter().all(is_about_zone) {
            Ok((wall - offset).and_utc())
        } else {
            Err(ReadTimeError::UnknownForm)
        };
    }

    let name = match words {
        [name] => name,
        // Java writes `Z[UTC]`, and `Z[Europe/London]` in winter.
        [name, _region] if name == "Z" => name,
        _ => return Err(ReadTimeError::UnknownForm),
    };
    if let Some(time) = instant_by_abbreviation(wall, name, own_zone) {
        return Ok(time);
    }
    let upper_case = name.to_ascii_uppercase();
    if let Some((minutes, _)) = ABBREVIATIONS.iter().find(|(_, names)| names.contains(&upper_case.as_str())) {
        return Ok(wall.and_utc() - TimeDelta::minutes(*minutes));
    }
    if name.contains('/')
        && let Ok(zone) = name.parse::<Zone>()
    {
        return Ok(zone.instant(wall));
    }
    if name.chars().all(|c| c.is_ascii_uppercase()) {
        return Err(ReadTimeError::OtherZone { named: name.clone(), expected: own_zone });
    }
    Err(ReadTimeError::UnknownForm)
}

/// Returns the instant at which the zone's clocks show `wall` under this abbreviation. In the hour that a clock change
/// repeats, the abbreviation tells the two instants apart.
fn instant_by_abbreviation(wall: NaiveDateTime, abbreviation: &str, zone: Zone) -> Option<Time> {
    let nearby = [-1, 1].map(|days| wall.and_utc() + TimeDelta::days(days));
    let alike = nearby.into_iter().find(|&time| zone.abbreviation(time) == abbreviation)?;
    Some((wall - zone.offset(alike)).and_utc())
}

/// Parses `+08`, `+0800`, `+08:00` or `GMT+8`.
fn parse_offset(word: &str) -> Option<FixedOffset> {
    let word = word.to_ascii_uppercase();
    let offset = UTC_NAMES.iter().find_map(|utc| word.strip_prefix(utc)).unwrap_or(&word);
    let (sign, digits) = offset.split_at_checked(1)?;
    let (hours, minutes) = match digits.split_once(':') {
        Some(parts) => parts,
        None if digits.len() == 4 => digits.split_at_checked(2)?,
        None => (digits, "0"),
    };
    let hours: u8 = hours.parse().ok()?;
    let minutes: u8 = minutes.parse().ok()?;
    if minutes >= 60 {
        return None;
    }

    let seconds = i32::from(hours) * 3600 + i32::from(minutes) * 60;
    match sign {
        "+" => FixedOffset::east_opt(seconds),
        "-" => FixedOffset::west_opt(seconds),
        _ => None,
    }
}
