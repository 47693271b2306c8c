//! Presets: the built-in ones for platforms, the users' own laid over those, and the built-in ones for chat services.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    node::{self, Node},
    problem::Problems,
};
use crate::model::{setting::Marked, text::suggest};

/// Tables that are merged key by key, so that a job can add a header to a preset's probe.
const MERGED: &[&str] = &["probe", "headers"];

macro_rules! built_in {
    ($folder:literal: $($name:literal),*) => {
        [$(($name, include_str!(concat!("../../config/", $folder, "/", $name, ".toml")))),*]
    };
}

/// The name and the TOML of each built-in preset.
const BUILT_IN: [(&str, &str); 10] = built_in!(
    "presets": "bluesky",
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

/// The name and the TOML of each preset for a webhook.
const FOR_WEBHOOKS: [(&str, &str); 5] = built_in!("sinks": "dingtalk", "ntfy", "slack", "telegram", "wecom");

/// Gives an expanded sink the keys of the preset that it names, if it is a webhook that names one.
pub fn apply_to_sink(sink: &mut Node, problems: &mut Problems) {
    let lowercase = |node: &Node| Some(Marked::plain(node.text()?).trim().to_lowercase());
    let is_webhook = sink.get("kind").and_then(lowercase).is_some_and(|kind| kind == "webhook");
    let Some(preset) = sink.get("preset").filter(|preset| is_webhook && !preset.has_failed()) else { return };
    let Some(name) = lowercase(preset) else { return };

    if let Some((_, text)) = FOR_WEBHOOKS.iter().find(|(known, _)| *known == name) {
        let keys = node::parse(format!("(built-in preset {name})").into(), text, problems);
        sink.fill_from(&keys, MERGED);
    } else {
        let known = FOR_WEBHOOKS.map(|(name, _)| name);
        problems.add(&preset.place, format!("no preset `{name}`{}", suggest(&name, known)));
    }
}

/// The users' presets, and the built-in ones that a job has named, by their lowercase names. They are not expanded.
#[derive(Default)]
pub struct Presets(BTreeMap<String, Node>);

impl Presets {
    /// Parses the built-in preset of this name.
    pub fn built_in(name: &str, problems: &mut Problems) -> Option<Node> {
        let (_, text) = BUILT_IN.iter().find(|(known, _)| *known == name)?;
        let mut root = node::parse(format!("(built-in preset {name})").into(), text, problems);
        root.take("presets")?.take(name)
    }

    /// Adds a user's preset, laid over the built-in one of the same name. Returns it as jobs will see it.
    pub fn define(&mut self, name: &str, mut preset: Node, problems: &mut Problems) -> Node {
        let name = name.to_lowercase();
        if let Some(base) = Presets::built_in(&name, problems) {
            preset.fill_from(&base, MERGED);
        }
        self.0.insert(name, preset.clone());
        preset
    }

    /// Returns every preset that has `urls`, with its name. The users' own come first, so that they win.
    pub fn with_urls(&self, problems: &mut Problems) -> Vec<(String, Node)> {
        let mut all: Vec<_> = self.0.clone().into_iter().collect();
        for name in built_in_names().filter(|name| !self.0.contains_key(*name)) {
            if let Some(preset) = Presets::built_in(name, problems) {
                all.push((name.to_owned(), preset));
            }
        }

        all.retain(|(_, preset)| preset.get("urls").is_some());
        all.sort_by_key(|(name, _)| built_in_names().any(|built_in| built_in == name));
        all
    }

    /// Gives a job the keys of the preset that it names. `preset_name` is the expanded value of its `preset` key.
    pub fn apply(&mut self, preset_name: &Node, job: &mut Node, problems: &mut Problems) {
        if preset_name.has_failed() {
            return;
        }
        let Some(name) = preset_name.text() else { return };
        let name = Marked::plain(name).to_lowercase();

        if !self.0.contains_key(&name)
            && let Some(built_in) = Presets::built_in(&name, problems)
        {
            self.0.insert(name.clone(), built_in);
        }

        if let Some(preset) = self.0.get(&name) {
            let mut rules = preset.clone();
            rules.take("urls");
            job.fill_from(&rules, MERGED);
        } else if name != "none" {
            let mut known: BTreeSet<&str> = built_in_names().collect();
            known.extend(self.0.keys().map(String::as_str));
            problems.add(&preset_name.place, format!("no preset `{name}`{}", suggest(&name, known)));
        }
    }
}

fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.into_iter().map(|(name, _)| name)
}
