//! The daemon's tokens: recognising them, signing with them, and keeping them out of what is stored.

use std::sync::OnceLock;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::App;
use crate::{
    config::{Config, Role},
    model::{MASK, setting::Secret},
    store::state_dir::token_or_new,
};

/// The generated tokens, by role. Each is read when first needed, because a reload may remove a configured one.
#[derive(Default)]
pub struct Tokens([OnceLock<Secret>; Role::ALL.len()]);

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
        let generated = &self.0[role as usize];
        if let Some(token) = config.server.token(role).or(generated.get()) {
            return Ok(token);
        }
        let token = token_or_new(config.state_dir(), role.file_name())?;
        Ok(generated.get_or_init(|| token))
    }
}

/// Compares in constant time, so that the time of a refusal says nothing about the secret.
pub fn is_same_secret(a: &str, b: &str) -> bool {
    a.as_bytes().ct_eq(b.as_bytes()).into()
}

impl App {
    pub(super) fn role_of_token(&self, given: &str) -> Option<Role> {
        let config = self.engine.config();
        let is_its_token =
            |role: &Role| self.tokens.get(*role, &config).is_ok_and(|token| is_same_secret(token.expose(), given));
        Role::ALL.into_iter().find(is_its_token)
    }

    /// Signs `text` with a role's token, so that changing the token voids the signature.
    pub(super) fn sign(&self, role: Role, purpose: &str, text: &str) -> Option<String> {
        let config = self.engine.config();
        let token = self.tokens.get(role, &config).ok()?;
        let mut mac = Hmac::<Sha256>::new_from_slice(token.expose().as_bytes()).ok()?;
        mac.update(format!("{purpose}:{text}").as_bytes());
        Some(hex::encode(mac.finalize().into_bytes()))
    }

    pub(super) fn is_signed(&self, role: Role, purpose: &str, text: &str, signature: &str) -> bool {
        self.sign(role, purpose, text).is_some_and(|expected| is_same_secret(&expected, signature))
    }

    /// A traced script prints its ping URL, and generated tokens are not among the configuration's secrets.
    pub(super) fn without_tokens(&self, body: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(body).into_owned();
        if text.is_empty() {
            return text;
        }
        let config = self.engine.config();
        for token in Role::ALL.into_iter().flat_map(|role| self.tokens.get(role, &config)) {
            // A short token could be an ordinary word of the body's JSON.
            if token.expose().len() >= 16 {
                text = text.replace(token.expose(), MASK);
            }
        }
        text
    }
}
