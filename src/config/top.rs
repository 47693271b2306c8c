//! The keys at the top of the main file, and `[server]`.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Role, expand::Environment};
use crate::{
    model::{
        Language,
        setting::{List, Secret, ValidationErrors, resolve_path, text_setting},
    },
    time::{Calendar, Span, Zone},
    transport::{CaFile, address::parse_web_url, reach::PrivateHost},
};

const SHORTEST_TOKEN: usize = 8;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Settings {
    /// More files of jobs: folders (their *.toml), files or globs.
    #[allow(dead_code, reason = "the loader reads it from the tree, for its line numbers")]
    include: List<String>,
    /// Default: the host's.
    pub(super) timezone: Option<Zone>,
    /// Of alert text and pages.
    pub language: Language,
    /// "sqlite:PATH" or "postgres://…". Default: roundsman.db in the state folder.
    store: Option<Secret>,
    /// How long history is kept. Default: "30d".
    retention: Option<Span>,
    /// Fetched every minute while audits and delivery make progress.
    heartbeat_url: Option<Secret>,
    /// For `heartbeat_url`.
    pub ca_file: Option<CaFile>,
    /// The private addresses, networks and hosts that a URL from audited data may lead to.
    pub(super) allow_private: List<PrivateHost>,
    /// Reload when a file is saved. SIGHUP always reloads.
    pub reload_on_save: bool,
    pub(super) calendar: Calendar,
    /// How long a task has to report after a deadline that passed while the daemon was down. Default: "2m".
    startup_grace: Option<Span>,
}

impl Settings {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        if let Some(Err(wrong)) = self.heartbeat_url().map(|url| parse_web_url(url.expose())) {
            conflicts.add("heartbeat_url", format!("`heartbeat_url` {wrong}"));
        }
        conflicts.add_if(self.retention.is_some_and(Span::is_zero), "retention", "`retention` must be above zero");
        let is_sqlite = |store: &Secret| {
            store.expose().strip_prefix("sqlite:").is_some_and(|path| !path.is_empty() && !path.contains(":memory:"))
        };
        conflicts.add_if(
            !self.store.as_ref().is_none_or(is_sqlite) && self.postgres().is_none(),
            "store",
            "`store` must be a SQLite file, as in \"sqlite:state/roundsman.db\", or a postgres:// URL",
        );
        let is_malformed =
            self.postgres().is_some_and(|url| url.expose().trim().parse::<sqlx::postgres::PgConnectOptions>().is_err());
        conflicts.add_if(
            is_malformed,
            "store",
            "`store` is not a valid URL; percent-encode special characters in its password",
        );
    }

    pub(super) fn postgres(&self) -> Option<&Secret> {
        self.store
            .as_ref()
            .filter(|url| ["postgres://", "postgresql://"].iter().any(|scheme| url.expose().trim().starts_with(scheme)))
    }

    pub fn startup_grace(&self) -> Span {
        self.startup_grace.unwrap_or(Span::minutes(2))
    }

    pub fn retention(&self) -> Span {
        self.retention.unwrap_or(Span::hours(30 * 24))
    }

    /// An empty one, as `${VAR:-}` gives, is none.
    pub fn heartbeat_url(&self) -> Option<&Secret> {
        self.heartbeat_url.as_ref().filter(|url| !url.expose().is_empty())
    }

    pub(super) fn store_path(&self, dir: &Path, environment: Environment<'_>) -> PathBuf {
        if let Some(path) = self.store.as_ref().and_then(|store| store.expose().strip_prefix("sqlite:")) {
            return resolve_path(dir, path.strip_prefix("//").unwrap_or(path));
        }
        let folder = |name| environment(name).filter(|value| value.starts_with('/'));
        let given = folder("STATE_DIRECTORY").map(|list| PathBuf::from(list.split(':').next().unwrap_or_default()));
        let users = || {
            folder("XDG_STATE_HOME")
                .map_or_else(|| resolve_path(dir, "~/.local/state"), PathBuf::from)
                .join("roundsman")
        };
        given.unwrap_or_else(users).join("roundsman.db")
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// Default: "127.0.0.1:8787".
    pub listen: Listen,
    /// Where people reach the status page, for links in alerts.
    pub public_url: Option<String>,
    /// Does everything. Default: generated into the state folder.
    pub admin_token: Option<Secret>,
    /// Reads everything and changes nothing. Default: generated into the state folder.
    pub read_token: Option<Secret>,
    /// Only reports on tasks. Default: generated into the state folder.
    pub report_token: Option<Secret>,
    /// Opens the overview and /metrics to all, with no evidence and no details.
    pub public_status: bool,
    /// For a client: the tokens that are set from a variable or file that it does not have.
    #[serde(skip)]
    pub withheld: Vec<Role>,
}

impl Server {
    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        if let Some(Err(wrong)) = self.public_url.as_deref().map(parse_web_url) {
            conflicts.add("public_url", format!("`public_url` {wrong}"));
        }
        let mut earlier_tokens = Vec::new();
        for role in Role::ALL {
            let Some(token) = self.token(role).map(Secret::expose) else { continue };
            let key = role.key();
            if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                conflicts
                    .add(key, format!("`{key}` must be at least {SHORTEST_TOKEN} ASCII characters, with no spaces"));
            }
            if earlier_tokens.contains(&token) {
                conflicts.add(key, "the tokens must differ, or whoever holds one could do what the other allows");
            }
            earlier_tokens.push(token);
        }
    }

    /// `None` if the token is not set here, and so is generated.
    pub fn token(&self, role: Role) -> Option<&Secret> {
        match role {
            Role::Admin => self.admin_token.as_ref(),
            Role::Reader => self.read_token.as_ref(),
            Role::Reporter => self.report_token.as_ref(),
        }
    }

    /// `public_url`, ready for a path to be appended.
    pub fn public_base(&self) -> Option<&str> {
        Some(self.public_url.as_ref()?.trim().trim_end_matches('/'))
    }

    pub fn incident_url(&self, incident: i64) -> Option<String> {
        Some(format!("{}/incidents/{incident}", self.public_base()?))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Listen(pub SocketAddr);

text_setting!(Listen, "an address and port, such as \"127.0.0.1:8787\"");

impl Default for Listen {
    fn default() -> Self {
        Listen((Ipv4Addr::LOCALHOST, 8787).into())
    }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let address = text.trim().replace("localhost:", "127.0.0.1:").parse().map(Listen);
        address.map_err(|_| format!("`{text}` is not an address and port, such as \"127.0.0.1:8787\""))
    }
}

impl Listen {
    /// Where a client on this machine finds it.
    pub fn local_url(self) -> String {
        let mut address = self.0;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        format!("http://{address}")
    }
}
