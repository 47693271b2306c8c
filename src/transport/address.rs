//! Parses URLs, and shows them without their credentials.

use std::net::IpAddr;

use url::{Host, ParseError, Url};

use super::error::UrlError;
use crate::model::MASK;

/// A name that contains one of these is taken for a credential's.
const CREDENTIAL_WORDS: [&str; 8] =
    ["token", "secret", "password", "passwd", "signature", "authorization", "cookie", "credential"];
/// These count only at the end of a name, because harmless names such as `keyword` and `author` contain them.
const CREDENTIAL_SUFFIXES: [&str; 4] = ["key", "auth", "sig", "sign"];

/// Returns the URL's host if it is written as an IP address.
pub fn literal_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match literal_address(url) {
        Some(address) => address.to_canonical().is_loopback(),
        None => url.host_str() == Some("localhost"),
    }
}

/// Parses an http(s) URL. The error does not repeat the text, which may be secret.
pub fn parse_web_url(text: &str) -> Result<Url, String> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(ParseError::RelativeUrlWithoutBase) => Err(UrlError::NotHttp.into()),
        Err(error) => Err(UrlError::Invalid(error).into()),
    }
}

/// Shows a URL without its login, and without the query values that look like credentials.
pub fn show(url: &Url) -> String {
    let may_hold_credentials = url.query().is_some() || url.as_str().contains('@');
    if !may_hold_credentials {
        return url.as_str().to_owned();
    }

    let mut shown = url.clone();
    // These fail only for a URL that cannot have a login.
    let _ = shown.set_username("");
    let _ = shown.set_password(None);
    shown.set_query(url.query().map(redact_query).as_deref());
    shown.into()
}

fn redact_query(query: &str) -> String {
    let redact_pair = |pair: &str| match pair.split_once('=') {
        Some((name, _)) if names_a_credential(name) => format!("{name}={MASK}"),
        _ => pair.to_owned(),
    };
    let pairs: Vec<String> = query.split('&').map(redact_pair).collect();
    pairs.join("&")
}

/// Tells whether the name of a parameter, a header or a variable suggests that its value is a credential.
pub fn names_a_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| name.contains(word))
        || CREDENTIAL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shows_no_credentials() {
        let url = "https://me:pw@h.test/p?id=1&access_token=abc".parse().unwrap();
        assert_eq!(show(&url), "https://h.test/p?id=1&access_token=***");
    }
}
