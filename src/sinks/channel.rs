//! The kinds of sink. Every match over them is here and names each kind, so the compiler lists what a new one needs.

use std::{path::Path, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    command, email, feishu, file, log,
    message::{BatchPolicy, Message},
    openclaw,
    outcome::SendResult,
    webhook,
};
use crate::{
    model::{Language, setting::ValidationErrors},
    people::{Service, Team},
};

#[derive(Deserialize, JsonSchema, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[schemars(tag = "kind")]
pub enum Channel {
    /// An HTTP POST: to a program, or with a `preset` to a chat service.
    Webhook(Box<webhook::Webhook>),
    /// A Feishu or Lark custom bot.
    Feishu(feishu::Feishu),
    /// Mail, over SMTP.
    Email(email::Email),
    /// Standard output.
    Log(log::Log),
    /// Runs a program for each alert. Only jobs that name it reach it.
    Command(command::Command),
    /// Adds each alert to a file. Only jobs that name it reach it.
    File(file::File),
    /// Hands each alert to an OpenClaw agent. Only jobs that name it reach it.
    OpenClaw(openclaw::OpenClaw),
}

/// What comes of a message that a sink has delivered.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    /// A person can be expected to notice it.
    Notifies,
    /// It is written down, where nobody may be looking.
    Records,
    /// It changes something.
    Acts,
}

/// What a channel needs to know of its sink to make an attempt.
#[derive(Clone, Copy)]
pub(super) struct SendContext<'a> {
    pub sink: &'a str,
    pub language: Language,
    pub team: &'a Team,
    /// Where relative paths start.
    pub dir: &'a Path,
    /// After this long, the attempt is cut off.
    pub timeout: Duration,
}

impl Channel {
    /// Returns the `kind` that chooses this channel.
    pub fn name(&self) -> &'static str {
        self.into()
    }

    pub fn check(&self, errors: &mut ValidationErrors) {
        match self {
            Channel::Webhook(channel) => channel.check(errors),
            Channel::Feishu(channel) => channel.check(errors),
            Channel::Email(channel) => channel.check(errors),
            Channel::Command(channel) => channel.check(errors),
            Channel::File(channel) => channel.check(errors),
            Channel::OpenClaw(channel) => channel.check(errors),
            Channel::Log(_) => {}
        }
    }

    /// Checks that the channel can address each person whom it names.
    pub fn check_people(&self, sink: &str, team: &Team, errors: &mut ValidationErrors) {
        match self {
            Channel::Webhook(channel) => channel.check_people(sink, team, errors),
            Channel::Feishu(channel) => channel.check_people(sink, team, errors),
            Channel::Email(channel) => channel.check_people(sink, team, errors),
            Channel::Log(_) | Channel::Command(_) | Channel::File(_) | Channel::OpenClaw(_) => {}
        }
    }

    /// Returns how the channel addresses people, if it can.
    pub fn service(&self) -> Option<Service<'_>> {
        match self {
            Channel::Webhook(channel) => channel.service(),
            Channel::Feishu(_) => Some(Service::Feishu),
            Channel::Email(_) => Some(Service::Email),
            Channel::Log(_) | Channel::Command(_) | Channel::File(_) | Channel::OpenClaw(_) => None,
        }
    }

    /// Tells whether the messages are known to be text for people. A program may not expect a new kind of event.
    pub(super) fn is_read_by_people(&self) -> bool {
        match self {
            Channel::Webhook(channel) => channel.has_preset(),
            Channel::Log(channel) => channel.is_text(),
            Channel::Feishu(_) | Channel::Email(_) => true,
            Channel::Command(_) | Channel::File(_) | Channel::OpenClaw(_) => false,
        }
    }

    pub(super) fn effect(&self) -> Effect {
        match self {
            Channel::Webhook(_) | Channel::Feishu(_) | Channel::Email(_) => Effect::Notifies,
            Channel::Log(_) => Effect::Records,
            Channel::Command(_) | Channel::File(_) | Channel::OpenClaw(_) => Effect::Acts,
        }
    }

    pub(super) fn batch_policy(&self) -> BatchPolicy {
        match self {
            Channel::Webhook(webhook) => webhook.batch_policy(),
            Channel::Feishu(_) => BatchPolicy::digest(feishu::GAP),
            Channel::Email(_) => BatchPolicy::digest(email::GAP),
            Channel::Log(_) => BatchPolicy::immediate(log::MOST_ALERTS),
            Channel::Command(_) | Channel::File(_) | Channel::OpenClaw(_) => BatchPolicy::immediate(1),
        }
    }

    pub(super) fn trim(&self, message: &mut Message, context: SendContext<'_>) {
        match self {
            Channel::Webhook(webhook) => webhook.trim(message, context),
            // A digest counts the alerts that it has no room to list.
            Channel::Feishu(_) | Channel::Email(_) => {}
            // These have no limit in bytes, or take one alert at a time.
            Channel::Log(_) | Channel::Command(_) | Channel::File(_) | Channel::OpenClaw(_) => {}
        }
    }

    /// Makes one attempt.
    pub(super) async fn send(&self, message: &Message, context: SendContext<'_>) -> SendResult {
        let SendContext { sink, language, dir, .. } = context;
        match self {
            Channel::Webhook(channel) => channel.send(message, context).await,
            Channel::Feishu(channel) => channel.send(message, context).await,
            Channel::Email(channel) => channel.send(message, context).await,
            Channel::Log(channel) => channel.send(message, language).await,
            Channel::Command(channel) => channel.send(message, language, dir).await,
            Channel::File(channel) => channel.send(message, language, dir, sink).await,
            Channel::OpenClaw(channel) => channel.send(message, language).await,
        }
    }
}
