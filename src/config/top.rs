//! The keys at the top of the main file, and `[server]`.

use std::{
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::{Path, PathBuf},
    str::FromStr,
};

use schemars::JsonSchema;
use serde::Deserialize;
use sqlx::postgres::PgConnectOptions;

use super::{digests::Digests, expand::Environment, role::Role};
use crate::{
    model::{
        Language, Zone,
        setting::{List, Secret, ValidationErrors, resolve_path, text_setting},
    },
    time::{Calendar, Span},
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
    timezone: Option<Zone>,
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
    /// What the instances on a shared `store` compare. On SQLite it has no tables.
    #[serde(skip)]
    pub digests: Digests,
}

impl Settings {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        if let Some(url) = self.heartbeat_url()
            && let Err(cause) = parse_web_url(url.expose())
        {
            errors.add("heartbeat_url", format!("`heartbeat_url` {cause}"));
        }
        errors.add_if(self.retention.is_some_and(Span::is_zero), "retention", "`retention` must be above zero");
        self.check_store(errors);
    }

    fn check_store(&self, errors: &mut ValidationErrors) {
        if let Some(url) = self.postgres() {
            if url.expose().trim().parse::<PgConnectOptions>().is_err() {
                errors.add("store", "`store` is not a valid URL; percent-encode special characters in its password");
            }
            return;
        }

        let is_sqlite_file = self.sqlite_path().is_some_and(|path| !path.is_empty() && !path.contains(":memory:"));
        if self.store.is_some() && !is_sqlite_file {
            let message = "`store` must be a SQLite file, as in \"sqlite:state/roundsman.db\", or a postgres:// URL";
            errors.add("store", message);
        }
    }

    /// Returns `store` if it is a PostgreSQL URL.
    pub(super) fn postgres(&self) -> Option<&Secret> {
        let store = self.store.as_ref()?;
        let url = store.expose().trim();
        let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
        is_postgres.then_some(store)
    }

    /// Returns what follows `sqlite:` in `store`.
    fn sqlite_path(&self) -> Option<&str> {
        self.store.as_ref()?.expose().strip_prefix("sqlite:")
    }

    pub(super) fn zone(&self) -> Zone {
        self.timezone.unwrap_or_else(Zone::of_host)
    }

    pub fn startup_grace(&self) -> Span {
        self.startup_grace.unwrap_or(Span::minutes(2))
    }

    pub fn retention(&self) -> Span {
        self.retention.unwrap_or(Span::hours(30 * 24))
    }

    /// Returns `heartbeat_url`, unless it is empty, as `${VAR:-}` leaves it.
    pub fn heartbeat_url(&self) -> Option<&Secret> {
        self.heartbeat_url.as_ref().filter(|url| !url.expose().is_empty())
    }

    /// Returns the path of the SQLite file. `dir` is the folder of the main file.
    pub(super) fn store_path(&self, dir: &Path, environment: Environment<'_>) -> PathBuf {
        match self.sqlite_path() {
            Some(path) => resolve_path(dir, path.strip_prefix("//").unwrap_or(path)),
            None => default_state_dir(dir, environment).join("roundsman.db"),
        }
    }
}

/// Returns the folder that systemd gives the service, or else the user's own.
pub(super) fn default_state_dir(dir: &Path, environment: Environment<'_>) -> PathBuf {
    let absolute_path_in = |variable| environment(variable).filter(|value| value.starts_with('/'));
    if let Some(folders) = absolute_path_in("STATE_DIRECTORY") {
        let first = folders.split(':').next().unwrap_or_default();
        return first.into();
    }

    let state_home = match absolute_path_in("XDG_STATE_HOME") {
        Some(folder) => PathBuf::from(folder),
        None => resolve_path(dir, "~/.local/state"),
    };
    state_home.join("roundsman")
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    /// Default: "127.0.0.1:8787".
    pub listen: Listen,
    /// Where people reach the status page, for links in alerts.
    pub public_url: Option<String>,
    /// Links in alerts open and acknowledge their incidents with no sign-in. Whoever has a link can use it.
    pub ack_links: bool,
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
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        if let Some(Err(cause)) = self.public_url.as_deref().map(parse_web_url) {
            errors.add("public_url", format!("`public_url` {cause}"));
        }

        errors.add_if(self.ack_links && self.public_url.is_none(), "ack_links", "`ack_links` needs `public_url`");

        let mut earlier_tokens = Vec::new();
        for role in Role::ALL {
            let Some(token) = self.token(role).map(Secret::expose) else { continue };
            let key = role.key();
            if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
                errors.add(key, format!("`{key}` must be at least {SHORTEST_TOKEN} ASCII characters, with no spaces"));
            }
            if earlier_tokens.contains(&token) {
                errors.add(key, "the tokens must differ, or whoever holds one could do what the other allows");
            }
            earlier_tokens.push(token);
        }
    }

    /// Returns the token of a role, or `None` if it is not set here and so is generated.
    pub fn token(&self, role: Role) -> Option<&Secret> {
        match role {
            Role::Admin => self.admin_token.as_ref(),
            Role::Reader => self.read_token.as_ref(),
            Role::Reporter => self.report_token.as_ref(),
        }
    }

    /// Returns `public_url`, ready for a path to be appended.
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
        let numeric = text.trim().replace("localhost:", "127.0.0.1:");
        numeric
            .parse()
            .map(Listen)
            .map_err(|_| format!("`{text}` is not an address and port, such as \"127.0.0.1:8787\""))
    }
}

impl Listen {
    /// Returns the URL at which a client on the same host finds the server.
    pub fn local_url(self) -> String {
        let mut address = self.0;
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
        }
        format!("http://{address}")
    }
}
