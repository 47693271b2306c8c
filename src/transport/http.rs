//! Shared HTTP clients, and reading their answers within limits.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    sync::LazyLock,
    time::Duration,
};

use parking_lot::Mutex;
use reqwest::{
    Certificate, Client, Response,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use url::Url;

use super::{CaFile, address, reach::Reach};
use crate::model::{
    Time,
    setting::{ByteSize, ValidationErrors},
    text::error_chain,
};

const USER_AGENT: &str = concat!("roundsman/", env!("CARGO_PKG_VERSION"));

/// How long a name may take to resolve here before it is left to the proxy.
const LOOKUP_BEFORE_PROXY: Duration = Duration::from_secs(2);

/// The hosts of the proxies that the environment names.
static PROXY_HOSTS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let variables = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
    let host = |value: String| {
        let without_scheme = value.split_once("://").map_or(value.as_str(), |(_, rest)| rest);
        Some(Url::parse(&format!("http://{without_scheme}")).ok()?.host_str()?.to_owned())
    };
    variables.into_iter().flat_map(std::env::var).filter_map(host).collect()
});

pub fn may_be_proxied(url: &Url) -> bool {
    !PROXY_HOSTS.is_empty() && !address::is_loopback(url)
}

#[derive(PartialEq, Eq, Hash)]
struct Variety {
    extra_roots: Option<CaFile>,
    reach: Reach,
    proxied: bool,
    tls: bool,
}

/// The client for this URL. It follows no redirects: callers decide what may go along.
pub fn client_for(url: &Url, extra_roots: Option<&CaFile>, reach: Reach) -> Result<Client, String> {
    static CLIENTS: LazyLock<Mutex<HashMap<Variety, Client>>> = LazyLock::new(Mutex::default);

    let proxied = may_be_proxied(url);
    let variety =
        Variety { extra_roots: extra_roots.cloned(), reach, proxied, tls: proxied || url.scheme() == "https" };
    let mut clients = CLIENTS.lock();
    if let Some(client) = clients.get(&variety) {
        return Ok(client.clone());
    }
    // Loading the system's certificates takes time and memory, and fails where there are none.
    let client = build(&variety, variety.tls).or_else(|_| build(&variety, false)).map_err(describe)?;
    clients.insert(variety, client.clone());
    Ok(client)
}

fn build(variety: &Variety, system_roots: bool) -> reqwest::Result<Client> {
    let extra = variety.extra_roots.as_ref().map_or(Ok(Vec::new()), |file| Certificate::from_pem_bundle(&file.pem))?;
    let builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(Policy::none())
        .referer(false)
        .pool_max_idle_per_host(64)
        .pool_idle_timeout(Duration::from_secs(45));
    let builder = if system_roots { builder.tls_certs_merge(extra) } else { builder.tls_certs_only(extra) };
    let builder = if variety.proxied { builder } else { builder.no_proxy() };
    match &variety.reach {
        Reach::Anywhere => builder.build(),
        reach => builder.dns_resolver(GuardedResolver { reach: reach.clone(), proxied: variety.proxied }).build(),
    }
}

/// Checks the addresses that are connected to, so that a name cannot change its answer in between.
struct GuardedResolver {
    reach: Reach,
    proxied: bool,
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        // The operator chose the proxy. A URL that names it has been refused by `check_before_proxy`.
        let is_proxy = self.proxied && PROXY_HOSTS.iter().any(|proxy| proxy == name.as_str());
        let reach = if is_proxy { Reach::Anywhere } else { self.reach.clone() };
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            Ok(Box::new(within_reach(&reach, name.as_str(), found)?.into_iter()) as Addrs)
        })
    }
}

/// Those of a name's addresses that may be connected to. It is an error if all are refused.
fn within_reach(reach: &Reach, name: &str, found: impl Iterator<Item = SocketAddr>) -> Result<Vec<SocketAddr>, String> {
    let mut allowed = Vec::new();
    let mut refusal = None;
    for socket in found {
        match reach.check_address(name, socket.ip()) {
            Ok(()) => allowed.push(socket),
            Err(why) => refusal = Some(why),
        }
    }
    match refusal {
        Some(why) if allowed.is_empty() => Err(why),
        _ => Ok(allowed),
    }
}

/// A proxy resolves a name itself, so the name is first looked up here. One that only the proxy knows is let through.
pub async fn check_before_proxy(url: &Url, reach: &Reach) -> Result<(), String> {
    let Some(name) = url.domain().filter(|_| matches!(reach, Reach::PublicOr(_)) && may_be_proxied(url)) else {
        return Ok(());
    };
    match tokio::time::timeout(LOOKUP_BEFORE_PROXY, tokio::net::lookup_host((name, 0))).await {
        Ok(Ok(found)) => within_reach(reach, name, found).map(drop),
        _ => Ok(()),
    }
}

/// The cause of a failed request. reqwest's own text has the URL, which may be secret.
pub fn describe(error: reqwest::Error) -> String {
    let chain = error_chain(&error.without_url());
    let noise =
        ["error sending request: ", "client error (Connect): ", "client error (SendRequest): ", "tcp connect error: "];
    noise.iter().fold(chain, |text, noise| text.replace(noise, ""))
}

/// The body after decompression, or an error once it passes `most`.
pub async fn read_body(response: &mut Response, most: ByteSize) -> Result<Vec<u8>, String> {
    let too_large = || format!("the answer is larger than `max_size` ({most})");
    let announced = response.content_length().unwrap_or_default();
    if announced > most.0 {
        return Err(too_large());
    }
    let mut body = Vec::with_capacity(announced as usize);
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        if !append_within(&mut body, &chunk, most) {
            return Err(too_large());
        }
    }
    Ok(body)
}

/// Appends unless that passes `most`, and never reserves more than that either.
pub(super) fn append_within(buffer: &mut Vec<u8>, chunk: &[u8], most: ByteSize) -> bool {
    let (needed, most) = (buffer.len() + chunk.len(), usize::try_from(most.0).unwrap_or(usize::MAX));
    if needed > most {
        return false;
    }
    if needed > buffer.capacity() {
        buffer.reserve_exact(needed.saturating_mul(2).min(most) - buffer.len());
    }
    buffer.extend_from_slice(chunk);
    true
}

pub fn retry_after(headers: &HeaderMap, now: Time) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let date = || (chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc() - now).to_std().ok();
    text.parse().ok().map(Duration::from_secs).or_else(date)
}

/// The error names the header and never its value.
pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let parsed = HeaderName::try_from(name).map_err(|_| format!("`{name}` is not a header name"))?;
    let mut value = HeaderValue::from_bytes(value.trim().as_bytes())
        .map_err(|_| format!("the value of the header `{name}` has a line break or a control character"))?;
    value.set_sensitive(true);
    Ok((parsed, value))
}

pub fn check_headers<T>(
    headers: &BTreeMap<String, T>,
    constant: impl Fn(&T) -> &str,
    conflicts: &mut ValidationErrors,
) {
    for (name, value) in headers {
        if let Err(wrong) = header(name, constant(value)) {
            conflicts.add(format!("headers.{name}"), wrong);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::at;

    #[test]
    fn a_name_cannot_smuggle_in_a_private_address() {
        let public = Reach::PublicOr([].into());
        let sockets = |list: &'static [&str]| list.iter().map(|socket| socket.parse().unwrap());
        assert!(within_reach(&Reach::AnyPrivate, "a.test", sockets(&["169.254.169.254:0", "[fe80::1]:0"])).is_err());
        assert!(within_reach(&public, "a.test", sockets(&["10.0.0.1:0", "[::1]:0"])).is_err());
        let mixed = within_reach(&public, "a.test", sockets(&["169.254.169.254:0", "10.0.0.1:0", "192.0.2.1:0"]));
        assert_eq!(mixed, Ok(sockets(&["192.0.2.1:0"]).collect()));
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        for text in ["90", "Tue, 05 Jan 2027 08:01:30 GMT"] {
            let headers = HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(retry_after(&headers, at("2027-01-05 08:00")), Some(Duration::from_secs(90)));
        }
    }
}
