use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use reqwest::{
    Method,
    header::{CONTENT_TYPE, HeaderMap, HeaderValue},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Message, Sent, post,
    webhook::hmac_base64,
    wording::{Tone, Wording, defuse},
};
use crate::{
    expr::column,
    model::{
        Language, Level,
        setting::{List, Secret, ValidationErrors},
    },
    time,
    transport::{CaFile, Page},
};

/// A bot takes 5 messages a second and 100 a minute.
pub const GAP: Duration = Duration::from_millis(650);
/// A request may have 20,000 bytes. This leaves room for the signature.
const MAX_BODY: usize = 19_500;
const SHORT_BODY: usize = 3_000;

const THROTTLED: i64 = 11232;
/// A malformed request, and also the rate limit.
const BAD_REQUEST: i64 = 9499;
/// Bad token, bot off, bad signature, address not listed, no keyword: no other message would pass.
const SHUT_OUT: [i64; 5] = [19001, 19007, 19021, 19022, 19024];
const CARD_REFUSED: [i64; 3] = [11246, 19036, BAD_REQUEST];

#[derive(Deserialize, JsonSchema)]
pub struct Feishu {
    url: Secret,
    /// For a bot that checks signatures.
    secret: Option<Secret>,
    /// For a bot with a keyword rule; it goes into every message.
    keyword: Option<String>,
    /// Whom to mention at each level: "all", or open ids.
    #[serde(default)]
    mention: BTreeMap<Level, List<String>>,
    ca_file: Option<CaFile>,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Card { mentions: bool },
    Text,
}

fn sign(secret: &str, timestamp: i64) -> String {
    hmac_base64(format!("{timestamp}\n{secret}").as_bytes(), "")
}

/// `code` alone decides if it is there. A reply with neither field is no success.
fn code_of(reply: &Page) -> Option<i64> {
    let json = reply.json().as_ref().ok()?;
    column(json, "code").or_else(|| column(json, "StatusCode"))?.as_i64()
}

fn may_pass(reply: &Page) -> bool {
    let says = |words| reply.text().as_str().is_some_and(|text| text.to_lowercase().contains(words));
    post::is_busy(reply)
        || match code_of(reply) {
            Some(code) => code == THROTTLED || (code == BAD_REQUEST && says("too many request")),
            // Something in between answered, such as a proxy's login page.
            None => reply.is_success(),
        }
}

impl Feishu {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        post::check_url(&self.url, conflicts);
        let url = self.url.expose();
        let other_product = url.contains("/flow/api/") || url.contains("/open-apis/bot/hook/");
        conflicts.add_if(
            other_product,
            "url",
            "this is not a custom bot's URL, which has /open-apis/bot/v2/hook/ in it",
        );
        let is_id =
            |id: &String| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
        let all_ids = self.mention.values().flat_map(|ids| ids.iter()).all(is_id);
        conflicts.add_if(
            !all_ids,
            "mention",
            "mention \"all\", or people by open id (ou_…); names and addresses do not work",
        );
    }

    fn mentions(&self, words: &Wording<'_>) -> String {
        let ids: BTreeSet<&String> =
            words.open_levels().filter_map(|level| self.mention.get(&level)).flat_map(|ids| ids.iter()).collect();
        ids.into_iter().map(|id| format!("<at id={id}></at>")).collect()
    }

    fn render(&self, words: &Wording<'_>, form: Form, room: usize) -> Value {
        // Which fields the keyword rule reads is not documented, so it is in the title and the body.
        let keyword = self.keyword.as_deref().unwrap_or_default();
        let title = format!("{} {keyword}", defuse(&words.title())).trim_end().to_owned();
        let Form::Card { mentions } = form else {
            return json!({ "msg_type": "text", "content": { "text": format!("{title}\n{}", words.body(SHORT_BODY, defuse)) } });
        };
        let plain = |text: &str| json!({ "tag": "plain_text", "content": text });
        let mut text = words.lines(room, defuse);
        text.extend(self.keyword.clone());
        let mut elements = vec![json!({ "tag": "div", "text": plain(&text.join("\n")) })];
        let called = Some(self.mentions(words)).filter(|called| mentions && !called.is_empty());
        elements.extend(called.map(|called| json!({ "tag": "div", "text": { "tag": "lark_md", "content": called } })));
        let buttons: Vec<Value> = words
            .links()
            .iter()
            .map(|link| json!({ "tag": "button", "type": "default", "text": plain(link.label), "url": link.url }))
            .collect();
        elements.extend((!buttons.is_empty()).then(|| json!({ "tag": "action", "actions": buttons })));
        let colour = match words.tone() {
            Tone::Open(Level::P1) => "red",
            Tone::Open(Level::P2) => "orange",
            Tone::Open(Level::P3) => "yellow",
            Tone::Open(Level::P4) => "blue",
            Tone::Resolved => "green",
            Tone::Dropped => "grey",
        };
        json!({ "msg_type": "interactive", "card": { "header": { "template": colour, "title": plain(&title) }, "elements": elements } })
    }

    fn body(&self, words: &Wording<'_>, form: Form) -> String {
        let mut room = MAX_BODY;
        let mut body = self.render(words, form, room);
        // Escaping can double a line's size, so only the serialized whole tells what fits.
        while body.to_string().len() > MAX_BODY && room > 100 {
            room = room * 9 / 10;
            body = self.render(words, form, room);
        }
        if let Some(secret) = &self.secret {
            let timestamp = time::now().timestamp();
            body["timestamp"] = timestamp.to_string().into();
            body["sign"] = sign(secret.expose().trim(), timestamp).into();
        }
        body.to_string()
    }

    pub(super) async fn send(&self, message: &Message, language: Language) -> Sent {
        let words = Wording::new(message, language);
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        let mut form = Form::Card { mentions: !self.mentions(&words).is_empty() };
        let mut first_refusal = None;
        loop {
            let reply = post::exchange(
                Method::POST,
                &self.url,
                self.ca_file.as_ref(),
                headers.clone(),
                self.body(&words, form),
            )
            .await?;
            // One wrong id, or an @all that the group forbids, must not cost the alert itself.
            form = match (code_of(&reply), form) {
                (Some(0), _) if reply.is_success() => {
                    let Some(refusal) = first_refusal else { return Ok(post::describe(&reply)) };
                    tracing::warn!(
                        "Feishu took a message only in a plainer form; check `mention`. It first said code {refusal}"
                    );
                    return Ok(format!(
                        "{} (only in a plainer form, after code {refusal}; check `mention`)",
                        post::describe(&reply)
                    ));
                }
                _ if may_pass(&reply) => return Err(post::failure(&reply, true)),
                (Some(code), Form::Card { mentions: true }) if !SHUT_OUT.contains(&code) => {
                    Form::Card { mentions: false }
                }
                (Some(code), Form::Card { .. }) if CARD_REFUSED.contains(&code) => Form::Text,
                _ => return Err(post::failure(&reply, false)),
            };
            first_refusal = first_refusal.or(code_of(&reply));
            tokio::time::sleep(GAP).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::Event,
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
            let body = feishu.body(&Wording::new(&message, Language::En), Form::Card { mentions: true });
            assert!((10_000..20_000).contains(&body.len()), "{}", body.len());
            assert_eq!(
                (body.matches("<at").count(), body.matches("<at id=ou_1>").count(), body.matches("巡检").count()),
                (1, 1, 2)
            );
        }
    }
}
