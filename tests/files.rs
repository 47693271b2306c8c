//! Files as people save them give the findings of the clean one.

use std::os::unix::fs::PermissionsExt;

use crate::support::{site::Ran, *};

const CLEAN: &str = "name,interval,last_success,enabled\n备份任务,3600,2027-01-05 14:00,true\n007,5400,2027-01-05 15:30,true\nold,60,,false\n";
const FINDINGS: [&str; 2] = ["备份任务 stale", "007 on_time"];

fn site_for(name: &str, contents: impl AsRef<[u8]>, keys: &str) -> Site {
    let site = Site::new(&format!(
        "timezone = 'Asia/Shanghai'\n[jobs.cron]\nkind = 'staleness'\nsource = {{ kind = 'file', path = '{name}' {keys} }}"
    ));
    site.write(name, contents);
    site
}

fn findings(name: &str, contents: impl AsRef<[u8]>, keys: &str) -> Vec<Value> {
    site_for(name, contents, keys).findings(&["--at", "2027-01-05 16:00"])
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn every_way_of_saving_a_table_gives_the_same_findings() {
    let spelled = "Name;Interval;Last Success;ENABLED\r\n备份任务;1h;2027年1月5日 14:00;是\r\n;;;\r\n007;5400,0;2027/1/5 3:30 PM;Yes\r\nold;1m;;0\r\n\r\n";
    let json = json!({ "备份任务": { "interval": "PT1H", "last-success": 1_799_128_800_000i64 }, "007": { "interval": "01:30:00", "last_success": "Tue, 05 Jan 2027 07:30:00 GMT" } });
    let lines_of_json = "{\"id\": \"备份任务\", \"interval\": 3600, \"last_success\": \"2027-01-05T06:00:00Z\"}\n\n{\"id\": \"007\", \"interval\": \"1.5h\", \"last_success\": 1799134200}\n{\"id\": \"half";
    let toml = "[[tasks]]\nid = '备份任务'\ninterval = '1h'\nlast_success = 2027-01-05 14:00:00\n[[tasks]]\nid = '007'\ninterval = '90m'\nlast_success = 2027-01-05T07:30:00Z";
    let files: [(&str, Vec<u8>); 10] = [
        ("t.csv", CLEAN.into()),
        ("t.csv", format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into()),
        ("t.CSV", utf16(&CLEAN.replace(',', "\t"))),
        ("t.csv", encoding_rs::GB18030.encode(CLEAN).0.into()),
        ("t.csv", format!("定时任务导出,,,\nExported,2027-01-05,,\n\n{CLEAN}").into()),
        ("t.csv", spelled.into()),
        ("t.json", json.to_string().into()),
        ("t.json", utf16(&format!("{json:#}"))),
        ("t.jsonl", lines_of_json.into()),
        ("t.toml", toml.into()),
    ];
    let deadlines =
        |findings: &[Value]| findings.iter().map(|finding| finding["details"]["deadline"].clone()).collect::<Vec<_>>();
    for (name, contents) in files {
        let found = findings(name, &contents, "");
        assert_eq!(lines(&found, &["subject", "reason"]), FINDINGS, "{}", String::from_utf8_lossy(&contents));
        assert_eq!(deadlines(&found), ["2027-01-05T07:30:00Z", "2027-01-05T09:45:00Z"]);
    }
    assert_eq!(findings("t.csv", CLEAN, "")[0]["details"]["read_in_zone"], "Asia/Shanghai");
}

#[test]
fn what_is_ambiguous_names_the_key_that_settles_it() {
    for (contents, key, value) in [
        (CLEAN.replace("2027-01-05", "05/01/2027").into_bytes(), "time_format", "%d/%m/%Y"),
        (CLEAN.replace(',', ";").replace("3600", "3.600").into_bytes(), "decimal", ","),
        (CLEAN.replace("15:30", "23:30").replace("14:00", "22:00").into_bytes(), "timezone", "Etc/GMT-14"),
        (utf16(CLEAN)[2..].to_vec(), "encoding", "utf-16le"),
    ] {
        let doubt = &findings("t.csv", &contents, "")[0];
        assert!(
            doubt["verdict"] == "unknown" && doubt["summary"].as_str().unwrap().contains(&format!("`{key}`")),
            "{doubt}"
        );
        assert_ne!(findings("t.csv", &contents, &format!(", {key} = '{value}'"))[0]["verdict"], "unknown", "{key}");
    }
}

#[test]
fn a_configuration_from_a_windows_editor_loads() {
    let site = site_for("t.csv", CLEAN, "");
    let config = site
        .read("roundsman.toml")
        .replace("[jobs.cron]", "# 巡检任务\n[jobs.cron]\ndescription = '''\n定时任务\n'''")
        .replace('\n', "\r\n");
    for saved in
        [format!("\u{feff}{config}").into_bytes(), utf16(&config), encoding_rs::GBK.encode(&config).0.into_owned()]
    {
        site.write("roundsman.toml", saved);
        assert_eq!(site.reasons(&["--at", "2027-01-05 16:00"]), FINDINGS);
    }
}

#[test]
fn permission_denied_is_never_absence() {
    let site = Site::new(
        "[jobs.list]\nkind = 'purpose'\nsource = { kind = 'files', path = 'out/*/*.md' }\n\
         [jobs.one]\nkind = 'expect'\nprobe = { kind = 'file', path = 'out/private/a.md' }\nexpect = 'result.exists'",
    );
    site.write("out/private/a.md", "text");
    // Root may read anything, and nobody else may be able to reach the build folder.
    Ran::of(std::process::Command::new("cp").arg(env!("CARGO_BIN_EXE_roundsman")).arg(site.path("program"))).exits(0);
    let allow = |name: &str, mode| std::fs::set_permissions(site.path(name), PermissionsExt::from_mode(mode)).unwrap();
    [("", 0o755), ("out", 0o755), ("program", 0o755), ("roundsman.toml", 0o644), ("out/private", 0)]
        .into_iter()
        .for_each(|(name, mode)| allow(name, mode));
    let mut command = std::process::Command::new(site.path("program"));
    let ran = Ran::of(servers::unprivileged(&mut command).current_dir(site.path("")).args([
        "check",
        "--config",
        "roundsman.toml",
    ]));
    allow("out/private", 0o755);
    assert_eq!(ran.exits(3).stdout.matches("Permission denied").count(), 2);
}
