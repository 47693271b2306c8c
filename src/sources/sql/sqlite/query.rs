//! Runs a read-only query on SQLite.

use std::{
    ffi::CString,
    path::{Path, PathBuf},
};

use sqlx::{
    AssertSqlSafe, Executor, Row, SqlSafeStr, SqliteConnection, Statement, TypeInfo, ValueRef, sqlite::SqliteRow,
};

use super::{
    database::{ReadOnlyDatabase, Snapshot},
    times::{Collation, compare_as_instants},
};
use crate::{
    formats::Rows,
    sources::{
        error::{ReadError, SqlError},
        limits::Limits,
        sql::{
            params::{Param, check_param_count},
            results::{Cell, binary, collect_rows},
        },
    },
    time::TimeReader,
    transport::isolation::{Permit, block_on},
};

const ROWS_AHEAD: usize = 512;

pub async fn query(
    path: PathBuf,
    sql: &str,
    params: &[Param],
    times: TimeReader,
    permit: &Permit,
    limits: Limits,
) -> Result<Rows, ReadError> {
    check_single_statement(sql)?;
    let sql = compare_as_instants(sql, params, &times);
    let params = params.to_vec();
    permit.run(move || block_on(query_until_consistent(&path, &sql, &params, &times, limits))).await
}

/// Runs the query, and runs it again if the database changed under it.
async fn query_until_consistent(
    path: &Path,
    sql: &str,
    params: &[Param],
    times: &TimeReader,
    limits: Limits,
) -> Result<Rows, ReadError> {
    loop {
        let mut database = ReadOnlyDatabase::open(path, ROWS_AHEAD, limits).await?;
        let rows = query_once(&mut database.connection, sql, params, times, limits).await;
        if database.close().await? == Snapshot::Consistent {
            return rows.map_err(explain_denial);
        }
    }
}

async fn query_once(
    connection: &mut SqliteConnection,
    sql: &str,
    params: &[Param],
    times: &TimeReader,
    limits: Limits,
) -> Result<Rows, ReadError> {
    let collation = Collation::install(connection, times).await?;
    let statement = connection.prepare(AssertSqlSafe(sql).into_sql_str()).await?;
    if statement.columns().is_empty() {
        return Err(SqlError::SelectsNothing.into());
    }

    // SQLite would read a missing value as NULL.
    let placeholders = statement.parameters().and_then(|types_or_count| types_or_count.right()).unwrap_or(0);
    check_param_count(placeholders, params)?;

    let mut query = sqlx::query(AssertSqlSafe(sql));
    for param in params {
        query = param.bind(query);
    }
    let rows = collect_rows(query.fetch(connection), limits, decode_cell).await?;
    collation.check_certain()?;
    Ok(rows)
}

/// Replaces SQLite's terse message for a statement that the authorizer has denied.
fn explain_denial(error: ReadError) -> ReadError {
    let is_denied = error.database_says("not authorized") || error.database_says("authorization denied");
    if is_denied { SqlError::SqliteWrite.into() } else { error }
}

/// Refuses a text with several statements, all of which sqlx would run.
fn check_single_statement(sql: &str) -> Result<(), SqlError> {
    let mut ended_statements = 0;
    let mut has_terminator = false;
    for (semicolon, _) in sql.match_indices(';') {
        // A semicolon in a string or in a comment ends nothing.
        if !is_complete(&sql[..=semicolon]) {
            continue;
        }
        has_terminator = true;
        // If the text was complete before it, the semicolon is a repeat, or is in a comment after the end.
        if !is_complete(&sql[..semicolon]) {
            ended_statements += 1;
        }
    }

    // The whole text is complete only if nothing but comments follows its last semicolon.
    let continues_after_end = has_terminator && !is_complete(sql);
    if ended_statements > 1 || continues_after_end {
        return Err(SqlError::SeveralStatements);
    }
    Ok(())
}

/// Whether SQLite takes the text to end with a finished statement.
fn is_complete(sql: &str) -> bool {
    let Ok(text) = CString::new(format!("{sql}\n")) else { return false };
    // SAFETY: the text is a valid C string, which SQLite only reads.
    unsafe { libsqlite3_sys::sqlite3_complete(text.as_ptr()) != 0 }
}

/// Converts a cell by its value's own type. A column's type is only a suggestion, and an expression has none.
fn decode_cell(row: &SqliteRow, index: usize) -> sqlx::Result<Cell> {
    let raw = row.try_get_raw(index)?;
    if raw.is_null() {
        return Ok(Cell::null());
    }

    match raw.type_info().name() {
        "INTEGER" => Ok(Cell::scalar(row.try_get_unchecked::<i64, _>(index)?)),
        "REAL" => Ok(Cell::scalar(row.try_get_unchecked::<f64, _>(index)?)),
        type_name => {
            let bytes: &[u8] = row.try_get_unchecked(index)?;
            let value =
                if type_name == "BLOB" { binary(bytes) } else { String::from_utf8_lossy(bytes).as_ref().into() };
            Ok(Cell { value, size: bytes.len() })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::check_single_statement;

    #[test]
    fn counts_statements_as_sqlite_does() {
        for one in ["SELECT 1", "SELECT ';' ; -- done; really", "SELECT 1;;", "SELECT 1 /* ; */"] {
            assert!(check_single_statement(one).is_ok(), "{one}");
        }
        for two in ["SELECT 1; SELECT 2", "SELECT 1; DELETE FROM t;"] {
            assert!(check_single_statement(two).is_err(), "{two}");
        }
    }

    #[test]
    fn only_a_bare_semicolon_parts_statements() {
        let statement = r#"SELECT 1( '(;|--|''|/\*|")*'| "(;|'|--)*"| /\*(;|'|--| )*\*/| --(;|'|")*\n){0,5}"#;
        crate::testing::check((statement, statement), |(first, second)| {
            assert!(check_single_statement(&first).is_ok() && check_single_statement(&format!("{first};")).is_ok());
            assert!(check_single_statement(&format!("{first}; {second}")).is_err());
        });
    }
}
