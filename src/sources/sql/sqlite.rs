use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    time::SystemTime,
};

use libsqlite3_sys as ffi;
use parking_lot::{Mutex, MutexGuard};
use sqlx::{
    AssertSqlSafe, Column, ConnectOptions, Connection, Executor, Row, SqlSafeStr, SqliteConnection, Statement,
    TypeInfo, ValueRef,
    sqlite::{SqliteConnectOptions, SqliteRow},
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Param, binary, check_param_count, collect, describe, server_time_limit};
use crate::{
    expr::Value,
    formats::Rows,
    sources::{Limits, files::cannot_read},
    transport::blocking,
};

/// How a database in WAL mode looked while nobody had it open.
type AtRest = Option<(SystemTime, u64)>;

pub(super) async fn query(path: &Path, sql: &str, params: &[Param], limits: Limits) -> Result<Rows, String> {
    check_single_statement(sql)?;
    loop {
        let mut database = Foreign::open(path, 512, limits).await?;
        let rows = query_once(&mut database.connection, sql, params, limits).await;
        if database.close().await? {
            return rows;
        }
    }
}

/// Someone else's database, open for reading only.
///
/// Opening a resting WAL database, even read-only, creates -wal and -shm files. As ours they could
/// lock out its owner, and under systemd we may not create them at all. So it is read as immutable,
/// and must be read again if it did not stay so.
pub struct Foreign {
    pub connection: SqliteConnection,
    path: PathBuf,
    before: AtRest,
    /// Dropping a query's future does not stop the query; this does.
    _abandon: DropGuard,
    _in_use: InUse,
}

impl Foreign {
    /// It reads up to `rows_ahead` rows before they are asked for.
    pub async fn open(path: &Path, rows_ahead: usize, limits: Limits) -> Result<Foreign, String> {
        let before = at_rest(path.to_owned()).await?;
        let _in_use = InUse::new(path, before.is_some());
        let options = SqliteConnectOptions::new()
            .filename(path)
            .read_only(true)
            .immutable(before.is_some())
            .busy_timeout(server_time_limit(limits))
            .pragma("query_only", "ON")
            .row_buffer_size(rows_ahead)
            .disable_statement_logging();
        let mut connection =
            options.connect().await.map_err(|error| format!("cannot open {}: {}", path.display(), describe(error)))?;
        let abandoned = CancellationToken::new();
        restrict(&mut connection, abandoned.clone(), limits).await.map_err(describe)?;
        Ok(Foreign { connection, path: path.to_owned(), before, _abandon: abandoned.drop_guard(), _in_use })
    }

    /// `None` if there is no such table. The name must be one of ours.
    pub async fn columns(&mut self, table: &'static str) -> Result<Option<Vec<String>>, String> {
        let listed = sqlx::query("SELECT 1 FROM sqlite_master WHERE name = ?").bind(table);
        if listed.fetch_optional(&mut self.connection).await.map_err(describe)?.is_none() {
            return Ok(None);
        }
        let all = AssertSqlSafe(format!("SELECT * FROM {table}")).into_sql_str();
        let statement = self.connection.prepare(all).await.map_err(describe)?;
        Ok(Some(statement.columns().iter().map(|column| column.name().to_owned()).collect()))
    }

    pub async fn has_table_like(&mut self, words: &[&str]) -> Result<bool, String> {
        let query = sqlx::query_scalar("SELECT name FROM sqlite_master WHERE type = 'table'");
        let tables: Vec<String> = query.fetch_all(&mut self.connection).await.map_err(describe)?;
        Ok(tables.iter().any(|table| words.iter().any(|word| table.contains(word))))
    }

    /// Whether what was read from it can be trusted.
    pub async fn close(self) -> Result<bool, String> {
        drop(self._abandon);
        self.connection.close().await.map_err(describe)?;
        Ok(self.before.is_none() || at_rest(self.path).await? == self.before)
    }
}

async fn at_rest(path: PathBuf) -> Result<AtRest, String> {
    blocking(move || {
        let real = path.canonicalize().map_err(|error| cannot_read(&path, &error))?;
        let mut wal = real.clone().into_os_string();
        wal.push("-wal");
        if fs::exists(&wal).unwrap_or(true) {
            return Ok(None);
        }
        let metadata = fs::metadata(&real).map_err(|error| cannot_read(&path, &error))?;
        if !metadata.is_file() {
            return Err(format!("{} is not a regular file", path.display()));
        }
        Ok(metadata.modified().ok().filter(|_| uses_wal(&real)).map(|modified| (modified, metadata.len())))
    })
    .await
}

/// The databases being queried, and whether as immutable. Closing any descriptor of a file releases
/// all of this process's locks on it, so a header is read by hand only while no query relies on one.
fn in_use() -> MutexGuard<'static, Vec<(PathBuf, bool)>> {
    static IN_USE: Mutex<Vec<(PathBuf, bool)>> = Mutex::new(Vec::new());
    IN_USE.lock()
}

fn uses_wal(real: &Path) -> bool {
    let in_use = in_use();
    if let Some((_, immutable)) = in_use.iter().find(|(open, _)| open == real) {
        return *immutable;
    }
    let mut header = [0; 20];
    File::open(real).and_then(|mut file| file.read_exact(&mut header)).is_ok() && header[18] == 2
}

struct InUse((PathBuf, bool));

impl InUse {
    fn new(path: &Path, immutable: bool) -> Self {
        let entry = (path.canonicalize().unwrap_or_else(|_| path.to_owned()), immutable);
        in_use().push(entry.clone());
        InUse(entry)
    }
}

impl Drop for InUse {
    fn drop(&mut self) {
        let mut in_use = in_use();
        if let Some(place) = in_use.iter().position(|entry| *entry == self.0) {
            in_use.swap_remove(place);
        }
    }
}

async fn query_once(
    connection: &mut SqliteConnection,
    sql: &str,
    params: &[Param],
    limits: Limits,
) -> Result<Rows, String> {
    let refused = |cause: String| match cause.contains("not authorized") || cause.contains("authorization denied") {
        true => "the query does more than read; only SELECT is allowed".to_owned(),
        false => cause,
    };
    let statement = connection.prepare(AssertSqlSafe(sql).into_sql_str()).await.map_err(describe).map_err(refused)?;
    if statement.columns().is_empty() {
        return Err("the query selects nothing; is all of it a comment?".into());
    }
    // SQLite would read a missing value as NULL.
    check_param_count(statement.parameters().and_then(|count| count.right()).unwrap_or_default(), params)?;
    let query = params.iter().fold(sqlx::query(AssertSqlSafe(sql)), |query, param| param.bind(query));
    collect(query.fetch(connection), limits, cell).await.map_err(refused)
}

async fn restrict(connection: &mut SqliteConnection, abandoned: CancellationToken, limits: Limits) -> sqlx::Result<()> {
    let mut handle = connection.lock_handle().await?;
    handle.set_progress_handler(1000, move || !abandoned.is_cancelled());
    let database = handle.as_raw_handle().as_ptr();
    // SAFETY: the lock keeps sqlx's worker off the handle, and the callback keeps no state.
    unsafe {
        // Read-only mode alone still lets VACUUM INTO create a file, and ATTACH read another.
        ffi::sqlite3_set_authorizer(database, Some(only_reading), std::ptr::null_mut());
        // By default a misspelt "column" is read as text, and so matches no row.
        ffi::sqlite3_db_config(database, ffi::SQLITE_DBCONFIG_DQS_DML, 0 as c_int, std::ptr::null_mut::<c_int>());
        ffi::sqlite3_limit(database, ffi::SQLITE_LIMIT_LENGTH, limits.max_size.0.clamp(1 << 20, 1 << 30) as c_int);
    }
    Ok(())
}

unsafe extern "C" fn only_reading(
    _: *mut c_void,
    action: c_int,
    name: *const c_char,
    _: *const c_char,
    _: *const c_char,
    _: *const c_char,
) -> c_int {
    // SAFETY: for a pragma, SQLite passes its name as a C string.
    let is_harmless_pragma = || !name.is_null() && unsafe { CStr::from_ptr(name) } == c"data_version";
    match action {
        ffi::SQLITE_SELECT | ffi::SQLITE_READ | ffi::SQLITE_FUNCTION | ffi::SQLITE_RECURSIVE => ffi::SQLITE_OK,
        // Full-text tables ask for this one.
        ffi::SQLITE_PRAGMA if is_harmless_pragma() => ffi::SQLITE_OK,
        _ => ffi::SQLITE_DENY,
    }
}

/// sqlx would run every statement in the text.
fn check_single_statement(sql: &str) -> Result<(), String> {
    // SAFETY: the text is a valid C string, which SQLite only reads.
    let is_complete = |text: &str| {
        CString::new(format!("{text}\n")).is_ok_and(|text| unsafe { ffi::sqlite3_complete(text.as_ptr()) } != 0)
    };
    let ends_a_statement = sql.match_indices(';').any(|(end, _)| is_complete(&sql[..=end]));
    // The whole is complete only if nothing but comments follows its last semicolon.
    let statements =
        sql.match_indices(';').filter(|&(end, _)| is_complete(&sql[..=end]) && !is_complete(&sql[..end])).count();
    if statements > 1 || (ends_a_statement && !is_complete(sql)) {
        Err("the query has more than one statement".into())
    } else {
        Ok(())
    }
}

/// By the value's own type: a column's is only a suggestion, and an expression has none.
fn cell(row: &SqliteRow, index: usize) -> sqlx::Result<(Value, usize)> {
    let raw = row.try_get_raw(index)?;
    Ok(match raw.type_info().name() {
        _ if raw.is_null() => (Value::from(()), 0),
        "INTEGER" => (row.try_get_unchecked::<i64, _>(index)?.into(), 0),
        "REAL" => (row.try_get_unchecked::<f64, _>(index)?.into(), 0),
        kind => {
            let bytes: &[u8] = row.try_get_unchecked(index)?;
            (if kind == "BLOB" { binary(bytes) } else { String::from_utf8_lossy(bytes).as_ref().into() }, bytes.len())
        }
    })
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
