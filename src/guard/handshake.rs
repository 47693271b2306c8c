//! Remembers how the agent set up its session, so that a server that has restarted can be set up in the same way.

use std::collections::BTreeMap;

use super::message::{INITIALIZE, INITIALIZED, Message};

/// It stays empty since 2026-07-28, where each request stands alone.
#[derive(Clone, Default)]
pub struct Handshake {
    initialize: Option<Message>,
    initialized: Option<Message>,
    log_level: Option<Message>,
    /// The requests that subscribed to resources, by URI.
    subscriptions: BTreeMap<Option<String>, Message>,
}

impl Handshake {
    /// Tells whether a message changes what a session remembers.
    pub fn is_changed_by(message: &Message) -> bool {
        let methods = [INITIALIZE, INITIALIZED, "logging/setLevel", "resources/subscribe", "resources/unsubscribe"];
        methods.iter().any(|method| message.has_method(method))
    }

    /// Notes a message that the server has accepted.
    pub fn note(&mut self, message: &Message) {
        let uri = || message.string(&["params", "uri"]);
        match message.method() {
            Some(INITIALIZE) => *self = Handshake { initialize: Some(message.clone()), ..Handshake::default() },
            Some(INITIALIZED) => self.initialized = Some(message.clone()),
            Some("logging/setLevel") => self.log_level = Some(message.clone()),
            Some("resources/subscribe") => drop(self.subscriptions.insert(uri(), message.clone())),
            Some("resources/unsubscribe") => drop(self.subscriptions.remove(&uri())),
            _ => {}
        }
    }

    /// Returns the messages that set up a new session, in order.
    pub fn into_messages(self) -> Vec<Message> {
        let first = [self.initialize, self.initialized, self.log_level];
        first.into_iter().flatten().chain(self.subscriptions.into_values()).collect()
    }
}
