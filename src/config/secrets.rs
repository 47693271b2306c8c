//! Finds the secrets in a part of the configuration, by the keys under which they stand.

use super::node::{Data, Node};
use crate::{
    model::{Secrets, setting::Marked},
    transport::address::{names_a_credential, parse_web_url},
};

// Not recursive: rustc 1.95 miscompiles a function that passes its own `key` on as `parent`.
pub fn collect(root: &Node, secrets: &mut Secrets) {
    let mut waiting = vec![(root, "", "")];
    while let Some((node, parent, key)) = waiting.pop() {
        match &node.data {
            Data::Text(text) => note(text, parent, key, secrets),
            Data::List(items) => waiting.extend(items.iter().map(|item| (item, parent, key))),
            Data::Table(table) => waiting.extend(table.entries.iter().map(|(inner, value)| (value, key, &**inner))),
            _ => {}
        }
    }
}

/// Not a media type, a version or a browser's name, which must stay readable in alerts.
fn looks_like_a_token(word: &str) -> bool {
    word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit()) && !word.contains(['/', ';', ','])
}

fn note(text: &str, parent: &str, key: &str, secrets: &mut Secrets) {
    let plain = Marked::plain(text);
    let is_url = plain.contains("://") || key == "url";
    if is_url {
        secrets.add_url_password(&plain);
    }
    if matches!(key, "password" | "secret" | "token" | "admin_token" | "read_token" | "report_token")
        || (matches!(parent, "headers" | "env") && names_a_credential(key))
    {
        secrets.add(&plain);
        // What follows "Bearer".
        secrets.add_possible(plain.rsplit(' ').next().unwrap_or_default());
    }
    if parent == "headers" && !key.eq_ignore_ascii_case("host") {
        plain.split(' ').filter(|word| looks_like_a_token(word)).for_each(|word| secrets.add(word));
    }
    let may_be_secret = (is_url && key != "public_url" && key != "runbook")
        || matches!(parent, "headers" | "env")
        || matches!(key, "argv" | "body");
    for value in Marked::pieces(text).filter_map(|piece| piece.supplied()).filter(|_| may_be_secret) {
        if parse_web_url(value).is_ok() { secrets.add_url(value) } else { secrets.add_possible(value) }
    }
}

/// A sink's URL is a secret as a whole, however it was written.
pub fn collect_url(node: Option<&Node>, secrets: &mut Secrets) {
    if let Some(url) = node.and_then(Node::text) {
        secrets.add_url(&Marked::plain(url));
    }
}
