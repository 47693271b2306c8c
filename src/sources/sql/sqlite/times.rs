//! Makes SQLite compare a time parameter as an instant.
//!
//! SQLite has no type for times. It would compare their texts letter by letter, and put every number before every text.

use std::{
    cmp::Ordering,
    sync::{Arc, OnceLock},
};

use sqlx::SqliteConnection;

use crate::{
    model::Time,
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
pub(super) fn compare_as_instants(sql: &str, params: &[Param]) -> String {
    let mut rewritten = sql.to_owned();
    for placeholder in placeholders::in_sqlite(sql).into_iter().rev().filter(|placeholder| placeholder.is_compared) {
        let Some(time) = params.get(placeholder.param).and_then(Param::instant) else { continue };
        let as_text = &sql[placeholder.range.clone()];
        let operand = match placeholder.column {
            Some(column) => {
                let as_number = in_unit_of(column, time);
                format!("CASE WHEN typeof({column}) IN ('integer', 'real') THEN {as_number} ELSE {as_text} END")
            }
            None => as_text.to_owned(),
        };
        rewritten.replace_range(placeholder.range, &format!(" {operand} COLLATE {COLLATION} "));
    }
    rewritten
}

/// Returns SQL for a time in the unit of a numeric column. Its size tells Unix time, from nanoseconds to seconds, and
/// Julian days apart.
fn in_unit_of(column: &str, time: Time) -> String {
    let seconds = time.timestamp();
    let millis = time.timestamp_millis();
    let micros = time.timestamp_micros();
    let julian_day = JULIAN_UNIX_EPOCH + millis as f64 / 86_400_000.0;
    format!(
        "CASE WHEN {column} >= 1e17 THEN {micros} * 1000 WHEN {column} >= 1e14 THEN {micros} \
         WHEN {column} >= 1e11 THEN {millis} WHEN {column} BETWEEN 2e6 AND 3e6 THEN {julian_day} \
         WHEN typeof({column}) = 'real' THEN {millis} / 1000.0 ELSE {seconds} END"
    )
}

/// Orders two texts as the times that they are.
pub(super) struct Collation {
    times: TimeReader,
    now: Time,
    /// A stored time whose order depends on a zone that nobody has stated.
    doubtful: OnceLock<String>,
}

impl Collation {
    pub async fn install(connection: &mut SqliteConnection, times: &TimeReader) -> sqlx::Result<Arc<Collation>> {
        let collation = Arc::new(Collation { times: times.clone(), now: time::now(), doubtful: OnceLock::new() });
        let installed = collation.clone();
        connection.lock_handle().await?.create_collation(COLLATION, move |a, b| installed.order(a, b))?;
        Ok(collation)
    }

    /// Fails if the query's result rests on a guess about a zone.
    pub fn check_certain(&self) -> Result<(), SqlError> {
        match self.doubtful.get() {
            Some(stored) => Err(SqlError::SqliteLocalTime { stored: stored.clone(), zone: self.times.zone }),
            None => Ok(()),
        }
    }

    fn order(&self, a: &str, b: &str) -> Ordering {
        let (Ok(Some(first)), Ok(Some(second))) = (self.times.read_text(a), self.times.read_text(b)) else {
            return a.cmp(b);
        };
        // `CURRENT_TIMESTAMP` drops the fraction, so a row could seem older than the run that wrote it.
        let has_fractions = a.contains('.') && b.contains('.');
        let key = |time: Time| if has_fractions { time.timestamp_micros() } else { time.timestamp() };

        let in_own_zone = key(first.time).cmp(&key(second.time));
        if self.times.zone_is_stated {
            return in_own_zone;
        }

        // SQLite's own functions write UTC. Only a time that is then in the future suggests another zone.
        let in_utc = key(as_utc(first)).cmp(&key(as_utc(second)));
        for (text, read) in [(a, first), (b, second)] {
            let seems_local = as_utc(read) - self.now > CLOCK_SKEW && read.time - self.now <= CLOCK_SKEW;
            if seems_local && in_utc != in_own_zone {
                self.doubtful.get_or_init(|| text.to_owned());
            }
        }
        in_utc
    }
}

/// Returns the instant that a time is if UTC is assumed in place of the reader's zone.
fn as_utc(read: ReadTime) -> Time {
    read.assumed_zone.map_or(read.time, |zone| zone.local(read.time).naive_local().and_utc())
}
