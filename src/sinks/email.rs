use std::time::SystemTime;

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
    Message, SendError, Sent,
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

/// Gmail clips a message past about 100 kB, and HTML adds to the text.
const MAX_TEXT: usize = 40_000;
const MAX_REFERENCES: usize = 20;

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

struct Address(Mailbox);

text_setting!(Address, "an address such as \"oncall@example.com\" or \"Audit <audit@example.com>\"");

impl std::str::FromStr for Address {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Address).map_err(|_| format!("`{text}` is not one mail address"))
    }
}

impl Email {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        conflicts.add_if(self.to.is_empty(), "to", "`to` is empty");
        conflicts.add_if(
            self.username.is_some() != self.password.is_some(),
            "username",
            "give both `username` and `password`, or neither",
        );
        let is_host = !self.host.is_empty()
            && (!self.host.contains([':', '/', ' ']) || self.host.parse::<std::net::Ipv6Addr>().is_ok());
        conflicts.add_if(!is_host, "host", "`host` is a name or address alone; the port goes in `port`");
    }

    async fn transport(&self) -> Result<AsyncSmtpTransport<Tokio1Executor>, smtp::Error> {
        let security = self.tls.unwrap_or(if self.port == Some(465) { Security::Implicit } else { Security::Starttls });
        let (host, ca_file) = (self.host.clone(), self.ca_file.clone());
        let trust = move || {
            let extra = ca_file.map(|file| Certificate::from_pem(&file.pem)).transpose()?;
            let build = |store| {
                extra
                    .iter()
                    .cloned()
                    .fold(TlsParameters::builder(host.clone()).certificate_store(store), |builder, root| {
                        builder.add_root_certificate(root)
                    })
                    .build()
            };
            build(CertificateStore::Default).or_else(|_| build(CertificateStore::None))
        };
        let (tls, port) = match security {
            Security::Starttls => (Tls::Required(blocking(trust).await?), 587),
            Security::Implicit => (Tls::Wrapper(blocking(trust).await?), 465),
            Security::None => (Tls::None, 25),
        };
        let builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&self.host)
            .port(self.port.unwrap_or(port))
            .tls(tls);
        Ok(match self.username.clone().zip(self.password.as_ref()) {
            Some((username, password)) => {
                builder.credentials(Credentials::new(username, password.expose().to_owned())).build()
            }
            None => builder.build(),
        })
    }

    fn render(&self, message: &Message, language: Language) -> Result<lettre::Message, lettre::error::Error> {
        let words = Wording::new(message, language);
        let mail_id = |id: &String| format!("<{id}@{}>", self.from.0.email.domain());
        let mut mail = lettre::Message::builder()
            .from(self.from.0.clone())
            .subject(one_line(&words.title()))
            .date(SystemTime::from(message.created_at))
            .message_id(Some(mail_id(&message.id)))
            // Keeps out-of-office replies away.
            .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()));
        mail = self.to.iter().fold(mail, |mail, to| mail.to(to.0.clone()));
        let earlier: Vec<String> = message.follows.iter().take(MAX_REFERENCES).map(mail_id).collect();
        if let Some(first) = earlier.first() {
            mail = mail.in_reply_to(first.clone()).references(earlier.join(" "));
        }
        mail.multipart(MultiPart::alternative_plain_html(words.body(MAX_TEXT, str::to_owned) + "\n", html(&words)))
    }

    pub(super) async fn send(&self, message: &Message, language: Language) -> Sent {
        let mail = self.render(message, language).map_err(|error| SendError::Permanent(error.to_string()))?;
        let transport = self.transport().await.map_err(classify)?;
        let bytes = mail.formatted();
        let refusal = match transport.send_raw(mail.envelope(), &bytes).await {
            Ok(reply) => return Ok(format!("{} {}", reply.code(), reply.first_line().unwrap_or_default())),
            Err(error) => error,
        };
        let about_a_mailbox = refusal.status().is_some_and(|code| matches!(u16::from(code), 550..=553));
        if !about_a_mailbox || self.to.len() == 1 {
            return Err(classify(refusal));
        }
        // One dead mailbox refuses the mail for all, so the others get theirs one by one.
        let mut refused = Vec::new();
        for to in mail.envelope().to() {
            let envelope = Envelope::new(mail.envelope().from().cloned(), vec![to.clone()])
                .map_err(|error| SendError::Permanent(error.to_string()))?;
            match transport.send_raw(&envelope, &bytes).await.map_err(classify) {
                Err(SendError::Permanent(cause)) => refused.push(format!("{to}: {cause}")),
                sent => drop(sent?),
            }
        }
        match refused.len() {
            0 => Ok("accepted for each recipient".into()),
            count if count < self.to.len() => Err(SendError::Partial(refused.join("; "))),
            _ => Err(SendError::Permanent(refused.join("; "))),
        }
    }
}

fn classify(error: smtp::Error) -> SendError {
    let cause = error_chain(&error);
    match error {
        _ if error.is_transient() => SendError::not_now(cause),
        // A client error is a mismatch in the settings, such as a server without STARTTLS.
        _ if error.is_permanent() || error.is_client() => SendError::Permanent(cause),
        _ => SendError::unanswered(cause),
    }
}

fn html(words: &Wording<'_>) -> String {
    let colour = match words.tone() {
        Tone::Open(Level::P1) => "#c62828",
        Tone::Open(Level::P2) => "#d9480f",
        Tone::Open(Level::P3) => "#a06b00",
        Tone::Open(Level::P4) => "#1565c0",
        Tone::Resolved => "#2e7d32",
        Tone::Dropped => "#616161",
    };
    let lines: String =
        words.lines(MAX_TEXT, str::to_owned).iter().map(|line| format!("<p>{}</p>\n", HtmlEscape(line))).collect();
    let links: Vec<String> =
        words.links().iter().map(|link| format!("<a href=\"{}\">{}</a>", HtmlEscape(link.url), link.label)).collect();
    format!(
        "<!doctype html>\n<meta name=\"viewport\" content=\"width=device-width\">\n\
         <div style=\"font:16px/1.4 sans-serif;border-left:4px solid {colour};padding-left:12px;overflow-wrap:anywhere\">\n\
         <h2 style=\"font-size:18px;color:{colour}\">{}</h2>\n{lines}<p>{}</p>\n</div>\n",
        HtmlEscape(&words.title()),
        links.join(" &middot; "),
    )
}
