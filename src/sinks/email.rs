//! The sink that sends mail over SMTP.

use std::{
    net::Ipv6Addr,
    time::{Duration, SystemTime},
};

use lettre::{
    AsyncSmtpTransport, AsyncTransport, Tokio1Executor,
    address::Envelope,
    message::{
        Mailbox, MultiPart,
        header::{HeaderName, HeaderValue},
    },
    transport::smtp::{
        self,
        authentication::Credentials,
        client::{Certificate, CertificateStore, Tls, TlsParameters},
    },
};
use minijinja::HtmlEscape;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    message::Message,
    outcome::{SendError, SendResult},
    wording::{Tone, Wording},
};
use crate::{
    model::{
        Language, Level,
        setting::{List, Secret, ValidationErrors, text_setting},
        text::{error_chain, one_line},
    },
    transport::{CaFile, blocking},
};

/// The least time between two mails.
pub const GAP: Duration = Duration::from_secs(1);
/// Gmail clips a message past about 100 kB, and HTML adds to the text.
const MAX_TEXT: usize = 40_000;
/// The most earlier mails that a `References` header names.
const MAX_REFERENCES: usize = 20;
const IMPLICIT_TLS_PORT: u16 = 465;

type Transport = AsyncSmtpTransport<Tokio1Executor>;

#[derive(Deserialize, JsonSchema)]
pub struct Email {
    host: String,
    /// Default: 587, 465 or 25, by `tls`.
    port: Option<u16>,
    /// Default: "starttls", or "implicit" on port 465.
    tls: Option<Security>,
    username: Option<String>,
    password: Option<Secret>,
    from: Address,
    to: List<Address>,
    ca_file: Option<CaFile>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Security {
    Starttls,
    Implicit,
    None,
}

impl Security {
    fn default_port(self) -> u16 {
        match self {
            Security::Starttls => 587,
            Security::Implicit => IMPLICIT_TLS_PORT,
            Security::None => 25,
        }
    }
}

struct Address(Mailbox);

text_setting!(Address, "an address such as \"oncall@example.com\" or \"Audit <audit@example.com>\"");

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Address).map_err(|_| format!("`{text}` is not one mail address"))
    }
}

impl Email {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        errors.add_if(self.to.is_empty(), "to", "`to` is empty");
        if self.username.is_some() != self.password.is_some() {
            errors.add("username", "give both `username` and `password`, or neither");
        }

        let is_name = !self.host.is_empty() && !self.host.contains([':', '/', ' ']);
        if !is_name && self.host.parse::<Ipv6Addr>().is_err() {
            errors.add("host", "`host` is a name or address alone; the port goes in `port`");
        }
    }

    pub(super) async fn send(&self, message: &Message, language: Language) -> SendResult {
        let mail = self.render(message, language).map_err(SendError::permanent)?;
        let transport = self.transport().await.map_err(classify)?;
        let bytes = mail.formatted();
        let error = match transport.send_raw(mail.envelope(), &bytes).await {
            Ok(reply) => return Ok(format!("{} {}", reply.code(), reply.first_line().unwrap_or_default())),
            Err(error) => error,
        };

        // One dead mailbox refuses the mail for all, so the others get theirs one by one.
        let is_about_a_mailbox = error.status().is_some_and(|code| matches!(u16::from(code), 550..=553));
        if is_about_a_mailbox && self.to.len() > 1 {
            return send_to_each(&transport, mail.envelope(), &bytes).await;
        }
        Err(classify(error))
    }

    fn render(&self, message: &Message, language: Language) -> Result<lettre::Message, lettre::error::Error> {
        let wording = Wording::new(message, language);
        let mail_id = |id: &String| format!("<{id}@{}>", self.from.0.email.domain());
        let mut mail = lettre::Message::builder()
            .from(self.from.0.clone())
            .subject(one_line(&wording.title()))
            .date(SystemTime::from(message.created_at))
            .message_id(Some(mail_id(&message.id)))
            // Keeps out-of-office replies away.
            .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()));
        for Address(recipient) in self.to.iter() {
            mail = mail.to(recipient.clone());
        }

        let earlier: Vec<String> = message.follows.iter().take(MAX_REFERENCES).map(mail_id).collect();
        if let Some(first) = earlier.first() {
            mail = mail.in_reply_to(first.clone()).references(earlier.join(" "));
        }

        let plain = wording.body(MAX_TEXT, str::to_owned) + "\n";
        mail.multipart(MultiPart::alternative_plain_html(plain, html(&wording)))
    }

    async fn transport(&self) -> Result<Transport, smtp::Error> {
        let security = match self.tls {
            Some(security) => security,
            None if self.port == Some(IMPLICIT_TLS_PORT) => Security::Implicit,
            None => Security::Starttls,
        };
        let tls = match security {
            Security::Starttls => Tls::Required(self.tls_parameters().await?),
            Security::Implicit => Tls::Wrapper(self.tls_parameters().await?),
            Security::None => Tls::None,
        };

        let port = self.port.unwrap_or(security.default_port());
        let mut builder = Transport::builder_dangerous(&self.host).port(port).tls(tls);
        if let (Some(username), Some(password)) = (&self.username, &self.password) {
            builder = builder.credentials(Credentials::new(username.clone(), password.expose().to_owned()));
        }
        Ok(builder.build())
    }

    /// Trusts the system's certificates and `ca_file`, or `ca_file` alone if the system's cannot be loaded.
    async fn tls_parameters(&self) -> Result<TlsParameters, smtp::Error> {
        let host = self.host.clone();
        let ca_file = self.ca_file.clone();
        blocking(move || {
            let own_root = ca_file.map(|file| Certificate::from_pem(&file.pem)).transpose()?;
            let build = |store| {
                let mut builder = TlsParameters::builder(host.clone()).certificate_store(store);
                if let Some(root) = &own_root {
                    builder = builder.add_root_certificate(root.clone());
                }
                builder.build()
            };
            build(CertificateStore::Default).or_else(|_| build(CertificateStore::None))
        })
        .await
    }
}

/// Sends a mail to each recipient of the envelope separately.
async fn send_to_each(transport: &Transport, envelope: &Envelope, mail: &[u8]) -> SendResult {
    let mut refusals = Vec::new();
    for recipient in envelope.to() {
        let single = Envelope::new(envelope.from().cloned(), vec![recipient.clone()]).map_err(SendError::permanent)?;
        match transport.send_raw(&single, mail).await.map_err(classify) {
            Ok(_) => {}
            Err(SendError::Permanent(cause)) => refusals.push(format!("{recipient}: {cause}")),
            Err(error) => return Err(error),
        }
    }

    if refusals.is_empty() {
        Ok("accepted for each recipient".into())
    } else if refusals.len() < envelope.to().len() {
        Err(SendError::Partial(refusals.join("; ")))
    } else {
        Err(SendError::Permanent(refusals.join("; ")))
    }
}

fn classify(error: smtp::Error) -> SendError {
    let cause = error_chain(&error);
    if error.is_transient() {
        SendError::not_now(cause)
    } else if error.is_permanent() || error.is_client() {
        // A client error is a mismatch in the settings, such as a server without STARTTLS.
        SendError::Permanent(cause)
    } else {
        SendError::unanswered(cause)
    }
}

fn html(wording: &Wording<'_>) -> String {
    let colour = match wording.tone() {
        Tone::Open(Level::P1) => "#c62828",
        Tone::Open(Level::P2) => "#d9480f",
        Tone::Open(Level::P3) => "#a06b00",
        Tone::Open(Level::P4) => "#1565c0",
        Tone::Resolved => "#2e7d32",
        Tone::Dropped => "#616161",
    };

    let lines: String =
        wording.lines(MAX_TEXT, str::to_owned).iter().map(|line| format!("<p>{}</p>\n", HtmlEscape(line))).collect();
    let links: Vec<String> =
        wording.links().iter().map(|link| format!("<a href=\"{}\">{}</a>", HtmlEscape(link.url), link.label)).collect();
    format!(
        "<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <div style=\"font:16px/1.4 sans-serif;border-left:4px solid {colour};padding-left:12px;overflow-wrap:anywhere\">\n\
         <h2 style=\"font-size:18px;color:{colour}\">{}</h2>\n{lines}<p>{}</p>\n</div>\n",
        HtmlEscape(&wording.title()),
        links.join(" &middot; "),
    )
}
