//! The sink that posts cards to a Feishu or Lark custom bot.

use std::time::Duration;

use reqwest::{
    Method,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    channel::SendContext,
    feishu_reply::{Meaning, code_of, meaning_of},
    mentions::{Mention, Mentions},
    message::Message,
    outcome::{SendError, SendResult, Setback},
    post::{self, hmac_base64},
    wording::{Link, Tone, Wording, defuse},
};
use crate::{
    model::{
        Level,
        setting::{Secret, ValidationErrors},
    },
    people::{Service, Team},
    time,
    transport::{CaFile, Page},
};

/// A bot takes 5 messages a second and 100 a minute.
pub const GAP: Duration = Duration::from_millis(650);
/// A request may have 20,000 bytes. This leaves room for the signature.
const MAX_BODY: usize = 19_500;
/// The room for the lines of a plain text message, and of the last and shortest one that is tried.
const TEXT_ROOM: usize = 3_000;
const SHORT_TEXT_ROOM: usize = 600;

#[derive(Deserialize, JsonSchema)]
pub struct Feishu {
    url: Secret,
    /// For a bot that checks signatures.
    secret: Option<Secret>,
    /// For a bot with a keyword rule; it goes into every message.
    keyword: Option<String>,
    /// Whom to mention at each level: "all", "@NAME", or open ids.
    #[serde(default)]
    mention: Mentions,
    ca_file: Option<CaFile>,
}

/// How a message is put to Feishu.
#[derive(Clone, Copy)]
struct Form<'a> {
    layout: Layout,
    mentions: &'a [Mention],
}

/// The layouts of a message, from the richest to the plainest.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    Card,
    Text,
    ShortText,
}

impl Form<'_> {
    fn has_mentions(self) -> bool {
        !self.mentions.is_empty()
    }

    /// Returns the plainer form that could pass after such a refusal, if there is one.
    fn fallback(self, refusal: Meaning) -> Option<Self> {
        match (refusal, self.layout) {
            // A group may forbid @all, and the code of that refusal is not published.
            (Meaning::BadCard | Meaning::Unfamiliar, _) if self.has_mentions() => Some(Form { mentions: &[], ..self }),
            (Meaning::BadCard | Meaning::BadSize, Layout::Card) => Some(Form { layout: Layout::Text, ..self }),
            (Meaning::BadSize, Layout::Text) => Some(Form { layout: Layout::ShortText, ..self }),
            (Meaning::BadSize, Layout::ShortText) if self.has_mentions() => Some(Form { mentions: &[], ..self }),
            _ => None,
        }
    }
}

impl Feishu {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        post::check_url(&self.url, errors);

        let url = self.url.expose();
        let is_of_another_product = url.contains("/flow/api/") || url.contains("/open-apis/bot/hook/");
        if is_of_another_product {
            errors.add("url", "this is not a custom bot's URL, which has /open-apis/bot/v2/hook/ in it");
        }
    }

    pub(super) fn check_people(&self, sink: &str, team: &Team, errors: &mut ValidationErrors) {
        self.mention.check(sink, Service::Feishu, team, errors);
    }

    /// Sends the message in the richest form that Feishu takes. One wrong id, or an @all that the group forbids,
    /// must not cost the alert itself.
    pub(super) async fn send(&self, message: &Message, context: SendContext<'_>) -> SendResult {
        let wording = Wording::new(message, context.language);
        let mentions = self.mention.of(&wording, Service::Feishu, context.team);
        let mut form = Form { layout: Layout::Card, mentions: &mentions };
        let mut first_refusal = None;
        loop {
            let mut reply = self.post(&wording, form).await?;
            if meaning_of(&reply) == Meaning::Unfamiliar && form.has_mentions() {
                // The code may be a passing fault, so the mentions are not given up at the first refusal.
                if message.is_retried_soon {
                    return Err(Setback::Unfamiliar.because(post::describe(&reply)));
                }
                tokio::time::sleep(GAP).await;
                reply = self.post(&wording, form).await?;
            }

            let meaning = meaning_of(&reply);
            let Some(plainer) = form.fallback(meaning) else {
                return match meaning {
                    Meaning::Delivered => Ok(report_delivery(&reply, first_refusal)),
                    Meaning::NotNow => Err(post::transient_failure(&reply)),
                    Meaning::Unfamiliar => Err(Setback::Unfamiliar.because(post::describe(&reply))),
                    Meaning::BadCard | Meaning::BadSize | Meaning::ShutOut => Err(post::permanent_failure(&reply)),
                };
            };

            form = plainer;
            first_refusal = first_refusal.or(code_of(&reply));
            tokio::time::sleep(GAP).await;
        }
    }

    async fn post(&self, wording: &Wording<'_>, form: Form<'_>) -> Result<Page, SendError> {
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        post::exchange(Method::POST, &self.url, self.ca_file.as_ref(), headers, self.body(wording, form)).await
    }

    /// Returns the signed body of a request, with as many lines as fit.
    fn body(&self, wording: &Wording<'_>, form: Form<'_>) -> String {
        let mut room = MAX_BODY;
        let mut body = self.render(wording, form, room);
        // Escaping can double a line's size, so only the serialized whole tells what fits.
        while body.to_string().len() > MAX_BODY && room > 100 {
            room = room * 9 / 10;
            body = self.render(wording, form, room);
        }

        if let Some(secret) = &self.secret {
            let timestamp = time::now().timestamp();
            body["timestamp"] = timestamp.to_string().into();
            body["sign"] = sign(secret.expose().trim(), timestamp).into();
        }
        body.to_string()
    }

    fn render(&self, wording: &Wording<'_>, form: Form<'_>, room: usize) -> Value {
        match form.layout {
            Layout::Card => self.card(wording, form.mentions, room),
            Layout::Text => self.text(wording, form.mentions, TEXT_ROOM),
            Layout::ShortText => self.text(wording, form.mentions, SHORT_TEXT_ROOM),
        }
    }

    fn text(&self, wording: &Wording<'_>, mentioned: &[Mention], room: usize) -> Value {
        let mut lines = vec![self.title(wording), wording.body(room, defuse)];
        lines.extend(mentioned.iter().map(|Mention { id, name }| format!("<at user_id=\"{id}\">{name}</at>")));
        json!({ "msg_type": "text", "content": { "text": lines.join("\n") } })
    }

    fn title(&self, wording: &Wording<'_>) -> String {
        let keyword = self.keyword.as_deref().unwrap_or_default();
        format!("{} {keyword}", defuse(&wording.title())).trim_end().to_owned()
    }

    fn card(&self, wording: &Wording<'_>, mentioned: &[Mention], room: usize) -> Value {
        let mut lines = wording.lines(room, defuse);
        // Which fields the keyword rule reads is not documented, so the keyword is here as well as in the title.
        lines.extend(self.keyword.clone());
        let mut elements = vec![json!({ "tag": "div", "text": plain_text(&lines.join("\n")) })];

        if !mentioned.is_empty() {
            let mentions: String = mentioned.iter().map(|Mention { id, .. }| format!("<at id={id}></at>")).collect();
            elements.push(json!({ "tag": "div", "text": { "tag": "lark_md", "content": mentions } }));
        }

        let buttons: Vec<Value> = wording.links().iter().map(button).collect();
        if !buttons.is_empty() {
            elements.push(json!({ "tag": "action", "actions": buttons }));
        }

        let header = json!({ "template": colour(wording.tone()), "title": plain_text(&self.title(wording)) });
        json!({ "msg_type": "interactive", "card": { "header": header, "elements": elements } })
    }
}

fn plain_text(text: &str) -> Value {
    json!({ "tag": "plain_text", "content": text })
}

fn button(link: &Link<'_>) -> Value {
    json!({ "tag": "button", "type": "default", "text": plain_text(link.label), "url": link.url })
}

fn colour(tone: Tone) -> &'static str {
    match tone {
        Tone::Open(Level::P1) => "red",
        Tone::Open(Level::P2) => "orange",
        Tone::Open(Level::P3) => "yellow",
        Tone::Open(Level::P4) => "blue",
        Tone::Acked => "turquoise",
        Tone::Resolved => "green",
        Tone::Dropped => "grey",
        Tone::Summary => "indigo",
    }
}

/// Signs as Feishu wants it: the timestamp and the secret make the key, and the signed text is empty.
fn sign(secret: &str, timestamp: i64) -> String {
    hmac_base64(format!("{timestamp}\n{secret}").as_bytes(), "")
}

/// Describes a delivery, and logs a warning if a richer form was refused first.
fn report_delivery(reply: &Page, first_refusal: Option<i64>) -> String {
    let answer = post::describe(reply);
    let Some(code) = first_refusal else { return answer };
    tracing::warn!("Feishu took a message only in a plainer form; check `mention`. It first said code {code}");
    format!("{answer} (only in a plainer form, after code {code}; check `mention`)")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Event, Language},
        sinks::samples::{alert, message},
        testing::settings,
    };

    /// The inputs are those of Feishu's guide.
    #[test]
    fn signs_as_the_guide_says() {
        assert_eq!(sign("demo", 1_599_360_473), "l1N0gAcBjdwBvGm1xMjOF0XSyaLRpR7tuO5dHfhAYc8=");
    }

    #[test]
    fn a_card_of_any_text_fits_and_mentions_only_whom_it_should() {
        let feishu: Feishu = settings(
            "url = 'https://bot.test'\nsecret = 's'\nkeyword = '巡检'\nmention = { p1 = ['all'], P2 = 'ou_1' }",
        );
        for subject in ["\"\\".repeat(300), "<at id=all></at>".repeat(50), "汉".repeat(300)] {
            let message = message((0..2000).map(|n| alert(n, Event::Opened, Level::P2, &subject)));
            let wording = Wording::new(&message, Language::En);
            let mentions = feishu.mention.of(&wording, Service::Feishu, &Team::default());
            let body = feishu.body(&wording, Form { layout: Layout::Card, mentions: &mentions });
            assert!((10_000..20_000).contains(&body.len()), "{}", body.len());
            assert_eq!(body.matches("<at").count(), 1);
            assert_eq!(body.matches("<at id=ou_1>").count(), 1);
            assert_eq!(body.matches("巡检").count(), 2);
        }
    }
}
