//! The one loader, the same for start, reload and `validate`.

mod jobs;

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
};

use schemars::JsonSchema;
use serde::Deserialize;

use self::jobs::{JobFile, add_jobs};
use super::{
    Config, Problems, Profile, Role, Server, Settings, de,
    expand::{Environment, Expander},
    files,
    job::{self, JobKeys},
    node::{Node, Place},
    secrets,
};
use crate::{
    agents::review::{REVIEW_JOB, Review},
    incidents::Policy,
    model::{
        Level, OWN_JOB, Secrets,
        setting::{Both, ValidationErrors},
        text::suggest,
    },
    sinks::{Channel, Sink, SinkKeys},
    time::Zone,
    transport::reach::PrivateHosts,
};

/// What a command needs. The rest is not read, so it cannot fail for lack of a secret.
#[derive(Clone, Copy)]
pub enum Needs<'a> {
    Everything,
    /// These jobs, or all if none is named.
    Jobs(&'a [String]),
    /// These sinks, or all if none is named.
    Sinks(&'a [String]),
    /// Only what it takes to find the daemon.
    Daemon,
    /// That, and the store, whose URL may hold a secret.
    Store,
    /// What it takes to find the daemon, and `[review]`.
    Review,
}

/// What `[defaults]` may hold.
pub type Defaults = Both<DefaultKind, Both<JobKeys, Policy>>;

#[derive(Deserialize, JsonSchema)]
pub struct DefaultKind {
    #[allow(dead_code, reason = "it is read from each job that inherits it")]
    kind: Option<String>,
}

pub fn load(path: &Path, needs: Needs<'_>) -> Result<Config, Problems> {
    load_in(path, needs, &variable)
}

pub(super) fn load_in(path: &Path, needs: Needs<'_>, environment: Environment<'_>) -> Result<Config, Problems> {
    let mut loader = Loader::new(path, needs, environment);
    let config = files::read(path, &mut loader.problems).and_then(|main| loader.assemble(path, main));
    config.filter(|_| loader.problems.is_empty()).ok_or(loader.problems)
}

/// Where the daemon is, from a main file that does not load: the daemon still runs by its last good one.
pub fn salvage_daemon(path: &Path) -> Option<Config> {
    let mut main = files::read(path, &mut Problems::default())?;
    main.failed.set(false);
    main.keep_only(&["store", "server"]);
    if let Some(server) = main.get_mut("server") {
        server.keep_only(&["listen", "admin_token", "read_token", "report_token"]);
    }
    let mut loader = Loader::new(path, Needs::Daemon, &variable);
    loader.assemble(path, main).filter(|_| loader.problems.is_empty())
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

struct Loader<'a> {
    needs: Needs<'a>,
    expander: Expander<'a>,
    problems: Problems,
    /// Those outside the jobs. Every job hides these as well as its own.
    secrets: Secrets,
    watched: Vec<PathBuf>,
}

fn is_among(names: &[String], name: &str) -> bool {
    names.is_empty() || names.iter().any(|wanted| wanted == name)
}

impl<'a> Loader<'a> {
    fn new(path: &Path, needs: Needs<'a>, environment: Environment<'a>) -> Loader<'a> {
        Loader {
            needs,
            expander: Expander { environment, files: Vec::new() },
            problems: Problems::default(),
            secrets: Secrets::default(),
            watched: vec![path.to_owned()],
        }
    }

    fn assemble(&mut self, path: &Path, mut main: Node) -> Option<Config> {
        let wants_jobs = matches!(self.needs, Needs::Everything | Needs::Jobs(_));
        let mut sink_tables = main.take_tables("sinks", &mut self.problems);
        let mut job_files = vec![JobFile::take_from(&mut main, &mut self.problems)];
        let server = main.take("server");
        let review = main.take("review").filter(|_| matches!(self.needs, Needs::Everything | Needs::Review));
        for (key, needed) in [("heartbeat_url", matches!(self.needs, Needs::Everything)), ("include", wants_jobs)] {
            if !needed {
                main.take(key);
            }
        }
        // A client has no need of the database's password.
        let is_sqlite = main.get("store").and_then(Node::text).is_some_and(|store| store.starts_with("sqlite:"));
        if !is_sqlite && matches!(self.needs, Needs::Daemon | Needs::Review | Needs::Sinks(_)) {
            self.take_if_unavailable(&mut main, "store");
        }
        self.expand(&mut main);
        if let Some(include) = main.get("include") {
            for path in files::included(include, &mut self.watched, &mut self.problems) {
                job_files.extend(self.read_included(&path));
            }
        }
        // What the parser made of a broken file would only give misleading errors.
        let all_parsed = job_files.iter().all(|file| file.parsed);
        job_files.retain(|file| file.parsed);
        if main.failed.get() {
            sink_tables.clear();
        }

        let settings = self.read_settings(&main);
        let server = server.filter(|_| !main.failed.get()).map(|node| self.read_server(node)).unwrap_or_default();
        let declared_sinks: Vec<String> = sink_tables.iter().map(|(name, _)| name.clone()).collect();
        let review = review
            .filter(|_| !main.failed.get())
            .map(|node| self.read_review(node, &declared_sinks))
            .unwrap_or_default();
        let sinks = self.read_sinks(sink_tables);
        secrets::collect_url(main.get("heartbeat_url"), &mut self.secrets);
        self.expander.files.iter().for_each(|(_, value)| self.secrets.add_possible(value));

        let mut config = self.start_config(path, settings, server, review, sinks);
        if wants_jobs {
            let (jobs, declared_jobs) = self.read_jobs(job_files, &mut config);
            if all_parsed {
                self.check_links(&jobs, &declared_jobs, &declared_sinks, &mut config);
            }
            add_jobs(jobs, &mut config);
        }
        if config.postgres.is_some() && (config.server.admin_token.is_none() || config.server.report_token.is_none()) {
            let advice = "set `admin_token` and `report_token` under [server], or each instance generates its own";
            config.warnings.add_for_file(path, advice.into());
        }
        self.check_named(path, &config, &declared_sinks);
        let credentials = (self.expander.environment)("CREDENTIALS_DIRECTORY").map(PathBuf::from);
        let tokens = Role::ALL.map(|role| config.state_dir().join(role.file_name()));
        let config_files = self.watched.iter().filter(|path| path.is_file()).cloned();
        config.private = self
            .expander
            .files
            .iter()
            .map(|(path, _)| path.clone())
            .chain(credentials)
            .chain(tokens)
            .chain(config_files)
            .collect();
        config.watched = std::mem::take(&mut self.watched);
        config.watched.sort_unstable();
        config.watched.dedup();
        Some(config)
    }

    fn expand(&mut self, node: &mut Node) {
        self.expander.expand(node, &mut self.problems);
    }

    /// Removes a key that needs a variable or file which is not here, and says which.
    fn take_if_unavailable(&mut self, table: &mut Node, key: &str) -> Option<String> {
        let mut trouble = Problems::default();
        self.expander.expand(&mut table.get(key)?.clone(), &mut trouble);
        let why = trouble.iter().next()?.to_string();
        table.take(key).map(|_| why)
    }

    fn read_settings(&mut self, main: &Node) -> Settings {
        let Some(table) = main.table().filter(|_| !main.failed.get()) else { return Settings::default() };
        table.known.borrow_mut().extend([&JobFile::TABLES[..], &["sinks", "server", "review"]]);
        secrets::collect(main, &mut self.secrets);
        self.read_checked(main, Settings::check).unwrap_or_default()
    }

    fn read_server(&mut self, mut node: Node) -> Server {
        let mut withheld = Vec::new();
        let is_client = !matches!(self.needs, Needs::Everything);
        for role in Role::ALL {
            // A client may not need this token, or may have it from elsewhere.
            if is_client && self.take_if_unavailable(&mut node, role.key()).is_some() {
                withheld.push(role);
            }
        }
        self.expand(&mut node);
        secrets::collect(&node, &mut self.secrets);
        Server { withheld, ..self.read_checked(&node, Server::check).unwrap_or_default() }
    }

    fn read_review(&mut self, mut node: Node, sinks: &[String]) -> Review {
        // An agent may not have the judge's key, and the facts need none.
        let judge_trouble =
            matches!(self.needs, Needs::Review).then(|| self.take_if_unavailable(&mut node, "judge")).flatten();
        self.expand(&mut node);
        secrets::collect(&node, &mut self.secrets);
        let check = |review: &Review, conflicts: &mut ValidationErrors| {
            review.check(conflicts);
            for name in review.sinks.iter().flat_map(|names| names.iter()).filter(|name| !sinks.contains(name)) {
                conflicts.add("sinks", format!("no sink `{name}`{}", suggest(name, sinks.iter().map(String::as_str))));
            }
        };
        let mut review = self.read_checked(&node, check).unwrap_or_default();
        review.judge_trouble = judge_trouble;
        review
    }

    fn read_checked<T: serde::de::DeserializeOwned>(
        &mut self,
        node: &Node,
        check: impl FnOnce(&T, &mut ValidationErrors),
    ) -> Option<T> {
        let settings = de::read(node, &mut self.problems);
        de::report_unknown_keys(node, &mut self.problems);
        let mut conflicts = ValidationErrors::default();
        check(settings.as_ref()?, &mut conflicts);
        node.report(conflicts, &mut self.problems);
        settings
    }

    fn read_sinks(&mut self, tables: Vec<(String, Node)>) -> Vec<(String, Both<Channel, SinkKeys>, Place)> {
        let mut sinks = Vec::new();
        for (name, mut node) in tables {
            if !matches!(self.needs, Needs::Everything)
                && !matches!(self.needs, Needs::Sinks(names) if is_among(names, &name))
            {
                continue;
            }
            job::check_name(&name, &node.place, &mut self.problems);
            self.expand(&mut node);
            secrets::collect(&node, &mut self.secrets);
            secrets::collect_url(node.get("url"), &mut self.secrets);
            let check = |sink: &Both<Channel, SinkKeys>, conflicts: &mut ValidationErrors| {
                sink.first.check(conflicts);
                sink.second.check(conflicts);
            };
            sinks.extend(self.read_checked(&node, check).map(|sink| (name, sink, node.place)));
        }
        sinks
    }

    fn start_config(
        &mut self,
        path: &Path,
        mut settings: Settings,
        server: Server,
        review: Review,
        sinks: Vec<(String, Both<Channel, SinkKeys>, Place)>,
    ) -> Config {
        let (secrets, language) = (Arc::new(std::mem::take(&mut self.secrets)), settings.language);
        let zone = settings.timezone.unwrap_or_else(Zone::of_host).0;
        let sink = |(name, Both { first: channel, second: keys }, place): (String, _, Place)| {
            (
                name.clone(),
                Arc::new(Sink { name, channel, keys, language, secrets: secrets.clone(), dir: place.file.dir.clone() }),
            )
        };
        Config {
            path: path.to_owned(),
            store: settings.store_path(path.parent().unwrap_or(path), self.expander.environment),
            postgres: settings.postgres().cloned(),
            calendar: std::mem::take(&mut settings.calendar).into(),
            private_hosts: PrivateHosts::allowing(&settings.allow_private),
            settings,
            server,
            zone,
            sinks: sinks.into_iter().map(sink).collect(),
            jobs: BTreeMap::new(),
            tasks: BTreeMap::new(),
            disabled: BTreeMap::new(),
            disabled_contracts: Vec::new(),
            own: Profile::plain(OWN_JOB, "self", zone).into(),
            reviews: Profile {
                level: review.level.unwrap_or(Level::P3),
                sinks: review.sinks.clone().map(|names| names.0),
                ..Profile::plain(REVIEW_JOB, "review", zone)
            }
            .into(),
            review,
            depended_on: HashMap::new(),
            secrets,
            private: Arc::default(),
            watched: Vec::new(),
            warnings: Problems::default(),
        }
    }

    fn check_named(&mut self, path: &Path, config: &Config, declared_sinks: &[String]) {
        let Needs::Sinks(names) = self.needs else { return };
        for name in names.iter().filter(|name| !declared_sinks.contains(name) && !config.sinks.contains_key(*name)) {
            self.problems.add_for_file(
                path,
                format!("no sink `{name}`{}", suggest(name, declared_sinks.iter().map(String::as_str))),
            );
        }
    }
}
