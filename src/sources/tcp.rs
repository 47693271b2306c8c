//! The `tcp` probe, which connects to a port and, with `tls`, looks at the server's certificate.

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::{context::ReadContext, error::ReadError};
use crate::{
    expr::{InText, Record, Template, Value, value::quote},
    model::{Details, setting::ValidationErrors, stamp},
    transport::{
        CaFile,
        isolation::Need,
        reach::Reach,
        tcp::{self, Certificate},
    },
};

const FIELDS_WITH_TLS: [&str; 7] =
    ["connected", "address", "cert_expires_at", "cert_valid", "cert_error", "cert_names", "cert_issuer"];
/// How many of those fields there are without `tls`.
const PLAIN_FIELD_COUNT: usize = 2;

#[derive(Clone, Deserialize, JsonSchema)]
pub struct TcpReader {
    /// A name or an address.
    host: Template<InText>,
    /// A number, or a template that gives one.
    #[schemars(with = "serde_json::Value")]
    port: Template<InText>,
    /// Shake hands, and give the certificate's facts. Default: false.
    #[serde(default)]
    tls: bool,
    ca_file: Option<CaFile>,
}

/// A host and a port, with the templates filled in.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct TcpRequest {
    /// The server as a URL, which is what the address guard reads.
    url: Url,
    /// The server as `host:port`.
    pub server: String,
    reach: Reach,
}

#[derive(Debug, thiserror::Error)]
pub enum TcpError {
    #[error("{quoted} is not a host; write only a name or an address, and give the `port` apart")]
    InvalidHost { quoted: String },
    #[error("{quoted} is not a port from 1 to 65535")]
    InvalidPort { quoted: String },
}

impl TcpRequest {
    pub fn need(&self) -> Need {
        Need::Host(self.server.as_str().into())
    }

    pub fn describe(&self) -> Details {
        Details::new().with("server", &self.server)
    }
}

impl TcpReader {
    pub(super) fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        self.host.check("host", variables, errors);
        self.port.check("port", variables, errors);
        if let Some(Err(error)) = self.host.constant().map(parse_host) {
            errors.add("host", error.to_string());
        }
        if let Some(Err(error)) = self.port.constant().map(parse_port) {
            errors.add("port", error.to_string());
        }
        errors.add_if(self.ca_file.is_some() && !self.tls, "ca_file", "`ca_file` needs tls = true");
    }

    pub(super) fn result_fields(&self) -> &'static [&'static str] {
        if self.tls { &FIELDS_WITH_TLS } else { &FIELDS_WITH_TLS[..PLAIN_FIELD_COUNT] }
    }

    /// Fills in the templates. A host that data chose may be private only if the operator has allowed it.
    pub(super) fn request(&self, context: &ReadContext) -> Result<TcpRequest, ReadError> {
        let render = |key, template: &Template<InText>| {
            template.render(&context.scope).map_err(|cause| ReadError::Setting { key, cause })
        };
        let host_text = render("host", &self.host)?;
        let host = parse_host(&host_text)?;
        let port = parse_port(&render("port", &self.port)?)?;
        let server = format!("{host}:{port}");
        let url = Url::parse(&format!("https://{server}")).map_err(|_| invalid_host(&host_text))?;

        let reach = if self.host.constant().is_some() {
            Reach::Anywhere
        } else if context.private_hosts.trusts_items {
            Reach::AnyPrivate
        } else {
            context.private_hosts.reach(&url)
        };
        reach.check_url(&url).map_err(ReadError::Transport)?;
        Ok(TcpRequest { url, server, reach })
    }

    /// Connects, and returns the value that conditions know as `result`.
    pub(super) async fn connect(&self, request: &TcpRequest) -> Result<Value, ReadError> {
        let (stream, address) = tcp::connect(&request.url, &request.reach).await?;
        let mut values = vec![true.into(), address.to_string().into()];
        if self.tls {
            let Certificate { expires_at, problem, names, issuer } =
                tcp::certificate_of(stream, &request.url, self.ca_file.as_ref()).await?;
            let is_valid = problem.is_none();
            values.extend([stamp(expires_at).into(), is_valid.into(), problem.into(), names.into(), issuer.into()]);
        }
        Ok(Record::row(&Record::columns(self.result_fields().iter().copied()), values))
    }
}

fn parse_host(text: &str) -> Result<url::Host, TcpError> {
    let text = text.trim();
    match text.parse() {
        Ok(address) => Ok(url::Host::Ipv6(address)),
        Err(_) => url::Host::parse(text).map_err(|_| invalid_host(text)),
    }
}

fn invalid_host(text: &str) -> TcpError {
    TcpError::InvalidHost { quoted: quote(&text.into()) }
}

fn parse_port(text: &str) -> Result<u16, TcpError> {
    let port = text.trim().parse().ok().filter(|port| *port > 0);
    port.ok_or_else(|| TcpError::InvalidPort { quoted: quote(&text.into()) })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::{
        expr::Scope,
        model::Zone,
        testing::{at, settings, value},
        time::TimeReader,
    };

    /// Works out the request for a host from data. Nothing is connected to.
    fn server_for(host: &str) -> Result<String, String> {
        let reader: TcpReader = settings("host = '{{ item }}'\nport = 443");
        let scope = Scope::new(at("2027-01-05 00:00"), TimeReader::in_zone(Zone::UTC));
        let scope = scope.with("item", value(&format!("{host:?}")));
        let context =
            ReadContext { scope, dir: Path::new("/").into(), zone: Zone::UTC, private_hosts: Default::default() };
        reader.request(&context).map(|request| request.server).map_err(|error| error.to_string())
    }

    #[test]
    fn a_host_from_data_is_one_public_host() {
        assert_eq!(server_for(" Example.COM ").unwrap(), "example.com:443");
        assert_eq!(server_for("2001:db8::1").unwrap(), "[2001:db8::1]:443");
        for private in ["10.0.0.1", "2130706433", "::1"] {
            assert!(server_for(private).unwrap_err().contains("private"), "{private}");
        }
        for malformed in ["example.com:22", "https://example.com", "a@example.com", "example.com/x", ""] {
            assert!(server_for(malformed).unwrap_err().contains("is not a host"), "{malformed}");
        }
    }
}
