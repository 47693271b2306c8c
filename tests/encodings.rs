//! Text and numbers are read as they were written, or the finding names the key that settles them.

use encoding_rs::{GB18030, WINDOWS_1251, WINDOWS_1252};

use crate::{contracts, support::*};

/// Returns the one finding of an `expect` job that probes `app.log`, which holds these bytes.
fn expect_of(probe: &str, expect: &str, bytes: &[u8]) -> Value {
    let site = Site::new(&format!("[jobs.log]\nkind = 'expect'\nprobe = {{ {probe} }}\nexpect = \"{expect}\""));
    site.write("app.log", bytes);
    site.findings(&[]).remove(0)
}

/// Returns the findings of an `expect` job on the rows of a file.
fn expect_of_rows(name: &str, expect: &str, bytes: impl AsRef<[u8]>) -> Vec<Value> {
    let source = format!("source = {{ kind = 'file', path = '{name}' }}");
    let probe = "probe = { kind = 'inline', items = [] }";
    let site = Site::new(&format!("[jobs.rows]\nkind = 'expect'\n{source}\n{probe}\nexpect = \"{expect}\""));
    site.write(name, bytes);
    site.findings(&[])
}

#[track_caller]
fn assert_names(finding: &Value, key: &str) {
    assert_eq!(finding["verdict"], "unknown", "{finding}");
    assert!(finding["summary"].as_str().unwrap().contains(&format!("`{key}`")), "{finding}");
}

#[test]
fn output_that_is_not_utf_8_needs_its_encoding() {
    let utf_16: Vec<u8> = "fatal error\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let logs = [
        (WINDOWS_1251.encode("12:00 ошибка записи\n").0.into_owned(), "ошибка", "windows-1251"),
        (GB18030.encode("12:00 备份失败\n").0.into_owned(), "失败", "gb18030"),
        (utf_16, "error", "utf-16le"),
    ];
    let probes =
        [("kind = 'file', path = 'app.log'", "text"), ("kind = 'command', argv = ['cat', 'app.log']", "stdout")];
    for (bytes, word, encoding) in &logs {
        for (probe, field) in probes {
            let expect = format!("'{word}' not in result.{field}");
            assert_names(&expect_of(probe, &expect, bytes), "encoding");
            assert_eq!(expect_of(&format!("{probe}, encoding = '{encoding}'"), &expect, bytes)["verdict"], "fail");
        }
    }
}

#[test]
fn a_log_on_a_web_server_needs_its_charset_declared() {
    let server = Server::new(|request| {
        let content_type = if request.path == "/declared" { "text/plain; charset=windows-1251" } else { "text/plain" };
        Reply::new(200, WINDOWS_1251.encode("12:00 ошибка записи\n").0.into_owned()).with("content-type", content_type)
    });
    let finding_at = |path| {
        let probe = format!("kind = 'http', url = '{}'", server.url(path));
        expect_of(&probe, "'ошибка' not in result.text", b"")
    };
    assert_names(&finding_at("/bare"), "encoding");
    assert_eq!(finding_at("/declared")["verdict"], "fail");
}

#[test]
fn a_cut_last_character_and_a_stray_byte_in_a_named_encoding_are_no_error() {
    let probe = "kind = 'file', path = 'app.log'";
    let expect = "'完成' in result.text";
    assert_eq!(expect_of(probe, expect, &"完成\n下".as_bytes()[..9])["verdict"], "pass");

    let stray = [b"\xff ", "完成\n".as_bytes()].concat();
    assert_names(&expect_of(probe, expect, &stray), "encoding");
    assert_eq!(expect_of(&format!("{probe}, encoding = 'utf-8'"), expect, &stray)["verdict"], "pass");
}

#[test]
fn json_is_utf_8_and_a_table_has_its_encoding_detected() {
    for name in ["t.json", "t.jsonl"] {
        assert_names(&expect_of_rows(name, "true", GB18030.encode("{\"id\": \"备份任务\"}\n").0)[0], "encoding");
    }
    for (encoding, id) in
        [(GB18030, "每日备份任务"), (WINDOWS_1252, "José Müller"), (WINDOWS_1251, "резервное копирование")]
    {
        let table = format!("id,n\n{id},1\n");
        assert_eq!(expect_of_rows("t.csv", "true", encoding.encode(&table).0)[0]["subject"], id);
    }
}

#[test]
fn a_list_in_one_column_does_not_settle_the_decimal_mark_of_another() {
    for table in
        ["id,days,load\na,\"1,3\",1.250\n", "id\tdays\tload\na\t1,3\t1.250\n", "id;version;load\na;1.3;1,250\n"]
    {
        assert_names(&expect_of_rows("t.csv", "item.load > 100", table)[0], "decimal");
    }
    for table in ["id;share;load\na;1,3;1.250\n", "id,load\na,1.250\nb,\"200,5\"\n", "id,share,load\na,1.3,\"1,250\"\n"]
    {
        assert_eq!(expect_of_rows("t.csv", "item.load == 1250", table)[0]["verdict"], "pass", "{table}");
    }
}

#[test]
fn long_numbers_keep_their_digits() {
    for number in ["12345678901234567.89", "123456789012345678901234567890", "-0.10000000000000000001", "0.25"] {
        let json = format!(r#"{{"note": "\" 12345678901234567.89", "id": {number}, "half": 0.5}}"#);
        for (name, text) in [("t.json", json.clone()), ("t.jsonl", json), ("t.csv", format!("id,half\n{number},0.5\n"))]
        {
            let findings = expect_of_rows(name, "item.half == 0.5 and item.id > -1", text);
            assert_eq!(lines(&findings, &["subject", "verdict"]), [format!("{number} pass")]);
        }
    }
}

#[test]
fn data_in_a_markdown_fence_is_read() {
    for (name, text) in [
        ("t.csv", "```csv\nid,n\na,1\nb,2\n```\n"),
        ("t.toml", "```toml\n[a]\n[b]\n```\n"),
        ("t.json", "```json\n[{\"id\": \"a\"}, {\"id\": \"b\"}]\n```\n"),
        ("t.jsonl", "```\r\n{\"id\": \"a\"}\r\n{\"id\": \"b\"}\r\n```"),
    ] {
        assert_eq!(lines(&expect_of_rows(name, "true", text), &["subject", "verdict"]), ["a pass", "b pass"]);
    }
}

#[test]
fn a_result_that_is_not_utf_8_does_not_complete_its_run() {
    let hook = Hook::new();
    let site = contracts::publishing(&hook, "once = true", contracts::IS_LISTED);
    let _daemon = site.start();
    let script = format!(r#"{}; printf '{{"claim": {{"by": "M\374ller"}}}}' > "$ROUNDSMAN_RESULT""#, contracts::POST);
    let ran = contracts::exec(&site, "a", &script);
    assert!(ran.stderr.contains("$ROUNDSMAN_RESULT is not UTF-8"), "{}", ran.stderr);
    assert_ne!(ran.code, 0);
    assert_ne!(contracts::receipt(&site, &["state"]), "completed");
}

#[test]
fn an_owner_is_one_however_its_accents_are_encoded() {
    let source = "source = { kind = 'file', path = 'work.json' }";
    for subjects in ["", "subjects = ['Zoe\u{308}']", "subjects = ['Zo\u{eb}']"] {
        let site = Site::new(&format!("[jobs.work]\nkind = 'purpose'\nwindow = '1h'\n{subjects}\n{source}"));
        let old = json!({ "owner": "Zo\u{eb}", "at": minutes_ago(600) });
        let recent = json!({ "owner": "Zoe\u{308}", "at": minutes_ago(1) });
        site.write("work.json", json!([old, recent]).to_string());
        assert_eq!(site.reasons(&[]), ["Zo\u{eb} productive"], "{subjects}");
    }
}

#[test]
fn a_stray_byte_does_not_turn_a_utf_8_table_into_another_encoding() {
    let table = ["id,状态,备注\na,运行中,".as_bytes(), &"好".as_bytes()[..2], "\nb,运行中,好\n".as_bytes()].concat();
    assert_names(&expect_of_rows("rows.csv", "true", table)[0], "encoding");
}
