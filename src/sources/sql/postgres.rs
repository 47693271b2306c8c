use chrono_tz::Tz;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Executor, PgConnection, Row,
    postgres::{PgConnectOptions, PgRow, PgSslMode},
};

use super::{Idle, Param, SqlReader, binary, check_param_count, collect, describe, number, server_time_limit};
use crate::{
    expr::{Value, parse_json, unreadable},
    formats::Rows,
    sources::Limits,
};

pub(super) fn options(reader: &SqlReader) -> Result<PgConnectOptions, String> {
    let options: PgConnectOptions = reader.url.expose().trim().parse().map_err(describe)?;
    let options = options.application_name("roundsman").disable_statement_logging();
    Ok(match &reader.ca_file {
        Some(ca) if matches!(options.get_ssl_mode(), PgSslMode::VerifyCa) => {
            options.ssl_root_cert_from_pem(ca.pem.to_vec())
        }
        Some(ca) => options.ssl_root_cert_from_pem(ca.pem.to_vec()).ssl_mode(PgSslMode::VerifyFull),
        None => options,
    })
}

/// Runs the query through SQL's own PREPARE and EXECUTE. That takes one statement only, lets the
/// server choose each parameter's type, and returns every column as text, whatever its type.
pub(super) async fn query(
    reader: &SqlReader,
    params: &[Param],
    zone: Tz,
    idle: &Idle<PgConnection>,
    limits: Limits,
) -> Result<Rows, String> {
    let mut connection = match idle.take() {
        Some(connection) => connection,
        None => options(reader)?.connect().await.map_err(describe)?,
    };
    let name = format!("roundsman_{:x}", fastrand::u64(..));
    let millis = server_time_limit(limits).as_millis().min(i32::MAX as u128);
    let begin = format!(
        "BEGIN READ ONLY; SET LOCAL statement_timeout = {millis}; SET LOCAL TimeZone = '{zone}'; SET LOCAL IntervalStyle = postgres"
    );
    connection.execute(sqlx::raw_sql(AssertSqlSafe(begin))).await.map_err(describe)?;
    let prepare = sqlx::query(AssertSqlSafe(format!("PREPARE {name} AS {}", reader.query)));
    prepare.persistent(false).execute(&mut connection).await.map_err(describe)?;

    let types = "SELECT format_type(kind, -1) FROM pg_prepared_statements, unnest(parameter_types) WITH ORDINALITY AS p (kind, place) WHERE name = $1 ORDER BY place";
    let types: Vec<String> =
        sqlx::query_scalar(types).bind(&name).persistent(false).fetch_all(&mut connection).await.map_err(describe)?;
    check_param_count(types.len(), params)?;
    let mut arguments = Vec::new();
    for (place, (param, kind)) in params.iter().zip(types).enumerate() {
        let Some(text) = param.text() else {
            arguments.push("NULL".to_owned());
            continue;
        };
        let setting = format!("roundsman.param{place}");
        let bind = sqlx::query("SELECT set_config($1, $2, true)").bind(&setting).bind(text);
        bind.persistent(false).execute(&mut connection).await.map_err(describe)?;
        arguments.push(format!("current_setting('{setting}')::{kind}"));
    }
    let arguments = if arguments.is_empty() { String::new() } else { format!("({})", arguments.join(", ")) };
    let rows =
        collect(connection.fetch(sqlx::raw_sql(AssertSqlSafe(format!("EXECUTE {name}{arguments}")))), limits, cell)
            .await?;
    connection.execute(sqlx::raw_sql(AssertSqlSafe(format!("DEALLOCATE {name}; ROLLBACK")))).await.map_err(describe)?;
    idle.put(connection);
    Ok(rows)
}

fn cell(row: &PgRow, index: usize) -> sqlx::Result<(Value, usize)> {
    let Some(text) = row.try_get_unchecked::<Option<&str>, _>(index)? else { return Ok((Value::from(()), 0)) };
    Ok((decode(row.column(index).type_info().oid().map_or(0, |oid| oid.0), text), text.len()))
}

const BOOL: u32 = 16;
const BYTEA: u32 = 17;
const TEXT: u32 = 25;
const JSON: u32 = 114;
const BPCHAR: u32 = 1042;
const TIMESTAMPTZ: u32 = 1184;
const NUMERIC: u32 = 1700;

fn decode(type_id: u32, text: &str) -> Value {
    match type_id {
        BOOL => (text == "t").into(),
        BYTEA => text
            .strip_prefix("\\x")
            .and_then(|digits| hex::decode(digits).ok())
            .map_or_else(|| text.into(), |bytes| binary(&bytes)),
        // int8, int2, int4, oid, float4, float8
        20 | 21 | 23 | 26 | 700 | 701 | NUMERIC => number(text),
        // jsonb
        JSON | 3802 => parse_json(text).unwrap_or_else(unreadable),
        BPCHAR => text.trim_end_matches(' ').into(),
        TIMESTAMPTZ => chrono::DateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f%#z").map_or_else(
            |_| text.into(),
            |time| time.to_utc().to_rfc3339_opts(chrono::SecondsFormat::AutoSi, true).into(),
        ),
        // The arrays of the types above, then of text, varchar, name, uuid, date, timestamp, interval.
        1000 => array(BOOL, text),
        1005 | 1007 | 1016 | 1021 | 1022 | 1231 => array(NUMERIC, text),
        199 | 3807 => array(JSON, text),
        1014 => array(BPCHAR, text),
        1185 => array(TIMESTAMPTZ, text),
        1009 | 1015 | 1003 | 2951 | 1182 | 1115 | 1187 => array(TEXT, text),
        _ => text.into(),
    }
}

/// `{1,NULL,"a \"b\"",{2}}`
fn array(element: u32, text: &str) -> Value {
    let mut open: Vec<Vec<Value>> = Vec::new();
    let mut chars = text.chars().skip_while(|&c| c != '{').peekable();
    while let Some(c) = chars.next() {
        let mut word = String::new();
        let value = match c {
            ',' => continue,
            '{' => {
                open.push(Vec::new());
                continue;
            }
            '}' => open.pop().unwrap_or_default().into(),
            '"' => {
                while let Some(c) = chars.next().filter(|&c| c != '"') {
                    word.extend(if c == '\\' { chars.next() } else { Some(c) });
                }
                decode(element, &word)
            }
            first => {
                word.push(first);
                word.extend(std::iter::from_fn(|| chars.next_if(|&c| c != ',' && c != '}')));
                if word == "NULL" { Value::from(()) } else { decode(element, &word) }
            }
        };
        match open.last_mut() {
            Some(list) => list.push(value),
            None => return value,
        }
    }
    text.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{check, value};

    #[test]
    fn reads_arrays() {
        assert_eq!(array(NUMERIC, "{{1,NULL},{2.50,3}}"), value("[[1,null],[2.5,3]]"));
        check(prop::collection::vec(r#"[a{},"\\ 汉]{0,6}"#, 0..5), |texts| {
            let quoted: Vec<_> =
                texts.iter().map(|text| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))).collect();
            assert_eq!(array(TEXT, &format!("{{{}}}", quoted.join(","))), Value::from(texts));
        });
    }
}
