//! Reads the jobs and tasks of all the files, with their presets and defaults.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use uuid::Uuid;

use super::{job_file::JobFile, loader::Loader};
use crate::{
    audits::{Audit, Preset, PresetKeys, UrlPreset},
    config::{
        contract_scan, de,
        defaults::{self, Defaults},
        job::{self, Inherited, Job, Parsed, UrlPresets},
        node::{Data, Node},
        place::Place,
        presets::{PresetTable, Presets},
        problem::Problems,
        secrets,
        task::{self, Task},
    },
    model::{
        JobId,
        setting::{Both, Marked},
    },
};

/// The jobs and tasks of a configuration.
#[derive(Default)]
pub(super) struct Definitions {
    /// Every job and task that was read, whether or not it could be built.
    pub parsed: Vec<Parsed>,
    /// Every job and task, including those that the command does not need.
    pub declared: Declared,
    pub jobs: BTreeMap<Arc<str>, Arc<Job>>,
    pub tasks: BTreeMap<String, Task>,
    pub tasks_by_uuid: HashMap<Uuid, String>,
    pub disabled: BTreeMap<Arc<str>, Option<Arc<Job>>>,
    pub disabled_contracts: Vec<String>,
    pub disabled_tools: BTreeMap<String, String>,
}

/// The names that are taken, each with the place of its table.
#[derive(Default)]
pub(super) struct Declared(HashMap<String, Place>);

impl Declared {
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    /// Takes a name for a table of the sort `noun`. If the name was taken already, reports that and returns false.
    fn add(&mut self, noun: &str, name: &str, place: &Place, problems: &mut Problems) -> bool {
        if let Some(first) = self.0.get(name) {
            let first_path = first.file.path.display();
            problems.add(place, format!("there is already a {noun} `{name}`, at {first_path}:{}", first.line()));
            return false;
        }
        self.0.insert(name.to_owned(), place.clone());
        true
    }
}

/// Reads the jobs and tasks that the command needs, and adds their secrets to the loader's.
pub(super) fn read(loader: &mut Loader<'_>, mut files: Vec<JobFile>, inherited: &Inherited) -> Definitions {
    let presets = read_presets(loader, &mut files);
    let mut reader = JobReader { loader, inherited, presets, url_presets: None, found: Definitions::default() };
    for file in files {
        let defaults = file.defaults.map(|table| read_defaults(reader.loader, table));
        for (name, table) in file.jobs {
            reader.read_job(&name, table, defaults.as_ref());
        }
        for (name, table) in file.tasks {
            reader.read_task(&name, table, defaults.as_ref());
        }
    }
    reader.found
}

fn read_presets(loader: &mut Loader<'_>, files: &mut [JobFile]) -> Presets {
    let mut presets = Presets::default();
    let mut declared = Declared::default();
    for file in files {
        for (name, table) in file.presets.drain(..) {
            declared.add("preset", &name, &table.place, &mut loader.problems);
            let mut merged = presets.define(&name, table, &mut loader.problems);
            loader.digest("presets", &name, &merged);
            if loader.needs.everything() {
                loader.expand(&mut merged);
                secrets::collect(&merged, &mut loader.secrets);
                loader.read_checked(&merged, |preset: &PresetTable, errors| preset.first.check(errors));
            } else {
                secrets::collect_unread(&mut merged, &mut loader.expander, &mut loader.secrets);
            }
        }
    }
    presets
}

/// Reads the presets that URLs choose. It reports no mistake in them, because `read_presets` has checked the users'
/// tables wherever all of them are needed.
fn read_url_presets(loader: &mut Loader<'_>, presets: &Presets) -> UrlPresets {
    let mut found = Vec::new();
    let mut hasher = DefaultHasher::new();
    let ignored = &mut Problems::default();

    for (name, mut table) in presets.with_urls(&mut loader.problems) {
        // `roundsman check` may lack the secret of a preset that its job never meets.
        let missing = loader.try_expand(&mut table);
        if !missing.is_empty() {
            let Some(built_in) = Presets::built_in(&name, ignored) else { continue };
            table = built_in;
        }
        let Some(Both { first: rules, second: PresetKeys { urls: Some(urls) } }) = de::read(&table, ignored) else {
            continue;
        };

        secrets::collect(&table, &mut loader.secrets);
        table.hash(&mut hasher);
        found.push(UrlPreset { name, urls, rules, dir: table.place.file.dir.clone() });
    }

    UrlPresets { presets: found.into(), fingerprint: hasher.finish() as i64 }
}

/// Checks a `[defaults]` table, and returns the keys that jobs may inherit, still unexpanded.
fn read_defaults(loader: &mut Loader<'_>, mut defaults: Node) -> Node {
    let mut trial = defaults.clone();
    loader.expand(&mut trial);
    loader.read_checked::<Defaults>(&trial, |_, _| {});

    // An unknown key has been reported here, and must not be reported again for each job.
    if let Some(table) = trial.table() {
        defaults.keep_only(&table.known_keys.borrow().concat());
    }
    defaults
}

struct JobReader<'r, 'a> {
    loader: &'r mut Loader<'a>,
    inherited: &'r Inherited,
    presets: Presets,
    /// Read when the first job needs them.
    url_presets: Option<UrlPresets>,
    found: Definitions,
}

impl JobReader<'_, '_> {
    fn read_job(&mut self, name: &str, mut table: Node, defaults: Option<&Node>) {
        job::check_name(name, &table.place, &mut self.loader.problems);
        let is_new = self.found.declared.add("job", name, &table.place, &mut self.loader.problems);
        if !is_new {
            return;
        }

        if let Some(defaults) = defaults {
            defaults::apply_to_job(name, &mut table, defaults);
        }
        if !self.loader.needs.job(name) {
            return secrets::collect_unread(&mut table, &mut self.loader.expander, &mut self.loader.secrets);
        }
        self.apply_preset(&mut table);
        self.loader.digest("jobs", name, &table);
        self.expand_and_collect_secrets(&mut table);

        let (parsed, mut job) = job::read(name, table, self.inherited, &mut self.loader.problems);
        if let Some(job) = &mut job
            && matches!(job.audit, Audit::Content(_))
            && !has_own_rules(&parsed.table)
        {
            let url_presets = self.url_presets.get_or_insert_with(|| read_url_presets(self.loader, &self.presets));
            job.choose_presets_by_url(url_presets);
        }

        let name = parsed.profile.name.clone();
        if !parsed.enabled {
            self.found.disabled.insert(name, job.map(Arc::new));
        } else if let Some(job) = job {
            self.found.jobs.insert(name, Arc::new(job));
        }
        self.found.parsed.push(parsed);
    }

    fn apply_preset(&mut self, job: &mut Node) {
        if job.get("preset").is_none() {
            return;
        }
        // The job as a whole is expanded later, with the preset's keys in it.
        let mut choice = job.clone();
        choice.keep_only(&["preset", "kind"]);
        self.loader.expand(&mut choice);
        if let (Some(preset_name), Some(kind)) = (choice.get("preset"), choice.kind()) {
            self.presets.apply(preset_name, &kind, job, &mut self.loader.problems);
        }
    }

    fn read_task(&mut self, name: &str, mut table: Node, defaults: Option<&Node>) {
        job::check_name(name, &table.place, &mut self.loader.problems);
        let job_name = JobId::Task(name).to_string();
        let is_new = self.found.declared.add("task", &job_name, &table.place, &mut self.loader.problems);
        if !is_new {
            return;
        }
        if !self.loader.needs.everything() {
            return secrets::collect_unread(&mut table, &mut self.loader.expander, &mut self.loader.secrets);
        }

        if let Some(defaults) = defaults {
            defaults::apply_to_task(name, &mut table, defaults);
        }
        self.loader.digest("tasks", name, &table);
        self.expand_and_collect_secrets(&mut table);

        let (parsed, task) = task::read(name, table, self.inherited, &mut self.loader.problems);
        if !parsed.enabled {
            self.found.disabled.insert(parsed.profile.name.clone(), None);
            if let Some(tool) = parsed.table.get("tool").and_then(Node::text) {
                self.found.disabled_tools.insert(name.to_owned(), Marked::plain(tool).to_string());
            }
            if contract_scan::is_in_table(&parsed.table) {
                let former_names = parsed.profile.renamed_from.iter().map(|former| JobId::parse(former).name());
                self.found.disabled_contracts.extend(former_names.chain([name]).map(str::to_owned));
            }
        } else if let Some(task) = task {
            self.claim_uuid(&task, &parsed.table);
            self.found.tasks.insert(name.to_owned(), task);
        }
        self.found.parsed.push(parsed);
    }

    fn claim_uuid(&mut self, task: &Task, table: &Node) {
        let Some(uuid) = task.uuid else { return };
        if let Some(other) = self.found.tasks_by_uuid.insert(uuid, task.name.clone()) {
            let place = &table.get("uuid").unwrap_or(table).place;
            self.loader.problems.add(place, format!("the task `{other}` has the same `uuid`"));
        }
    }

    fn expand_and_collect_secrets(&mut self, table: &mut Node) {
        // A job that is switched off does not need its secrets, unless it is asked for by name.
        let is_disabled = table.get("enabled").is_some_and(|enabled| matches!(enabled.data, Data::Flag(false)));
        if is_disabled && !self.loader.needs.jobs_by_name() {
            self.loader.try_expand(table);
        } else {
            self.loader.expand(table);
        }
        secrets::collect(table, &mut self.loader.secrets);
    }
}

/// Tells whether a job names a preset or writes out rules, so that URLs do not choose its preset.
fn has_own_rules(job: &Node) -> bool {
    job.get("preset").is_some() || Preset::RULE_KEYS.iter().any(|key| job.get(key).is_some())
}
