//! Runs the steps of a load in order, and puts their results together as a `Config`.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    jobs::{self, Definitions},
    loader::Loader,
    main_file::{self, MainFile, SinkSettings},
    needs::Needs,
};
use crate::{
    agents::review::{REVIEW_JOB, Review},
    config::{
        expand::{Environment, process_variable},
        job::{Inherited, Parsed},
        links,
        loaded::Config,
        node::Node,
        problem::Problems,
        profile::Profile,
        reporters,
        role::Role,
        saved::{SavedCopy, SavedFiles},
    },
    incidents::Dependency,
    model::{JobId, Level, OWN_JOB, Zone, log, text::suggest},
    sinks::Sink,
    transport::reach::PrivateHosts,
};

/// Loads what a command needs of the configuration whose main file is at `path`.
pub fn load(path: &Path, needs: Needs<'_>) -> Result<Config, Problems> {
    load_in(path, needs, &process_variable)
}

/// Loads as `load` does, with the variables of `environment`.
pub fn load_in(path: &Path, needs: Needs<'_>, environment: Environment<'_>) -> Result<Config, Problems> {
    load_from(&mut Loader::new(path, needs, environment), path)
}

/// Loads everything, with a stand-in for each variable or file that is not there. Nothing may be read or sent with it.
pub fn load_without_secrets(path: &Path) -> Result<Config, Problems> {
    let mut loader = Loader::new(path, Needs::Everything, &process_variable);
    loader.expander.uses_stand_ins = true;
    load_from(&mut loader, path)
}

/// A whole configuration, and the very text that it was loaded from.
pub struct Loaded {
    pub config: Config,
    pub files: SavedFiles,
}

/// Loads everything, for a daemon that saves the files once they are in force.
pub fn load_for_daemon(path: &Path) -> Result<Loaded, Problems> {
    let mut loader = Loader::new(path, Needs::Everything, &process_variable);
    let config = load_from(&mut loader, path)?;
    let files = loader.files.into_saved(config.watched.clone());
    refuse_emptied_files(path, &files)?;
    Ok(Loaded { config, files })
}

/// Refuses an included file that had text when it last loaded, and has none now. That is what an interrupted save or a
/// full disk leaves, and loading it would end its jobs in silence.
fn refuse_emptied_files(main_path: &Path, files: &SavedFiles) -> Result<(), Problems> {
    let Ok(earlier) = SavedCopy::of_daemon(main_path).read() else { return Ok(()) };
    let had_text = |path: &Path| earlier.files.iter().any(|file| file.path == path && !file.text.is_empty());

    let mut problems = Problems::default();
    for file in files.files.iter().filter(|file| file.text.is_empty() && had_text(&file.path)) {
        let message = "it has been emptied, as by an interrupted save; to remove its jobs, delete it";
        problems.add_for_file(&file.path, message.into());
    }
    if problems.is_empty() { Ok(()) } else { Err(problems) }
}

pub(super) fn load_from(loader: &mut Loader<'_>, path: &Path) -> Result<Config, Problems> {
    let Some(root) = loader.files.read(path, &mut loader.problems) else { return Err(mem::take(&mut loader.problems)) };

    // An interrupted save leaves an empty file. A daemon on the defaults would audit nothing, and tell nobody.
    let is_empty = root.entries().is_empty() && !root.has_failed();
    if is_empty && matches!(loader.needs, Needs::Everything | Needs::Daemon) {
        return Err(Problems::of_file(path, "it holds no settings".into()));
    }
    assemble(loader, path, root)
}

/// The `kind` in the alerts that roundsman raises about itself.
const SELF_WATCH_KIND: &str = "self";

pub(super) fn assemble(loader: &mut Loader<'_>, path: &Path, root: Node) -> Result<Config, Problems> {
    let (mut main, mut job_files) = main_file::read(loader, root);
    let declared_sinks = mem::take(&mut main.declared_sinks);
    let sink_places: Vec<_> = main.sinks.iter().map(|sink| (sink.name.clone(), sink.place.clone())).collect();
    let zone = main.settings.zone();
    let is_team_known = main.team.is_some();

    // What the parser made of a broken file would only give misleading errors.
    let has_syntax_error = job_files.iter().any(|file| file.has_syntax_error);
    job_files.retain(|file| !file.has_syntax_error);

    let mut definitions = Definitions::default();
    if loader.needs.any_job() {
        let inherited = Inherited { zone, private_hosts: PrivateHosts::allowing(&main.settings.allow_private) };
        definitions = jobs::read(loader, job_files, &inherited);
    }
    // `parsed` has the jobs and tasks that this command read, and `declared` the names of all that the files define.
    let parsed = mem::take(&mut definitions.parsed);
    let declared = mem::take(&mut definitions.declared);

    let mut config = build_config(loader, path, zone, main, definitions);
    config.depended_on = dependencies_by_target(&parsed);
    // This reads `loader.watched`, so it comes before that is taken.
    config.private_paths = private_paths(loader, &config).into();
    config.watched = mem::take(&mut loader.watched);
    config.watched.sort_unstable();
    config.watched.dedup();

    // A file with a syntax error may declare any of the names that the others refer to.
    if !has_syntax_error {
        let declared_jobs: HashSet<&str> = declared.names().collect();
        links::check_dependencies(&parsed, &declared_jobs, &mut loader.problems);
        check_requested_jobs(loader, path, &declared_jobs);
        if loader.needs.everything() {
            config.warnings = links::check_routes(&parsed, &config, &declared_sinks, &mut loader.problems);
            links::warn_of_unknown_fields(&parsed, &mut config);
            links::warn_of_unused_sinks(&parsed, &sink_places, &mut config);
            if is_team_known {
                links::check_notified_people(&parsed, &mut config, &mut loader.problems);
            }
        }
    }
    check_requested_sinks(loader, path, &declared_sinks);
    warn_of_unshared_tokens(&mut config);

    if loader.problems.is_empty() { Ok(config) } else { Err(mem::take(&mut loader.problems)) }
}

/// Builds the configuration. Every table must have been read, because this takes the loader's secrets as complete.
fn build_config(loader: &mut Loader<'_>, path: &Path, zone: Zone, main: MainFile, definitions: Definitions) -> Config {
    let MainFile { mut settings, server, review, summaries, .. } = main;
    let secrets = Arc::new(mem::take(&mut loader.secrets));
    log::hide(&secrets);

    if let Some(digests) = loader.digests.take() {
        settings.digests = digests.in_zone(zone);
    }

    let team = Arc::new(main.team.unwrap_or_default());
    let mut sinks = BTreeMap::new();
    for SinkSettings { name, channel, keys, place } in main.sinks {
        let dir = place.file.dir.clone();
        let language = settings.language;
        let sink = Sink { name, channel, keys, language, secrets: secrets.clone(), team: team.clone(), dir };
        sinks.insert(sink.name.clone(), Arc::new(sink));
    }

    Config {
        path: path.to_owned(),
        store: settings.store_path(path.parent().unwrap_or(path), loader.expander.environment),
        postgres: settings.postgres().cloned(),
        calendar: mem::take(&mut settings.calendar).into(),
        settings,
        server,
        zone,
        team,
        sinks,
        summaries,
        jobs: definitions.jobs,
        tasks: definitions.tasks.into_iter().map(|(name, task)| (name, Arc::new(task))).collect(),
        tasks_by_uuid: definitions.tasks_by_uuid,
        disabled: definitions.disabled,
        disabled_contracts: definitions.disabled_contracts,
        disabled_tools: definitions.disabled_tools,
        own_profile: Profile::plain(OWN_JOB, SELF_WATCH_KIND, zone).into(),
        review_profile: review_profile(&review, zone).into(),
        review,
        depended_on: HashMap::new(),
        secrets,
        private_paths: Arc::default(),
        watched: Vec::new(),
        warnings: Problems::default(),
    }
}

fn review_profile(review: &Review, zone: Zone) -> Profile {
    Profile {
        level: review.level.unwrap_or(Level::P3),
        sinks: review.sinks.clone().map(|names| names.0),
        ..Profile::plain(REVIEW_JOB, "review", zone)
    }
}

/// Groups the distinct `depends_on` entries of all jobs and tasks by the job that they name.
fn dependencies_by_target(parsed: &[Parsed]) -> HashMap<String, Vec<Dependency>> {
    let mut by_target: HashMap<String, Vec<Dependency>> = HashMap::new();
    for dependency in parsed.iter().flat_map(|job| &job.profile.depends_on) {
        let known = by_target.entry(dependency.job.clone()).or_default();
        if !known.contains(dependency) {
            known.push(dependency.clone());
        }
    }
    by_target
}

/// Lists the files and folders that hold roundsman's own secrets.
fn private_paths(loader: &Loader<'_>, config: &Config) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = loader.expander.files.clone();
    paths.extend(loader.expander.credentials_dir());
    paths.extend(Role::ALL.map(|role| config.state_dir().join(role.file_name())));
    paths.push(SavedCopy::in_environment(&config.path, loader.expander.environment).folder());
    paths.push(reporters::FOLDER.into());
    paths.extend(loader.watched.iter().filter(|path| path.is_file()).cloned());
    paths
}

/// Reports the names on the command line that are not those of jobs.
fn check_requested_jobs(loader: &mut Loader<'_>, path: &Path, declared: &HashSet<&str>) {
    let Needs::Jobs(names) = loader.needs else { return };
    for name in names {
        let is_job = declared.contains(name.as_str()) && JobId::parse(name).task().is_none();
        let is_task = declared.contains(JobId::Task(JobId::parse(name).name()).to_string().as_str());
        if !is_job && !is_task {
            let hint = suggest(name, declared.iter().copied());
            loader.problems.add_for_file(path, format!("no job `{name}`{hint}"));
        } else if !is_job {
            let message = format!("`{name}` reports in, so there is nothing to run; see `roundsman status`");
            loader.problems.add_for_file(path, message);
        }
    }
}

/// Reports the names on the command line that are not those of sinks.
fn check_requested_sinks(loader: &mut Loader<'_>, path: &Path, declared: &[String]) {
    let Needs::Sinks(names) = loader.needs else { return };
    for name in names.iter().filter(|name| !declared.contains(name)) {
        loader.problems.add_for_file(path, links::no_such_sink(name, declared));
    }
}

fn warn_of_unshared_tokens(config: &mut Config) {
    let generates_a_token = config.server.admin_token.is_none() || config.server.report_token.is_none();
    if config.postgres.is_some() && generates_a_token {
        let advice = "set `admin_token` and `report_token` under [server], or each instance generates its own";
        config.warnings.add_for_file(&config.path, advice.into());
    }
}
