//! Finds the secrets in a part of the configuration, by the keys under which they stand.

use super::node::{Data, Node};
use crate::{
    model::{Secrets, setting::Marked},
    transport::address::{names_a_credential, parse_web_url},
};

pub fn collect(node: &Node, secrets: &mut Secrets) {
    walk(node, "", "", secrets);
}

fn walk(node: &Node, parent: &str, key: &str, secrets: &mut Secrets) {
    let text = match &node.data {
        Data::Text(text) => text,
        Data::List(items) => return items.iter().for_each(|item| walk(item, parent, key, secrets)),
        Data::Table(table) => return table.entries.iter().for_each(|(inner, value)| walk(value, key, inner, secrets)),
        _ => return,
    };
    let plain = Marked::plain(text);
    let is_url = plain.contains("://") || key == "url";
    if is_url {
        secrets.add_url_password(&plain);
    }
    if matches!(key, "password" | "secret" | "token" | "admin_token" | "report_token")
        || (matches!(parent, "headers" | "env") && names_a_credential(key))
    {
        secrets.add(&plain);
        // What follows "Bearer".
        secrets.add_possible(plain.rsplit(' ').next().unwrap_or_default());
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
