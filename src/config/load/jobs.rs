//! The loader's part for what any file may hold: jobs, tasks, presets and defaults.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    path::Path,
    sync::Arc,
};

use super::{Defaults, Loader, Needs, is_among};
use crate::{
    audits::{Audit, Preset, PresetKeys, UrlPreset},
    config::{
        Config, Problems, contracts, de, files,
        job::{self, Inherited, ReadJob, UrlPresets},
        links,
        node::{Data, Node, Place},
        presets::Presets,
        secrets, task,
    },
    model::{
        JobId, Secrets,
        setting::Both,
        text::{did_you_mean, suggest},
    },
};

impl Loader<'_> {
    pub(super) fn read_included(&mut self, path: &Path) -> Option<JobFile> {
        self.watched.push(path.to_owned());
        let mut root = files::read(path, &mut self.problems)?;
        let file = JobFile::take_from(&mut root, &mut self.problems);
        for (key, node) in root.entries().iter().filter(|_| file.parsed) {
            let close = did_you_mean(key, JobFile::TABLES);
            self.problems.add(&node.place, format!("`{key}` cannot stand in an included file, which holds [jobs.NAME], [tasks.NAME], [presets.NAME] and [defaults]{close}"));
        }
        Some(file)
    }

    fn read_presets(&mut self, files: &mut [JobFile]) -> Presets {
        let (mut presets, mut places) = (Presets::default(), HashMap::new());
        for (name, node) in files.iter_mut().flat_map(|file| std::mem::take(&mut file.presets)) {
            self.check_unique("preset", &name, &node.place, &mut places);
            let mut whole = presets.define(&name, node, &mut self.problems);
            if matches!(self.needs, Needs::Everything) {
                self.expand(&mut whole);
                self.read_checked(&whole, |table: &Both<Preset, PresetKeys>, conflicts| table.first.check(conflicts));
            }
        }
        presets
    }

    /// Reports nothing, because `read_presets` has checked the users' tables wherever all of them are needed.
    fn read_url_presets(&mut self, presets: &Presets, config: &Config) -> UrlPresets {
        let mut found = Vec::new();
        let mut own_secrets = Secrets::default();
        let mut hasher = DefaultHasher::new();
        for (name, mut node) in presets.with_urls(&mut self.problems) {
            let ignored = &mut Problems::default();
            self.expander.expand(&mut node, ignored);
            // `check` may lack the secret of a preset that its job never meets.
            if !ignored.is_empty() {
                let Some(built_in) = Presets::built_in(&name, ignored) else { continue };
                node = built_in;
            }
            let Some(Both { first: rules, second: PresetKeys { urls: Some(urls) } }) = de::read(&node, ignored) else {
                continue;
            };
            secrets::collect(&node, &mut own_secrets);
            node.hash(&mut hasher);
            found.push(UrlPreset { name, urls, rules, dir: node.place.file.dir.clone() });
        }
        UrlPresets {
            presets: found.into(),
            secrets: own_secrets.joined_with(&config.secrets),
            fingerprint: hasher.finish() as i64,
        }
    }

    pub(super) fn read_jobs(
        &mut self,
        mut files: Vec<JobFile>,
        config: &mut Config,
    ) -> (Vec<ReadJob>, HashSet<String>) {
        let mut presets = self.read_presets(&mut files);
        let (mut jobs, mut places) = (Vec::new(), HashMap::new());
        let mut url_presets = None;
        for file in files {
            let defaults = file.defaults.map(|node| self.read_defaults(node));
            for (name, mut node) in file.jobs {
                job::check_name(&name, &node.place, &mut self.problems);
                if !self.check_unique("job", &name, &node.place, &mut places)
                    || matches!(self.needs, Needs::Jobs(names) if !is_among(names, &name))
                {
                    continue;
                }
                if let Some(defaults) = &defaults {
                    inherit(&name, &mut node, defaults);
                }
                if let Some(mut preset) = node.get("preset").cloned() {
                    self.expand(&mut preset);
                    presets.apply(&preset, &mut node, &mut self.problems);
                }
                self.expand_job(&mut node);
                let has_rules = ["preset"].iter().chain(&Preset::RULE_KEYS).any(|key| node.get(key).is_some());
                let mut read = job::read(&name, node, &Inherited::from(&*config), &mut self.problems);
                if let Some(job) = read.job.as_mut().filter(|job| !has_rules && matches!(job.audit, Audit::Content(_)))
                {
                    job.choose_presets_by_url(
                        url_presets.get_or_insert_with(|| self.read_url_presets(&presets, config)),
                    );
                }
                jobs.push(read);
            }
            for (name, node) in file.tasks {
                job::check_name(&name, &node.place, &mut self.problems);
                if self.check_unique("task", &JobId::Task(&name).to_string(), &node.place, &mut places)
                    && matches!(self.needs, Needs::Everything)
                {
                    jobs.push(self.read_task(&name, node, defaults.clone(), config));
                }
            }
        }
        (jobs, places.into_keys().collect())
    }

    fn read_task(&mut self, name: &str, mut node: Node, defaults: Option<Node>, config: &mut Config) -> ReadJob {
        if let Some(mut defaults) = defaults {
            ["kind", "schedule", "timeout", "node"]
                .into_iter()
                .for_each(|only_for_jobs| drop(defaults.take(only_for_jobs)));
            inherit(&JobId::Task(name).to_string(), &mut node, &defaults);
        }
        self.expand_job(&mut node);
        let (read, task) = task::read(name, node, &Inherited::from(&*config), &mut self.problems);
        if !read.enabled && contracts::is_in_table(&read.node) {
            config.disabled_contracts.push(name.to_owned());
        }
        if let Some(task) = task.filter(|_| read.enabled) {
            if let Some(other) = config.tasks.values().find(|other| task.uuid.is_some() && other.uuid == task.uuid) {
                self.problems.add(
                    &read.node.get("uuid").unwrap_or(&read.node).place,
                    format!("the task `{}` has the same `uuid`", other.name),
                );
            }
            config.tasks.insert(name.to_owned(), task.into());
        }
        read
    }

    /// A job that is switched off does not need its secrets, unless it is asked for by name.
    fn expand_job(&mut self, node: &mut Node) {
        match node.get("enabled").map(|enabled| &enabled.data) {
            Some(Data::Flag(false)) if !matches!(self.needs, Needs::Jobs([_, ..])) => {
                self.expander.expand(node, &mut Problems::default())
            }
            _ => self.expand(node),
        }
    }

    /// Checks them, and returns the keys that jobs may inherit, still unexpanded.
    fn read_defaults(&mut self, mut defaults: Node) -> Node {
        let mut trial = defaults.clone();
        self.expand(&mut trial);
        self.read_checked::<Defaults>(&trial, |_, _| {});
        let known = trial.table().map(|table| table.known.borrow().concat()).unwrap_or_default();
        if let Data::Table(table) = &mut defaults.data {
            table.entries.retain(|(key, _)| known.contains(&key.as_str()));
        }
        defaults
    }

    fn check_unique(&mut self, what: &str, name: &str, place: &Place, places: &mut HashMap<String, Place>) -> bool {
        let Some(first) = places.get(name) else { return places.insert(name.to_owned(), place.clone()).is_none() };
        self.problems.add(
            place,
            format!("there is already a {what} `{name}`, at {}:{}", first.file.path.display(), first.line()),
        );
        false
    }

    pub(super) fn check_links(
        &mut self,
        jobs: &[ReadJob],
        declared_jobs: &HashSet<String>,
        declared_sinks: &[String],
        config: &mut Config,
    ) {
        links::check_dependencies(jobs, declared_jobs, &mut self.problems);
        let mut warnings = Problems::default();
        match self.needs {
            Needs::Everything => jobs
                .iter()
                .for_each(|read| links::check_sinks(read, config, declared_sinks, &mut self.problems, &mut warnings)),
            Needs::Jobs(names) => {
                for name in
                    names.iter().filter(|name| JobId::parse(name).task().is_some() && declared_jobs.contains(*name))
                {
                    self.problems.add_for_file(
                        &config.path,
                        format!("`{name}` reports in, so there is nothing to run; see `roundsman status`"),
                    );
                }
                for name in names.iter().filter(|name| !declared_jobs.contains(*name)) {
                    self.problems.add_for_file(
                        &config.path,
                        format!("no job `{name}`{}", suggest(name, declared_jobs.iter().map(String::as_str))),
                    );
                }
            }
            Needs::Sinks(_) | Needs::Daemon | Needs::Store | Needs::Review => {}
        }
        config.warnings = warnings;
    }
}

/// The tables that may stand in any file.
pub(super) struct JobFile {
    /// It had no syntax error.
    pub parsed: bool,
    defaults: Option<Node>,
    jobs: Vec<(String, Node)>,
    tasks: Vec<(String, Node)>,
    presets: Vec<(String, Node)>,
}

impl JobFile {
    pub const TABLES: [&str; 4] = ["jobs", "tasks", "presets", "defaults"];

    pub fn take_from(root: &mut Node, problems: &mut Problems) -> JobFile {
        let (parsed, defaults) = (!root.failed.get(), root.take("defaults"));
        JobFile {
            parsed,
            defaults,
            jobs: root.take_tables("jobs", problems),
            tasks: root.take_tables("tasks", problems),
            presets: root.take_tables("presets", problems),
        }
    }
}

fn inherit(name: &str, job: &mut Node, defaults: &Node) {
    // Defaults may name one of the file's own jobs as what the others depend on.
    let names_this_job = |entry: &Node| entry.text().is_some_and(|text| text.split('/').next() == Some(name));
    let is_the_dependency = job.get("depends_on").is_none()
        && defaults.get("depends_on").is_some_and(|list| list.items().iter().any(names_this_job));
    job.fill_from(defaults, &["labels"]);
    if is_the_dependency {
        job.take("depends_on");
    }
}

pub(super) fn add_jobs(jobs: Vec<ReadJob>, config: &mut Config) {
    for ReadJob { profile, job, enabled, .. } in jobs {
        for dependency in &profile.depends_on {
            let ways = config.depended_on.entry(dependency.job.clone()).or_default();
            ways.extend((!ways.contains(dependency)).then(|| dependency.clone()));
        }
        match job.map(Arc::new) {
            Some(job) if enabled => drop(config.jobs.insert(profile.name.clone(), job)),
            None if enabled => {}
            job => drop(config.disabled.insert(profile.name.clone(), job)),
        }
    }
}
