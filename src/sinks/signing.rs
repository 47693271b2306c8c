//! The ways in which a webhook's `secret` proves who sent a request.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::post::hmac_base64;
use crate::model::{
    Time,
    setting::{Secret, ValidationErrors},
};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Signing {
    /// Standard Webhooks, with a secret that starts with "whsec_".
    #[default]
    Standard,
    /// A timestamp and its signature in the URL's query.
    DingTalk,
    /// The secret itself, as `Authorization: Bearer`.
    Bearer,
    /// The service has no secret but its URL.
    None,
}

/// A request that has yet to be signed and sent.
pub struct Draft<'a> {
    pub message_id: &'a str,
    pub at: Time,
    pub url: Url,
    pub headers: Vec<(&'a str, String)>,
    pub body: String,
}

impl Signing {
    pub fn check(self, secret: &Secret, errors: &mut ValidationErrors) {
        match self {
            Signing::Standard if standard_key(secret).is_none() => errors.add(
                "secret",
                "`secret` must be whsec_ and then Base64; make one with: echo whsec_$(openssl rand -base64 32)",
            ),
            Signing::None => errors.add("secret", "this service takes no `secret`; its `url` is one"),
            Signing::Standard | Signing::DingTalk | Signing::Bearer => {}
        }
    }

    /// Signs one attempt. Each is signed anew, because receivers refuse a timestamp that is old.
    pub fn sign(self, secret: &Secret, draft: &mut Draft<'_>) {
        let text = secret.expose().trim();
        match self {
            Signing::Standard => {
                let signed = format!("{}.{}.{}", draft.message_id, draft.at.timestamp(), draft.body);
                let signature = hmac_base64(&standard_key(secret).unwrap_or_default(), &signed);
                draft.headers.push(("webhook-signature", format!("v1,{signature}")));
            }
            Signing::DingTalk => {
                let timestamp = draft.at.timestamp_millis().to_string();
                let signature = hmac_base64(text.as_bytes(), &format!("{timestamp}\n{text}"));
                draft.url.query_pairs_mut().append_pair("timestamp", &timestamp).append_pair("sign", &signature);
            }
            Signing::Bearer => draft.headers.push(("authorization", format!("Bearer {text}"))),
            Signing::None => {}
        }
    }
}

/// Decodes a secret of the form `whsec_BASE64`.
fn standard_key(secret: &Secret) -> Option<Vec<u8>> {
    let encoded = secret.expose().trim().strip_prefix("whsec_")?.trim_end_matches('=');
    STANDARD_NO_PAD.decode(encoded).ok().filter(|key| !key.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signed(signing: Signing, secret: &str, seconds: i64) -> Draft<'static> {
        let mut draft = Draft {
            message_id: "msg_p5jXN8AQM9LWM0D4loKWxJek",
            at: Time::from_timestamp(seconds, 0).unwrap(),
            url: "https://bot.test/send?access_token=t".parse().unwrap(),
            headers: Vec::new(),
            body: r#"{"test": 2432232314}"#.into(),
        };
        signing.sign(&Secret::new(secret.into()), &mut draft);
        draft
    }

    /// The vector published with the Standard Webhooks libraries.
    #[test]
    fn signs_as_the_standard_says() {
        let draft = signed(Signing::Standard, "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", 1_614_265_330);
        assert_eq!(draft.headers, [("webhook-signature", "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=".into())]);
    }

    #[test]
    fn signs_as_dingtalk_wants() {
        assert_eq!(
            signed(Signing::DingTalk, "SECdemo", 1_599_360_473).url.query().unwrap(),
            "access_token=t&timestamp=1599360473000&sign=tGWkA5eQOQNCNPDgphtxIoNLO%2B%2FgD8Lcb705KQoRzeY%3D"
        );
    }
}
