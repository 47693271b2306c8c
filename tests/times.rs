//! The times and intervals that other programs write, and the zones in which they are read.

use crate::support::*;

/// How tools and languages write 2027-01-05 08:00 UTC. Those with no zone, or with CST, are Shanghai's time.
const SPELLINGS: &str = "
    Tue Jan  5 16:00:00 CST 2027
    Tue Jan  5 04:00:00 PM CST 2027
    Tue 05 Jan 2027 08:00:00 AM UTC
    Tue  5 Jan 16:00:00 CST 2027
    Tue, 05 Jan 2027 16:00:00 CST
    Tue, 05 Jan 2027 03:00:00 EST
    Tue Jan 5 09:00:00 CET 2027
    Tue Jan 5 03:00:00 2027 -0500
    Tue Jan 05 16:00:00.000 2027 CST
    2027年 01月 05日 星期二 16:00:00 CST
    2027年01月05日 星期二 16时00分00秒
    2027年1月5日星期二 GMT+08:00 16:00:00
    2027年1月5日 星期二 下午4:00:00 [GMT+8]
    西元2027年01月05日 (週二) 16時00分00秒 CST
    2027年  1月  5日 火曜日 17:00:00 JST
    2027. 01. 05. (화) 16:00:00 CST
    2027년 01월 05일 (화) 오후 04시 00분 00초
    Di 5. Jan 16:00:00 CST 2027
    Dienstag, 5. Januar 2027 um 16:00:00 GMT+8
    mar. 05 janv. 2027 16:00:00 CST
    mardi 5 janvier 2027 à 16:00:00 UTC+8
    Tue, 2027-01-05 16:00:00
    Tue 2027-01-05 16:00:00 CST
    2027-01-05T08:00:00.000Z[UTC]
    2027-01-05T09:00+01:00[Europe/Berlin]
    2027-01-05T08:00Z
    2027-01-05T16:00:00+0800
    2027-01-05T16:00:00,000000000+08:00
    2027-01-05T16:00:00.0000000
    2027-01-05 08:00:00Z
    2027-01-05 16:00:00 UTC +8
    2027-01-05 16:00:00.000000000 +0800
    2027-01-05 16:00:00.0001 +0800 CST m=+0.000012345
    2027-01-05 15:00:00 +0700 +07
    2027-01-05 13:30:00+05:30
    2027-01-05, 4:00:00 p.m.
    Tue Jan 05 2027 16:00:00 GMT+0800 (China Standard Time)
    Tue Jan 05 2027 16:00:00 GMT+0800 (中国标准时间)
    Tuesday, January 5, 2027 at 4:00:00 PM GMT+8
    Tuesday, January 5, 2027 4:00:00 PM
    Jan 5, 2027, 4:00:00 PM
    January 5th, 2027 4:00pm
    05/Jan/2027:16:00:00 +0800
    05-Jan-2027 16:00:00.000
    20270105T080000Z
    20270105_160000
    2027-01-05_16-00-00
    1799136000 +0800
    @1799136000
    /Date(1799136000000+0800)/";

/// Evaluates a condition on each value, as `item.id`, and returns the findings.
fn judge(site: &Site, values: &[&str], condition: &str, source_keys: &str) -> Vec<Value> {
    site.write("values.json", json!(values.iter().map(|value| json!({"id": value})).collect::<Vec<_>>()).to_string());
    site.configure(&format!(
        "timezone = 'Asia/Shanghai'\n[jobs.values]\nkind = 'expect'\nexpect = '''{condition}'''\nprobe = {{ kind = 'file', path = 'values.json' }}\n\
         source = {{ kind = 'file', path = 'values.json' {source_keys} }}"
    ));
    let findings = site.findings(&[]);
    assert_eq!(findings.len(), values.len(), "{findings:?}");
    findings
}

#[track_caller]
fn assert_all(verdict: &str, findings: &[Value]) {
    let others: Vec<_> = findings.iter().filter(|finding| finding["verdict"] != verdict).cloned().collect();
    assert_eq!(lines(&others, &["subject", "summary"]), [""; 0]);
}

const IS_THE_INSTANT: &str = "item.id | timestamp == 1799136000";

#[test]
fn reads_the_times_that_common_tools_print() {
    let spellings: Vec<&str> = SPELLINGS.trim().lines().map(str::trim).collect();
    assert_all("pass", &judge(&Site::new(""), &spellings, IS_THE_INSTANT, ""));
}

#[test]
fn a_time_with_two_meanings_or_unknown_words_is_not_read() {
    let unclear = [
        "Jan 05 16:00:00",
        "1/5/2027, 4:00:00 PM",
        "05-JAN-27",
        "2027-01-05 13:30:00 IST",
        "2027-01-05 00:00:00 PST",
        "2027-01-05 16:00:00 +0800 +0900",
        "2027-01-05 16",
        "2027-01-05-16",
        "2027-01-05 16:00 to 17:00",
        "before 5 Jan 2027",
        "not until 2027-01-05 16:00 +0800",
        "mar 5 tammikuuta 2027",
    ];
    assert_all("unknown", &judge(&Site::new(""), &unclear, IS_THE_INSTANT, ""));
}

#[test]
fn a_zone_in_a_time_format_is_used() {
    let site = Site::new("");
    let format = ", time_format = '%d/%m/%Y %I:%M:%S %p %Z'";
    let named = [
        "05/01/2027 08:00:00 AM UTC",
        "05/01/2027 04:00:00 PM CST",
        "05/01/2027 09:00:00 AM Europe/Berlin",
        "05/01/2027 03:00:00 PM +07",
    ];
    assert_all("pass", &judge(&site, &named, IS_THE_INSTANT, format));
    let ambiguous = judge(&site, &["05/01/2027 01:30:00 PM IST"], IS_THE_INSTANT, format);
    assert!(ambiguous[0]["summary"].as_str().unwrap().contains("`timezone`"), "{ambiguous:?}");

    assert_all("pass", &judge(&site, &["08:00 UTC 05/01/2027"], IS_THE_INSTANT, ", time_format = '%R %Z %d/%m/%Y'"));
    assert_all("pass", &judge(&site, &["2027-01-05T08:00:00Z"], IS_THE_INSTANT, ", time_format = '%FT%TZ'"));
}

#[test]
fn an_abbreviation_tells_the_two_passes_of_a_repeated_hour_apart() {
    let condition = "item.id | timestamp - '2026-11-01 01:30 CDT' | timestamp == 3600";
    assert_all("pass", &judge(&Site::new(""), &["2026-11-01 01:30 CST"], condition, ", timezone = 'America/Chicago'"));
}

#[test]
fn reads_the_intervals_that_common_tools_print() {
    let site = Site::new("");
    let spellings = [
        "1.02:00:00",
        "1.02:00:00.0000000",
        "1:02:00:00,0000000",
        "1-02:00:00",
        "1 02:00:00",
        "+01 02:00:00.000000",
        "1 day, 2:00:00",
        "1 days 02:00:00",
        "26:00:00",
        "@ 1 day 2 hours",
        "0 years 0 mons 1 days 2 hours 0 mins 0.0 secs",
        "26h0m0s",
        "1d 2h 0us",
        "PT26H",
        "P0Y0M1DT2H0M0S",
        "every 1 day and 2 hours",
    ];
    assert_all("pass", &judge(&site, &spellings, "duration(item.id) == 26 * 3600", ""));
    let unclear = ["1:30", "1 mon", "P1M", "-1.02:00:00", "1-2 3 4:05:06", "-1 day, 23:00:00", "1.5.02:00:00"];
    assert_all("unknown", &judge(&site, &unclear, "duration(item.id) > 0", ""));
}

#[test]
fn the_hosts_tzdata_decides_a_zones_offset() {
    // This TZif file has no transitions and one offset, which no release of the tzdb gives to Vancouver.
    let mut rules = b"TZif".to_vec();
    rules.extend([0; 16]);
    rules.extend([0, 0, 0, 0, 1, 4].into_iter().flat_map(u32::to_be_bytes));
    rules.extend((3 * 3600_i32).to_be_bytes());
    rules.extend(b"\0\0NEW\0");

    let site = Site::new("");
    site.write("zoneinfo/America/Vancouver", rules);
    let folder = site.path("zoneinfo");
    let site = site.with_env("TZDIR", folder.display());
    assert_all("pass", &judge(&site, &["2027-01-05 11:00:00"], IS_THE_INSTANT, ", timezone = 'America/Vancouver'"));
    // A zone that the host lacks comes from the bundled copy.
    assert_all("pass", &judge(&site, &["2027-01-05 16:00:00"], IS_THE_INSTANT, ""));
}

#[test]
fn no_verdict_rests_on_a_guess_about_a_databases_zone() {
    let site = Site::new("");
    site.sqlite("app.db").execute(
        "CREATE TABLE t (id, ts); INSERT INTO t VALUES ('fresh', CURRENT_TIMESTAMP), ('local', datetime('now', '+8 hours')),
             ('old', datetime('now', '-3 days')), ('stale', datetime('now', '-7 hours')), ('zoned', strftime('%FT%TZ'))",
    );
    let verdicts = |zone: &str, rule: &str, column: &str, source_keys: &str| {
        site.configure(&format!(
            "timezone = '{zone}'\n[jobs.rows]\n{rule}\n\
             source = {{ kind = 'sql', url = 'sqlite:app.db', query = 'SELECT id, ts AS {column} FROM t' {source_keys} }}"
        ));
        let mut findings = site.findings(&[]);
        findings.sort_by_key(|finding| finding["subject"].to_string());
        for finding in findings.iter().filter(|finding| finding["verdict"] == "unknown") {
            assert!(finding["summary"].as_str().unwrap().contains("`timezone`"), "{finding}");
        }
        lines(&findings, &["verdict"]).join(" ")
    };

    for (rule, column) in
        [("kind = 'staleness'\ninterval = '1h'", "last_success"), ("kind = 'stuck'\nmax_runtime = '90m'", "started_at")]
    {
        assert_eq!(verdicts("Asia/Shanghai", rule, column, ""), "unknown pass fail fail pass");
        assert_eq!(verdicts("America/Phoenix", rule, column, ""), "unknown unknown fail unknown pass");
        assert_eq!(verdicts("Asia/Shanghai", rule, column, ", timezone = 'UTC'"), "pass unknown fail fail pass");
        assert_eq!(verdicts("Asia/Shanghai", rule, column, ", timezone = 'Asia/Shanghai'"), "fail pass fail fail pass");
    }
}

#[test]
fn sqlite_takes_no_odd_value_for_a_recent_time() {
    let query = "query = 'SELECT 1 FROM t WHERE ts >= $1', params = [\"now - duration('1h')\"]";
    let probe = format!("probe = {{ kind = 'sql', url = 'sqlite:app.db', {query} }}");
    let site = Site::new(&format!("[jobs.fresh]\nkind = 'expect'\nexpect = 'result.rows | length > 0'\n{probe}"));
    site.sqlite("app.db").execute("CREATE TABLE t (ts)");
    let digits_of_now = now().format("%Y%m%d%H%M%S").to_string();
    for (stored, verdict) in
        [("20200101120000", "fail"), (&digits_of_now, "pass"), ("'never'", "fail"), ("'31/01/2020 12:00'", "unknown")]
    {
        site.sqlite("app.db").execute(&format!("DELETE FROM t; INSERT INTO t VALUES ({stored})"));
        assert_eq!(site.findings(&[])[0]["verdict"], verdict, "{stored}");
    }
}

#[test]
fn a_post_that_is_recent_in_utc_is_audited_where_the_zone_is_a_guess() {
    let posts = Server::new(|_| Reply::new(404, ""));
    let source = "source = { kind = 'sql', url = 'sqlite:app.db', query = 'SELECT * FROM posts' }";
    let job = format!("[jobs.posts]\nkind = 'content'\npublished_within = '6h'\n{source}");
    let site = Site::new(&format!("timezone = 'Asia/Shanghai'\n{job}"));
    let row = format!("'a' AS id, '{}' AS url, CURRENT_TIMESTAMP AS published_at", posts.url("/a"));
    site.sqlite("app.db").execute(&format!("CREATE TABLE posts AS SELECT {row}"));
    assert_eq!(site.reasons(&[]), ["a gone"]);
}
