//! Presets: the built-in ones for platforms and schedulers, the users' own laid over those, and the built-in ones for
//! chat services.
//!
//! A platform's preset holds keys of a `content` job. A scheduler's holds a table for each kind of job that it serves.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    node::{self, Node},
    problem::Problems,
};
use crate::{
    audits::{Preset, PresetKeys},
    model::{
        setting::{Both, Marked},
        text::suggest,
    },
};

/// Tables that are merged key by key, so that a job can add a header to a preset's probe.
const MERGED: &[&str] = &["probe", "headers", "source", "env", "fields", "staleness", "stuck"];
/// The kinds of job that have a table of their own in a preset.
const KIND_TABLES: [&str; 2] = ["staleness", "stuck"];

/// What `[presets.NAME]` may hold.
pub type PresetTable = Both<Preset, Both<PresetKeys, SchedulerKeys>>;

/// The keys of a scheduler's preset.
#[derive(Deserialize, JsonSchema)]
#[allow(dead_code, reason = "the tables are read as parts of the jobs that use them; this declares the keys")]
pub struct SchedulerKeys {
    /// The keys that a `staleness` job gets.
    staleness: Option<BTreeMap<String, serde_json::Value>>,
    /// The keys that a `stuck` job gets.
    stuck: Option<BTreeMap<String, serde_json::Value>>,
    /// The keys that a job must give itself, such as "source.url" or "interval or cron".
    needs: Option<Vec<String>>,
}

macro_rules! built_in {
    ($folder:literal: $($name:literal),*) => {
        [$(($name, include_str!(concat!("../../config/", $folder, "/", $name, ".toml")))),*]
    };
}

/// The name and the TOML of each built-in preset.
const BUILT_IN: [(&str, &str); 17] = built_in!(
    "presets": "airflow",
    "bluesky",
    "borg",
    "celery",
    "github",
    "hackernews",
    "kubernetes",
    "mastodon",
    "pg_cron",
    "prometheus",
    "restic",
    "wechat",
    "weibo",
    "wordpress",
    "xiaohongshu",
    "youtube",
    "zhihu"
);

/// The name and the TOML of each preset for a webhook.
const FOR_WEBHOOKS: [(&str, &str); 5] = built_in!("sinks": "dingtalk", "ntfy", "slack", "telegram", "wecom");

/// A built-in preset, as `roundsman presets` shows it.
pub struct BuiltInPreset {
    pub name: &'static str,
    /// The kinds of job or of sink that can name it.
    pub kinds: Vec<&'static str>,
    /// The first sentence of its opening comment.
    pub about: &'static str,
    pub toml: &'static str,
}

/// Lists the built-in presets of jobs, and then those of sinks.
pub fn built_in_presets() -> Vec<BuiltInPreset> {
    let describe = |name, toml: &'static str, kinds| {
        let first_line = toml.lines().next().unwrap_or_default().trim_start_matches(['#', ' ']);
        let about = first_line.split(". ").next().unwrap_or_default().trim_end_matches('.');
        BuiltInPreset { name, kinds, about, toml }
    };

    let mut presets = Vec::new();
    for (name, toml) in BUILT_IN {
        if let Some(preset) = Presets::built_in(name, &mut Problems::default()) {
            presets.push(describe(name, toml, kinds_served_by(&preset)));
        }
    }
    presets.sort_by_key(|preset| preset.kinds.contains(&"content"));
    presets.extend(FOR_WEBHOOKS.map(|(name, toml)| describe(name, toml, vec!["webhook"])));
    presets
}

/// Returns the kinds of job that a preset has keys for.
fn kinds_served_by(preset: &Node) -> Vec<&'static str> {
    let mut kinds: Vec<&str> = KIND_TABLES.into_iter().filter(|kind| preset.get(kind).is_some()).collect();
    let is_scheduler_key = |key: &str| key == "needs" || KIND_TABLES.contains(&key);
    if kinds.is_empty() || preset.entries().iter().any(|(key, _)| !is_scheduler_key(key)) {
        kinds.push("content");
    }
    kinds
}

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

    /// Gives a job the keys of the preset that it names. `preset_name` and `kind` are the expanded values of those keys.
    pub fn apply(&mut self, preset_name: &Node, kind: &str, job: &mut Node, problems: &mut Problems) {
        if preset_name.has_failed() {
            return;
        }
        let Some(name) = preset_name.text() else { return };
        let name = Marked::plain(name).trim().to_lowercase();

        if !self.0.contains_key(&name)
            && let Some(built_in) = Presets::built_in(&name, problems)
        {
            self.0.insert(name.clone(), built_in);
        }

        if let Some(preset) = self.0.get(&name) {
            if let Err(problem) = fill_job(job, kind, &name, preset) {
                problems.add(&preset_name.place, problem);
                mark_source_as_failed(job, preset_name);
            }
        } else if name != "none" {
            let mut known: BTreeSet<&str> = built_in_names().collect();
            known.extend(self.0.keys().map(String::as_str));
            problems.add(&preset_name.place, format!("no preset `{name}`{}", suggest(&name, known)));
            mark_source_as_failed(job, preset_name);
        }
    }
}

/// Gives a job of this kind the keys of the preset `name`.
fn fill_job(job: &mut Node, kind: &str, name: &str, preset: &Node) -> Result<(), String> {
    let kinds = kinds_served_by(preset);
    if !kinds.contains(&kind) {
        return Err(format!("the preset `{name}` is for {} jobs", kinds.join(" and ")));
    }

    if let Some(keys_for_kind) = preset.get(kind) {
        job.fill_from(keys_for_kind, MERGED);
    } else {
        // A platform's preset has the keys of a content job at its top level.
        let mut rules = preset.clone();
        for key in ["urls", "needs"].iter().chain(&KIND_TABLES) {
            rules.take(key);
        }
        job.fill_from(&rules, MERGED);
    }

    let has_key = |dotted: &str| dotted.split('.').try_fold(&*job, |table, key| table.get(key)).is_some();
    let needs = preset.get("needs").map_or(&[][..], Node::items).iter().filter_map(Node::text);
    let missing: Vec<&str> = needs.filter(|choices| !choices.split(" or ").any(has_key)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let keys = format!("`{}`", missing.join("`, `")).replace(" or ", "` or `");
    Err(format!("the preset `{name}` needs {keys}"))
}

/// Keeps a job whose preset is at fault from also being blamed for the source that the preset would have completed.
fn mark_source_as_failed(job: &mut Node, placeholder: &Node) {
    if job.get("source").is_none() {
        job.insert("source", placeholder.clone());
    }
    if let Some(source) = job.get("source") {
        source.failed.set(true);
    }
}

fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.into_iter().map(|(name, _)| name)
}
