//! Tests of the loader as a whole, and the helpers with which other modules' tests read settings.

use std::fs;

use serde::de::DeserializeOwned;

use super::{
    de,
    load::{Needs, load_in},
    loaded::Config,
    node,
    problem::Problems,
};
use crate::model::Level;

/// Reads the settings of one part from TOML, as the loader would.
pub fn settings_from_text<T: DeserializeOwned>(text: &str) -> Result<T, Problems> {
    let mut problems = Problems::default();
    let root = node::parse("test.toml".into(), text, &mut problems);
    let settings = de::read(&root, &mut problems);
    de::report_unknown_keys(&root, &mut problems);
    match settings {
        Some(settings) if problems.is_empty() => Ok(settings),
        _ => Err(problems),
    }
}

/// Writes the files and loads `main.toml`. The only environment variable is `TOKEN`.
fn load_files(files: &[(&str, &str)], needs: Needs<'_>) -> Result<Config, Problems> {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("jobs")).unwrap();
    for (name, text) in files {
        fs::write(dir.path().join(name), text).unwrap();
    }
    load_in(&dir.path().join("main.toml"), needs, &|name| match name {
        "TOKEN" => Some("t0ps3cret-value".into()),
        "SHARD" => Some("7".into()),
        _ => None,
    })
}

pub fn load_text(text: &str) -> Result<Config, Problems> {
    load_files(&[("main.toml", text)], Needs::Everything)
}

/// Returns each problem as `file:line: message`.
fn problems(files: &[(&str, &str)]) -> Vec<String> {
    let problems = load_files(files, Needs::Everything).err().expect("it should not load");
    let without_folder = |problem: String| problem.splitn(4, '/').last().unwrap().to_owned();
    problems.iter().map(|problem| without_folder(problem.to_string())).collect()
}

const LOG: &str = "[sinks.oncall]\nkind = 'log'\n";
const STUCK: &str = "kind = 'stuck'\nsource = { kind = 'inline', items = [] }\n";

#[test]
fn every_mistake_is_reported_at_once_with_its_line() {
    let job = "[jobs.posts]\nkind = 'Content'\nschedule = '5M'\nlevl = 'P1'\nsinks = ['oncal']\ngone_when = 'result.json.x ='\n\
               source = { kind = 'sql', url = 'sqlite:a.db', querry = 'SELECT 1', timeout = 30 }\ndepends_on = 'cron'\nfail_runs = -1\n\
               live_when = 'status == 200'\n[jobs.other]\nkind = 'stalness'\ninterval = '1h'\n";
    let found = problems(&[
        ("main.toml", &format!("include = ['jobs', 'nowhere']\ntimezone = 'Asia/Shangai'\n{LOG}")),
        ("jobs/a.toml", job),
    ]);
    let expected = [
        ("jobs/a.toml:3:", "minutes or months"),
        ("jobs/a.toml:4:", "unknown key `levl`; did you mean `level`?"),
        ("jobs/a.toml:5:", "no sink `oncal`; did you mean `oncall`?"),
        ("jobs/a.toml:6:", "`gone_when`: bad expression"),
        ("jobs/a.toml:7:", "`30` has no unit"),
        ("jobs/a.toml:7:", "unknown key `querry`; did you mean `query`?"),
        ("jobs/a.toml:8:", "no job `cron`"),
        ("jobs/a.toml:9:", "not negative"),
        ("jobs/a.toml:10:", "`status` is not a variable here"),
        ("jobs/a.toml:12:", "did you mean `staleness`?"),
        ("main.toml:1:", "nowhere"),
        ("main.toml:2:", "did you mean `Asia/Shanghai`?"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for (found, (place, words)) in found.iter().zip(expected) {
        assert!(found.starts_with(place) && found.contains(words), "{found} should be at {place} and say {words}");
    }
}

#[test]
fn mistakes_across_tables_are_found() {
    let expect_problem = |main: &str, words: &str| {
        let found = problems(&[("main.toml", main), ("jobs/a.toml", &format!("[jobs.a]\n{STUCK}"))]);
        assert!(found.len() == 1 && found[0].contains(words), "{found:#?}");
    };
    expect_problem(&format!("include = 'jobs'\n{LOG}[jobs.a]\n{STUCK}"), "there is already a job `a`");
    expect_problem(
        &format!("{LOG}[jobs.a]\n{STUCK}depends_on = 'b/x'\n[jobs.b]\n{STUCK}depends_on = ['a']"),
        "a -> b -> a",
    );
    expect_problem(
        &format!("{LOG}levels = ['p2']\n[jobs.a]\n{STUCK}level = 'P2'"),
        "can raise P3 (its `unknown_level`",
    );
    expect_problem(
        &format!("{LOG}levels = ['P3']\n[jobs.a]\n{STUCK}escalate = {{ after = '1h', to = 'P1' }}"),
        "can raise P1",
    );
    expect_problem(&format!("{LOG}[jobs.a]\n{STUCK}schedule = '0 0 31 4 *'"), "never comes due");
    expect_problem(&format!("{LOG}[jobs.roundsman]\n{STUCK}"), "reserved");
    expect_problem(&format!("{LOG}store = 'sqlite:x.db'"), "belongs at the top of the main file");
    expect_problem(
        &format!("{LOG}[jobs.a]\nkind = 'content'\npreset = 'wechatt'\nsource = {{ kind = 'inline', items = [] }}"),
        "did you mean `wechat`?",
    );
}

#[test]
fn no_problem_shows_a_secret() {
    for main in [
        "[sinks.a]\nkind = 'webhook'\nurl = https://h.test/t0ps3cret-value",
        "[sinks.a]\nkind = 'webhook'\nurl = \"https://h.test/t0ps3cret-value",
        "[sinks.a]\nkind = 'webhook'\nurl = 'htps://h.test/t0ps3cret-value'",
        "[sinks.a]\nkind = 'feishu'\nurl = 'https://h.test:port/${TOKEN}'",
        "[sinks.a]\nkind = 'webhook'\nurl = 'https://h.test'\nheaders = 'Bearer t0ps3cret-value'",
        "[sinks.a]\nkind = '${TOKEN}'",
        "retention = '${TOKEN}'",
        "store = 'mysql://me:t0ps3cret-value@db/x'",
        "[jobs.a]\nkind = 'stuck'\nsource = { kind = 'sql', url = 'postgres://me:t0ps3cret-value@db:port/x', query = 'SELECT 1' }",
    ] {
        let found = problems(&[("main.toml", main)]).join("\n");
        assert!(!found.contains("t0ps3cret"), "{found}");
    }
}

#[test]
fn the_configuration_hides_every_secret() {
    let http =
        |value: &str| format!("{{ kind = 'http', url = 'http://h.test', headers = {{ X-Api-Key = '{value}' }} }}");
    let main = format!(
        "[sinks.hook]\nkind = 'webhook'\nurl = 'http://h.test/from-sink'\n\
         [jobs.a]\nkind = 'stuck'\nsource = {}\n\
         [jobs.b]\nkind = 'stuck'\nsource = {}\n\
         [presets.unused]\nprobe = {}\n\
         [tasks.t]\nafter = {{ expect = 'result.status == 200', probe = {} }}",
        http("from-job-a"),
        http("from-job-b"),
        http("from-preset"),
        http("from-task"),
    );
    let config = load_text(&main).unwrap();

    let text = "from-sink from-job-a from-job-b from-preset from-task";
    assert_eq!(config.secrets.redact(text), "*** *** *** *** ***");
    assert_eq!(config.sinks["hook"].secrets.redact(text), "*** *** *** *** ***");
}

#[test]
fn defaults_reach_only_their_own_file() {
    let file = format!(
        "[defaults]\nlevel = 'p1'\nlabels = {{ team = 'ops', tier = 1 }}\ndepends_on = 'a'\n[jobs.a]\n{STUCK}[jobs.b]\n{STUCK}level = 'P4'\nlabels = {{ team = 'web' }}"
    );
    let main = format!("include = ['jobs/*']\n{LOG}[jobs.c]\n{STUCK}");
    let files = [
        ("main.toml", &*main),
        ("jobs/a.toml", &file),
        ("jobs/a.toml~", "["),
        ("jobs/.#a.toml", "["),
        ("jobs/a.toml.dpkg-old", "["),
    ];
    let config = load_files(&files, Needs::Everything).unwrap();
    let profile = |name: &str| config.profile(name).unwrap();
    assert_eq!(["a", "b", "c"].map(|name| profile(name).level), [Level::P1, Level::P4, Level::P3]);
    assert_eq!(profile("b").labels.values().collect::<Vec<_>>(), ["web", "1"]);
    assert_eq!(["a", "b", "c"].map(|name| profile(name).depends_on.len()), [0, 1, 0]);
}

#[test]
fn a_command_does_not_need_the_secrets_of_another() {
    let main = format!(
        "heartbeat_url = '${{UNSET}}'\n[server]\nadmin_token = '${{UNSET}}'\n{LOG}[sinks.hook]\nkind = 'webhook'\nurl = '${{UNSET}}'\n\
         [jobs.a]\n{STUCK}[jobs.b]\nkind = 'stuck'\nsource = {{ kind = 'http', url = '${{UNSET}}' }}"
    );
    let loads =
        |needs: Needs<'_>| load_files(&[("main.toml", &main)], needs).map(drop).map_err(|problems| problems.len());
    assert_eq!(loads(Needs::Everything), Err(4));
    assert_eq!(loads(Needs::Daemon), Ok(()));
    assert_eq!(loads(Needs::Jobs(&["a".into()])), Ok(()));
    assert_eq!(loads(Needs::Jobs(&[])), Err(1));
    assert_eq!(loads(Needs::Sinks(&["oncall".into()])), Ok(()));
    assert_eq!(loads(Needs::Sinks(&[])), Err(1));
}

#[test]
fn alerts_are_routed_by_level_and_label_unless_the_job_names_sinks() {
    let sinks = "[sinks.urgent]\nkind = 'log'\nlevels = ['P1', 'P2']\n[sinks.team]\nkind = 'log'\nmatch_labels = { team = 'web' }\n\
                 [sinks.all]\nkind = 'log'\n[sinks.act]\nkind = 'command'\nargv = ['true']\n";
    let routed = |keys: &str, level| {
        let config = load_text(&format!("{sinks}[jobs.a]\n{STUCK}{keys}")).unwrap();
        let sinks = config.route(config.profile("a").unwrap(), level, None);
        let names: Vec<&str> = sinks.iter().map(|sink| sink.name.as_str()).collect();
        names.join(" ")
    };
    assert_eq!(routed("", Level::P3), "all");
    assert_eq!(routed("", Level::P2), "all urgent");
    assert_eq!(routed("labels = { team = 'web' }\nalso_sinks = ['act']", Level::P3), "act all team");
    assert_eq!(routed("sinks = ['urgent']", Level::P3), "urgent");
}

#[test]
fn a_jobs_secret_is_hidden_everywhere_and_its_short_values_nowhere() {
    let job = "kind = 'stuck'\nsource = { kind = 'http', url = 'https://api.test/${SHARD}/${TOKEN}' }";
    let config = load_text(&format!("{LOG}[jobs.a]\n{job}\n[jobs.b]\n{STUCK}")).unwrap();
    assert_eq!(config.secrets.redact("https://blog.test/7/t0ps3cret-value"), "https://blog.test/7/***");
}
