//! Decides which addresses a request may reach. Audited data must not be able to aim one at the operator's network.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
    sync::Arc,
};

use ipnet::IpNet;
use url::{Position, Url};

use super::{address::literal_address, error::ReachError};
use crate::model::setting::text_setting;

/// Clouds serve their credentials at link-local addresses, and at these two: Alibaba Cloud's, and that of AWS on IPv6.
const METADATA_ADDRESSES: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254))];

/// Returns the IPv4 address that an IPv6 one stands for in the mapped, NAT64 or 6to4 form, or else the address itself.
fn canonical(address: IpAddr) -> IpAddr {
    let address = address.to_canonical();
    let IpAddr::V6(v6) = address else { return address };
    match v6.segments() {
        // NAT64 is 64:ff9b::/96, and 6to4 is 2002::/16.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => address,
    }
}

fn is_link_local_or_metadata(address: IpAddr) -> bool {
    let address = canonical(address);
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    is_link_local || METADATA_ADDRESSES.contains(&address)
}

/// Tells whether an address is not on the internet.
///
/// 198.18.0.0/15 counts as public, because a proxy in "fake IP" mode answers every public name from it.
pub fn is_private(address: IpAddr) -> bool {
    match canonical(address) {
        IpAddr::V4(address) => {
            is_reserved(address) || address.is_private() || address.is_loopback() || address.is_link_local()
        }
        // Only 2000::/3 is given out for the internet.
        IpAddr::V6(address) => !(0x2000..0x4000).contains(&address.segments()[0]),
    }
}

fn is_reserved(address: Ipv4Addr) -> bool {
    let octets = address.octets();
    let is_this_network = octets[0] == 0;
    let is_multicast_or_above = octets[0] >= 224;
    let is_carrier_grade_nat = matches!(octets, [100, 64..128, ..]);
    let is_protocol_assignment = matches!(octets, [192, 0, 0, _]);
    is_this_network || is_multicast_or_above || is_carrier_grade_nat || is_protocol_assignment
}

/// What one request may connect to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Reach {
    /// The configuration names the server, so nothing is refused.
    Anywhere,
    /// Data chose a host that the operator allows. Only link-local and metadata addresses are refused.
    AnyPrivate,
    /// Data chose the host. Private addresses are refused, unless they are in these networks.
    PublicOr(Arc<[IpNet]>),
}

impl Reach {
    /// Checks one address. `host` is the name that resolved to it, for the error.
    pub(super) fn check_address(&self, host: &str, address: IpAddr) -> Result<(), ReachError> {
        let is_in_any = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&canonical(address)));
        match self {
            Reach::Anywhere => Ok(()),
            _ if is_link_local_or_metadata(address) => Err(ReachError::LinkLocalOrMetadata { host: host.to_owned() }),
            Reach::PublicOr(networks) if is_private(address) && !is_in_any(networks) => {
                Err(ReachError::Private { host: host.to_owned() })
            }
            Reach::AnyPrivate | Reach::PublicOr(_) => Ok(()),
        }
    }

    /// Checks what can be told from the URL alone. Other names are checked when they are resolved.
    pub fn check_url(&self, url: &Url) -> Result<(), String> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(ReachError::UnsupportedScheme { scheme: url.scheme().to_owned() }.into());
        }

        let Some(host) = url.host_str() else { return Ok(()) };
        if let Some(address) = literal_address(url) {
            self.check_address(host, address)?;
        } else if host.trim_end_matches('.').ends_with(".localhost") {
            // Such a name may not resolve here, but a proxy would take it to mean the proxy's own machine.
            self.check_address(host, Ipv4Addr::LOCALHOST.into())?;
        }
        Ok(())
    }
}

/// Returns the URL's host and, unless it is the scheme's default, its port.
pub fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// Tells whether a URL matches a pattern such as `example.com`, `example.com:8080` or `*.example.com`.
pub fn is_at_host(url: &Url, pattern: &str) -> bool {
    let pattern = pattern.to_ascii_lowercase();
    let matches = |server: &str| match pattern.strip_prefix('*') {
        // The wildcard stands for whole labels, so that `*example.com` does not match `badexample.com`.
        Some(suffix) => suffix.starts_with('.') && server.ends_with(suffix),
        None => server == pattern,
    };

    let host = url.host_str().unwrap_or("");
    let port = url.port_or_known_default().unwrap_or(0);
    matches(host) || matches(&format!("{host}:{port}"))
}

/// An entry of `allow_private`.
#[derive(Debug, Clone)]
pub enum PrivateHost {
    Network(IpNet),
    /// A pattern for `is_at_host`.
    Name(String),
}

text_setting!(PrivateHost, "an address, a network such as \"10.0.0.0/8\", or a host such as \"*.corp.example\"");

impl FromStr for PrivateHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(network) = text.parse::<IpNet>() {
            return Ok(PrivateHost::Network(network));
        }
        if let Ok(address) = text.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Ok(PrivateHost::Network(address.into()));
        }
        if let Some(pattern) = normalize_host_pattern(text) {
            return Ok(PrivateHost::Name(pattern));
        }
        Err(format!(
            "`{text}` is not an address, a network or a host; write it like \"10.0.0.5\", \"10.0.0.0/8\" or \"*.corp.example\""
        ))
    }
}

/// Spells a host pattern as a parsed URL would spell its host. Returns `None` if the text is no such pattern.
fn normalize_host_pattern(text: &str) -> Option<String> {
    let name = text.strip_prefix("*.").unwrap_or(text);
    if name.contains(['/', '*', '@', '?', '#']) {
        return None;
    }
    let url = Url::parse(&format!("http://{name}")).ok()?;

    let wildcard = if text.starts_with("*.") { "*." } else { "" };
    // `authority` leaves out port 80. It is put back, because a name with no port stands for every port.
    let default_port = if name.ends_with(":80") { ":80" } else { "" };
    Some(format!("{wildcard}{}{default_port}", authority(&url)))
}

/// The private hosts that one job's data may choose.
#[derive(Clone, Default, Hash)]
pub struct PrivateHosts {
    networks: Arc<[IpNet]>,
    patterns: Arc<[String]>,
    /// The servers in the URLs that the job itself spells out, each as its `authority`.
    /// One that ends in a colon leaves the port to the data.
    pub written: Vec<String>,
    /// Whether the job's items are written in the configuration, so that their URLs are the operator's own.
    pub trusts_items: bool,
}

impl PrivateHosts {
    /// Returns the hosts that these entries of `allow_private` allow.
    pub fn allowing(entries: &[PrivateHost]) -> PrivateHosts {
        let mut networks = Vec::new();
        let mut patterns = Vec::new();
        for entry in entries {
            match entry {
                PrivateHost::Network(network) => networks.push(*network),
                PrivateHost::Name(pattern) => patterns.push(pattern.clone()),
            }
        }
        PrivateHosts { networks: networks.into(), patterns: patterns.into(), ..PrivateHosts::default() }
    }

    /// Returns the reach of a request to a URL that data chose.
    pub fn reach(&self, url: &Url) -> Reach {
        let is_written_in_job = self.written.iter().any(|server| is_at_written_server(url, server));
        if is_written_in_job || self.patterns.iter().any(|pattern| is_at_host(url, pattern)) {
            Reach::AnyPrivate
        } else {
            Reach::PublicOr(self.networks.clone())
        }
    }
}

/// Tells whether a URL is at an entry of `PrivateHosts::written`.
fn is_at_written_server(url: &Url, server: &str) -> bool {
    match server.strip_suffix(':') {
        Some(host_with_any_port) => url.host_str() == Some(host_with_any_port),
        None => server == authority(url),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(url: &str, allow_private: &[&str]) -> Result<(), String> {
        let entries: Vec<PrivateHost> = allow_private.iter().map(|entry| entry.parse().unwrap()).collect();
        let url = url.parse().unwrap();
        PrivateHosts::allowing(&entries).reach(&url).check_url(&url)
    }

    #[test]
    fn link_local_and_metadata_addresses_are_refused_in_every_spelling_whatever_is_allowed() {
        for url in [
            "http://169.254.169.254/",
            "http://169.254.169.254:81/",
            "http://2852039166/",
            "http://0xa9.0xfe.0xa9.0xfe/",
            "http://[::ffff:169.254.169.254]/",
            "http://[64:ff9b::a9fe:a9fe]/",
            "http://[fe80::1]/",
            "http://[fd00:ec2::254]/",
            "http://100.100.100.200/",
            "file:///etc/passwd",
        ] {
            assert!(check(url, &["0.0.0.0/0", "::/0", "169.254.169.254:81"]).is_err(), "{url}");
        }
    }

    #[test]
    fn private_addresses_are_refused_in_every_spelling_unless_they_are_listed() {
        let hosts = "127.0.0.1:9000 127.1 2130706433 0.0.0.0 10.1.2.3 172.31.0.1 192.168.0.1 100.64.0.1 224.0.0.1 \
                     [::1] [::] [fd12::1] [fec0::1] [::ffff:10.0.0.1] [64:ff9b::a00:1] [2002:a00:1::] app.localhost";
        for url in hosts.split_whitespace().map(|host| format!("http://{host}/")) {
            assert!(check(&url, &["192.168.1.0/24"]).unwrap_err().contains("`allow_private`"), "{url}");
            assert_eq!(check(&url, &["0.0.0.0/0", "::/0"]), Ok(()), "{url}");
        }
        for host in ["example.com", "192.0.2.1", "172.32.0.1", "100.128.0.1", "198.18.0.7", "[2001:db8::1]"] {
            assert_eq!(check(&format!("https://{host}/"), &[]), Ok(()), "{host}");
        }
        assert!(check("http://10.0.0.5:81/", &["10.0.0.5:81"]).is_ok());
        assert!(check("http://10.0.0.5:82/", &["10.0.0.5:81"]).is_err());
    }

    #[test]
    fn a_name_is_allowed_by_a_whole_label() {
        let hosts = PrivateHosts::allowing(&["*.Corp.example".parse().unwrap()]);
        let is_allowed = |host: &str| hosts.reach(&format!("http://{host}/").parse().unwrap()) == Reach::AnyPrivate;
        assert_eq!(
            ["wiki.corp.example", "evilcorp.example", "corp.example.test"].map(is_allowed),
            [true, false, false]
        );
        for wrong in ["http://wiki", "10.0.0.0/33", "*", "10.0.*", ""] {
            assert!(wrong.parse::<PrivateHost>().is_err(), "{wrong}");
        }
    }
}
