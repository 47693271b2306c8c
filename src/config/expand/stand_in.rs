//! Values that take the place of missing secrets, so that a configuration can be checked where it has none.

use md5::{Digest, Md5};
use uuid::Uuid;

/// Where a value is written: its key, and the `kind` of the table that has the key.
#[derive(Clone, Copy, Default)]
pub(super) struct Setting<'a> {
    pub key: &'a str,
    pub kind: &'a str,
}

/// The top-level domain is reserved, so that a stand-in never names a real server.
const WEB_URL: &str = "https://stand-in.invalid";
const DATABASE_URL: &str = "postgres://stand-in.invalid/stand-in";
const MAIL_ADDRESS: &str = "stand-in@stand-in.invalid";
const PORT: &str = "1";
const LOOPBACK: &str = "127.0.0.1";
const LOOPBACK_WITH_PORT: &str = "127.0.0.1:1";
/// This is "stand-in" in the form that Standard Webhooks asks for, which every other way of signing takes too.
const SIGNING_SECRET: &str = "whsec_c3RhbmQtaW4tc3RhbmQtaW4tc3RhbmQtaW4=";

/// Returns a value that has the form that the setting takes. `name` is what stands between the braces of the `${…}`, and
/// `before` and `after` are the text around it.
pub(super) fn stand_in(setting: Setting<'_>, before: &str, name: &str, after: &str) -> String {
    // A password follows a colon too, but has the host still to come.
    let follows_host =
        before.ends_with(':') && (setting.key == "listen" || (before.contains("://") && !after.contains('@')));
    if follows_host || setting.key == "port" {
        return PORT.to_owned();
    }

    let is_whole = before.is_empty() && after.is_empty();
    let value = match setting.key {
        "from" | "to" | "email" if is_whole || before.ends_with('<') => Some(MAIL_ADDRESS),
        // Each name has its own, because two tasks may not share one.
        "uuid" if is_whole => return Uuid::from_bytes(Md5::digest(name).into()).to_string(),
        _ if !before.is_empty() => None,
        "listen" => Some(if is_whole { LOOPBACK_WITH_PORT } else { LOOPBACK }),
        "url" if setting.kind == "sql" => Some(DATABASE_URL),
        "secret" => Some(SIGNING_SECRET),
        "store" => Some(DATABASE_URL),
        "url" | "heartbeat_url" | "public_url" | "base_url" => Some(WEB_URL),
        _ => None,
    };
    // The name keeps two stand-ins apart, as two tokens must be. It is in a form that is also a host's name.
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
    value.map_or_else(|| format!("stand-in-for-{}", name.to_lowercase()), str::to_owned)
}
