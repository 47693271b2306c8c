//! The daemon's tokens: recognising them, signing with them, and keeping them out of what is stored.

use std::sync::OnceLock;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::{
    config::{Config, Role},
    model::{MASK, setting::Secret},
    store::state_dir::token_or_new,
};

/// A shorter token is not redacted, because it could be an ordinary word of a body's JSON.
const SHORTEST_REDACTED: usize = 16;

/// Each role's token: the configured one, or else one that is generated and kept in the state directory.
#[derive(Default)]
pub struct Tokens {
    /// Indexed by role. Each is read when first needed, because a reload may remove a configured token.
    generated: [OnceLock<Secret>; Role::ALL.len()],
}

/// What a signature is for. It is signed too, so that a signature for one purpose is useless for another.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Purpose {
    Session,
    Form,
    Link,
}

impl Tokens {
    /// Generates the tokens that the configuration does not set.
    pub fn new(config: &Config) -> anyhow::Result<Tokens> {
        let tokens = Tokens::default();
        for role in Role::ALL {
            tokens.get(role, config)?;
        }
        Ok(tokens)
    }

    fn get<'a>(&'a self, role: Role, config: &'a Config) -> anyhow::Result<&'a Secret> {
        let generated = &self.generated[role as usize];
        if let Some(token) = config.server.token(role).or(generated.get()) {
            return Ok(token);
        }
        let token = token_or_new(config.state_dir(), role.file_name())?;
        Ok(generated.get_or_init(|| token))
    }

    /// Returns the role whose token this is.
    pub fn role_of(&self, given: &str, config: &Config) -> Option<Role> {
        let is_given = |token: &Secret| is_same_secret(token.expose(), given);
        Role::ALL.into_iter().find(|&role| self.get(role, config).is_ok_and(is_given))
    }

    /// Signs `text` with a role's token, so that changing the token voids the signature.
    pub fn sign(&self, role: Role, purpose: Purpose, text: &str, config: &Config) -> Option<String> {
        let token = self.get(role, config).ok()?;
        let mut mac = Hmac::<Sha256>::new_from_slice(token.expose().as_bytes()).ok()?;
        mac.update(format!("{purpose}:{text}").as_bytes());
        Some(hex::encode(mac.finalize().into_bytes()))
    }

    /// Masks the tokens in `text`. A traced script prints its ping URL, and generated tokens are not among the
    /// configuration's secrets.
    pub fn redact(&self, mut text: String, config: &Config) -> String {
        for role in Role::ALL {
            if let Ok(token) = self.get(role, config)
                && token.expose().len() >= SHORTEST_REDACTED
            {
                text = text.replace(token.expose(), MASK);
            }
        }
        text
    }
}

/// Compares in constant time, so that the time of a refusal says nothing about the secret.
pub fn is_same_secret(a: &str, b: &str) -> bool {
    a.as_bytes().ct_eq(b.as_bytes()).into()
}
