//! Runs a read-only query on PostgreSQL.

use chrono::{DateTime, SecondsFormat};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Executor, PgConnection, Row,
    postgres::{PgConnectOptions, PgRow, PgSslMode},
};

use super::{
    params::{Param, check_param_count},
    results::{Cell, binary, collect_rows, number},
    server::{Server, connect, database_time_limit},
};
use crate::{
    expr::{Value, parse_json, unreadable},
    formats::Rows,
    model::Zone,
    sources::{error::ReadError, limits::Limits},
};

/// The ids of PostgreSQL's built-in types, from its catalog `pg_type`.
mod oid {
    pub const BOOL: u32 = 16;
    pub const BYTEA: u32 = 17;
    pub const INT8: u32 = 20;
    pub const INT2: u32 = 21;
    pub const INT4: u32 = 23;
    pub const TEXT: u32 = 25;
    pub const OID: u32 = 26;
    pub const JSON: u32 = 114;
    pub const FLOAT4: u32 = 700;
    pub const FLOAT8: u32 = 701;
    pub const BPCHAR: u32 = 1042;
    pub const TIMESTAMPTZ: u32 = 1184;
    pub const NUMERIC: u32 = 1700;
    pub const JSONB: u32 = 3802;

    /// Returns the type as which an array's elements are decoded, or `None` if `array` is no known array type.
    pub fn element_of(array: u32) -> Option<u32> {
        match array {
            1000 => Some(BOOL),
            // int2, int4, int8, float4, float8, numeric
            1005 | 1007 | 1016 | 1021 | 1022 | 1231 => Some(NUMERIC),
            // json, jsonb
            199 | 3807 => Some(JSON),
            1014 => Some(BPCHAR),
            1185 => Some(TIMESTAMPTZ),
            // text, varchar, name, uuid, date, timestamp, interval
            1009 | 1015 | 1003 | 2951 | 1182 | 1115 | 1187 => Some(TEXT),
            _ => None,
        }
    }
}

pub(super) fn connect_options(server: Server<'_>) -> sqlx::Result<PgConnectOptions> {
    let options: PgConnectOptions = server.url.parse()?;
    // PgBouncer refuses `extra_float_digits` as a startup parameter, so `begin_read_only` sets it.
    let options = options.application_name("roundsman").extra_float_digits(None).disable_statement_logging();

    let Some(ca_file) = server.ca_file else { return Ok(options) };
    let options = options.ssl_root_cert_from_pem(ca_file.pem.to_vec());
    let url_waives_name_check = matches!(options.get_ssl_mode(), PgSslMode::VerifyCa);
    Ok(if url_waives_name_check { options } else { options.ssl_mode(PgSslMode::VerifyFull) })
}

/// Runs the query through SQL's own PREPARE and EXECUTE. That accepts one statement only, lets the
/// server choose each parameter's type, and returns every column as text, whatever its type.
///
/// It uses the `idle` connection if there is one, and returns the connection for the next query.
pub(super) async fn query(
    server: Server<'_>,
    sql: &str,
    params: &[Param],
    zone: Zone,
    idle: Option<PgConnection>,
    limits: Limits,
) -> Result<(Rows, PgConnection), ReadError> {
    let mut connection = match idle {
        Some(connection) => connection,
        None => connect(connect_options(server)?).await?,
    };
    begin_read_only(&mut connection, zone, limits).await?;

    let statement = format!("roundsman_{:x}", fastrand::u64(..));
    let prepare = sqlx::query(AssertSqlSafe(format!("PREPARE {statement} AS {sql}")));
    prepare.persistent(false).execute(&mut connection).await?;

    let arguments = bind_params(&mut connection, &statement, params, zone).await?;
    let stream = connection.fetch(sqlx::raw_sql(AssertSqlSafe(format!("EXECUTE {statement}{arguments}"))));
    let rows = collect_rows(stream, limits, decode_cell).await?;

    connection.execute(sqlx::raw_sql(AssertSqlSafe(format!("DEALLOCATE {statement}; ROLLBACK")))).await?;
    Ok((rows, connection))
}

/// Every setting is local to the transaction, because a pooler may lend the session to another client after it.
async fn begin_read_only(connection: &mut PgConnection, zone: Zone, limits: Limits) -> sqlx::Result<()> {
    let millis = database_time_limit(limits).as_millis().min(i32::MAX as u128);
    let session_zone = if zone.has_name() {
        format!("'{zone}'")
    } else {
        format!("INTERVAL '{}' HOUR TO MINUTE", zone.offset(crate::time::now()))
    };
    let begin = format!(
        "BEGIN READ ONLY; SET LOCAL statement_timeout = {millis}; SET LOCAL TIME ZONE {session_zone}; \
         SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3"
    );
    connection.execute(sqlx::raw_sql(AssertSqlSafe(begin))).await?;
    Ok(())
}

/// Returns the argument list for an EXECUTE of the prepared `statement`.
///
/// EXECUTE takes no bound values. So each value is bound into a setting of the transaction, and the list
/// reads it from there. No value ever becomes part of the SQL text.
async fn bind_params(
    connection: &mut PgConnection,
    statement: &str,
    params: &[Param],
    zone: Zone,
) -> Result<String, ReadError> {
    const PARAMETER_TYPES: &str = "SELECT format_type(kind, -1) FROM pg_prepared_statements, unnest(parameter_types) WITH ORDINALITY AS p (kind, place) WHERE name = $1 ORDER BY place";

    let types_query = sqlx::query_scalar(PARAMETER_TYPES).bind(statement).persistent(false);
    let types: Vec<String> = types_query.fetch_all(&mut *connection).await?;
    check_param_count(types.len(), params)?;
    if params.is_empty() {
        return Ok(String::new());
    }

    let mut arguments = Vec::with_capacity(params.len());
    for (index, (param, type_name)) in params.iter().zip(types).enumerate() {
        let Some(text) = text_for_type(param, &type_name, zone) else {
            arguments.push("NULL".to_owned());
            continue;
        };

        let setting = format!("roundsman.param{index}");
        let assignment = sqlx::query("SELECT set_config($1, $2, true)").bind(&setting).bind(text);
        assignment.persistent(false).execute(&mut *connection).await?;
        arguments.push(format!("current_setting('{setting}')::{type_name}"));
    }
    Ok(format!("({})", arguments.join(", ")))
}

/// Returns a parameter's text, or `None` for NULL. A time is written as the zone's clocks show it, with its offset:
/// `timestamptz` uses the offset, while `timestamp`, `date` and `time` drop it.
fn text_for_type(param: &Param, type_name: &str, zone: Zone) -> Option<String> {
    let is_time_type = type_name == "date" || type_name.starts_with("time");
    match param.instant() {
        Some(time) if is_time_type => Some(zone.local(time).format("%Y-%m-%d %H:%M:%S%.f%:z").to_string()),
        _ => param.text(),
    }
}

fn decode_cell(row: &PgRow, index: usize) -> sqlx::Result<Cell> {
    let Some(text) = row.try_get_unchecked::<Option<&str>, _>(index)? else { return Ok(Cell::null()) };
    let type_id = row.column(index).type_info().oid().map_or(oid::TEXT, |id| id.0);
    Ok(Cell { value: decode(type_id, text), size: text.len() })
}

/// Converts the text form of a value. A value that is not understood stays text.
fn decode(type_id: u32, text: &str) -> Value {
    let decoded = match type_id {
        oid::BOOL => Some((text == "t").into()),
        oid::BYTEA => decode_bytea(text),
        oid::INT2 | oid::INT4 | oid::INT8 | oid::OID | oid::FLOAT4 | oid::FLOAT8 | oid::NUMERIC => Some(number(text)),
        oid::JSON | oid::JSONB => Some(parse_json(text).unwrap_or_else(unreadable)),
        oid::BPCHAR => Some(text.trim_end_matches(' ').into()),
        oid::TIMESTAMPTZ => decode_timestamp(text),
        other => oid::element_of(other).map(|element_type| decode_array(element_type, text)),
    };
    decoded.unwrap_or_else(|| text.into())
}

fn decode_bytea(text: &str) -> Option<Value> {
    let bytes = hex::decode(text.strip_prefix("\\x")?).ok()?;
    Some(binary(&bytes))
}

fn decode_timestamp(text: &str) -> Option<Value> {
    let time = DateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f%#z").ok()?;
    Some(time.to_utc().to_rfc3339_opts(SecondsFormat::AutoSi, true).into())
}

/// Converts an array such as `{1,NULL,"a \"b\"",{2}}`.
fn decode_array(element_type: u32, text: &str) -> Value {
    let mut open_lists: Vec<Vec<Value>> = Vec::new();
    // The array's bounds may come first, as in `[0:1]={1,2}`.
    let mut chars = text.chars().skip_while(|&c| c != '{').peekable();

    while let Some(c) = chars.next() {
        let value = match c {
            ',' => continue,
            '{' => {
                open_lists.push(Vec::new());
                continue;
            }
            '}' => open_lists.pop().unwrap_or_default().into(),
            '"' => decode(element_type, &read_quoted(&mut chars)),
            first => {
                let mut word = String::from(first);
                while let Some(c) = chars.next_if(|&c| c != ',' && c != '}') {
                    word.push(c);
                }
                if word == "NULL" { Value::from(()) } else { decode(element_type, &word) }
            }
        };

        match open_lists.last_mut() {
            Some(list) => list.push(value),
            None => return value,
        }
    }
    text.into()
}

/// Reads an array element from after its opening quote through its closing one, and removes the escapes.
fn read_quoted(chars: &mut impl Iterator<Item = char>) -> String {
    let mut element = String::new();
    loop {
        let next = match chars.next() {
            Some('"') => None,
            Some('\\') => chars.next(),
            other => other,
        };
        let Some(c) = next else { return element };
        element.push(c);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{check, value};

    #[test]
    fn reads_arrays() {
        assert_eq!(decode_array(oid::NUMERIC, "{{1,NULL},{2.50,3}}"), value("[[1,null],[2.5,3]]"));
        check(prop::collection::vec(r#"[a{},"\\ 汉]{0,6}"#, 0..5), |texts| {
            let quoted: Vec<_> =
                texts.iter().map(|text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))).collect();
            assert_eq!(decode_array(oid::TEXT, &format!("{{{}}}", quoted.join(","))), Value::from(texts));
        });
    }
}
