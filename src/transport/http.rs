//! Provides the shared HTTP clients, and reads their responses within limits.

use std::{
    collections::{BTreeMap, HashMap},
    error::Error,
    io,
    net::SocketAddr,
    sync::LazyLock,
    time::Duration,
};

use parking_lot::Mutex;
use reqwest::{
    Certificate, Client, Response,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use url::Url;

use super::{
    CaFile, address,
    buffer::{LimitExceeded, append_within},
    error::{HttpError, ReachError},
    explain_certificate_error, isolation, lookup,
    reach::Reach,
};
use crate::model::{
    Time,
    setting::{ByteSize, ValidationErrors},
    text::{error_chain, excerpt},
};

const USER_AGENT: &str = concat!("roundsman/", env!("CARGO_PKG_VERSION"));
const MAX_IDLE_CONNECTIONS_PER_HOST: usize = 64;
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(45);

/// The library's own limits, 100 headers and 16 KiB, are less than real sites send.
const MAX_HEADERS: usize = 512;
const MAX_HTTP2_HEADER_BYTES: u32 = 256 << 10;

/// Values of `Content-Encoding` that servers send with a body that is not compressed.
const PLAIN_ENCODINGS: [&str; 9] = ["", "identity", "none", "utf-8", "utf8", "binary", "7bit", "8bit", "aws-chunked"];
/// An error quotes this many characters of an encoding's name.
const QUOTED_ENCODING_CHARS: usize = 40;
/// A content type with one of these in it is some kind of text.
const TEXT_TYPES: [&str; 5] = ["text/", "html", "xml", "json", "javascript"];

/// How long a name may take to resolve here before it is left to the proxy.
const LOOKUP_BEFORE_PROXY: Duration = Duration::from_secs(2);

const PROXY_VARIABLES: [&str; 6] = ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// The parts of reqwest's error messages that tell a user nothing.
const ERROR_NOISE: [&str; 4] =
    ["error sending request: ", "client error (Connect): ", "client error (SendRequest): ", "tcp connect error: "];

/// The hosts of the proxies that the environment names.
static PROXY_HOSTS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let proxies = PROXY_VARIABLES.into_iter().filter_map(|name| std::env::var(name).ok());
    proxies.filter_map(|proxy| host_of_proxy(&proxy)).collect()
});

/// Returns the host in the value of a proxy variable, which may have any scheme or none.
fn host_of_proxy(proxy: &str) -> Option<String> {
    let without_scheme = proxy.split_once("://").map_or(proxy, |(_, rest)| rest);
    let url = Url::parse(&format!("http://{without_scheme}")).ok()?;
    url.host_str().map(str::to_owned)
}

pub fn may_be_proxied(url: &Url) -> bool {
    !PROXY_HOSTS.is_empty() && !address::is_loopback(url)
}

/// Everything in which two clients can differ. Requests with equal options share a client and its connections.
#[derive(PartialEq, Eq, Hash)]
struct ClientOptions {
    extra_roots: Option<CaFile>,
    reach: Reach,
    proxied: bool,
    system_roots: SystemRoots,
    user: User,
}

/// Who a client is for. Readers share neither connections nor name lookups with what delivers alerts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum User {
    Reader,
    Other,
}

/// Whether a client loads the system's root certificates.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum SystemRoots {
    Load,
    Skip,
}

/// Returns the client for this URL. It follows no redirects, because callers decide which headers may go along.
pub fn client_for(url: &Url, extra_roots: Option<&CaFile>, reach: Reach) -> Result<Client, String> {
    shared_client(url, extra_roots, reach, User::Other)
}

/// Returns the client with which a source or a probe asks for this URL. It follows no redirects either.
pub fn reader_client_for(url: &Url, extra_roots: Option<&CaFile>, reach: Reach) -> Result<Client, String> {
    shared_client(url, extra_roots, reach, User::Reader)
}

fn shared_client(url: &Url, extra_roots: Option<&CaFile>, reach: Reach, user: User) -> Result<Client, String> {
    static CLIENTS: LazyLock<Mutex<HashMap<ClientOptions, Client>>> = LazyLock::new(Mutex::default);

    let proxied = may_be_proxied(url);
    // Loading the system's certificates takes time and memory, so a client that needs no TLS goes without them.
    let may_need_tls = proxied || url.scheme() == "https";
    let system_roots = if may_need_tls { SystemRoots::Load } else { SystemRoots::Skip };
    let options = ClientOptions { extra_roots: extra_roots.cloned(), reach, proxied, system_roots, user };

    let mut clients = CLIENTS.lock();
    if let Some(client) = clients.get(&options) {
        return Ok(client.clone());
    }

    // Loading fails on a system that has no certificates, where the extra roots may still be enough.
    let built = build_client(&options, options.system_roots).or_else(|_| build_client(&options, SystemRoots::Skip));
    let client = built.map_err(describe)?;
    clients.insert(options, client.clone());
    Ok(client)
}

fn build_client(options: &ClientOptions, system_roots: SystemRoots) -> reqwest::Result<Client> {
    let extra_roots = match &options.extra_roots {
        Some(file) => Certificate::from_pem_bundle(&file.pem)?,
        None => Vec::new(),
    };

    let mut builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(Policy::none())
        .referer(false)
        .http1_allow_spaces_after_header_name_in_responses(true)
        .http1_allow_obsolete_multiline_headers_in_responses(true)
        .http1_ignore_invalid_headers_in_responses(true)
        .http1_max_headers(MAX_HEADERS)
        .http2_max_header_list_size(MAX_HTTP2_HEADER_BYTES)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS_PER_HOST)
        .pool_idle_timeout(IDLE_CONNECTION_TIMEOUT);
    builder = match system_roots {
        SystemRoots::Load => builder.tls_certs_merge(extra_roots),
        SystemRoots::Skip => builder.tls_certs_only(extra_roots),
    };
    if !options.proxied {
        builder = builder.no_proxy();
    }
    if options.user == User::Reader && isolation::has_few_descriptors() {
        builder = builder.pool_max_idle_per_host(0);
    }
    if options.user == User::Reader || options.reach != Reach::Anywhere {
        builder = builder.dns_resolver(GuardedResolver { reach: options.reach.clone(), proxied: options.proxied });
    }
    builder.build()
}

/// A resolver that gives the client only the addresses within its reach.
///
/// The addresses that are checked are the ones that are connected to, so a name cannot change its answer in between.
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
            let found = lookup::addresses_of(name.as_str()).await?;
            let allowed = within_reach(&reach, name.as_str(), found.into_iter())?;
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}

/// Returns those of a name's addresses that may be connected to. It is an error if all are refused.
pub(super) fn within_reach(
    reach: &Reach,
    name: &str,
    found: impl Iterator<Item = SocketAddr>,
) -> Result<Vec<SocketAddr>, ReachError> {
    let mut allowed = Vec::new();
    let mut last_refusal = None;
    for socket in found {
        match reach.check_address(name, socket.ip()) {
            Ok(()) => allowed.push(socket),
            Err(refusal) => last_refusal = Some(refusal),
        }
    }

    match last_refusal {
        Some(refusal) if allowed.is_empty() => Err(refusal),
        _ => Ok(allowed),
    }
}

/// Checks the addresses of a URL that may go through a proxy.
///
/// A proxy resolves names itself, so `GuardedResolver` never sees them, and they are looked up here first.
pub async fn check_before_proxy(url: &Url, reach: &Reach) -> Result<(), String> {
    let needs_check = matches!(reach, Reach::PublicOr(_)) && may_be_proxied(url);
    if !needs_check {
        return Ok(());
    }
    let Some(name) = url.domain() else { return Ok(()) };

    // A name that does not resolve here is let through, because it may be known only to the proxy.
    if let Ok(Ok(found)) = tokio::time::timeout(LOOKUP_BEFORE_PROXY, lookup::addresses_of(name)).await {
        within_reach(reach, name, found.into_iter())?;
    }
    Ok(())
}

/// Whether a request failed because this process has run out of descriptors.
pub fn is_shortage(error: &reqwest::Error) -> bool {
    let mut causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.any(|cause| cause.downcast_ref::<io::Error>().is_some_and(isolation::is_shortage))
}

/// Describes why a request failed, without the URL that reqwest's own message has and that may be secret.
pub fn describe(error: reqwest::Error) -> String {
    let mut message = error_chain(&error.without_url());
    for noise in ERROR_NOISE {
        message = message.replace(noise, "");
    }
    explain_certificate_error(message)
}

/// Returns the declared content type in lower case. It is empty if there is none.
pub fn content_type(headers: &HeaderMap) -> String {
    headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or("").to_ascii_lowercase()
}

/// Tells whether the declared content type is that of a sound, an image, an archive or the like.
pub fn is_media(headers: &HeaderMap) -> bool {
    let content_type = content_type(headers);
    !content_type.is_empty() && !TEXT_TYPES.iter().any(|text| content_type.contains(text))
}

/// Fails if the body is still compressed. The client removes `Content-Encoding` from the answers that it decodes.
pub fn check_decoded(headers: &HeaderMap) -> Result<(), String> {
    let Some(value) = headers.get(CONTENT_ENCODING) else { return Ok(()) };
    let encoding = String::from_utf8_lossy(value.as_bytes());
    if PLAIN_ENCODINGS.iter().any(|plain| plain.eq_ignore_ascii_case(&encoding)) {
        return Ok(());
    }
    Err(HttpError::UnknownEncoding { encoding: excerpt(&encoding, QUOTED_ENCODING_CHARS) }.into())
}

/// Reads the body, and fails as soon as it passes `max_size` after decompression.
pub async fn read_body(response: &mut Response, max_size: ByteSize) -> Result<Vec<u8>, String> {
    let announced_size = response.content_length().unwrap_or(0);
    if announced_size > max_size.0 {
        return Err(HttpError::TooLarge { max_size }.into());
    }

    let mut body = Vec::with_capacity(announced_size as usize);
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        append_within(&mut body, &chunk, max_size).map_err(|LimitExceeded| HttpError::TooLarge { max_size })?;
    }
    Ok(body)
}

/// Returns the wait that `Retry-After` asks for, which is given either in seconds or as a date.
pub fn retry_after(headers: &HeaderMap, now: Time) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    if let Ok(seconds) = text.parse() {
        return Some(Duration::from_secs(seconds));
    }
    let date = chrono::DateTime::parse_from_rfc2822(text).ok()?.to_utc();
    (date - now).to_std().ok()
}

/// Parses a header, and marks its value as sensitive. The error names the header and never its value.
pub fn header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), String> {
    let header_name = HeaderName::try_from(name).map_err(|_| HttpError::HeaderName { name: name.to_owned() })?;
    let mut header_value = HeaderValue::from_bytes(value.trim().as_bytes())
        .map_err(|_| HttpError::HeaderValue { name: name.to_owned() })?;
    header_value.set_sensitive(true);
    Ok((header_name, header_value))
}

/// Checks the headers of a configuration. `constant_text` gives the part of a value that is known at load time.
pub fn check_headers<T>(
    headers: &BTreeMap<String, T>,
    constant_text: impl Fn(&T) -> &str,
    errors: &mut ValidationErrors,
) {
    for (name, value) in headers {
        if let Err(error) = header(name, constant_text(value)) {
            errors.add(format!("headers.{name}"), error);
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
