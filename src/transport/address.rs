//! Which addresses a URL from data may reach, and how a URL is shown.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

use crate::model::MASK;

/// Clouds serve their credentials at link-local addresses, and at these two.
const METADATA: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254))];

pub const REFUSED: &str = "is a link-local or cloud metadata address, which a URL from data may not reach";

pub fn is_off_limits(address: IpAddr) -> bool {
    match address.to_canonical() {
        address if METADATA.contains(&address) => true,
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

fn literal_address(url: &Url) -> Option<IpAddr> {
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

/// Checks what can be told from the URL alone. Names are checked when they are resolved.
pub fn check_untrusted(url: &Url) -> Result<(), String> {
    if !matches!(url.scheme(), "http" | "https") {
        return Err(format!("a {}: URL is not fetched; only http and https are", url.scheme()));
    }
    match literal_address(url) {
        Some(address) if is_off_limits(address) => Err(format!("{address} {REFUSED}")),
        _ => Ok(()),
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

    fn allowed(url: &str) -> bool {
        check_untrusted(&url.parse().unwrap()).is_ok()
    }

    #[test]
    fn refuses_link_local_addresses_in_every_spelling() {
        for url in [
            "http://169.254.169.254/",
            "http://2852039166/",
            "http://0xa9.0xfe.0xa9.0xfe/",
            "http://[::ffff:169.254.169.254]/",
            "http://[fe80::1]/",
            "http://[fd00:ec2::254]/",
            "http://100.100.100.200/",
            "file:///etc/passwd",
        ] {
            assert!(!allowed(url), "{url}");
        }
        assert!(allowed("https://example.com/") && allowed("http://127.0.0.1:8080/") && allowed("http://10.0.0.1/"));
    }

    #[test]
    fn shows_no_credentials() {
        let url = "https://me:pw@h.test/p?id=1&access_token=abc".parse().unwrap();
        assert_eq!(show(&url), "https://h.test/p?id=1&access_token=***");
    }
}
