//! A person, and the ids by which each service knows them.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::setting::{ValidationErrors, text_setting};

/// The name of a person or a rotation. It is written with or without its `@`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub String);

text_setting!(Name, "a person or a rotation, such as \"@ops\"");

/// Chinese input methods give the second.
const AT_SIGNS: [char; 2] = ['@', '＠'];

impl Name {
    /// Reads text in a place that also takes ids or addresses, where only the `@` makes it a name.
    pub fn if_marked(text: &str) -> Option<Name> {
        Some(Name(text.trim().strip_prefix(AT_SIGNS)?.to_owned()))
    }
}

impl FromStr for Name {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = text.trim().trim_start_matches(AT_SIGNS);
        if name.is_empty() { Err("the name is empty") } else { Ok(Name(name.to_owned())) }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "@{}", self.0)
    }
}

/// A way in which a sink addresses people.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Service<'a> {
    Feishu,
    Email,
    /// It holds the key of the person's `ids`.
    Webhook(&'a str),
}

/// Shows the key of a person's table that holds their id.
impl fmt::Display for Service<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Service::Feishu => f.write_str("feishu"),
            Service::Email => f.write_str("email"),
            Service::Webhook(preset) => write!(f, "ids.{preset}"),
        }
    }
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Person {
    /// The name of the person's table.
    #[serde(skip)]
    pub key: String,
    /// How messages and pages call them. Default: the table's name.
    name: Option<String>,
    /// Their open id, "ou_…".
    feishu: Option<String>,
    email: Option<String>,
    /// Their id in each chat service, by the name of its preset.
    ids: BTreeMap<String, String>,
}

impl Person {
    pub fn check(&self, errors: &mut ValidationErrors) {
        errors.add_if(self.name.as_ref().is_some_and(|name| name.trim().is_empty()), "name", "`name` is empty");
        if let Some(email) = self.id(Service::Email)
            && email.parse::<lettre::Address>().is_err()
        {
            errors.add("email", format!("`{email}` is not one mail address"));
        }

        let chats = self.ids.keys().map(|preset| Service::Webhook(preset)).chain([Service::Feishu]);
        for service in chats {
            if let Some(id) = self.id(service)
                && !service.is_id(id)
            {
                errors.add(service.to_string(), format!("`{id}` is not an id; names and addresses do not work"));
            }
        }
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(&self.key).trim()
    }

    /// Returns the person's id or address in a service, if they have one.
    pub fn id(&self, service: Service<'_>) -> Option<&str> {
        let id = match service {
            Service::Feishu => self.feishu.as_ref(),
            Service::Email => self.email.as_ref(),
            Service::Webhook(preset) => {
                self.ids.iter().find(|(key, _)| key.eq_ignore_ascii_case(preset)).map(|(_, id)| id)
            }
        };
        // Chats show a user name with an `@`, and people copy that along.
        Some(id?.trim().trim_start_matches(AT_SIGNS))
    }
}

impl Service<'_> {
    /// Tells whether text can be an id in a chat. An id goes into markup, so it may hold none.
    pub fn is_id(self, text: &str) -> bool {
        let signs = if self == Service::Feishu { "_-" } else { "_-.@+" };
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || signs.contains(c))
    }
}
