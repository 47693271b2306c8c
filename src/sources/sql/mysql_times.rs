//! Writes time parameters as MySQL and MariaDB need them.
//!
//! Both drop the `Z` of a time, and neither tells a parameter's type. So the type is looked up, by the column with which
//! the parameter is compared.

use chrono::{FixedOffset, SubsecRound};
use sqlx::MySqlConnection;

use super::{mysql::words, params::Param, placeholders};
use crate::{
    model::Zone,
    sources::error::{ReadError, SqlError},
};

/// Lists the columns of the tables that are named among the words of a query.
const COLUMNS: &str = "SELECT CAST(LOWER(column_name) AS CHAR), CAST(LOWER(data_type) AS CHAR), \
    CAST(COALESCE(datetime_precision, 6) AS SIGNED) FROM information_schema.columns \
    WHERE (table_schema = DATABASE() OR FIND_IN_SET(LOWER(table_schema), ?)) AND FIND_IN_SET(LOWER(table_name), ?)";

struct Column {
    name: String,
    kind: Kind,
    /// How many digits of a second it keeps.
    precision: u16,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A `TIMESTAMP`, which the server converts at the session's offset.
    Instant,
    /// A `DATETIME`, which holds what the zone's clocks showed at the time.
    WallTime,
    Date,
    Text,
    Number,
}

impl Kind {
    fn of(data_type: &str) -> Kind {
        match data_type {
            "timestamp" => Kind::Instant,
            "datetime" => Kind::WallTime,
            "date" => Kind::Date,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "float" | "double" => Kind::Number,
            _ => Kind::Text,
        }
    }
}

/// Returns the parameters, with each time written for the column that it is compared with.
pub(super) async fn localize(
    connection: &mut MySqlConnection,
    sql: &str,
    params: &[Param],
    zone: Zone,
    session_offset: FixedOffset,
) -> Result<Vec<Param>, ReadError> {
    let mut localized = params.to_vec();
    if params.iter().all(|param| param.instant().is_none()) {
        return Ok(localized);
    }

    let columns = columns_named_in(connection, sql).await?;
    for placeholder in placeholders::in_mysql(sql).into_iter().filter(|placeholder| !placeholder.is_text) {
        let Some(time) = params.get(placeholder.param).and_then(Param::instant) else { continue };
        let column = placeholder.column.and_then(|written| find_column(&columns, written));
        let time = time.trunc_subsecs(column.map_or(6, |column| column.precision));

        let wall_time = "%Y-%m-%d %H:%M:%S%.f";
        let text = match column.map_or_else(|| kind_of_expression(&columns), |column| column.kind) {
            Kind::Instant => time.with_timezone(&session_offset).format(wall_time),
            Kind::WallTime => zone.local(time).format(wall_time),
            Kind::Date => zone.local(time).format("%Y-%m-%d"),
            Kind::Text => continue,
            Kind::Number => return Err(SqlError::TimeAgainstNumber.into()),
        };
        localized[placeholder.param] = Param::Text(text.to_string());
    }
    Ok(localized)
}

async fn columns_named_in(connection: &mut MySqlConnection, sql: &str) -> sqlx::Result<Vec<Column>> {
    let sql = sql.to_lowercase();
    let names: Vec<&str> = words(&sql).collect();
    let list = names.join(",");
    let rows: Vec<(String, String, i64)> =
        sqlx::query_as(COLUMNS).bind(&list).bind(&list).fetch_all(connection).await?;

    let named = rows.into_iter().filter(|(name, ..)| names.contains(&name.as_str()));
    let column = |(name, data_type, precision): (String, String, i64)| Column {
        name,
        kind: Kind::of(&data_type),
        precision: precision as u16,
    };
    Ok(named.map(column).collect())
}

/// Finds a column by how a query writes it. A name that two tables have with different types gives `None`.
fn find_column<'a>(columns: &'a [Column], written: &str) -> Option<&'a Column> {
    let name = words(written).last()?.to_lowercase();
    let mut namesakes = columns.iter().filter(|column| column.name == name);
    let first = namesakes.next()?;
    namesakes.all(|other| other.kind == first.kind).then_some(first)
}

/// Decides how to write a time that is not compared with a plain column, by the other columns that the query names.
/// The two kinds differ only for a time from before the last clock change.
fn kind_of_expression(columns: &[Column]) -> Kind {
    if columns.iter().any(|column| column.kind == Kind::WallTime) { Kind::WallTime } else { Kind::Instant }
}
