//! Finds the secrets in a part of the configuration, by the keys under which they stand.

use super::node::{Data, Node};
use crate::{
    model::{Secrets, setting::Marked},
    transport::address::{names_a_credential, parse_web_url},
};

const SECRET_KEYS: [&str; 6] = ["password", "secret", "token", "admin_token", "read_token", "report_token"];

/// The keys under which a value stands.
#[derive(Clone, Copy, Default)]
struct KeyPath<'a> {
    /// The key of the table that holds the value.
    parent: &'a str,
    key: &'a str,
}

/// Returns the secrets in a table and in everything below it.
pub fn found_in(table: &Node) -> Secrets {
    let mut secrets = Secrets::default();
    collect(table, &mut secrets);
    secrets
}

/// Adds the secrets in a table and in everything below it.
// Not recursive: rustc 1.95 miscompiles a function that passes its own `key` on as `parent`.
pub fn collect(table: &Node, secrets: &mut Secrets) {
    let mut waiting = vec![(table, KeyPath::default())];
    while let Some((node, path)) = waiting.pop() {
        match &node.data {
            Data::Text(text) => collect_from_text(text, path, secrets),
            Data::List(items) => waiting.extend(items.iter().map(|item| (item, path))),
            Data::Table(table) => {
                for (key, value) in &table.entries {
                    waiting.push((value, KeyPath { parent: path.key, key }));
                }
            }
            Data::Integer(_) | Data::Float(_) | Data::Flag(_) => {}
        }
    }
}

/// Adds a URL that is a secret as a whole, however it was written, as a sink's is.
pub fn collect_url(node: Option<&Node>, secrets: &mut Secrets) {
    if let Some(url) = node.and_then(Node::text) {
        secrets.add_url(&Marked::plain(url));
    }
}

fn collect_from_text(marked: &str, KeyPath { parent, key }: KeyPath<'_>, secrets: &mut Secrets) {
    let text = Marked::plain(marked);
    let is_url = text.contains("://") || key == "url";
    let is_header_or_variable = matches!(parent, "headers" | "env");

    if is_url {
        secrets.add_url_password(&text);
    }

    if SECRET_KEYS.contains(&key) || (is_header_or_variable && names_a_credential(key)) {
        secrets.add(&text);
        // In "Bearer abc", the last word is a secret on its own.
        secrets.add_possible(text.rsplit(' ').next().unwrap_or_default());
    }

    if parent == "headers" && !key.eq_ignore_ascii_case("host") {
        for word in text.split(' ').filter(|word| looks_like_a_token(word)) {
            secrets.add(word);
        }
    }

    let is_private_url = is_url && key != "public_url" && key != "runbook";
    if is_private_url || is_header_or_variable || matches!(key, "argv" | "body") {
        collect_expanded_values(marked, secrets);
    }
}

/// Adds the values that `${…}` put into a text.
fn collect_expanded_values(marked: &str, secrets: &mut Secrets) {
    for value in Marked::pieces(marked).filter_map(|piece| piece.supplied()) {
        if parse_web_url(value).is_ok() {
            secrets.add_url(value);
        } else {
            secrets.add_possible(value);
        }
    }
}

/// Tells a token from a media type, a version or a browser's name, which must stay readable in alerts.
fn looks_like_a_token(word: &str) -> bool {
    word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit()) && !word.contains(['/', ';', ','])
}
