//! Presets: the built-in ones, and the users' own laid over them.

use std::collections::BTreeMap;

use super::{
    Problems,
    node::{self, Node},
};
use crate::model::{setting::Marked, text::suggest};

/// Tables that are merged key by key, so that a job can add a header to a preset's probe.
const MERGED: &[&str] = &["probe", "headers"];

macro_rules! built_in {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../config/presets/", $name, ".toml")))),*] };
}

const BUILT_IN: [(&str, &str); 10] = built_in!(
    "bluesky",
    "github",
    "hackernews",
    "mastodon",
    "wechat",
    "weibo",
    "wordpress",
    "xiaohongshu",
    "youtube",
    "zhihu"
);

#[derive(Default)]
pub struct Presets(BTreeMap<String, Node>);

impl Presets {
    pub fn built_in(name: &str, problems: &mut Problems) -> Option<Node> {
        let (name, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        node::parse(format!("(built-in preset {name})").into(), (*text).to_owned(), problems)
            .take("presets")?
            .take(name)
    }

    /// Returns the preset as jobs will see it.
    pub fn define(&mut self, name: &str, mut preset: Node, problems: &mut Problems) -> Node {
        let name = name.to_lowercase();
        if let Some(base) = Presets::built_in(&name, problems) {
            preset.fill_from(&base, MERGED);
        }
        self.0.insert(name, preset.clone());
        preset
    }

    /// Every preset that has `urls`, with its name. The users' own come first, so that they win.
    pub fn with_urls(&self, problems: &mut Problems) -> Vec<(String, Node)> {
        let mut all: Vec<_> = self.0.iter().map(|(name, preset)| (name.clone(), preset.clone())).collect();
        for (name, _) in BUILT_IN.iter().filter(|(name, _)| !self.0.contains_key(*name)) {
            all.extend(Presets::built_in(name, problems).map(|preset| (name.to_string(), preset)));
        }
        all.retain(|(_, preset)| preset.get("urls").is_some());
        all.sort_by_key(|(name, _)| BUILT_IN.iter().any(|(built_in, _)| built_in == name));
        all
    }

    /// Gives a job the keys of the preset that it names. `preset` is its own, expanded.
    pub fn apply(&mut self, preset: &Node, job: &mut Node, problems: &mut Problems) {
        let Some(name) = preset.text().filter(|_| !preset.failed.get()).map(|name| Marked::plain(name).to_lowercase())
        else {
            return;
        };
        if !self.0.contains_key(&name) {
            self.0.extend(Presets::built_in(&name, problems).map(|preset| (name.clone(), preset)));
        }
        match self.0.get(&name) {
            Some(preset) => {
                let mut rules = preset.clone();
                rules.take("urls");
                job.fill_from(&rules, MERGED);
            }
            None if name == "none" => {}
            None => {
                let known: std::collections::BTreeSet<&str> =
                    BUILT_IN.iter().map(|(name, _)| *name).chain(self.0.keys().map(String::as_str)).collect();
                problems.add(&preset.place, format!("no preset `{name}`{}", suggest(&name, known)));
            }
        }
    }
}
