use std::{borrow::Cow, sync::Arc};

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::credentials;

pub const MASK: &str = "***";

/// A value shorter than this is a port or a word as often as a secret.
const DISTINCTIVE_LEN: usize = 8;

/// Values that must not be shown. Our own messages never include them; this list catches the ones
/// that come back in other people's text, such as a server's error that echoes the request.
#[derive(Clone, Default)]
pub struct Secrets {
    anywhere: Vec<String>,
    in_urls: Vec<String>,
}

impl Secrets {
    /// A password or token: hidden wherever it occurs.
    pub fn add(&mut self, secret: &str) {
        let secret = secret.trim();
        if secret.len() >= 4 {
            remember(&mut self.anywhere, secret);
        }
    }

    /// A value that may be secret: hidden anywhere if it is distinctive, else only inside URLs.
    pub fn add_possible(&mut self, value: &str) {
        match value.trim() {
            "" => {}
            long if long.len() >= DISTINCTIVE_LEN => remember(&mut self.anywhere, long),
            short => remember(&mut self.in_urls, short),
        }
    }

    /// A URL that is a secret as a whole, and so are its telling parts on their own.
    pub fn add_url(&mut self, text: &str) {
        self.add_possible(text);
        self.add_url_password(text);
        let Ok(url) = url::Url::parse(text) else { return };
        self.add_possible(url.as_str());
        let segments = url.path_segments().into_iter().flatten().map(Cow::from);
        for part in segments.chain(url.query_pairs().map(|(_, value)| value)) {
            let is_word = part.len() < 16 && part.chars().all(|c| c.is_ascii_lowercase());
            if part.len() >= DISTINCTIVE_LEN && !is_word {
                self.add(&part);
            }
        }
    }

    pub fn add_url_password(&mut self, text: &str) {
        let Ok(url) = url::Url::parse(text) else { return };
        if let Some(password) = url.password() {
            self.add_possible(password);
        }
    }

    /// These and the shared ones; just those, uncopied, if there are none here.
    pub fn joined_with(self, shared: &Arc<Secrets>) -> Arc<Secrets> {
        if self.anywhere.is_empty() && self.in_urls.is_empty() {
            return shared.clone();
        }
        let mut all = Secrets::clone(shared);
        self.anywhere.into_iter().for_each(|spelling| insert(&mut all.anywhere, spelling));
        self.in_urls.into_iter().for_each(|spelling| insert(&mut all.in_urls, spelling));
        all.into()
    }

    /// Hides these secrets, and whatever else the text shows to be a credential.
    pub fn redact<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = self.hide_known(text);
        match credentials::hide(&text) {
            Cow::Owned(hidden) => hidden.into(),
            Cow::Borrowed(_) => text,
        }
    }

    fn hide_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let text = mask_all(text.into(), &self.anywhere);
        if !text.contains("://") || !self.in_urls.iter().any(|secret| text.contains(secret)) {
            return text;
        }
        let words = text.split_inclusive(char::is_whitespace).map(|word| match word.split_once("://") {
            Some((scheme, rest)) => format!("{scheme}://{}", mask_all(rest.into(), &self.in_urls)),
            None => word.to_owned(),
        });
        words.collect::<String>().into()
    }

    /// False when the JSON text certainly holds no secret.
    pub(super) fn may_be_in_json(&self, json: &str) -> bool {
        let mut all = self.anywhere.iter().chain(&self.in_urls);
        all.any(|secret| json.contains(secret) || json.contains('\\')) || credentials::may_hold_credential(json)
    }
}

fn mask_all<'a>(mut text: Cow<'a, str>, secrets: &[String]) -> Cow<'a, str> {
    for secret in secrets {
        if text.contains(secret) {
            text = text.replace(secret, MASK).into();
        }
    }
    text
}

fn remember(list: &mut Vec<String>, secret: &str) {
    let encoded = utf8_percent_encode(secret, NON_ALPHANUMERIC).to_string();
    let form: String = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let decoded = percent_decode_str(secret).decode_utf8_lossy().into_owned();
    for spelling in [secret.to_owned(), encoded, form, decoded] {
        insert(list, spelling);
    }
}

/// Keeps the list longest first, so that a secret inside another leaves no remainder.
fn insert(list: &mut Vec<String>, spelling: String) {
    if !list.contains(&spelling) {
        let place = list.partition_point(|longer| longer.len() >= spelling.len());
        list.insert(place, spelling);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hides_a_urls_token_on_its_own() {
        let mut secrets = Secrets::default();
        secrets.add_url("https://bots.test/services/hook/0a1b-2c3d-4e5f?key=K3y/With+Signs");
        assert_eq!(secrets.redact("no bot 0a1b-2c3d-4e5f in services"), "no bot *** in services");
        assert_eq!(secrets.redact("bad K3y/With Signs"), "bad ***");
    }

    #[test]
    fn hides_short_values_only_inside_urls() {
        let mut secrets = Secrets::default();
        secrets.add_possible("prod");
        assert_eq!(secrets.redact("prod is at https://x.test/prod/1"), "prod is at https://x.test/***/1");
    }
}
