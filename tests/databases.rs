use std::fs;

use crate::{
    audits::{application_tables, audit_application},
    support::{servers::Database, *},
};

fn query_job(url: &str, query: &str, keys: &str) -> String {
    format!(
        "[jobs.q]\nkind = 'expect'\nexpect = 'false and result.rows'\nprobe = {{ kind = 'sql', url = '{url}', query = '''{query}''' {keys} }}\n"
    )
}

/// The rows of a query, or why there are none.
fn query(site: &Site, url: &str, query: &str, keys: &str) -> Result<Value, String> {
    site.configure(&format!("timezone = 'Asia/Shanghai'\n{}", query_job(url, query, keys)));
    let finding = site.findings(&["--verbose"]).remove(0);
    if finding["verdict"] == "unknown" {
        Err(finding["summary"].as_str().unwrap().to_owned())
    } else {
        Ok(finding["saw"]["rows"].clone())
    }
}

fn assert_refused(site: &Site, url: &str, statements: &[&str]) {
    for statement in statements {
        assert!(query(site, url, statement, "").is_err(), "{statement} ran");
    }
}

#[test]
fn sqlite_is_only_read() {
    let (site, url) = (Site::new(""), "sqlite:data/app.db");
    site.write("data/.keep", "");
    site.sqlite("data/app.db").execute("PRAGMA journal_mode = WAL; CREATE TABLE t (n); INSERT INTO t VALUES (1)");
    let snapshot = || {
        fs::read_dir(site.path("data"))
            .unwrap()
            .map(|entry| fs::read(entry.unwrap().path()).unwrap())
            .collect::<Vec<_>>()
    };
    let before = snapshot();
    assert_eq!(
        query(&site, url, "SELECT n, 1.5 AS r, 'x' AS t, x'00ff' AS b, NULL AS z FROM t; -- all", ""),
        Ok(json!([{"n": 1, "r": 1.5, "t": "x", "b": "00ff", "z": null}]))
    );
    assert_eq!(query(&site, url, "SELECT value FROM json_each($1)", ", params = ['[7]']"), Ok(json!([{"value": 7}])));
    let copy = format!("VACUUM INTO '{}' ", site.path("data/copy.db").display());
    assert_refused(
        &site,
        url,
        &[
            "UPDATE t SET n = 2",
            "PRAGMA query_only = off; DELETE FROM t",
            "SELECT 1; SELECT 2",
            &copy,
            "ATTACH 'x.db' AS x",
            "SELECT $1",
            "-- SELECT n FROM t",
            "SELECT n FROM t WHERE \"m\" = 1",
        ],
    );
    let runaway = "WITH RECURSIVE r (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT COUNT(*) FROM r";
    assert!(query(&site, url, runaway, ", timeout = '300ms'").unwrap_err().contains("`timeout`"));
    assert!(query(&site, "sqlite:data/missing.db", "SELECT 1", "").unwrap_err().contains("missing.db"));
    assert!(snapshot() == before, "the audited folder changed");
}

#[test]
fn a_locked_sqlite_file_is_waited_for() {
    let site = Site::new(
        "[jobs.cron]\nkind = 'staleness'\ninterval = '1h'\nsource = { kind = 'sql', url = 'sqlite:app.db', query = 'SELECT * FROM t' }",
    );
    let mut database = site.sqlite("app.db");
    database.execute(&format!(
        "CREATE TABLE t (id, last_success); BEGIN EXCLUSIVE; INSERT INTO t VALUES ('a', '{}')",
        minutes_ago(1)
    ));
    std::thread::scope(|scope| {
        let check = scope.spawn(|| site.reasons(&[]));
        // The lock is the fault under test. It lasts longer than SQLite drivers wait by default.
        std::thread::sleep(std::time::Duration::from_secs(10));
        database.execute("COMMIT");
        assert_eq!(check.join().unwrap(), ["a on_time"]);
    });
}

#[test]
fn a_column_that_the_table_lacks_is_not_a_task_that_never_ran() {
    let site = Site::new(
        "[jobs.cron]\nkind = 'staleness'\ninterval = '1h'\nsource = { kind = 'sql', url = 'sqlite:app.db', query = 'SELECT * FROM t' }",
    );
    site.sqlite("app.db").execute("CREATE TABLE t (id, last_run); INSERT INTO t VALUES ('a', 0)");
    assert!(
        site.findings(&[])[0]["summary"]
            .as_str()
            .unwrap()
            .contains("no `last_success` among id, last_run; name it in `fields`")
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn four_kinds_on_postgres() {
    let database = Database::postgres();
    database.execute(&application_tables());
    audit_application(&Site::new(""), &database.url, |sql| database.execute(sql));
}

#[test]
#[ignore = "needs MariaDB"]
fn four_kinds_on_mariadb() {
    let database = Database::mariadb();
    database.execute(&application_tables());
    audit_application(&Site::new(""), &database.url, |sql| database.execute(sql));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn postgres_types_parameters_and_limits() {
    let (site, database) = (Site::new(""), Database::postgres());
    let url = &database.url;
    database.execute("CREATE TYPE mood AS ENUM ('ok'); CREATE SEQUENCE s; CREATE TABLE t (n INT, c CHAR(4), u UUID); INSERT INTO t VALUES (1, 'ab', '00000000-0000-0000-0000-000000000007')");
    let types = "SELECT true AS b, 9223372036854775807 AS i, 12.50::numeric AS d, 1234567890123456789012345::numeric AS big, 0.5::float4 AS f, c, u, 'ok'::mood AS e, \
                 '2027-01-05 08:00+00'::timestamptz AS tz, '2027-01-05 08:00'::timestamp AS ts, '2027-01-05'::date AS day, '1 day 2 hours'::interval AS span, \
                 '{\"a\": [1]}'::jsonb AS j, ARRAY['x y', NULL] AS list, '\\x00ff'::bytea AS raw, '10.0.0.0/8'::cidr AS net, NULL::int AS z FROM t;";
    let expected = json!([{"b": true, "i": i64::MAX, "d": 12.5, "big": "1234567890123456789012345", "f": 0.5, "c": "ab", "u": "00000000-0000-0000-0000-000000000007",
        "e": "ok", "tz": "2027-01-05T08:00:00Z", "ts": "2027-01-05 08:00:00", "day": "2027-01-05", "span": "1 day 02:00:00", "j": {"a": [1]},
        "list": ["x y", null], "raw": "00ff", "net": "10.0.0.0/8", "z": null}]);
    assert_eq!(query(&site, url, types, ""), Ok(expected));
    let params = r#", params = ["'1'", "'ab'", "'00000000-0000-0000-0000-000000000007'", "now", "none", "\"'; DROP TABLE t; --\""]"#;
    let bound = "SELECT $6::text AS echo FROM t WHERE n = $1 AND c = $2 AND u = $3 AND $4 <= now() AND $5::int IS NULL";
    assert_eq!(query(&site, url, bound, params), Ok(json!([{"echo": "'; DROP TABLE t; --"}])));

    let writes = [
        "UPDATE t SET n = 2",
        "SELECT 1; COMMIT; DELETE FROM t",
        "SET TRANSACTION READ WRITE; DELETE FROM t",
        "DROP TABLE t",
        "SELECT nextval('s')",
    ];
    assert_refused(&site, url, &writes);
    assert_refused(
        &site,
        url,
        &["WITH gone AS (DELETE FROM t RETURNING n) SELECT * FROM gone", "SELECT * INTO other FROM t"],
    );
    assert_eq!(database.count("SELECT COUNT(*) FROM t WHERE n = 1"), 1);
    assert!(query(&site, url, "SELECT pg_sleep(600)", ", timeout = '500ms'").unwrap_err().contains("`timeout`"));
    wait_until("the server to stop the query", || {
        database.count("SELECT COUNT(*) FROM pg_stat_activity WHERE application_name = 'roundsman'") == 0
    });
    assert!(
        query(&site, url, "SELECT repeat('x', 1000) FROM generate_series(1, 5000)", ", max_size = '1MiB'")
            .unwrap_err()
            .contains("`max_size`")
    );

    let secure = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    assert_eq!(
        query(&site, url, secure, &format!(", ca_file = {:?}", database.server.dir.path().join("ca.pem"))),
        Ok(json!([{"ssl": true}]))
    );
    servers::write_certificates(&site.path(""), own_address());
    assert!(query(&site, url, secure, ", ca_file = 'ca.pem'").unwrap_err().contains("certificate"));
}

#[test]
#[ignore = "needs MariaDB"]
fn mariadb_types_parameters_and_limits() {
    let (site, database) = (Site::new(""), Database::mariadb());
    let url = &database.url;
    database.execute(
        "CREATE TABLE t (n INT, b BOOLEAN, bit1 BIT(1), u BIGINT UNSIGNED, d DECIMAL(6,2), f DOUBLE, s VARCHAR(9) COLLATE utf8mb4_bin, x TEXT, e ENUM('ok'), \
                         dt DATETIME(3), ts TIMESTAMP NULL, zero DATETIME, day DATE, span TIME, y YEAR, j JSON, raw BINARY(2), z INT);
         SET time_zone = '+00:00', sql_mode = '';
         INSERT INTO t VALUES (1, TRUE, 1, 18446744073709551615, 12.5, 0.5, '007', '备份', 'ok', '2027-01-05 08:00:00.5', '2027-01-05 08:00', 0, '2027-01-05', '26:00', 2027, '[1]', x'00ff', NULL)",
    );
    let expected = json!([{"n": 1, "b": 1, "bit1": 1, "u": u64::MAX, "d": 12.5, "f": 0.5, "s": "007", "x": "备份", "e": "ok", "dt": "2027-01-05 08:00:00.500",
        "ts": "2027-01-05T16:00:00+08:00", "zero": null, "day": "2027-01-05", "span": "26:00:00", "y": 2027, "j": "[1]", "raw": "00ff", "z": null}]);
    assert_eq!(query(&site, url, "/* all */ SELECT * FROM t;", ""), Ok(expected));
    let params = r#", params = ["1", "'007'", "'备份'", "\"'; DROP TABLE t; --\""]"#;
    assert_eq!(
        query(&site, url, "SELECT n FROM t WHERE n = ? AND s = ? AND x = ? AND x <> ?", params),
        Ok(json!([{"n": 1}]))
    );

    assert_refused(
        &site,
        url,
        &[
            "UPDATE t SET n = 2",
            "SELECT 1; DELETE FROM t",
            "DROP TABLE t",
            "SET STATEMENT tx_read_only=0 FOR DROP TABLE t",
            "SELECT 1 INTO OUTFILE 'x' ",
            "SELECT ?",
        ],
    );
    database.execute("CREATE FUNCTION wipe() RETURNS INT BEGIN DELETE FROM t; RETURN 1; END");
    assert_refused(&site, url, &["SELECT wipe()"]);
    assert_eq!(database.count("SELECT COUNT(*) FROM t WHERE n = 1"), 1);
    assert!(
        query(&site, url, "SELECT BENCHMARK(1000000000000, MD5('x'))", ", timeout = '500ms'")
            .unwrap_err()
            .contains("`timeout`")
    );
    wait_until("the server to stop the query", || {
        database.count("SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'SELECT BENCH%'") == 0
    });
}

/// Berlin's clocks change between the two rows, so one of them has another offset than today has.
const WINTER: &str = "2026-03-29T00:30:00Z";
const SUMMER: &str = "2026-03-29T01:30:00Z";

/// Asserts that a time parameter finds exactly its own row in each column, where row 1 holds `WINTER` and row 2 `SUMMER`.
/// `placeholders` are the first and the second.
fn assert_same_instants(url: &str, columns: &[&str], [first, second]: [&str; 2], source_keys: &str) {
    let site = Site::new("");
    let mut config = "timezone = 'Europe/Berlin'\n".to_owned();
    let mut expected = Vec::new();
    for column in columns {
        for (condition, times, ids) in [
            (format!("{column} = {first}"), vec![WINTER], "1"),
            (format!("t.{column} = {first}"), vec!["2026-03-29T09:30:00+08:00"], "2"),
            (format!("{column} >= {first}"), vec!["2026-03-29T00:31:00.250Z"], "2"),
            (format!("{first} > {column}"), vec!["2026-03-29T01:29:00Z"], "1"),
            (format!("{column} BETWEEN {first} AND {second}"), vec![WINTER, SUMMER], "12"),
            (format!("{column} > {first} AND '?' <> '' AND {column} < {second}"), vec![WINTER, SUMMER], ""),
        ] {
            let job = format!("j{}", expected.len());
            let params: Vec<String> = times.iter().map(|time| format!("'{time}'")).collect();
            config += &format!(
                "[jobs.{job}]\nkind = 'expect'\nexpect = '''result.rows | map(attribute='id') | join == '{ids}' '''\n\
                 source = {{ kind = 'inline', items = [{{ id = \"{condition}\" }}] {source_keys} }}\n\
                 probe = {{ kind = 'sql', url = '{url}', query = \"SELECT id FROM t WHERE {condition} ORDER BY id\", params = {params:?} }}\n"
            );
            expected.push(format!("{condition} pass"));
        }
    }
    site.configure(&config);
    let findings = site.findings(&[]);
    assert_eq!(sorted(lines(&findings, &["subject", "verdict"])), sorted(expected), "{findings:#?}");
}

/// Asserts that a run in Shanghai is not verified by the old row of the table `posts`, and is by one that it writes.
fn assert_only_a_new_row_verifies(url: &str, placeholder: &str, insert_now: impl FnOnce()) {
    let hook = Hook::new();
    let sink = hook.sink("hook");
    let site = Site::new(&format!(
        "timezone = 'Asia/Shanghai'\n{sink}\n[[tasks.post.after]]\nname = 'posted'\nexpect = 'result.rows | length > 0'\n\
         probe = {{ kind = 'sql', url = '{url}', query = 'SELECT ts FROM posts WHERE ts >= {placeholder}', params = ['run.started_at'] }}"
    ));
    let _daemon = site.start();
    site.run(&["exec", "post", "--key", "idle", "--", "true"]).exits(1);

    let work = "touch started; until [ -e written ]; do sleep 0.05; done";
    let mut run = site.command(&["exec", "post", "--key", "busy", "--", "sh", "-c", work]).spawn().unwrap();
    wait_until("the run to start", || site.path("started").exists());
    insert_now();
    site.write("written", "");
    assert!(run.wait().unwrap().success());
}

fn assert_decimals_keep_their_digits(url: &str) {
    let site = Site::new("");
    let sql = "SELECT 12345678901234567.89 AS a, 12345678901234567.88 AS b, -0.50 AS c, 0.333333333333333333333 AS d";
    let expected =
        json!([{"a": "12345678901234567.89", "b": "12345678901234567.88", "c": -0.5, "d": "0.333333333333333333333"}]);
    assert_eq!(query(&site, url, sql, ""), Ok(expected));

    let holds = "result.rows[0].a > result.rows[0].b and result.rows[0].a > 5 and result.rows[0].d | round(2) == 0.33 and result.rows[0].d * 2 < 1";
    site.configure(&query_job(url, sql, "").replace("false and result.rows", holds));
    assert_eq!(lines(&site.findings(&[]), &["verdict"]), ["pass"]);
}

#[test]
fn a_time_parameter_is_an_instant_on_sqlite() {
    let site = Site::new("");
    let url = format!("sqlite:{}", site.path("app.db").display());
    let mut database = site.sqlite("app.db");
    database.execute(&format!(
        "CREATE TABLE t (id, iso TEXT, utc DATETIME, zoned, wall, seconds INTEGER, millis, julian REAL);
         INSERT INTO t (id, iso, zoned, wall) VALUES (1, '{WINTER}', '2026-03-29 01:30:00+01:00', '2026-03-29 01:30:00'),
             (2, '{SUMMER}', '2026-03-29T03:30:00.000+02:00', '2026-03-29 03:30:00');
         UPDATE t SET utc = datetime(iso), seconds = unixepoch(iso), millis = unixepoch(iso) * 1000, julian = julianday(iso);
         CREATE TABLE posts (ts); INSERT INTO posts VALUES (datetime('now', '-3 hours'))"
    ));
    assert_same_instants(&url, &["iso", "utc", "zoned", "seconds", "millis", "julian"], ["$1", "$2"], "");
    assert_same_instants(&url, &["wall", "zoned"], ["?", "?"], ", timezone = 'Europe/Berlin'");
    assert_only_a_new_row_verifies(&url, "$1", || database.execute("INSERT INTO posts VALUES (CURRENT_TIMESTAMP)"));

    // This row is three hours old in Shanghai's time, and would be in the future in UTC.
    database.execute("UPDATE posts SET ts = datetime('now', '+5 hours')");
    let doubt = query(&site, &url, "SELECT * FROM posts WHERE ts >= $1", ", params = ['now']").unwrap_err();
    assert!(doubt.contains("`timezone`"), "{doubt}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_time_parameter_is_an_instant_on_postgres() {
    let database = Database::postgres();
    database.execute(&format!(
        "CREATE DOMAIN moment AS timestamp(3); CREATE TABLE t (id int, instant timestamptz, wall timestamp, own moment, clock time);
         INSERT INTO t VALUES (1, '{WINTER}', '2026-03-29 01:30'), (2, '{SUMMER}', '2026-03-29 03:30');
         UPDATE t SET own = wall, clock = wall::time;
         CREATE TABLE posts AS SELECT (now() - interval '3 hours') AT TIME ZONE 'Asia/Shanghai' AS ts"
    ));
    assert_same_instants(&database.url, &["instant", "wall", "own", "clock"], ["$1", "$2"], "");
    assert_only_a_new_row_verifies(&database.url, "$1", || {
        database.execute("INSERT INTO posts VALUES (now() AT TIME ZONE 'Asia/Shanghai')");
    });
    assert_decimals_keep_their_digits(&database.url);

    let late = r#", params = ["'2026-03-29T20:00:00Z'", "'2026-03-29T20:00:00Z'"]"#;
    let rows = query(&Site::new(""), &database.url, "SELECT $1::date AS day, $2::text AS text", late);
    assert_eq!(rows, Ok(json!([{"day": "2026-03-30", "text": "2026-03-29T20:00:00Z"}])));

    let unnamed_zone = Site::new("").with_env("TZ", "CST-8");
    unnamed_zone.write("roundsman.toml", query_job(&database.url, "SELECT to_char(now(), 'OF') AS zone", ""));
    assert_eq!(unnamed_zone.findings(&["--verbose"])[0]["saw"]["rows"], json!([{"zone": "+08"}]));
}

fn assert_times_and_decimals_in_mysql_dialect(database: &Database) {
    let url = &database.url;
    database.execute(&format!(
        "CREATE TABLE t (id INT, instant TIMESTAMP NULL, wall DATETIME, fine DATETIME(6), label VARCHAR(30), epoch BIGINT, KEY (wall));
         SET time_zone = '+00:00';
         INSERT INTO t (id, instant, wall, label) VALUES (1, '2026-03-29 00:30', '2026-03-29 01:30', '{WINTER}'), (2, '2026-03-29 01:30', '2026-03-29 03:30', '');
         UPDATE t SET fine = wall, epoch = UNIX_TIMESTAMP(instant);
         CREATE TABLE posts (ts DATETIME); INSERT INTO posts VALUES (NOW() + INTERVAL 5 HOUR)"
    ));
    assert_same_instants(url, &["instant", "wall", "fine"], ["?", "?"], "");
    assert_only_a_new_row_verifies(url, "?", || {
        database.execute("SET time_zone = '+08:00'; INSERT INTO posts VALUES (NOW())")
    });
    assert_decimals_keep_their_digits(url);

    let site = Site::new("");
    let winter = format!(", params = [\"'{WINTER}'\"]");
    assert_eq!(query(&site, url, "SELECT id FROM t WHERE label = ?", &winter), Ok(json!([{"id": 1}])));
    assert_eq!(query(&site, url, "SELECT id FROM t WHERE epoch = UNIX_TIMESTAMP(?)", &winter), Ok(json!([{"id": 1}])));
    for as_text in ["label IN (?)", "wall = STR_TO_DATE(?, '%Y-%m-%dT%H:%i:%sZ') + INTERVAL 1 HOUR"] {
        assert_eq!(query(&site, url, &format!("SELECT id FROM t WHERE {as_text}"), &winter), Ok(json!([{"id": 1}])));
    }
    assert!(query(&site, url, "SELECT id FROM t WHERE epoch >= ?", &winter).unwrap_err().contains("| timestamp"));
}

#[test]
#[ignore = "needs MariaDB"]
fn a_time_parameter_is_an_instant_on_mariadb() {
    assert_times_and_decimals_in_mysql_dialect(&Database::mariadb());
}

#[test]
#[ignore = "needs MySQL"]
fn a_time_parameter_is_an_instant_on_mysql() {
    let database = Database::mysql();
    assert_times_and_decimals_in_mysql_dialect(&database);
    database.execute("DROP TABLE posts");
    database.execute(&application_tables());
    audit_application(&Site::new(""), &database.url, |sql| database.execute(sql));
}
