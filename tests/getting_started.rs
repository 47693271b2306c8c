//! Follows the getting-started pages, block by block, as a new user would.

use std::{fs, path::Path, process::Command};

use crate::support::{feishu::Feishu, site::Ran, *};

/// Returns a page's code blocks, each with its language.
fn blocks(page: &str) -> Vec<(String, String)> {
    let text = fs::read_to_string(repository(page)).unwrap();
    let fenced = text.split("```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap()).map(|(language, code)| (language.into(), code.into())).collect()
}

/// `words` are those of the three alerts that the page promises.
fn follow(page: &str, words: [&str; 3]) {
    let feishu = Feishu::new();
    let site = Site::new("");
    let home = site.path("home");
    fs::create_dir(&home).unwrap();
    let program_dir = Path::new(env!("CARGO_BIN_EXE_roundsman")).parent().unwrap();
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command.args(["-ec", script]).env_clear().env("HOME", &home).current_dir(&home);
        command.env("PATH", format!("{}:{}", program_dir.display(), std::env::var("PATH").unwrap()));
        command
    };
    // The stand-in for Feishu checks signatures, so its sink has the `secret` that the page mentions.
    let bot: toml::Table = feishu.sink().parse().unwrap();
    let bot = bot["sinks"].as_table().unwrap().values().next().unwrap().as_table().unwrap();
    let more_keys: String =
        ["secret", "keyword"].iter().filter_map(|key| Some(format!("{key} = {}\n", bot.get(*key)?))).collect();

    let mut exports = String::new();
    let mut last_output = String::new();
    let mut daemon = None;
    for (language, code) in blocks(page) {
        match (language.as_str(), code.trim()) {
            // The program is built already, and .ci/installs covers installing it.
            ("sh", command) if command.starts_with("cargo install") => {}
            ("sh", command) if command.starts_with("export FEISHU_URL=") => {
                exports = format!("export FEISHU_URL={}\n", bot["url"])
            }
            ("sh", "roundsman run") => {
                daemon = Some(site.spawn_command(&mut shell(&format!("{exports}exec {code}"))));
                feishu.wait_for(2);
                // What follows happens in a second terminal.
                exports.clear();
            }
            ("sh", command) => {
                let finds_failure = matches!(command, "roundsman check" | "roundsman status");
                last_output = Ran::of(&mut shell(&format!("{exports}{code}"))).exits(finds_failure.into()).stdout;
            }
            // The test's daemon must not take the default port.
            ("toml", _) => site.write(
                "home/.config/roundsman/roundsman.toml",
                format!("{code}{more_keys}[server]\nlisten = '{}'", site.address),
            ),
            ("text", shown) => assert!(last_output.starts_with(shown.trim_end_matches('…')), "{last_output}"),
            _ => panic!("a block of {language} is not followed"),
        }
    }

    // The first message is the sample.
    let messages = feishu.wait_for(4);
    daemon.unwrap().stop();
    assert_eq!(feishu.server.requests().len(), 4);
    for (message, words) in messages[1..].iter().zip(words) {
        assert!(message.to_string().contains(words), "{message}");
    }
}

#[test]
fn the_english_page_leads_to_an_alert_its_acknowledgement_and_its_end() {
    follow("docs/getting-started.md", ["has not succeeded", "looking into it", "last succeeded"]);
}

#[test]
fn the_chinese_page_does_too() {
    follow("docs/getting-started.zh.md", ["没有成功", "正在处理", "最近一次成功"]);
}
