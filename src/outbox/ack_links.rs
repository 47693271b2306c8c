//! Links that open some incidents and acknowledge them, with no sign-in.
//!
//! A link ends with `IDS.EXPIRY.SIGNATURE`, where `IDS` is such as `17-20_25`. It is made when a message is sent,
//! from what the message holds. So it is the same on every retry, and the store never has it.

use std::{collections::BTreeSet, ops::RangeInclusive};

use chrono::TimeDelta;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::{
    config::{Config, Role},
    model::{Event, Time},
    sinks::Message,
};

pub const LINK_LIFE: TimeDelta = TimeDelta::days(7);
/// A link names at most this many runs of consecutive incidents, because it must fit a small message.
const MAX_RANGES: usize = 20;
const SIGNATURE_BYTES: usize = 16;

#[derive(Debug, PartialEq, Eq)]
pub enum LinkError {
    Altered,
    Expired { at: Time },
}

/// Makes and checks links.
pub struct LinkSigner {
    mac: Hmac<Sha256>,
    base_url: String,
}

impl LinkSigner {
    /// The key is the store's salt, so a link tells nothing of the admin token. A token that the configuration sets
    /// is part of the key all the same, so that changing it voids the links.
    pub fn new(salt: &str, config: &Config) -> LinkSigner {
        let token = config.server.token(Role::Admin).map_or("", |token| token.expose());
        LinkSigner::with_key(&format!("{salt}:{token}"), config.server.public_base().unwrap_or_default())
    }

    fn with_key(key: &str, base_url: &str) -> LinkSigner {
        let mac = Hmac::new_from_slice(key.as_bytes()).expect("HMAC takes a key of any length");
        LinkSigner { mac, base_url: base_url.to_owned() }
    }

    /// Gives each alert a link for its own incident, and the message one for them all.
    pub(super) fn sign_message(&self, message: &mut Message) {
        let expires_at = message.created_at + LINK_LIFE;
        let mut incidents = Vec::new();
        for alert in message.alerts.iter_mut().filter(|alert| alert.event != Event::Summary) {
            if let Ok(incident) = alert.incident.parse() {
                alert.url = Some(self.link(&[incident], expires_at));
                incidents.push(incident);
            }
        }
        message.signed_link = (!incidents.is_empty()).then(|| self.link(&incidents, expires_at));
    }

    fn link(&self, incidents: &[i64], expires_at: Time) -> String {
        let show = |ids: RangeInclusive<i64>| match ids.into_inner() {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let ranges: Vec<String> = as_ranges(incidents).into_iter().map(show).collect();
        let signed = format!("{}.{}", ranges.join("_"), expires_at.timestamp());
        let signature = self.mac.clone().chain_update(&signed).finalize().into_bytes();
        format!("{}/ack/{signed}.{}", self.base_url, hex::encode(&signature[..SIGNATURE_BYTES]))
    }

    /// Returns the incidents that the last part of a link is for.
    pub fn verify(&self, text: &str, now: Time) -> Result<Vec<RangeInclusive<i64>>, LinkError> {
        let (signed, signature) = text.rsplit_once('.').ok_or(LinkError::Altered)?;
        let signature =
            hex::decode(signature).ok().filter(|bytes| bytes.len() == SIGNATURE_BYTES).ok_or(LinkError::Altered)?;
        self.mac.clone().chain_update(signed).verify_truncated_left(&signature).map_err(|_| LinkError::Altered)?;

        let (ids, expiry) = signed.split_once('.').ok_or(LinkError::Altered)?;
        let expires_at =
            expiry.parse().ok().and_then(|seconds| Time::from_timestamp(seconds, 0)).ok_or(LinkError::Altered)?;
        if now >= expires_at {
            return Err(LinkError::Expired { at: expires_at });
        }
        ids.split('_').map(parse_range).collect::<Option<_>>().ok_or(LinkError::Altered)
    }
}

fn parse_range(text: &str) -> Option<RangeInclusive<i64>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    Some(first.parse().ok()?..=last.parse().ok()?)
}

/// Joins consecutive numbers. If that gives too many ranges, those of the first incidents are kept, which are the most urgent.
fn as_ranges(incidents: &[i64]) -> Vec<RangeInclusive<i64>> {
    let mut left: BTreeSet<i64> = incidents.iter().copied().collect();
    let mut ranges = Vec::new();
    for &incident in incidents {
        if ranges.len() == MAX_RANGES || !left.remove(&incident) {
            continue;
        }
        let mut first = incident;
        while left.remove(&(first - 1)) {
            first -= 1;
        }
        let mut last = incident;
        while left.remove(&(last + 1)) {
            last += 1;
        }
        ranges.push(first..=last);
    }
    ranges
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{at, check};

    #[test]
    fn a_link_is_for_its_incidents_alone_and_no_character_can_be_changed() {
        let signer = LinkSigner::with_key("salt", "");
        let expires_at = at("2027-01-12 08:00");
        let now = expires_at - TimeDelta::seconds(1);
        check((prop::collection::vec(1..40i64, 1..20), any::<prop::sample::Index>()), |(incidents, place)| {
            let link = signer.link(&incidents, expires_at).replace("/ack/", "");
            let named: BTreeSet<i64> = signer.verify(&link, now).unwrap().into_iter().flatten().collect();
            assert_eq!(named, incidents.into_iter().collect());
            assert_eq!(signer.verify(&link, expires_at), Err(LinkError::Expired { at: expires_at }));
            assert_eq!(LinkSigner::with_key("other", "").verify(&link, now), Err(LinkError::Altered));

            let place = place.index(link.len());
            let other = if &link[place..=place] == "1" { "2" } else { "1" };
            let altered = format!("{}{other}{}", &link[..place], &link[place + 1..]);
            assert_eq!(signer.verify(&altered, now), Err(LinkError::Altered));
            assert_eq!(signer.verify(&link[..link.len() - 2], now), Err(LinkError::Altered));
        });
    }
}
