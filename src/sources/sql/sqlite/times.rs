//! Makes SQLite compare a time parameter as an instant.
//!
//! SQLite has no type for times. It would compare their texts letter by letter, and put every number before every text.

use std::{
    cmp::Ordering,
    sync::{Arc, OnceLock},
};

use sqlx::SqliteConnection;

use crate::{
    model::{Time, Zone},
    sources::{
        error::SqlError,
        sql::{params::Param, placeholders},
    },
    time::{self, CLOCK_SKEW, ReadTime, TimeReader},
};

const COLLATION: &str = "roundsman_instant";
/// The Julian day number of 1970-01-01.
const JULIAN_UNIX_EPOCH: f64 = 2_440_587.5;

/// Rewrites each comparison with a time parameter. The values stay bound; only numbers of our own enter the text.
pub(super) fn compare_as_instants(sql: &str, params: &[Param], times: &TimeReader) -> String {
    let column_zone = if times.zone_is_stated { times.zone } else { Zone::UTC };
    let mut rewritten = sql.to_owned();
    for placeholder in placeholders::in_sqlite(sql).into_iter().rev().filter(|placeholder| placeholder.is_compared) {
        let Some(time) = params.get(placeholder.param).and_then(Param::instant) else { continue };
        let as_text = &sql[placeholder.range.clone()];
        let operand = match placeholder.column {
            Some(column) => {
                let as_number = in_unit_of(column, time, column_zone);
                format!("CASE WHEN typeof({column}) IN ('integer', 'real') THEN {as_number} ELSE {as_text} END")
            }
            None => as_text.to_owned(),
        };
        rewritten.replace_range(placeholder.range, &format!(" {operand} COLLATE {COLLATION} "));
    }
    rewritten
}

/// Returns SQL for a time in the unit of a numeric column. Its size tells Unix time, from nanoseconds to seconds, Julian
/// days and the digits of a date and time apart.
fn in_unit_of(column: &str, time: Time, zone: Zone) -> String {
    let digits = zone.local(time).format("%Y%m%d%H%M%S");
    let seconds = time.timestamp();
    let millis = time.timestamp_millis();
    let micros = time.timestamp_micros();
    let julian_day = JULIAN_UNIX_EPOCH + millis as f64 / 86_400_000.0;
    format!(
        "CASE WHEN {column} >= 1e17 THEN {micros} * 1000 WHEN {column} >= 1e14 THEN {micros} \
         WHEN {column} >= 19e12 THEN {digits} WHEN {column} >= 1e11 THEN {millis} WHEN {column} BETWEEN 2e6 AND 3e6 THEN {julian_day} \
         WHEN typeof({column}) = 'real' THEN {millis} / 1000.0 ELSE {seconds} END"
    )
}

/// Orders two texts as the times that they are.
pub(super) struct Collation {
    times: TimeReader,
    now: Time,
    /// A stored time whose order depends on a zone that nobody has stated.
    doubtful: OnceLock<String>,
    /// A stored text that looks like a time, and cannot be read as one.
    unreadable: OnceLock<String>,
}

impl Collation {
    pub async fn install(connection: &mut SqliteConnection, times: &TimeReader) -> sqlx::Result<Arc<Collation>> {
        let collation = Arc::new(Collation {
            times: times.clone(),
            now: time::now(),
            doubtful: OnceLock::new(),
            unreadable: OnceLock::new(),
        });
        let installed = collation.clone();
        connection.lock_handle().await?.create_collation(COLLATION, move |a, b| installed.order(a, b))?;
        Ok(collation)
    }

    /// Fails if the query's result rests on a guess about a zone, or on a time that could not be read.
    pub fn check_certain(&self) -> Result<(), SqlError> {
        if let Some(stored) = self.unreadable.get() {
            return Err(SqlError::SqliteUnreadableTime(stored.clone()));
        }
        match self.doubtful.get() {
            Some(stored) => Err(SqlError::SqliteLocalTime { stored: stored.clone(), zone: self.times.zone }),
            None => Ok(()),
        }
    }

    /// Returns `None` for a text that is no time, such as "never".
    fn read(&self, text: &str) -> Option<ReadTime> {
        let read = self.times.read_text(text);
        if read.is_err() && text.contains(|c: char| c.is_ascii_digit()) {
            self.unreadable.get_or_init(|| text.to_owned());
        }
        read.ok().flatten()
    }

    fn order(&self, a: &str, b: &str) -> Ordering {
        let first = self.read(a);
        let second = self.read(b);
        let (Some(first), Some(second)) = (first, second) else {
            // What is no time comes before every time, so it is never taken for a recent one.
            return first.is_some().cmp(&second.is_some()).then_with(|| a.cmp(b));
        };
        // `CURRENT_TIMESTAMP` drops the fraction, so a row could seem older than the run that wrote it.
        let has_fractions = a.contains('.') && b.contains('.');
        let key = |time: Time| if has_fractions { time.timestamp_micros() } else { time.timestamp() };

        let in_own_zone = key(first.time).cmp(&key(second.time));
        if self.times.zone_is_stated {
            return in_own_zone;
        }

        // SQLite's own functions write UTC. Only a time that is then in the future suggests another zone.
        let in_utc = key(first.as_if_utc()).cmp(&key(second.as_if_utc()));
        for (text, read) in [(a, first), (b, second)] {
            let seems_local = read.as_if_utc() - self.now > CLOCK_SKEW && read.time - self.now <= CLOCK_SKEW;
            if seems_local && in_utc != in_own_zone {
                self.doubtful.get_or_init(|| text.to_owned());
            }
        }
        in_utc
    }
}
