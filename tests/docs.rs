//! The manual's examples load, its links lead somewhere, and its recipes work.

use std::{fs, path::PathBuf};

use regex::Regex;

use crate::support::{
    site::{LOG_SINK, TASKS_JOB},
    *,
};

const AWKWARD: &str = "<!channel> <@all> *a* & \"b\"\n\\ 中文";

fn pages() -> Vec<PathBuf> {
    ["*.md", "docs/*.md"]
        .iter()
        .flat_map(|pattern| glob::glob(repository(pattern).to_str().unwrap()).unwrap().flatten())
        .collect()
}

fn examples(page: &PathBuf) -> Vec<String> {
    fs::read_to_string(page)
        .unwrap()
        .split("```toml\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect()
}

pub fn example(page: &str, table: &str) -> String {
    examples(&repository(page))
        .into_iter()
        .find(|example| example.contains(table))
        .unwrap_or_else(|| panic!("no {table} in {page}"))
}

#[test]
fn every_example_loads() {
    let variable = Regex::new(r"\$\{([A-Z_]+)\}").unwrap();
    let all: Vec<String> = pages().iter().flat_map(examples).collect();
    assert!(all.len() > 15);
    for example in all.iter().filter(|example| !example.starts_with("[[tests]]")) {
        let mut site = Site::new("");
        for name in variable.captures_iter(example).map(|found| found[1].to_owned()) {
            let value = match name.rsplit('_').next() {
                Some("URL") => "https://example.com/hook",
                Some("TOKEN") => &format!("{name}-for-the-docs"),
                Some("DB") => "postgres://example.com/shop",
                _ => "whsec_ZXhhbXBsZS1zZWNyZXQtZm9yLXRoZS1kb2Nz",
            };
            site = site.with_env(&name, value);
        }
        site.write("jobs/notes.txt", "");
        site.write("roundsman.toml", format!("{example}\n{LOG_SINK}"));
        let ran = site.run(&["validate"]);
        assert_eq!(ran.code, 0, "{example}\n{}", ran.stderr);
    }
}

#[test]
fn the_example_of_a_test_passes() {
    let job = "[jobs.cron]\nkind = 'staleness'\nsource = { kind = 'file', path = 'tasks.json' }";
    let site = Site::new(&format!("[sinks.oncall]\nkind = 'feishu'\nurl = '${{FEISHU_URL}}'\n{job}"));
    site.write("test.toml", example("docs/testing.md", "[[tests]]"));
    site.run(&["test", "test.toml"]).exits(0);
}

#[test]
fn every_link_leads_somewhere() {
    let link = Regex::new(r"\]\(([^):#]*)(?:#([^)]+))?\)").unwrap();
    for page in pages() {
        for found in link.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let target = if found[1].is_empty() { page.clone() } else { page.parent().unwrap().join(&found[1]) };
            assert!(target.exists(), "{} links to {}", page.display(), &found[0]);
            let Some(anchor) = found.get(2) else { continue };
            let slug = |heading: &str| {
                heading
                    .trim_start_matches('#')
                    .trim()
                    .to_lowercase()
                    .replace(' ', "-")
                    .replace([',', '`', ':', '?'], "")
            };
            let text = fs::read_to_string(&target).unwrap();
            assert!(
                text.lines().any(|line| line.starts_with('#') && slug(line) == anchor.as_str()),
                "{} links to {}",
                page.display(),
                &found[0]
            );
        }
    }
}

#[test]
fn every_guarantee_names_a_test_that_exists() {
    let patterns = ["tests/**/*.rs", "src/**/*.rs"].map(repository);
    let sources = patterns.iter().flat_map(|pattern| glob::glob(pattern.to_str().unwrap()).unwrap().flatten());
    let tests: String = sources.map(|path| fs::read_to_string(path).unwrap()).collect();
    let page = fs::read_to_string(repository("docs/guarantees.md")).unwrap();
    let named: Vec<&str> = page
        .lines()
        .filter_map(|row| row.split('|').nth(2))
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    assert!(named.len() > 20);
    named.iter().for_each(|name| assert!(tests.contains(&format!("fn {name}()")), "{name}"));
}

#[test]
fn every_upgrade_step_that_a_message_names_is_in_the_changelog() {
    let changelog = fs::read_to_string(repository("CHANGELOG.md")).unwrap();
    let source = fs::read_to_string(repository("src/model/upgrade.rs")).unwrap();
    let steps: Vec<&str> = source.split("= UpgradeStep(\"").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(steps.len() > 10);
    for step in steps {
        assert!(changelog.contains(&format!("\n### {step}\n")), "{step}");
    }
}

#[test]
fn the_packaged_manual_page_is_the_programs_own() {
    let is_current =
        Site::new("").run(&["man"]).exits(0).stdout == fs::read_to_string(repository("deploy/roundsman.1")).unwrap();
    assert!(is_current, "run: cargo run -- man > deploy/roundsman.1");
}

#[test]
fn each_folder_is_in_the_architecture_and_imports_only_those_above_it() {
    let page = fs::read_to_string(repository("ARCHITECTURE.md")).unwrap();
    let table = page.split("| `src/` |").nth(1).unwrap().split("\n\n").next().unwrap();
    let order: Vec<&str> = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('/').next()).collect();
    for path in glob::glob(repository("src/*/**/*.rs").to_str().unwrap()).unwrap().flatten() {
        let folder = path.strip_prefix(repository("src")).unwrap().iter().next().unwrap();
        let place = order.iter().position(|name| folder == *name).unwrap_or_else(|| panic!("{folder:?} is not listed"));
        let code = fs::read_to_string(&path).unwrap();
        for below in &order[place + 1..] {
            let is_imported = code.contains(&format!("crate::{below}::"))
                || code
                    .split("\nuse crate::{")
                    .skip(1)
                    .any(|list| list.split(';').next().unwrap().contains(&format!("\n    {below}::")));
            assert!(!is_imported, "{} imports {below}", path.display());
        }
    }
}

/// Opens `count` incidents with awkward subjects and resolves them, through a recipe. Returns the bodies.
fn through_recipe(name: &str, count: usize, service: &Server) -> Vec<Value> {
    let recipe = example("docs/recipes.md", &format!("[sinks.{name}]"))
        .replace("https://events.pagerduty.com", &service.url(""));
    let site = Site::new(&format!("{recipe}{TASKS_JOB}"));
    let site = site.with_env("PAGERDUTY_KEY", "0123456789abcdef0123456789abcdef");
    let subjects: Vec<String> = (0..count).map(|n| format!("{AWKWARD} {n}")).collect();
    site.tasks(&subjects, &[]);
    assert_eq!(site.run(&["run", "--once", "--json"]).exits(1).json()["unsent"], 0);
    site.tasks(&[] as &[&str], &subjects.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(site.run(&["run", "--once", "--json"]).exits(0).json()["unsent"], 0);
    service.requests().iter().map(|request| request.json()).collect()
}

#[test]
fn the_pagerduty_recipe_resolves_what_it_triggered() {
    let pagerduty = Server::new(|request| {
        let (body, severities) = (request.json(), ["critical", "error", "warning", "info"]);
        let valid = body["routing_key"].as_str().is_some_and(|key| key.len() == 32)
            && severities.iter().any(|severity| body["payload"]["severity"] == *severity);
        Reply::json(if valid && body["payload"]["source"].is_string() { 202 } else { 400 }, json!({}))
    });
    let events = through_recipe("pagerduty", 2, &pagerduty);
    assert_eq!(lines(&events, &["event_action"]), ["trigger", "trigger", "resolve", "resolve"]);
    let keys = lines(&events, &["dedup_key"]);
    assert!(keys[..2] == keys[2..] && keys[0] != keys[1], "{keys:?}");
    assert!(events[0]["payload"]["summary"].as_str().unwrap().starts_with("<!channel>"));
}

#[test]
fn the_local_api_example_tells_gone_from_hidden_from_signed_out() {
    let notes = json!([{ "id": "a", "private": false }, { "id": "b", "private": true }]);
    let tool = Server::new(move |request| {
        Reply::json(
            200,
            if request.path == "/users/brand/notes" {
                json!({ "logged_in": true, "notes": notes })
            } else {
                json!({ "logged_in": false, "notes": [] })
            },
        )
    });
    let site = Site::new(&example("docs/presets.md", "[jobs.notes]").replace("http://127.0.0.1:18060", &tool.url("")));
    let published = [("a", "brand"), ("b", "brand"), ("c", "brand"), ("d", "other")];
    site.write(
        "published.jsonl",
        published
            .map(|(id, account)| {
                json!({ "id": id, "account": account, "published_at": minutes_ago(5) }).to_string() + "\n"
            })
            .concat(),
    );
    assert_eq!(site.reasons(&[]), ["a live", "b hidden", "c gone", "d blocked"]);
    assert_eq!(tool.requests().len(), 2);
}
