//! What the replies of a Feishu or Lark bot mean.

use super::post;
use crate::{expr::column, transport::Page};

const SUCCESS: i64 = 0;

/// What a reply says about the message.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Meaning {
    Delivered,
    /// The same message may pass later.
    NotNow,
    /// The card is at fault, most often by mentioning a wrong id.
    BadCard,
    /// The request is too large, or malformed.
    BadSize,
    /// No message passes until someone changes the bot or the sink.
    ShutOut,
    /// The code is not in `CODES`. Feishu publishes no complete list.
    Unfamiliar,
}

const CODES: [(i64, Meaning); 14] = [
    (11232, Meaning::NotNow),    // Throttled, or the platform is busy.
    (11233, Meaning::NotNow),    // The group's rate limit.
    (11247, Meaning::NotNow),    // Another rate limit.
    (19006, Meaning::NotNow),    // An internal error.
    (99991400, Meaning::NotNow), // The platform's rate limit.
    (11246, Meaning::BadCard),
    (9499, Meaning::BadSize), // It is also a rate limit, which only `THROTTLED_WORDS` tell apart.
    (19036, Meaning::BadSize),
    (19001, Meaning::ShutOut), // The token is not valid.
    (19002, Meaning::ShutOut), // The request has no `msg_type`.
    (19007, Meaning::ShutOut), // The bot is switched off.
    (19021, Meaning::ShutOut), // The signature or the clock is wrong.
    (19022, Meaning::ShutOut), // The sender's address is not listed.
    (19024, Meaning::ShutOut), // The keyword is missing.
];

/// A `msg` with any of these is a rate limit, whatever its code.
const THROTTLED_WORDS: [&str; 3] = ["too many request", "frequency limit", "rate limit"];

pub fn meaning_of(reply: &Page) -> Meaning {
    if post::is_busy(reply) {
        return Meaning::NotNow;
    }
    match code_of(reply) {
        Some(SUCCESS) if reply.is_success() => Meaning::Delivered,
        // Something in between answered, such as a proxy's login page.
        None if reply.is_success() => Meaning::NotNow,
        Some(SUCCESS) | None => Meaning::ShutOut,
        Some(_) if says_throttled(reply) => Meaning::NotNow,
        Some(code) => {
            CODES.iter().find(|(known, _)| *known == code).map_or(Meaning::Unfamiliar, |(_, meaning)| *meaning)
        }
    }
}

/// Returns a reply's `code`, or its `StatusCode` if it has no `code`. A reply with neither is no success.
pub fn code_of(reply: &Page) -> Option<i64> {
    let json = reply.json().as_ref().ok()?;
    column(json, "code").or_else(|| column(json, "StatusCode"))?.as_i64()
}

fn says_throttled(reply: &Page) -> bool {
    let Some(message) = reply.json().as_ref().ok().and_then(|json| column(json, "msg")) else { return false };
    let message = message.to_string().to_lowercase();
    THROTTLED_WORDS.iter().any(|words| message.contains(words))
}
