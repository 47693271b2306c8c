//! Which addresses a request may reach. Audited data must not be able to point one into the operator's network.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
    sync::Arc,
};

use ipnet::IpNet;
use url::{Position, Url};

use super::address::literal_address;
use crate::model::{UpgradeStep, setting::text_setting};

/// Clouds serve their credentials at link-local addresses, and at these two.
const METADATA: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::new(100, 100, 100, 200)), IpAddr::V6(Ipv6Addr::new(0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254))];

/// The IPv4 address that an IPv6 one stands for, in the mapped, NAT64 and 6to4 forms.
fn canonical(address: IpAddr) -> IpAddr {
    let join = |high: u16, low: u16| Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into();
    match address.to_canonical() {
        IpAddr::V6(address) => match address.segments() {
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => join(high, low),
            _ => address.into(),
        },
        address => address,
    }
}

fn is_link_local_or_metadata(address: IpAddr) -> bool {
    match canonical(address) {
        address if METADATA.contains(&address) => true,
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

/// Whether an address is not on the internet.
///
/// 198.18.0.0/15 counts as public, because a proxy in "fake IP" mode answers every public name from it.
pub fn is_private(address: IpAddr) -> bool {
    match canonical(address) {
        IpAddr::V4(address) => {
            let is_reserved = matches!(address.octets(), [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _]);
            is_reserved || address.is_private() || address.is_loopback() || address.is_link_local()
        }
        // Only 2000::/3 is given out for the internet.
        IpAddr::V6(address) => !(0x2000..0x4000).contains(&address.segments()[0]),
    }
}

/// What one request may connect to.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Reach {
    /// The configuration names the server.
    Anywhere,
    /// Data chose a host that the operator allows. Only link-local and metadata addresses are refused.
    AnyPrivate,
    /// Data chose the host. Of the private addresses, it may have only those in these networks.
    PublicOr(Arc<[IpNet]>),
}

impl Reach {
    /// `host` is what resolved to the address, for the error.
    pub fn check_address(&self, host: &str, address: IpAddr) -> Result<(), String> {
        let is_listed = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&canonical(address)));
        match self {
            Reach::Anywhere => Ok(()),
            _ if is_link_local_or_metadata(address) => {
                Err(format!("{host} is a link-local or cloud metadata address, which a URL from data may not reach"))
            }
            Reach::PublicOr(networks) if is_private(address) && !is_listed(networks) => Err(format!(
                "{host} is a private address, which a URL from data may reach only if `allow_private` lists it {}",
                UpgradeStep::PRIVATE_ADDRESSES
            )),
            Reach::AnyPrivate | Reach::PublicOr(_) => Ok(()),
        }
    }

    /// Checks what can be told from the URL alone. Other names are checked when they are resolved.
    pub fn check_url(&self, url: &Url) -> Result<(), String> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(format!("a {}: URL is not fetched; only http and https are", url.scheme()));
        }
        let host = url.host_str().unwrap_or_default();
        // A proxy would take these names for itself.
        let is_localhost = host.trim_end_matches('.').ends_with(".localhost");
        match literal_address(url).or(is_localhost.then_some(Ipv4Addr::LOCALHOST.into())) {
            Some(address) => self.check_address(host, address),
            None => Ok(()),
        }
    }
}

/// The host and, unless it is the scheme's own, the port.
pub fn authority(url: &Url) -> &str {
    &url[Position::BeforeHost..Position::AfterPort]
}

/// Whether a URL is at `example.com`, `example.com:8080` or `*.example.com`.
pub fn is_at_host(url: &Url, pattern: &str) -> bool {
    let host = url.host_str().unwrap_or_default();
    let with_port = || format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    let pattern = pattern.to_ascii_lowercase();
    let matches = |server: &str| match pattern.strip_prefix('*') {
        Some(suffix) => suffix.starts_with('.') && server.ends_with(suffix),
        None => server == pattern,
    };
    matches(host) || matches(&with_port())
}

/// An entry of `allow_private`.
#[derive(Debug, Clone)]
pub enum PrivateHost {
    Network(IpNet),
    Name(String),
}

text_setting!(PrivateHost, "an address, a network such as \"10.0.0.0/8\", or a host such as \"*.corp.example\"");

impl FromStr for PrivateHost {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let address = || text.trim_matches(['[', ']']).parse::<IpAddr>().map(IpNet::from);
        if let Ok(network) = text.parse::<IpNet>().or_else(|_| address()) {
            return Ok(PrivateHost::Network(network));
        }
        let (wildcard, name) = text.strip_prefix("*.").map_or(("", text), |name| ("*.", name));
        match Url::parse(&format!("http://{name}")) {
            Ok(url) if !name.contains(['/', '*', '@', '?', '#']) => {
                // `authority` leaves out port 80, and a name with no port stands for every port.
                let port = if name.ends_with(":80") { ":80" } else { "" };
                Ok(PrivateHost::Name(format!("{wildcard}{}{port}", authority(&url))))
            }
            _ => Err(format!(
                "`{text}` is not an address, a network or a host; write it like \"10.0.0.5\", \"10.0.0.0/8\" or \"*.corp.example\""
            )),
        }
    }
}

/// The private hosts that one job's data may choose.
#[derive(Clone, Default, Hash)]
pub struct PrivateHosts {
    networks: Arc<[IpNet]>,
    patterns: Arc<[String]>,
    /// The servers in the URLs that the job itself spells out, each as its `authority`.
    /// One that ends in a colon leaves the port to the data.
    pub written: Vec<String>,
    /// The job's items are written in the configuration, so their URLs are the operator's own.
    pub trusts_items: bool,
}

impl PrivateHosts {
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

    /// For a URL that data chose.
    pub fn reach(&self, url: &Url) -> Reach {
        let is_written = |server: &String| match server.strip_suffix(':') {
            Some(host) => url.host_str() == Some(host),
            None => server == authority(url),
        };
        if self.written.iter().any(is_written) || self.patterns.iter().any(|pattern| is_at_host(url, pattern)) {
            Reach::AnyPrivate
        } else {
            Reach::PublicOr(self.networks.clone())
        }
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
        assert!(
            check("http://10.0.0.5:81/", &["10.0.0.5:81"]).is_ok()
                && check("http://10.0.0.5:82/", &["10.0.0.5:81"]).is_err()
        );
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
