//! One session with a mail server.
//!
//! lettre's own connection ends at the first recipient who is refused, and cannot read a reply that is not UTF-8, as
//! QQ Mail's are. So only its commands and its login mechanisms are used here.

use std::{fmt::Display, io, net::IpAddr, sync::Arc};

use lettre::{
    Address,
    transport::smtp::{
        self,
        authentication::{Credentials, DEFAULT_MECHANISMS},
        commands::{Auth, Data, Ehlo, Mail, Quit, Rcpt, Starttls},
        extension::{ClientId, Extension, MailBodyParameter, MailParameter, ServerInfo},
        response::Response,
    },
};
use schemars::JsonSchema;
use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
};
use tokio_rustls::{
    TlsConnector,
    rustls::{ClientConfig, pki_types::ServerName},
};

use crate::{
    formats::decode_file,
    transport::{CaFile, blocking, explain_certificate_error, trust},
};

const MAX_REPLY_BYTES: u64 = 64 << 10;
/// The reply by which a server asks for the next step of a login.
const CHALLENGE: u16 = 334;
const MAX_CHALLENGES: usize = 10;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Security {
    Starttls,
    Implicit,
    None,
}

/// A mail server, and how to be let in.
pub struct Server<'a> {
    pub host: &'a str,
    pub port: u16,
    pub security: Security,
    pub ca_file: Option<&'a CaFile>,
    pub hello: Option<&'a str>,
    pub credentials: Option<Credentials>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum SmtpError {
    /// The server answered 4xx or 5xx.
    #[error("{code} {text}{}", hello_hint(*code, text))]
    Rejected { code: u16, text: String },
    /// The server does not offer what the settings or the mail need.
    #[error("the server does not offer {0}")]
    Lacks(&'static str),
    /// The connection could not be made, was lost, or made no sense.
    #[error("{0}")]
    Connection(String),
}

impl SmtpError {
    pub fn is_permanent(&self) -> bool {
        match self {
            SmtpError::Rejected { code, .. } => *code >= 500,
            SmtpError::Lacks(_) => true,
            SmtpError::Connection(_) => false,
        }
    }

    fn connection(cause: impl Display) -> SmtpError {
        SmtpError::Connection(explain_certificate_error(cause.to_string()))
    }
}

impl From<io::Error> for SmtpError {
    fn from(error: io::Error) -> SmtpError {
        SmtpError::connection(error)
    }
}

impl From<smtp::Error> for SmtpError {
    fn from(error: smtp::Error) -> SmtpError {
        SmtpError::connection(error)
    }
}

/// Names the key that mends a rejection of the greeting. Servers often put that off until the first recipient.
fn hello_hint(code: u16, text: &str) -> &'static str {
    let text = text.to_lowercase();
    let names_greeting = text.contains("helo") || text.contains("ehlo");
    let wants_full_name = code == 504 && text.contains("qualified") && !text.contains("address");
    if names_greeting || wants_full_name { " (set `hello` to this machine's fully qualified name)" } else { "" }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Session {
    stream: BufReader<Box<dyn Stream>>,
    offers: ServerInfo,
}

impl Session {
    /// Connects, greets, and logs in.
    pub async fn open(server: &Server<'_>) -> Result<Session, SmtpError> {
        let connected = TcpStream::connect((server.host, server.port)).await;
        let socket = connected.map_err(|error| SmtpError::connection(format!("cannot connect: {error}")))?;
        let hello = match server.hello {
            Some(name) => ClientId::Domain(name.to_owned()),
            None => default_hello(socket.local_addr()?.ip()),
        };

        let mut session = Session::over(socket);
        if server.security == Security::Implicit {
            session = session.encrypt(server).await?;
        }
        session.read_reply().await?;
        session.greet(&hello).await?;

        if server.security == Security::Starttls {
            session.require(Extension::StartTls, "STARTTLS")?;
            session.command(Starttls).await?;
            session = session.encrypt(server).await?;
            session.greet(&hello).await?;
        }
        if let Some(credentials) = &server.credentials {
            session.log_in(credentials).await?;
        }
        Ok(session)
    }

    fn over(stream: impl Stream + 'static) -> Session {
        Session { stream: BufReader::new(Box::new(stream)), offers: ServerInfo::default() }
    }

    /// Starts TLS. What was read ahead or offered in the clear is dropped, because anyone could have sent it.
    async fn encrypt(self, server: &Server<'_>) -> Result<Session, SmtpError> {
        let name = ServerName::try_from(server.host.to_owned()).map_err(SmtpError::connection)?;
        let ca_file = server.ca_file.cloned();
        let config = blocking(move || tls_config(ca_file.as_ref())).await?;
        Ok(Session::over(TlsConnector::from(Arc::new(config)).connect(name, self.stream.into_inner()).await?))
    }

    async fn greet(&mut self, hello: &ClientId) -> Result<(), SmtpError> {
        self.offers = ServerInfo::from_response(&self.command(Ehlo::new(hello.clone())).await?)?;
        Ok(())
    }

    fn require(&self, extension: Extension, name: &'static str) -> Result<(), SmtpError> {
        if self.offers.supports_feature(extension) { Ok(()) } else { Err(SmtpError::Lacks(name)) }
    }

    async fn log_in(&mut self, credentials: &Credentials) -> Result<(), SmtpError> {
        let offered = self.offers.get_auth_mechanism(DEFAULT_MECHANISMS);
        let mechanism = offered.ok_or(SmtpError::Lacks("a login by PLAIN or LOGIN"))?;

        let mut reply = self.command(Auth::new(mechanism, credentials.clone(), None)?).await?;
        for _ in 0..MAX_CHALLENGES {
            if !reply.has_code(CHALLENGE) {
                return Ok(());
            }
            reply = self.command(Auth::new_from_response(mechanism, credentials.clone(), &reply)?).await?;
        }
        Err(SmtpError::connection("the login does not end"))
    }

    /// Starts a mail. It is declared as more than ASCII if it is, and the server can take that.
    pub async fn begin_mail(&mut self, from: &Address, mail: &[u8]) -> Result<(), SmtpError> {
        self.check_address(from)?;
        let mut parameters = Vec::new();
        if !mail.is_ascii() && self.offers.supports_feature(Extension::EightBitMime) {
            parameters.push(MailParameter::Body(MailBodyParameter::EightBitMime));
        }
        if !mail.is_ascii() && self.offers.supports_feature(Extension::SmtpUtfEight) {
            parameters.push(MailParameter::SmtpUtfEight);
        }
        self.command(Mail::new(Some(from.clone()), parameters)).await?;
        Ok(())
    }

    pub async fn add_recipient(&mut self, recipient: &Address) -> Result<(), SmtpError> {
        self.check_address(recipient)?;
        self.command(Rcpt::new(recipient.clone(), Vec::new())).await?;
        Ok(())
    }

    fn check_address(&self, address: &Address) -> Result<(), SmtpError> {
        if address.to_string().is_ascii() {
            return Ok(());
        }
        self.require(Extension::SmtpUtfEight, "SMTPUTF8, which an address that is not ASCII needs")
    }

    /// Sends the mail itself, and returns the server's answer.
    pub async fn send_data(&mut self, mail: &[u8]) -> Result<String, SmtpError> {
        self.command(Data).await?;
        self.write(&with_end_of_data(mail)).await?;
        let reply = self.read_reply().await?;
        Ok(format!("{} {}", reply.code(), reply.first_line().unwrap_or_default()))
    }

    /// Takes leave. It waits for no reply, because nothing that the server says now changes what it has accepted.
    pub async fn quit(mut self) {
        let _ = self.write(Quit.to_string().as_bytes()).await;
    }

    async fn command(&mut self, command: impl Display) -> Result<Response, SmtpError> {
        self.write(command.to_string().as_bytes()).await?;
        self.read_reply().await
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// Reads a reply of one line or several, in any encoding. Its code alone decides whether it is a rejection.
    async fn read_reply(&mut self) -> Result<Response, SmtpError> {
        let mut reader = (&mut self.stream).take(MAX_REPLY_BYTES);
        let mut lines = Vec::new();
        loop {
            let mut line = Vec::new();
            if reader.read_until(b'\n', &mut line).await? == 0 {
                return Err(SmtpError::connection("the server closed the connection"));
            }
            lines.push(decode_file(line.get(4..).unwrap_or_default(), None).text.trim().to_owned());

            let code = line.get(..3).and_then(|digits| str::from_utf8(digits).ok()?.parse::<u16>().ok());
            match code {
                Some(200..600) if line.get(3) == Some(&b'-') => {}
                Some(code @ 200..400) => {
                    let positive: Response = format!("{code} \r\n").parse()?;
                    return Ok(Response::new(positive.code(), lines));
                }
                Some(code @ 400..600) => return Err(SmtpError::Rejected { code, text: lines.join(" ") }),
                _ => return Err(SmtpError::connection("the server's reply is not SMTP; check `port` and `tls`")),
            }
        }
    }
}

/// Returns this machine's name if it is fully qualified. Otherwise RFC 5321 asks for the address, which servers that
/// refuse a short name accept.
fn default_hello(own_address: IpAddr) -> ClientId {
    match (ClientId::default(), own_address) {
        (ClientId::Domain(name), _) if name.trim_matches('.').contains('.') => ClientId::Domain(name),
        (_, IpAddr::V4(address)) => ClientId::Ipv4(address),
        (_, IpAddr::V6(address)) => ClientId::Ipv6(address),
    }
}

fn tls_config(ca_file: Option<&CaFile>) -> Result<ClientConfig, SmtpError> {
    trust::verifier(ca_file).and_then(trust::client_config).map_err(SmtpError::connection)
}

/// Ends a mail with a line of one dot, and doubles a dot that starts a line of its own text.
fn with_end_of_data(mail: &[u8]) -> Vec<u8> {
    let mut data = Vec::with_capacity(mail.len());
    for line in mail.split_inclusive(|&byte| byte == b'\n') {
        if line.starts_with(b".") {
            data.push(b'.');
        }
        data.extend_from_slice(line);
    }
    data.extend_from_slice(b"\r\n.\r\n");
    data
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_of_a_mail_can_end_it() {
        assert_eq!(with_end_of_data(b".a\r\n.\r\nb.\n.\nc"), b"..a\r\n..\r\nb.\n..\nc\r\n.\r\n");
    }
}
