//! Puts a user or a password from `${…}` into a URL as a value, so that none of its characters is read as syntax.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

use crate::model::{
    percent_encode,
    setting::{Marked, Piece, VALUE_END, VALUE_START},
};

/// A query parameter whose name ends with one of these is a part of the login.
const LOGIN_PARAMETERS: [&str; 7] = ["user", "username", "password", "passwd", "pwd", "token", "secret"];

/// The part of a URL that a supplied value is.
#[derive(Clone, Copy, PartialEq)]
pub enum UrlPart {
    User,
    Password,
    /// All of the login: a user, a token, or `user:password`.
    Login,
    Host,
    Path,
    LoginParameter,
    Query,
}

/// Returns, for each supplied value of a marked text, the part of a URL that it is, if it is in one.
pub fn url_parts(marked: &str) -> Vec<Option<UrlPart>> {
    // The outline is the text with `x` for each value, so that only what the user wrote is read as syntax.
    let mut outline = String::new();
    let mut places = Vec::new();
    for piece in Marked::pieces(marked) {
        match piece {
            Piece::Written(text) => outline.push_str(text),
            Piece::Supplied(value) => {
                let is_start_of_url = part_at(&outline, "").is_none() && value.contains("://");
                places.push(outline.len());
                outline.push_str(if is_start_of_url { outline_of_url(value) } else { "x" });
            }
        }
    }
    places.into_iter().map(|place| part_at(&outline[..place], &outline[place..])).collect()
}

/// Outlines a value that starts a URL, which the text after it may continue.
fn outline_of_url(value: &str) -> &'static str {
    let after_scheme = value.split_once("://").map_or("", |(_, rest)| rest);
    if after_scheme.contains('?') {
        "x://x/?"
    } else if after_scheme.contains('/') {
        "x://x/"
    } else {
        "x://x"
    }
}

/// Tells the part of a URL that lies between two texts.
fn part_at(before: &str, after: &str) -> Option<UrlPart> {
    let before = without_template_tags(before);
    let word = before.rsplit(ends_a_url).next()?;
    let (_, in_url) = word.rsplit_once("://")?;

    if let Some((_, query)) = in_url.split_once('?') {
        let pair = query.rsplit('&').next()?.to_ascii_lowercase();
        let is_login =
            pair.strip_suffix('=').is_some_and(|name| LOGIN_PARAMETERS.iter().any(|end| name.ends_with(end)));
        return Some(if is_login { UrlPart::LoginParameter } else { UrlPart::Query });
    }
    if in_url.contains(['/', '#']) {
        return Some(UrlPart::Path);
    }

    let after = without_template_tags(after);
    let rest_of_authority = after.split(|c| ends_a_url(c) || "/?#".contains(c)).next()?;
    Some(match rest_of_authority.rsplit_once('@') {
        None => UrlPart::Host,
        Some(_) if in_url.contains(':') => UrlPart::Password,
        Some((rest_of_login, _)) if rest_of_login.contains(':') => UrlPart::User,
        Some(_) => UrlPart::Login,
    })
}

fn ends_a_url(c: char) -> bool {
    c.is_whitespace() || c == '"' || c == '\''
}

/// Puts `x` for each `{{ … }}`, whose spaces and quotes do not end a URL.
fn without_template_tags(text: &str) -> String {
    let mut plain = String::new();
    let mut rest = text;
    while let Some((before, inside)) = rest.split_once("{{")
        && let Some((_, after)) = inside.split_once("}}")
    {
        plain.extend([before, "x"]);
        rest = after;
    }
    plain + rest
}

/// Percent-encodes the supplied values that are a URL's user or password.
pub fn encode_logins(marked: String) -> String {
    if !marked.contains("://") {
        return marked;
    }
    let mut parts = url_parts(&marked).into_iter();
    let mut encoded = String::new();
    for piece in Marked::pieces(&marked) {
        match piece {
            Piece::Written(text) => encoded.push_str(text),
            Piece::Supplied(value) => {
                encoded.push(VALUE_START);
                encoded.push_str(&encode_as(parts.next().flatten(), value));
                encoded.push(VALUE_END);
            }
        }
    }
    encoded
}

fn encode_as(part: Option<UrlPart>, value: &str) -> Cow<'_, str> {
    match part {
        Some(UrlPart::User | UrlPart::Password | UrlPart::LoginParameter) => encode_once(value).into(),
        Some(UrlPart::Login) => value.splitn(2, ':').map(encode_once).collect::<Vec<_>>().join(":").into(),
        Some(UrlPart::Host | UrlPart::Path | UrlPart::Query) | None => value.into(),
    }
}

/// Encodes a value, unless it is encoded already: each `%` begins an escape, and nothing is left that needs one.
fn encode_once(value: &str) -> String {
    let begins_with_hex = |text: &str| text.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    let looks_encoded = value.split('%').skip(1).all(begins_with_hex) && !value.contains(['@', '#', '/', '?', ' ']);
    match percent_decode_str(value).decode_utf8() {
        Ok(decoded) if looks_encoded => percent_encode(&decoded),
        _ => percent_encode(value),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::check;

    /// Supplies the values in place of each `$`.
    fn expand(text: &str, values: &[&str]) -> String {
        let mut values = values.iter();
        let mut marked = String::new();
        for c in text.chars() {
            match c {
                '$' => marked.push_str(&format!("{VALUE_START}{}{VALUE_END}", values.next().unwrap())),
                other => marked.push(other),
            }
        }
        Marked::plain(&encode_logins(marked)).into_owned()
    }

    #[test]
    fn no_character_of_a_login_is_syntax() {
        check(r#"([a4@#/?:% \\&+'"\[汉]|://){0,6}[@#/? ]"#, |value| {
            for scheme in ["mysql", "postgres", "https"] {
                let text = expand(&format!("{scheme}://$:$@db:1/app?password=$"), &[&value, &value, &value]);
                let url = url::Url::parse(&text).unwrap();
                let decode = |text| percent_decode_str(text).decode_utf8().unwrap();
                assert_eq!((url.host_str(), url.port(), url.path()), (Some("db"), Some(1), "/app"));
                assert_eq!([decode(url.username()), decode(url.password().unwrap())], [&*value, &*value]);
                assert_eq!(url.query_pairs().collect::<Vec<_>>(), [("password".into(), (&value).into())]);
            }
        });
    }

    #[test]
    fn other_values_keep_their_meaning() {
        for (text, values, expected) in [
            ("mysql://audit:$@db/app", &["p%40ss%2Fw"][..], "mysql://audit:p%40ss%2Fw@db/app"),
            ("mysql://audit:$@db/app", &["100%"], "mysql://audit:100%25@db/app"),
            ("mysql://$@db/app", &["audit:p@:s"], "mysql://audit:p%40%3As@db/app"),
            ("mysql://$@db/app", &["audit:p%40s"], "mysql://audit:p%40s@db/app"),
            ("mysql://a:$@$/$", &["#", "db:3306", "app?ssl=1"], "mysql://a:%23@db:3306/app?ssl=1"),
            ("mysql://$", &["a:b@db/app"], "mysql://a:b@db/app"),
            ("$", &["mysql://a:p%40s@db/app"], "mysql://a:p%40s@db/app"),
            ("$:$@db/app", &["mysql://audit", "a/b"], "mysql://audit:a%2Fb@db/app"),
            ("https://$/@me", &["h.test:8443/a"], "https://h.test:8443/a/@me"),
            ("https://{{ item.user }}:$@h.test", &["a/b"], "https://{{ item.user }}:a%2Fb@h.test"),
            (
                "curl https://$ -x http://u:$@proxy",
                &["h.test/a", "a b"],
                "curl https://h.test/a -x http://u:a%20b@proxy",
            ),
        ] {
            assert_eq!(expand(text, values), expected);
        }
    }
}
