//! The sink that sends mail over SMTP.

use std::{
    collections::BTreeSet,
    net::Ipv6Addr,
    time::{Duration, SystemTime},
};

use lettre::{
    message::{
        Mailbox, MultiPart,
        header::{HeaderName, HeaderValue},
    },
    transport::smtp::authentication::Credentials,
};
use minijinja::HtmlEscape;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    channel::SendContext,
    mail_recipients::Mailing,
    message::Message,
    outcome::{SendError, SendResult},
    smtp::{Security, Server},
    wording::{Tone, Wording},
};
use crate::{
    model::{
        Event, Language, Level, Time,
        setting::{List, Secret, ValidationErrors, text_setting},
        text::one_line,
    },
    people::{Name, Service, Team},
    transport::CaFile,
};

/// The least time between two mails.
pub const GAP: Duration = Duration::from_secs(1);
/// Gmail clips a message past about 100 kB, and HTML adds to the text.
const MAX_TEXT: usize = 40_000;
/// The most earlier mails that a `References` header names.
const MAX_REFERENCES: usize = 20;
const IMPLICIT_TLS_PORT: u16 = 465;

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
    to: List<Recipient>,
    /// The name with which roundsman greets the server. Default: this machine's if it has a dot, or else its address.
    hello: Option<String>,
    ca_file: Option<CaFile>,
}

fn default_port(security: Security) -> u16 {
    match security {
        Security::Starttls => 587,
        Security::Implicit => IMPLICIT_TLS_PORT,
        Security::None => 25,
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

enum Recipient {
    Address(Address),
    Named(Name),
}

text_setting!(Recipient, "an address, or a person or a rotation such as \"@ops\"");

impl std::str::FromStr for Recipient {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match Name::if_marked(text) {
            Some(name) => Ok(Recipient::Named(name)),
            None => text.parse().map(Recipient::Address),
        }
    }
}

/// Returns since when those on duty must get a message. Whoever was told that an incident opened is told what became
/// of it, even after a handover.
fn start_of_interest(message: &Message) -> Time {
    let outcomes =
        message.alerts.iter().filter(|alert| matches!(alert.event, Event::Acked | Event::Resolved | Event::Dropped));
    outcomes.map(|alert| alert.since).fold(message.created_at, Time::min)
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

        let is_hello_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[]:".contains(c));
        if !self.hello.as_deref().is_none_or(is_hello_name) {
            errors.add("hello", "`hello` is a host's name, such as \"audit.example.com\"");
        }
    }

    pub(super) fn check_people(&self, sink: &str, team: &Team, errors: &mut ValidationErrors) {
        for recipient in self.to.iter() {
            if let Recipient::Named(name) = recipient
                && let Err(problem) = team.check_reach(name, sink, Service::Email)
            {
                errors.add("to", problem);
            }
        }
    }

    pub(super) async fn send(&self, message: &Message, context: SendContext<'_>) -> SendResult {
        let to = self.recipients(message, context.team);
        let mail = self.render(message, &to, context.language).map_err(SendError::permanent)?.formatted();
        let mailing =
            Mailing { server: self.server(), from: &self.from.0.email, mail: &mail, timeout: context.timeout };
        mailing.send(to.iter().map(|mailbox| &mailbox.email).collect(), message).await
    }

    /// Lists those in `to`, and then those whom the escalations of the message's incidents have added.
    fn recipients(&self, message: &Message, team: &Team) -> Vec<Mailbox> {
        let mut mailboxes = Vec::new();
        let mut names = BTreeSet::new();
        for recipient in self.to.iter() {
            match recipient {
                Recipient::Address(Address(mailbox)) => mailboxes.push(mailbox.clone()),
                Recipient::Named(name) => names.extend([name.clone()]),
            }
        }
        let notified = message.alerts.iter().flat_map(|alert| &alert.notify).filter_map(|name| Name::if_marked(name));
        names.extend(notified);

        let during = start_of_interest(message)..=message.created_at;
        for person in names.iter().flat_map(|name| team.resolve(name, during.clone())) {
            if let Some(Ok(address)) = person.id(Service::Email).map(str::parse)
                && mailboxes.iter().all(|mailbox| mailbox.email != address)
            {
                mailboxes.push(Mailbox::new(Some(one_line(person.name()).into_owned()), address));
            }
        }
        mailboxes
    }

    fn render(
        &self,
        message: &Message,
        to: &[Mailbox],
        language: Language,
    ) -> Result<lettre::Message, lettre::error::Error> {
        let wording = Wording::new(message, language);
        let mail_id = |id: &String| format!("<{id}@{}>", self.from.0.email.domain());
        let mut mail = lettre::Message::builder()
            .from(self.from.0.clone())
            .subject(one_line(&wording.title()))
            .date(SystemTime::from(message.created_at))
            .message_id(Some(mail_id(&message.id)))
            // Keeps out-of-office replies away.
            .raw_header(HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into()));
        for recipient in to {
            mail = mail.to(recipient.clone());
        }

        let earlier: Vec<String> = message.follows.iter().take(MAX_REFERENCES).map(mail_id).collect();
        if let Some(first) = earlier.first() {
            mail = mail.in_reply_to(first.clone()).references(earlier.join(" "));
        }

        let plain = wording.body(MAX_TEXT, str::to_owned) + "\n";
        mail.multipart(MultiPart::alternative_plain_html(plain, html(&wording)))
    }

    fn server(&self) -> Server<'_> {
        let security = match self.tls {
            Some(security) => security,
            None if self.port == Some(IMPLICIT_TLS_PORT) => Security::Implicit,
            None => Security::Starttls,
        };
        let login = self.username.clone().zip(self.password.as_ref());
        Server {
            host: &self.host,
            port: self.port.unwrap_or(default_port(security)),
            security,
            ca_file: self.ca_file.as_ref(),
            hello: self.hello.as_deref(),
            credentials: login.map(|(username, password)| Credentials::new(username, password.expose().to_owned())),
        }
    }
}

fn html(wording: &Wording<'_>) -> String {
    let colour = match wording.tone() {
        Tone::Open(Level::P1) => "#c62828",
        Tone::Open(Level::P2) => "#d9480f",
        Tone::Open(Level::P3) => "#a06b00",
        Tone::Open(Level::P4) => "#1565c0",
        Tone::Acked => "#00796b",
        Tone::Resolved => "#2e7d32",
        Tone::Dropped | Tone::Summary => "#616161",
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
