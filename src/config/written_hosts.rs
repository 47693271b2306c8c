//! Finds the servers that a job's own URLs spell out. Those need no entry in `allow_private`.

use super::node::{Data, Node};
use crate::{
    model::setting::Marked,
    transport::{
        address::parse_web_url,
        reach::{PrivateHosts, authority},
    },
};

/// `allowed`, and the servers in every `url` of a job or a task: its source's, its probes', and the one in `fields`.
pub fn add_to(allowed: &PrivateHosts, table: &Node) -> PrivateHosts {
    let mut hosts = allowed.clone();
    let mut waiting = vec![("", table)];
    while let Some((key, node)) = waiting.pop() {
        match &node.data {
            Data::Text(text) if key == "url" => hosts.written.extend(servers_in(&Marked::plain(text))),
            Data::List(items) => waiting.extend(items.iter().map(|item| (key, item))),
            // An `inline` source's items are trusted as a whole, and may be thousands.
            Data::Table(table) if key != "items" => {
                waiting.extend(table.entries.iter().map(|(key, value)| (key.as_str(), value)))
            }
            _ => {}
        }
    }
    hosts
}

/// The text is a URL, a template or an expression.
fn servers_in(text: &str) -> Vec<String> {
    let server = |rest: &str| {
        let written = rest.split(['/', '?', '#', '{', '\'', '"', ' ']).next()?;
        let url = parse_web_url(&format!("http://{written}")).ok()?;
        let any_port = if written.ends_with(':') { ":" } else { "" };
        Some(format!("{}{any_port}", authority(&url)))
    };
    ["http://", "https://"].into_iter().flat_map(|scheme| text.split(scheme).skip(1)).filter_map(server).collect()
}
