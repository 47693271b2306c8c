//! Finds the servers that a job's own URLs spell out. Those need no entry in `allow_private`.

use super::node::{Data, Node};
use crate::{
    model::setting::Marked,
    transport::{
        address::parse_web_url,
        reach::{PrivateHosts, authority},
    },
};

/// Returns `allowed` with the servers in every `url` of a job or a task: its source's, its probes', and the one in
/// `fields`.
pub fn add_to(allowed: &PrivateHosts, table: &Node) -> PrivateHosts {
    let mut hosts = allowed.clone();
    let mut waiting = vec![("", table)];
    while let Some((key, node)) = waiting.pop() {
        match &node.data {
            Data::Text(text) if key == "url" => hosts.written.extend(servers_in(&Marked::plain(text))),
            Data::List(items) => waiting.extend(items.iter().map(|item| (key, item))),
            // An `inline` source's items are trusted as a whole, and may be thousands.
            Data::Table(_) if key == "items" => {}
            Data::Table(table) => waiting.extend(table.entries.iter().map(|(key, value)| (key.as_str(), value))),
            Data::Text(_) | Data::Integer(_) | Data::Float(_) | Data::Flag(_) => {}
        }
    }
    hosts
}

/// Finds the servers in a URL, a template or an expression.
fn servers_in(text: &str) -> Vec<String> {
    let mut servers = Vec::new();
    for scheme in ["http://", "https://"] {
        servers.extend(text.split(scheme).skip(1).filter_map(leading_server));
    }
    servers
}

/// Returns the host and port at the start of the text that follows a scheme.
fn leading_server(after_scheme: &str) -> Option<String> {
    let written = after_scheme.split(['/', '?', '#', '{', '\'', '"', ' ']).next()?;
    let url = parse_web_url(&format!("http://{written}")).ok()?;
    // A colon at the end means that a template fills in the port, so any port is allowed.
    let any_port = if written.ends_with(':') { ":" } else { "" };
    Some(format!("{}{any_port}", authority(&url)))
}
