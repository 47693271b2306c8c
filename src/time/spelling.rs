//! Takes a written time apart into its date, its time of day and the words about its zone.
//!
//! Tools and locales put those parts in many orders. A form is read only if it has the year first or a month's name,
//! and if every word of it is understood.

use std::sync::LazyLock;

use chrono::{NaiveDate, NaiveDateTime, NaiveTime};
use regex::{Captures, Regex};

use super::reading::ReadTimeError;

/// Each month in English, German, French, Spanish, Portuguese, Italian, Dutch and Russian.
const MONTHS: [&str; 12] = [
    "january januar janvier enero janeiro gennaio januari января",
    "february februar février febrero fevereiro febbraio februari февраля",
    "march märz mrz mars marzo março maart mrt марта",
    "april avril abril aprile апреля",
    "may mai mayo maio maggio mei мая",
    "june juni juin junio junho giugno июня",
    "july juli juillet julio julho luglio июля",
    "august août agosto augustus августа",
    "september septembre septiembre setembro settembre сентября",
    "october oktober octobre octubre outubro ottobre октября",
    "november novembre noviembre novembro ноября",
    "december dezember décembre diciembre dezembro dicembre декабря",
];
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday \
    montag dienstag mittwoch donnerstag freitag samstag sonntag lundi mardi mercredi jeudi vendredi samedi dimanche \
    lunes martes miércoles jueves viernes sábado domingo segunda-feira terça-feira quarta-feira quinta-feira \
    sexta-feira lunedì martedì mercoledì giovedì venerdì sabato domenica maandag dinsdag woensdag donderdag vrijdag \
    zaterdag zondag пн вт ср чт пт сб вс";
/// Words that only join the parts.
const FILLERS: [&str; 13] = ["t", "at", "of", "um", "uhr", "à", "às", "de", "om", "alle", "ore", "г", "-"];
const MORNING: [&str; 7] = ["am", "a.m", "上午", "凌晨", "早上", "午前", "오전"];
const AFTERNOON: [&str; 6] = ["pm", "p.m", "下午", "晚上", "午後", "오후"];

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// Patterns with their replacements, which turn special forms into the common one.
static REWRITES: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| {
    [
        // Go appends its monotonic clock.
        (regex(" m=[-+][0-9.]+$"), ""),
        // ISO 8601's basic form, and the names of backups: `20270105T160000`, `2027-01-05_16-00-00`.
        (
            regex("^([0-9]{4})-?([0-9]{2})-?([0-9]{2})[T_ -]([0-9]{2})[-.]?([0-9]{2})[-.]?([0-9]{2})"),
            "$1-$2-$3 $4:$5:$6",
        ),
        // `05-Jan-2027`, and `05/Jan/2027:16:00:00` from a web server's log.
        (regex("([0-9]{1,2})[-/]([A-Za-z]{3,9})[-/]([0-9]{4}):?"), "$1 $2 $3 "),
        (regex("^([0-9]{4})[-/]([A-Za-z]{3,9})[-/]([0-9]{1,2})"), "$1 $2 $3 "),
        (regex("([0-9])(?:st|nd|rd|th)([ ,])"), "$1$2"),
        // Chinese, Japanese and Korean weekdays are not set off by spaces.
        (regex("(?:星期|周|週)[一二三四五六日天]|.曜日|.요일|[(（][日月火水木金土일월화수목금토][)）]|西元"), " "),
    ]
});
/// Matches `2027-01-05`, `2027/1/5` or `2027年1月5日`. The groups are the year, the month and the day.
static YEAR_FIRST: LazyLock<Regex> =
    LazyLock::new(|| regex("(?:^|[ ,])([0-9]{4}) ?[-/.年년] *([0-9]{1,2}) ?[-/.月월] *([0-9]{1,2})(?: ?[日号일.])?"));
/// Matches `16:00:00.5` or `4点00分`, but not the offset `+08:00`.
static TIME_OF_DAY: LazyLock<Regex> = LazyLock::new(|| {
    regex(concat!(
        "(?:^|[^-+:0-9])(?<clock>",
        "(?<hour>[0-9]{1,2})(?:[:：时時点]|시 )",
        "(?<minute>[0-9]{1,2})(?:分|분 ?)?",
        "(?:[:：]?(?<second>[0-9]{1,2})(?:[.,](?<fraction>[0-9]+))?[秒초]?)?)",
    ))
});

/// A time as it is written.
pub(super) struct Spelling {
    pub wall: NaiveDateTime,
    /// The words that are no part of the date or the time of day. They must name a zone.
    pub zone_words: Vec<String>,
}

impl Spelling {
    pub fn parse(text: &str) -> Result<Spelling, ReadTimeError> {
        let mut text = text.to_owned();
        for (pattern, replacement) in REWRITES.iter() {
            if pattern.is_match(&text) {
                text = pattern.replace_all(&text, *replacement).into_owned();
            }
        }

        if let Some(groups) = YEAR_FIRST.captures(&text) {
            let number = |group: usize| groups[group].parse::<u32>().expect("the group is a few digits");
            let date = NaiveDate::from_ymd_opt(number(1) as i32, number(2), number(3));
            return Spelling::on_date(date.ok_or(ReadTimeError::NoSuchDate)?, &YEAR_FIRST.replace(&text, " "));
        }

        let (time, mut words) = take_time_of_day(&text)?;
        let date = take_named_date(&mut words)?;
        Ok(Spelling::of(date, time, words))
    }

    /// Reads what stands beside a date: perhaps a time of day, and perhaps a zone.
    pub fn on_date(date: NaiveDate, rest: &str) -> Result<Spelling, ReadTimeError> {
        let (time, words) = take_time_of_day(rest.trim_start_matches([' ', '_']))?;
        // In `2027-01-05-16`, the last number is not an offset.
        if time.is_none() && words.iter().any(|word| word.starts_with('-') && !word.contains(':')) {
            return Err(ReadTimeError::UnknownForm);
        }
        Ok(Spelling::of(date, time, words))
    }

    fn of(date: NaiveDate, time: Option<NaiveTime>, mut words: Vec<String>) -> Spelling {
        words.retain(|word| !is_among(word, &FILLERS) && !abbreviates(word, WEEKDAYS, 2));
        Spelling { wall: date.and_time(time.unwrap_or(NaiveTime::MIN)), zone_words: words }
    }
}

fn split_words(text: &str) -> Vec<String> {
    let words = text.split(|c: char| c.is_whitespace() || ",()[]（）".contains(c));
    words.map(|word| word.trim_end_matches('.')).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

fn is_among(word: &str, list: &[&str]) -> bool {
    list.contains(&word.to_lowercase().as_str())
}

/// Whether the word is one of the space-separated `names`, or at least `min_letters` of its start.
fn abbreviates(word: &str, names: &str, min_letters: usize) -> bool {
    let word = word.to_lowercase();
    word.chars().count() >= min_letters && names.split(' ').any(|name| name.starts_with(&word))
}

/// Returns the time of day, if the text has one, and the other words.
fn take_time_of_day(text: &str) -> Result<(Option<NaiveTime>, Vec<String>), ReadTimeError> {
    let Some(groups) = TIME_OF_DAY.captures(text) else { return Ok((None, split_words(text))) };
    let clock = groups.name("clock").expect("the group is not optional");
    let mut words = split_words(&text[..clock.start()]);
    words.extend(split_words(&text[clock.end()..]));

    let is_morning = take_word(&mut words, |word| is_among(word, &MORNING)).is_some();
    let is_afternoon = take_word(&mut words, |word| is_among(word, &AFTERNOON)).is_some();
    let hour = match number_in(&groups, "hour") {
        12 if is_morning => 0,
        hour @ 1..12 if is_afternoon => hour + 12,
        hour => hour,
    };
    // The fraction is padded or cut to three digits.
    let fraction = groups.name("fraction").map_or("", |digits| digits.as_str());
    let millis = format!("{fraction:0<3.3}").parse().unwrap_or(0);

    let time = NaiveTime::from_hms_milli_opt(hour, number_in(&groups, "minute"), number_in(&groups, "second"), millis);
    Ok((Some(time.ok_or(ReadTimeError::NoSuchTimeOfDay)?), words))
}

/// Returns the number in a group, or zero if the group is absent.
fn number_in(groups: &Captures<'_>, name: &str) -> u32 {
    groups.name(name).and_then(|digits| digits.as_str().parse().ok()).unwrap_or(0)
}

/// Removes and returns the last word that is `wanted`.
fn take_word(words: &mut Vec<String>, wanted: impl Fn(&str) -> bool) -> Option<String> {
    let position = words.iter().rposition(|word| wanted(word))?;
    Some(words.remove(position))
}

/// Removes a month's name, a day and a year of four digits, in whatever order they stand.
fn take_named_date(words: &mut Vec<String>) -> Result<NaiveDate, ReadTimeError> {
    let number = |word: Option<String>| word.and_then(|word| word.parse::<u32>().ok());
    let is_digits = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());

    // The weekday comes before the month, so in the French `mar. 05 janv.` the last name is the month.
    let month = take_word(words, |word| month_number(word).is_some()).and_then(|word| month_number(&word));
    let day = number(take_word(words, |word| word.len() <= 2 && is_digits(word)));
    let year = number(take_word(words, |word| word.len() == 4 && is_digits(word)));
    match (year, month, day) {
        (Some(year), Some(month), Some(day)) => {
            NaiveDate::from_ymd_opt(year as i32, month, day).ok_or(ReadTimeError::NoSuchDate)
        }
        (None, Some(_), Some(_)) => Err(ReadTimeError::NoYear),
        _ => Err(ReadTimeError::UnknownForm),
    }
}

/// Returns the month that a word names, unless it could be two, as the French `jui` could.
fn month_number(word: &str) -> Option<u32> {
    let mut months = (1..).zip(MONTHS).filter(|(_, names)| abbreviates(word, names, 3));
    let (number, _) = months.next()?;
    months.next().is_none().then_some(number)
}
