use chrono::Offset;
use chrono_tz::Tz;
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Executor, MySqlConnection, Row, TypeInfo,
    mysql::{MySqlConnectOptions, MySqlRow, MySqlSslMode},
};

use super::{Idle, Param, SqlReader, binary, collect, describe, number, server_time_limit};
use crate::{
    expr::{Value, parse_json, unreadable},
    formats::Rows,
    sources::Limits,
};

pub(super) fn options(reader: &SqlReader) -> Result<MySqlConnectOptions, String> {
    let options: MySqlConnectOptions = reader.url.expose().trim().parse().map_err(describe)?;
    // The query means what it means in the user's own client.
    let options = options.pipes_as_concat(false).no_engine_substitution(false).disable_statement_logging();
    Ok(match &reader.ca_file {
        Some(ca) if matches!(options.get_ssl_mode(), MySqlSslMode::VerifyCa) => {
            options.ssl_ca_from_pem(ca.pem.to_vec())
        }
        Some(ca) => options.ssl_ca_from_pem(ca.pem.to_vec()).ssl_mode(MySqlSslMode::VerifyIdentity),
        None => options,
    })
}

/// Runs the query through SQL's own PREPARE and EXECUTE, which takes one statement only and returns
/// every column as text, whatever its type.
pub(super) async fn query(
    reader: &SqlReader,
    params: &[Param],
    zone: Tz,
    idle: &Idle<MySqlConnection>,
    limits: Limits,
) -> Result<Rows, String> {
    check_only_reads(&reader.query)?;
    // An offset, because many servers have no table of zone names.
    let offset = crate::time::now().with_timezone(&zone).offset().fix().to_string();
    let mut connection = match idle.take() {
        Some(connection) => connection,
        None => connect(reader, &offset, limits).await.map_err(describe)?,
    };
    let names: Vec<String> = (0..params.len()).map(|place| format!("@roundsman_{place}")).collect();
    for (name, param) in names.iter().zip(params) {
        param
            .bind(sqlx::query(AssertSqlSafe(format!("SET {name} = ?"))))
            .execute(&mut connection)
            .await
            .map_err(describe)?;
    }
    let using = if names.is_empty() { String::new() } else { format!(" USING {}", names.join(", ")) };
    let stream = connection.fetch(sqlx::raw_sql(AssertSqlSafe(format!("EXECUTE roundsman{using}"))));
    let rows = collect(stream, limits, |row, index| cell(row, index, &offset)).await.map_err(|cause| {
        match cause.contains("arguments to EXECUTE") {
            true => format!("the query does not have one ? for each of the {} values in `params`", params.len()),
            false => cause,
        }
    })?;
    idle.put(connection);
    Ok(rows)
}

async fn connect(reader: &SqlReader, offset: &str, limits: Limits) -> sqlx::Result<MySqlConnection> {
    let options = options(reader).map_err(sqlx::Error::Protocol)?;
    let mut connection = options.timezone(offset.to_owned()).connect().await?;
    let version: String = sqlx::query_scalar("SELECT VERSION()").fetch_one(&mut connection).await?;
    let limit = server_time_limit(limits).max(limits.timeout.to_std());
    let limit = match version.contains("MariaDB") {
        true => format!("max_statement_time = {:.3}", limit.as_secs_f64()),
        false => format!("max_execution_time = {}", limit.as_millis()),
    };
    // For the session: a read-only transaction alone would let DROP TABLE through.
    connection
        .execute(sqlx::raw_sql(AssertSqlSafe(format!("SET SESSION {limit}; SET SESSION TRANSACTION READ ONLY"))))
        .await?;
    sqlx::query("SET @roundsman_query = ?").bind(&reader.query).execute(&mut connection).await?;
    connection.execute(sqlx::raw_sql("PREPARE roundsman FROM @roundsman_query")).await?;
    Ok(connection)
}

/// A read-only session still allows `SET STATEMENT … FOR DROP TABLE` and `SELECT … INTO OUTFILE`.
fn check_only_reads(sql: &str) -> Result<(), String> {
    let sql = sql.to_ascii_lowercase();
    let mut start = sql.as_str();
    loop {
        start = start.trim_start_matches(|c: char| c.is_whitespace() || c == '(');
        start = match start {
            comment if comment.starts_with("--") || comment.starts_with('#') => {
                comment.split_once('\n').unwrap_or_default().1
            }
            comment if comment.starts_with("/*") => comment[2..].split_once("*/").unwrap_or_default().1,
            _ => break,
        };
    }
    let words = |text| -> Vec<&str> {
        str::split(text, |c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty()).collect()
    };
    let reads = words(start).first().is_some_and(|first| ["select", "with", "show", "values", "table"].contains(first));
    let all = words(&sql);
    let writes_a_file = all.contains(&"into") && (all.contains(&"outfile") || all.contains(&"dumpfile"));
    let hides_code = sql.contains("/*!") || sql.contains("/*m!");
    if reads && !writes_a_file && !hides_code {
        Ok(())
    } else {
        Err("the query does more than read; only SELECT, WITH and SHOW are allowed".into())
    }
}

fn cell(row: &MySqlRow, index: usize, offset: &str) -> sqlx::Result<(Value, usize)> {
    let Some(bytes) = row.try_get_unchecked::<Option<&[u8]>, _>(index)? else { return Ok((Value::from(()), 0)) };
    let text = String::from_utf8_lossy(bytes);
    let value = match row.column(index).type_info().name() {
        "BIT" => bytes.iter().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte)).into(),
        "JSON" => parse_json(&text).unwrap_or_else(unreadable),
        "DATE" | "DATETIME" | "TIMESTAMP" if text.starts_with("0000-00-00") => Value::from(()),
        // An instant, which the server showed at the session's offset.
        "TIMESTAMP" => format!("{}{offset}", text.replace(' ', "T")).into(),
        "BOOLEAN" | "DECIMAL" | "FLOAT" | "DOUBLE" | "YEAR" => number(&text),
        name if name.ends_with("INT") || name.ends_with("UNSIGNED") => number(&text),
        name if name.ends_with("BLOB") || name.ends_with("BINARY") || name == "GEOMETRY" => binary(bytes),
        _ => text.as_ref().into(),
    };
    Ok((value, bytes.len()))
}

#[cfg(test)]
mod tests {
    use super::check_only_reads;
    use crate::testing::check;

    #[test]
    fn only_reading_statements_pass_whatever_precedes_them() {
        check(r"( |\n|\(|-- select\n|# x\n|/\* select \*/){0,5}", |before| {
            assert!(check_only_reads(&format!("{before}SELECT 1")).is_ok());
            for write in [
                "SET STATEMENT tx_read_only=0 FOR DROP TABLE t",
                "/*!DROP TABLE t*/ SELECT 1",
                "SELECT 1 INTO/**/OUTFILE 'x'",
                "CALL p()",
            ] {
                assert!(check_only_reads(&format!("{before}{write}")).is_err(), "{before}{write}");
            }
        });
    }
}
