//! Digests of the tables that decide what is alerted and to whom. Instances compare them through the store.
//!
//! A table is digested as it is written, before `${…}` is expanded, so each machine may have its own values. The
//! secrets that are written out in it are left out, because a digest lets a reader of the store test a guess.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{
    node::{Data, Node},
    secrets,
};
use crate::{
    model::{MASK, Secrets, Zone},
    transport::address::{names_a_credential, parse_web_url},
};

/// These keys of a table change neither a verdict nor who hears of it.
const IGNORED_KEYS: [&str; 5] = ["node", "description", "runbook", "enabled", "ca_file"];
/// A token of this length, with a digit in it, was made by a service and cannot be guessed.
const UNGUESSABLE_LEN: usize = 20;
/// A part of a path that is shorter than this, such as "v2", is no token.
const SHORTEST_TOKEN: usize = 8;
const SINK_PREFIX: &str = "sinks.";

/// The digest of each table, by the table's name in TOML, such as `jobs.backups`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Digests(BTreeMap<String, String>);

impl Digests {
    /// Starts with the main file's `[calendar]` and `[review]`, which have not been expanded yet.
    pub(super) fn of_settings(calendar: Option<&Node>, review: Option<&Node>) -> Digests {
        let mut digests = Digests::default();
        for (name, table) in [("calendar", calendar), ("review", review)] {
            match table {
                Some(table) => digests.add(name.into(), table),
                // A table that is not written has its defaults, which may differ from another instance's values.
                None => digests.add_text(name.into(), "{}"),
            }
        }
        digests
    }

    /// Adds the time zone, which decides when things are due even where it is only the host's.
    pub(super) fn in_zone(mut self, zone: Zone) -> Digests {
        // Hosts differ in their name for UTC.
        self.add_text("timezone".into(), zone.name().trim_start_matches("Etc/"));
        self
    }

    /// Adds a table that has not been expanded yet.
    pub(super) fn add(&mut self, name: String, node: &Node) {
        let is_disabled = node.get("enabled").is_some_and(|enabled| matches!(enabled.data, Data::Flag(false)));
        if is_disabled {
            return;
        }

        let mut own_secrets = Secrets::default();
        secrets::collect(node, &mut own_secrets);
        let mut content = without_secrets(node, &own_secrets);
        if let Value::Object(table) = &mut content {
            table.retain(|key, _| !IGNORED_KEYS.contains(&key.as_str()));
            if let Some(url) = node.get("url").and_then(Node::text).filter(|_| name.starts_with(SINK_PREFIX)) {
                table.insert("url".into(), destination_of(url).into());
            }
        }
        content.sort_all_objects();
        self.add_text(name, &content.to_string());
    }

    fn add_text(&mut self, name: String, text: &str) {
        self.0.insert(name, digest_of(text));
    }

    /// Returns one digest of all the tables.
    pub fn whole(&self) -> String {
        let listed: String = self.0.iter().map(|(name, digest)| format!("{name} {digest}\n")).collect();
        digest_of(&listed)
    }

    /// Lists the tables that `other` has with another content, and the sinks that it lacks.
    /// A job that it lacks is no difference: the instances that have the job run it.
    pub fn differing_in<'a>(&'a self, other: &'a Digests) -> impl Iterator<Item = &'a str> {
        let differing = self.0.iter().filter(|(name, digest)| match other.0.get(*name) {
            Some(other_digest) => other_digest != *digest,
            None => name.starts_with(SINK_PREFIX),
        });
        differing.map(|(name, _)| name.as_str())
    }
}

fn digest_of(text: &str) -> String {
    Sha256::digest(text).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

fn without_secrets(node: &Node, secrets: &Secrets) -> Value {
    match &node.data {
        Data::Text(text) => secrets.redact(text).into(),
        Data::Integer(number) => (*number).into(),
        Data::Float(number) => (*number).into(),
        Data::Flag(flag) => (*flag).into(),
        // A list of one may be written as its item.
        Data::List(items) if items.len() == 1 => without_secrets(&items[0], secrets),
        Data::List(items) => items.iter().map(|item| without_secrets(item, secrets)).collect(),
        Data::Table(table) => {
            let mut entries = Map::new();
            for (key, value) in &table.entries {
                // The redactor lets a very short password through, which is the easiest kind to guess.
                let is_credential = value.table().is_none() && names_a_credential(key);
                entries.insert(key.clone(), if is_credential { MASK.into() } else { without_secrets(value, secrets) });
            }
            entries.into()
        }
    }
}

/// Returns the parts of a sink's URL that tell one receiver from another, without any token that could be guessed.
fn destination_of(url: &str) -> Vec<String> {
    let Ok(url) = parse_web_url(url) else { return variables_in(url) };
    let is_unguessable = |part: &str| part.len() >= UNGUESSABLE_LEN && part.contains(|c: char| c.is_ascii_digit());

    let mut parts = vec![url.origin().ascii_serialization()];
    for segment in url.path_segments().into_iter().flatten() {
        if segment.len() < SHORTEST_TOKEN || is_unguessable(segment) {
            parts.push(segment.to_owned());
        }
    }
    for (_, value) in url.query_pairs() {
        if is_unguessable(&value) {
            parts.push(value.into_owned());
        }
    }
    parts
}

/// Lists what each `${…}` of a text refers to, without its default.
fn variables_in(text: &str) -> Vec<String> {
    let mut variables = Vec::new();
    for after_opening in text.split("${").skip(1) {
        let inside = after_opening.split_once('}').map_or(after_opening, |(inside, _)| inside);
        variables.push(inside.split_once(":-").map_or(inside, |(name, _)| name).to_owned());
    }
    variables
}
