//! Finds the secrets in a part of the configuration: by where a value stands, what it is called, and how it looks.

use std::net::{IpAddr, SocketAddr};

use url::Url;

use super::{
    expand::{Expander, UrlPart, url_parts},
    node::{Data, Node, Supplied},
    problem::Problems,
};
use crate::{
    model::{Certainty, Secrets, credentials::names_a_secret, setting::Marked, text::is_name},
    transport::address::names_a_credential,
};

const SECRET_KEYS: [&str; 6] = ["password", "secret", "token", "admin_token", "read_token", "report_token"];
/// The values under these keys are there to be shown. One is a secret only if its variable's name says so.
const SHOWN_KEYS: [&str; 9] = ["id", "name", "title", "labels", "description", "runbook", "public_url", "path", "node"];
/// A variable whose name ends with one of these says where something is.
const PLACE_WORDS: [&str; 14] = [
    "env", "stage", "region", "zone", "host", "server", "site", "domain", "dir", "name", "user", "db", "cluster",
    "bucket",
];
/// A value shorter than this is a port or a word as often as a secret.
const DISTINCTIVE_LEN: usize = 8;
/// One lower-case word that is shorter than this is taken for a word, such as "production".
const LONGEST_WORD: usize = 12;

/// The keys under which a value stands.
#[derive(Clone, Default)]
struct KeyPath<'a> {
    /// The key of the table that holds the value.
    parent: &'a str,
    key: &'a str,
    /// All the keys, as in `sinks.hook.secret`. This names a secret that is written out in the file.
    whole: String,
}

/// Adds the secrets in a table and in everything below it.
// Not recursive: rustc 1.95 miscompiles a function that passes its own `key` on as `parent`.
pub fn collect(table: &Node, secrets: &mut Secrets) {
    let mut waiting = vec![(table, KeyPath { whole: table.title.clone(), ..KeyPath::default() })];
    while let Some((node, path)) = waiting.pop() {
        match &node.data {
            Data::Text(text) => collect_from_text(text, &node.supplied, &path, secrets),
            Data::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    waiting.push((item, KeyPath { whole: format!("{}.{index}", path.whole), ..path }));
                }
            }
            Data::Table(table) => {
                for (key, value) in &table.entries {
                    waiting.push((value, KeyPath { parent: path.key, key, whole: format!("{}.{key}", path.whole) }));
                }
            }
            Data::Integer(_) | Data::Float(_) | Data::Flag(_) => {}
        }
    }
}

/// Adds the secrets that can be had of a table which the command does not read. Audited text may still hold them.
pub fn collect_unread(table: &mut Node, expander: &mut Expander<'_>, secrets: &mut Secrets) {
    expander.expand(table, &mut Problems::default());
    collect(table, secrets);
}

/// Adds a URL that is a secret as a whole, however it was written, as a sink's is.
pub fn collect_url(node: Option<&Node>, secrets: &mut Secrets) {
    let Some(node) = node else { return };
    let Some(text) = node.text().map(Marked::plain) else { return };
    let Ok(url) = Url::parse(&text) else { return };

    let name = format!("{} url", node.supplied.first().map_or(&node.title, |supplied| &supplied.name));
    secrets.add(&name, &text, Certainty::Certain);
    secrets.add(&format!("{name} parsed"), url.as_str(), Certainty::Certain);
    collect_url_tokens(&name, &url, secrets);
}

fn collect_from_text(marked: &str, supplied: &[Supplied], path: &KeyPath<'_>, secrets: &mut Secrets) {
    // These come first, so that a value is known by its variable, which stays the same when the file is rearranged.
    if !supplied.is_empty() {
        for (supplied, url_part) in supplied.iter().zip(url_parts(marked)) {
            collect_supplied(supplied, url_part, path, secrets);
        }
    }

    let text = Marked::plain(marked);
    if text.contains("://")
        && let Ok(url) = Url::parse(&text)
    {
        collect_url_login(&path.whole, &url, secrets);
    }

    if path.holds_a_credential() {
        collect_credential(&path.whole, &text, secrets);
    } else if path.is_header() {
        for (number, word) in text.split(' ').enumerate().filter(|(_, word)| looks_like_a_token(word)) {
            secrets.add(&format!("{} word {number}", path.whole), word, Certainty::Possible);
        }
    } else if path.key != "key" && looks_like_a_token(&text) && names_a_secret(path.key) {
        secrets.add(&path.whole, &text, Certainty::Possible);
    }
}

impl KeyPath<'_> {
    fn holds_a_credential(&self) -> bool {
        SECRET_KEYS.contains(&self.key) || (matches!(self.parent, "headers" | "env") && names_a_credential(self.key))
    }

    fn is_header(&self) -> bool {
        self.parent == "headers" && !self.key.eq_ignore_ascii_case("host")
    }

    /// Whether the value is handed to another program, which may take a secret under any name.
    fn is_sent(&self) -> bool {
        self.parent == "env" || matches!(self.key, "url" | "argv" | "body") || self.whole.contains(".arguments.")
    }

    fn is_shown(&self) -> bool {
        SHOWN_KEYS.contains(&self.key) || self.parent == "labels"
    }
}

/// Adds a value that `${…}` put into a text, unless it is a folder, a host or a word. Hiding those would spoil ids
/// and links.
fn collect_supplied(supplied: &Supplied, url_part: Option<UrlPart>, path: &KeyPath<'_>, secrets: &mut Secrets) {
    let name = &supplied.name;
    let value = supplied.value.trim();
    // The value of `${file:PATH}` is called by the file's name.
    let called = name.rsplit('/').next().unwrap_or(name);

    if url_part == Some(UrlPart::Login)
        && let Some((_, password)) = value.split_once(':')
    {
        return secrets.add(&format!("{name} password"), password, Certainty::Certain);
    }
    if url_part == Some(UrlPart::Password) && is_stock_password(value) {
        return;
    }
    if url_part == Some(UrlPart::Password) || path.holds_a_credential() {
        return collect_credential(name, value, secrets);
    }
    if value.contains("://")
        && let Ok(url) = Url::parse(value)
    {
        if !path.is_shown() {
            collect_supplied_url(name, value, &url, secrets);
        }
        return;
    }

    let is_called_secret = names_a_secret(called) || (path.key != "key" && names_a_secret(path.key));
    if is_called_secret && !is_folder(value) {
        return collect_credential(name, value, secrets);
    }

    let says_place = PLACE_WORDS.iter().any(|word| called.to_ascii_lowercase().ends_with(word));
    let is_word = is_name(value) && (says_place || value.len() < DISTINCTIVE_LEN || is_one_word(value));
    if is_word || path.is_shown() || url_part == Some(UrlPart::Host) || is_folder(value) || is_host(value) {
        return;
    }
    if path.is_header() || matches!(url_part, Some(UrlPart::Query | UrlPart::LoginParameter)) {
        secrets.add(name, value, Certainty::Certain);
    } else if path.is_sent() || url_part.is_some() || name.starts_with("file:") || !is_name(value) {
        secrets.add(name, value, Certainty::Possible);
    }
}

/// Adds a password or a token. In "Bearer abc", that is the last word.
fn collect_credential(name: &str, text: &str, secrets: &mut Secrets) {
    let is_scheme = |word: &str| ["bearer", "basic", "token", "bot"].contains(&word.to_ascii_lowercase().as_str());
    match text.split_once(' ') {
        Some((scheme, token)) if is_scheme(scheme) => secrets.add(name, token, Certainty::Certain),
        _ => secrets.add(name, text, Certainty::Certain),
    }
    // A token may follow another scheme, or be one of several cookies.
    for (number, word) in text.split([' ', ';', '=']).enumerate() {
        if word.len() >= DISTINCTIVE_LEN && !is_name(word) {
            secrets.add(&format!("{name} word {number}"), word, Certainty::Certain);
        }
    }
}

/// Adds what is secret in a URL that one `${…}` supplied. A bare address is not, because links start with it.
fn collect_supplied_url(name: &str, text: &str, url: &Url, secrets: &mut Secrets) {
    collect_url_login(name, url, secrets);
    if matches!(url.scheme(), "http" | "https") {
        collect_url_tokens(name, url, secrets);
        if url.query().is_some() {
            secrets.add(name, text, Certainty::Possible);
        }
    }
}

/// Adds a URL's password, wherever in the URL it stands, and a token that stands for its user.
fn collect_url_login(name: &str, url: &Url, secrets: &mut Secrets) {
    if let Some(password) =
        url.password().filter(|password| *password != url.username() && !is_stock_password(password))
    {
        secrets.add(&format!("{name} password"), password, Certainty::Certain);
    }
    if looks_like_a_token(url.username()) && !is_name(url.username()) {
        secrets.add(&format!("{name} user"), url.username(), Certainty::Possible);
    }
    for (parameter, value) in url.query_pairs() {
        let is_token = names_a_credential(&parameter) && value.len() >= DISTINCTIVE_LEN && !is_name(&value);
        if (is_token || parameter == "password") && !value.contains("{{") {
            secrets.add(&format!("{name} ?{parameter}"), &value, Certainty::Certain);
        }
    }
}

/// Adds each part of a URL's path and query that may be a token.
fn collect_url_tokens(name: &str, url: &Url, secrets: &mut Secrets) {
    let may_be_token = |part: &str| part.len() >= DISTINCTIVE_LEN && !is_one_word(part) && !is_host(part);
    for (number, segment) in url.path().split('/').enumerate().filter(|(_, segment)| may_be_token(segment)) {
        secrets.add(&format!("{name} /{number}"), segment, Certainty::Possible);
    }
    for (parameter, value) in url.query_pairs().filter(|(_, value)| may_be_token(value)) {
        secrets.add(&format!("{name} ?{parameter}"), &value, Certainty::Possible);
    }
}

/// Whether a password is one that databases come with. To mask such a word in every alert would only give it away.
fn is_stock_password(password: &str) -> bool {
    ["postgres", "mysql", "mariadb", "root", "password"].contains(&password)
}

fn is_one_word(text: &str) -> bool {
    text.len() < LONGEST_WORD && text.bytes().all(|byte| byte.is_ascii_lowercase())
}

/// Tells a path from a key in Base64 that happens to start with a slash.
fn is_folder(text: &str) -> bool {
    let Some((start, rest)) = text.split_once('/') else { return false };
    let top_folder = rest.split('/').next().unwrap_or(rest);
    matches!(start, "~" | "." | "..") || (start.is_empty() && top_folder.len() > 1 && is_name(top_folder))
}

/// Whether this is an IP address or a host's full name, with or without a port.
fn is_host(text: &str) -> bool {
    let host = text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(text, |(host, _)| host);
    let is_domain = host.rsplit_once('.').is_some_and(|(_, top_level)| top_level.len() > 1 && is_one_word(top_level))
        && host.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b".-".contains(&byte));
    is_domain || text.parse::<IpAddr>().is_ok() || text.parse::<SocketAddr>().is_ok()
}

/// Tells a token from a media type, a version or a browser's name, which must stay readable in alerts.
fn looks_like_a_token(word: &str) -> bool {
    word.len() >= 16 && word.contains(|c: char| c.is_ascii_digit()) && !word.contains(['/', ';', ',', ' '])
}
