//! Values that take the place of missing secrets, so that a configuration can be checked where it has none.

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
/// This is "stand-in" in the form that Standard Webhooks asks for, which every other way of signing takes too.
const SIGNING_SECRET: &str = "whsec_c3RhbmQtaW4tc3RhbmQtaW4tc3RhbmQtaW4=";

/// Returns a value that has the form that the setting takes. `before` is the text in front of the `${…}`, and `name` is
/// what stands between its braces.
pub(super) fn stand_in(setting: Setting<'_>, before: &str, name: &str) -> String {
    let follows_host = before.ends_with(':') && (setting.key == "listen" || is_before_port(before, name));
    if follows_host || setting.key == "port" {
        return PORT.to_owned();
    }

    let value = match setting.key {
        _ if !before.is_empty() => None,
        "url" if setting.kind == "sql" => Some(DATABASE_URL),
        "secret" => Some(SIGNING_SECRET),
        "store" => Some(DATABASE_URL),
        "url" | "heartbeat_url" | "public_url" | "base_url" => Some(WEB_URL),
        "from" | "to" | "email" => Some(MAIL_ADDRESS),
        _ => None,
    };
    // The name keeps two stand-ins apart, as two tokens must be. It is in a form that is also a host's name.
    let name: String = name.chars().filter(char::is_ascii_alphanumeric).collect();
    value.map_or_else(|| format!("stand-in-for-{}", name.to_lowercase()), str::to_owned)
}

/// Tells the port of a URL from its password, which also follows a colon.
fn is_before_port(before: &str, name: &str) -> bool {
    before.contains("://") && (before.contains('@') || name.to_lowercase().contains("port"))
}
