//! Reading a URL, and showing it without its credentials.

use std::net::IpAddr;

use url::{Host, Url};

use crate::model::MASK;

pub fn literal_address(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

pub fn is_loopback(url: &Url) -> bool {
    literal_address(url).map_or(url.host_str() == Some("localhost"), |address| address.to_canonical().is_loopback())
}

/// An http(s) URL. The error does not repeat the text, which may be secret.
pub fn parse_web_url(text: &str) -> Result<Url, String> {
    match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => Err("does not start with http:// or https://".into()),
        Err(error) => Err(format!("is not a valid URL: {error}")),
    }
}

/// The URL without its login, and without query values that look like credentials.
pub fn show(url: &Url) -> String {
    if url.query().is_none() && !url.as_str().contains('@') {
        return url.as_str().to_owned();
    }
    let mut shown = url.clone();
    let _ = (shown.set_username(""), shown.set_password(None));
    let pairs = url.query().map(|query| {
        let each = query.split('&').map(|pair| match pair.split_once('=') {
            Some((name, _)) if names_a_credential(name) => format!("{name}={MASK}"),
            _ => pair.to_owned(),
        });
        each.collect::<Vec<_>>().join("&")
    });
    shown.set_query(pairs.as_deref());
    shown.into()
}

pub fn names_a_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let parts = ["token", "secret", "password", "passwd", "signature", "authorization", "cookie", "credential"];
    parts.iter().any(|part| name.contains(part)) || ["key", "auth", "sig", "sign"].iter().any(|end| name.ends_with(end))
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
