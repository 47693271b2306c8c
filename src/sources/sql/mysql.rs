//! Runs a read-only query on MySQL or MariaDB.

use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Executor, MySqlConnection, Row, TypeInfo,
    mysql::{MySqlConnectOptions, MySqlRow, MySqlSslMode},
};

use super::{
    mysql_times,
    params::Param,
    results::{Cell, binary, collect_rows, number},
    server::{Server, connect, database_time_limit},
};
use crate::{
    expr::{Value, parse_json, unreadable},
    formats::Rows,
    model::Zone,
    sources::{
        error::{ReadError, SqlError},
        limits::Limits,
    },
};

/// The words with which a statement that only reads can start.
const READING_KEYWORDS: [&str; 5] = ["select", "with", "show", "values", "table"];

pub(super) fn connect_options(server: Server<'_>) -> sqlx::Result<MySqlConnectOptions> {
    let options: MySqlConnectOptions = server.url.parse()?;
    // Without the SQL modes that sqlx sets, the query means what it means in the user's own client.
    let options = options.pipes_as_concat(false).no_engine_substitution(false).disable_statement_logging();

    let Some(ca_file) = server.ca_file else { return Ok(options) };
    let options = options.ssl_ca_from_pem(ca_file.pem.to_vec());
    let url_waives_name_check = matches!(options.get_ssl_mode(), MySqlSslMode::VerifyCa);
    Ok(if url_waives_name_check { options } else { options.ssl_mode(MySqlSslMode::VerifyIdentity) })
}

/// Runs the query through SQL's own PREPARE and EXECUTE. That accepts one statement only, and returns
/// every column as text, whatever its type.
///
/// It uses the `idle` connection if there is one, and returns the connection for the next query.
pub(super) async fn query(
    server: Server<'_>,
    sql: &str,
    params: &[Param],
    zone: Zone,
    idle: Option<MySqlConnection>,
    limits: Limits,
) -> Result<(Rows, MySqlConnection), ReadError> {
    check_only_reads(sql)?;

    // The zone is given as an offset, because many servers have no table of zone names.
    let session_offset = zone.offset(crate::time::now());
    let utc_offset = session_offset.to_string();
    let mut connection = match idle {
        Some(connection) => connection,
        None => connect_and_prepare(server, sql, &utc_offset, limits).await?,
    };

    let params = mysql_times::localize(&mut connection, sql, params, zone, session_offset).await?;
    let using_clause = bind_params(&mut connection, &params).await?;
    let stream = connection.fetch(sqlx::raw_sql(AssertSqlSafe(format!("EXECUTE roundsman{using_clause}"))));
    let rows = match collect_rows(stream, limits, |row, index| decode_cell(row, index, &utc_offset)).await {
        Ok(rows) => rows,
        Err(error) if error.database_says("arguments to EXECUTE") => {
            return Err(SqlError::MySqlParamCount { params: params.len() }.into());
        }
        Err(error) => return Err(error),
    };
    Ok((rows, connection))
}

/// Opens a read-only session, in which the query is prepared under the name `roundsman`.
async fn connect_and_prepare(
    server: Server<'_>,
    sql: &str,
    utc_offset: &str,
    limits: Limits,
) -> sqlx::Result<MySqlConnection> {
    let mut connection = connect(connect_options(server)?.timezone(utc_offset.to_owned())).await?;

    let version: String = sqlx::query_scalar("SELECT VERSION()").fetch_one(&mut connection).await?;
    // Later probes reuse the session, and each of them may take a whole `timeout`.
    let time_limit = database_time_limit(limits).max(limits.timeout.to_std());
    let time_setting = if version.contains("MariaDB") {
        format!("max_statement_time = {:.3}", time_limit.as_secs_f64())
    } else {
        format!("max_execution_time = {}", time_limit.as_millis())
    };

    // The whole session is read-only, because a read-only transaction alone would let DROP TABLE through.
    let restrict = format!("SET SESSION {time_setting}; SET SESSION TRANSACTION READ ONLY");
    connection.execute(sqlx::raw_sql(AssertSqlSafe(restrict))).await?;

    sqlx::query("SET @roundsman_query = ?").bind(sql).execute(&mut connection).await?;
    connection.execute(sqlx::raw_sql("PREPARE roundsman FROM @roundsman_query")).await?;
    Ok(connection)
}

/// Stores each parameter in a session variable, and returns the USING clause that passes them to EXECUTE.
async fn bind_params(connection: &mut MySqlConnection, params: &[Param]) -> sqlx::Result<String> {
    if params.is_empty() {
        return Ok(String::new());
    }

    let mut variables = Vec::with_capacity(params.len());
    for (index, param) in params.iter().enumerate() {
        let variable = format!("@roundsman_{index}");
        let assignment = sqlx::query(AssertSqlSafe(format!("SET {variable} = ?")));
        param.bind(assignment).execute(&mut *connection).await?;
        variables.push(variable);
    }
    Ok(format!(" USING {}", variables.join(", ")))
}

/// Refuses what a read-only session still allows: `SET STATEMENT … FOR DROP TABLE` and `SELECT … INTO OUTFILE`.
fn check_only_reads(sql: &str) -> Result<(), SqlError> {
    let sql = sql.to_ascii_lowercase();
    let has_word = |wanted: &str| words(&sql).any(|word| word == wanted);

    let first_word = words(skip_leading_comments(&sql)).next();
    let starts_as_read = first_word.is_some_and(|word| READING_KEYWORDS.contains(&word));
    let writes_a_file = has_word("into") && (has_word("outfile") || has_word("dumpfile"));
    let has_executable_comment = sql.contains("/*!") || sql.contains("/*m!");

    if !starts_as_read || writes_a_file || has_executable_comment {
        return Err(SqlError::MySqlWrite);
    }
    Ok(())
}

/// Skips the comments, white space and opening parentheses before a statement's first word.
fn skip_leading_comments(mut sql: &str) -> &str {
    loop {
        sql = sql.trim_start_matches(|c: char| c.is_whitespace() || c == '(');
        let comment_and_rest = if sql.starts_with("--") || sql.starts_with('#') {
            sql.split_once('\n')
        } else if let Some(in_comment) = sql.strip_prefix("/*") {
            in_comment.split_once("*/")
        } else {
            return sql;
        };
        sql = comment_and_rest.map_or("", |(_, rest)| rest);
    }
}

pub(super) fn words(sql: &str) -> impl Iterator<Item = &str> {
    sql.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

fn decode_cell(row: &MySqlRow, index: usize, utc_offset: &str) -> sqlx::Result<Cell> {
    let Some(bytes) = row.try_get_unchecked::<Option<&[u8]>, _>(index)? else { return Ok(Cell::null()) };
    let text = String::from_utf8_lossy(bytes);

    let value = match row.column(index).type_info().name() {
        "BIT" => bytes.iter().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte)).into(),
        "JSON" => parse_json(&text).unwrap_or_else(unreadable),
        "DATE" | "DATETIME" | "TIMESTAMP" if text.starts_with("0000-00-00") => Value::from(()),
        // A TIMESTAMP is an instant, which the server has shown at the session's offset.
        "TIMESTAMP" => format!("{}{utc_offset}", text.replace(' ', "T")).into(),
        "BOOLEAN" | "DECIMAL" | "FLOAT" | "DOUBLE" | "YEAR" => number(&text),
        name if name.ends_with("INT") || name.ends_with("UNSIGNED") => number(&text),
        name if name.ends_with("BLOB") || name.ends_with("BINARY") || name == "GEOMETRY" => binary(bytes),
        _ => text.as_ref().into(),
    };
    Ok(Cell { value, size: bytes.len() })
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
