//! What `validate` warns of, what it does without secrets, and mistakes in naming a preset.

use crate::support::{site::LOG_SINK, *};

#[test]
fn a_misspelt_result_field_and_an_unused_acting_sink_are_warned_of() {
    let site = Site::new(&format!(
        "{LOG_SINK}
        [sinks.restart]
        kind = 'command'
        argv = ['true']
        [sinks.used]
        kind = 'command'
        argv = ['true']
        [jobs.health]
        kind = 'expect'
        probe = {{ kind = 'http', url = 'https://example.com' }}
        expect = \"result.stauts == 200 and result.select('p') and result['json'].ok and result.elapsed_ms < 9\"
        also_sinks = ['used']
        [tasks.report]
        after = {{ probe = {{ kind = 'file', path = 'a' }}, expect = 'result.exists and result.status' }}"
    ));
    assert_eq!(
        lines(list(&site.run(&["validate", "--json"]).exits(0).json()["warnings"]), &["line", "message"]),
        [
            "7 the sink `restart` acts, and no job names it, so it never runs; name it in a job's `also_sinks`",
            "16 `expect` reads `result.stauts`, which this probe never has; did you mean `status`?",
            "19 `expect` reads `result.status`, which this probe never has; expected one of: exists, size, modified, sha256, md5, text, json, elapsed_ms",
        ]
    );
}

#[test]
fn without_secrets_every_other_mistake_is_still_found() {
    let config = "heartbeat_url = '${BEAT}'
        [server]
        listen = '${LISTEN}'
        admin_token = '${file:admin}'
        report_token = '${file:report}'
        [people.on-call]
        email = '${PERSON}'
        feishu = '${OPEN_ID}'
        [sinks.chat]
        kind = 'feishu'
        url = '${CHAT}'
        secret = '${CHAT_SECRET}'
        [sinks.hook]
        kind = 'webhook'
        url = 'https://${H}:${P}/${HOOK_PATH}'
        secret = '${HOOK_SECRET}'
        [sinks.mail]
        kind = 'email'
        host = '${SMTP_HOST}'
        port = '${SMTP_PORT}'
        username = '${SMTP_USER}'
        password = '${SMTP_PASSWORD}'
        from = 'Audit <${FROM}>'
        to = ['${TO}']
        [tasks.first]
        uuid = '${FIRST_UUID}'
        [tasks.second]
        uuid = '${SECOND_UUID}'
        [jobs.dags]
        kind = 'staleness'
        preset = 'airflow'
        source = { url = '${AIRFLOW}', ca_file = '/nowhere/ca.pem' }
        [jobs.cron]
        kind = 'stuck'
        preset = 'pg_cron'
        source = { url = 'postgres://audit:${PASSWORD}@${HOST}:${DB_PORT}/app' }
        [jobs.health]
        kind = 'expect'
        probe = { kind = 'http', url = '${API}/health', headers = { Authorization = 'Bearer ${TOKEN}' } }
        expect = \"result.json.account == '${ACCOUNT}'\"
        ";
    let site = Site::on("${STORE}", config);
    site.run(&["validate"]).exits(2);
    site.run(&["validate", "--no-secrets"]).exits(0);

    site.configure(&format!("{config}levle = 'P1'"));
    let stderr = site.run(&["validate", "--no-secrets"]).exits(2).stderr;
    assert!(stderr.contains("unknown key `levle`") && stderr.contains("has 1 problem"), "{stderr}");
}

#[test]
fn a_preset_that_does_not_fit_is_one_clear_problem() {
    for (job, problem) in [
        ("kind = 'staleness'\npreset = 'airflow'", "the preset `airflow` needs `source.url`"),
        ("kind = 'staleness'\npreset = 'restic'", "the preset `restic` needs `interval` or `cron`"),
        (
            "kind = 'content'\npreset = 'own'\n[presets.own]\nneeds = ['probe.headers']\ngone_when = 'false'",
            "the preset `own` needs `probe.headers`",
        ),
        ("kind = 'stuck'\npreset = 'borg'", "the preset `borg` is for staleness jobs"),
        ("kind = 'staleness'\npreset = 'wechat'", "the preset `wechat` is for content jobs"),
        ("kind = 'stuck'\npreset = 'airflwo'\nsource = { url = 'sqlite:a' }", "did you mean `airflow`?"),
        ("kind = 'stuck'\npreset = 'pg_cron'\nsource = { url = 'sqlite:a' }", "names a sqlite database"),
    ] {
        let stderr = Site::new(&format!("{LOG_SINK}[jobs.a]\n{job}")).run(&["validate"]).exits(2).stderr;
        assert!(stderr.contains(problem) && stderr.contains("has 1 problem"), "{stderr}");
    }
}

#[test]
fn keep_refuses_never_which_could_mean_for_ever_or_not_at_all() {
    let job = "[jobs.a]\nkind = 'content'\nkeep = 'never'\nsource = { kind = 'file', path = 'posts.csv' }";
    let stderr = Site::new(&format!("{LOG_SINK}{job}")).run(&["validate"]).exits(2).stderr;
    assert!(stderr.contains("`never` is not a duration"), "{stderr}");
}

#[test]
fn a_printed_preset_loads_as_the_users_own_and_can_be_changed_key_by_key() {
    let site = Site::new("");
    let listed = site.run(&["presets", "--json"]).exits(0).json();
    let of_jobs = list(&listed["presets"]).iter().filter(|preset| preset["kinds"] != json!(["webhook"]));
    let printed: Vec<String> =
        of_jobs.map(|preset| site.run(&["presets", preset["name"].as_str().unwrap()]).stdout).collect();
    assert_eq!(printed.len(), 17);
    site.configure(&printed.concat());
    site.run(&["validate"]).exits(0);

    site.configure(
        "[presets.kubernetes.stuck]\nmax_runtime = '1h'\nsource.argv = ['cat', 'jobs.json']
        [jobs.hung]\nkind = 'stuck'\npreset = 'Kubernetes'",
    );
    let job = |name: &str, status: Value| json!({ "metadata": { "namespace": "ops", "name": name }, "status": status });
    let jobs = [
        job("migrate", json!({ "active": 1, "startTime": minutes_ago(61) })),
        job("refused", json!({ "startTime": minutes_ago(5) })),
        job("done", json!({ "startTime": minutes_ago(99), "conditions": [{ "type": "Complete" }] })),
    ];
    site.write("jobs.json", json!({ "items": jobs }).to_string());
    assert_eq!(site.reasons(&[]), ["ops/migrate overrun", "ops/refused moving"]);
}

#[test]
fn an_airflow_2_database_is_unknown_and_the_message_names_the_version() {
    let site = Site::new("[jobs.dags]\nkind = 'stuck'\npreset = 'airflow'\nsource = { url = 'sqlite:airflow.db' }");
    site.sqlite("airflow.db").execute(
        "CREATE TABLE dag (dag_id, is_paused, is_active, schedule_interval);
         CREATE TABLE dag_run (dag_id, run_id, state, execution_date, start_date)",
    );
    let found = lines(&site.findings(&[]), &["verdict", "summary"]).concat();
    assert!(found.starts_with("unknown") && found.contains("not those of Airflow 2"), "{found}");
}
