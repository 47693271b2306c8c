//! Reads what only the main file may hold: the top-level settings, `[server]`, `[review]`, the team, the sinks and the summaries.

use std::collections::BTreeMap;

use super::{job_file::JobFile, loader::Loader, team::TeamTables};
use crate::{
    agents::review::Review,
    config::{
        digests::Digests,
        job, links,
        node::Node,
        place::Place,
        presets,
        role::Role,
        secrets,
        summary::ScheduledSummary,
        top::{Server, Settings},
    },
    model::setting::{Both, ValidationErrors},
    people::Team,
    sinks::{Channel, SinkKeys},
};

/// The settings of the main file. A part that is wrong, or that the command does not need, has its defaults.
#[derive(Default)]
pub(super) struct MainFile {
    pub settings: Settings,
    pub server: Server,
    pub review: Review,
    /// This is `None` if it is wrong or was not read, and then the names that refer to it are not checked.
    pub team: Option<Team>,
    pub sinks: Vec<SinkSettings>,
    /// The names of all the sinks, including those that were not read.
    pub declared_sinks: Vec<String>,
    pub summaries: BTreeMap<String, ScheduledSummary>,
}

pub(super) struct SinkSettings {
    pub name: String,
    pub channel: Channel,
    pub keys: SinkKeys,
    pub place: Place,
}

/// Reads the main file's own settings. Also returns the tables of jobs in it and in the files that it includes.
pub(super) fn read(loader: &mut Loader<'_>, mut root: Node) -> (MainFile, Vec<JobFile>) {
    let sink_tables = root.take_tables("sinks", &mut loader.problems);
    let summary_tables = root.take_tables("summaries", &mut loader.problems);
    let team_tables = TeamTables::take_from(&mut root, loader);
    let mut job_files = vec![JobFile::take_from(&mut root, &mut loader.problems)];
    let server_table = root.take("server");
    let review_table = root.take("review");

    let digests = Digests::of_settings(root.get("calendar"), review_table.as_ref());

    remove_unneeded_settings(loader, &mut root);
    loader.expand(&mut root);
    if let Some(include) = root.get("include") {
        for path in loader.files.included(include, &mut loader.watched, &mut loader.problems) {
            if let Some(root) = loader.files.read(&path, &mut loader.problems) {
                job_files.push(JobFile::of_included(root, &mut loader.problems));
            }
            loader.watched.push(path);
        }
    }

    let mut main = MainFile::default();
    // What the parser made of a broken file would only give misleading errors.
    if !root.has_failed() {
        main.declared_sinks = sink_tables.iter().map(|(name, _)| name.clone()).collect();
        main.settings = read_settings(loader, &root);
        loader.digests = main.settings.postgres().is_some().then_some(digests);
        if let Some(table) = server_table {
            main.server = read_server(loader, table);
        }
        if let Some(table) = review_table.filter(|_| loader.needs.review()) {
            main.review = read_review(loader, table, &main.declared_sinks);
        }
        if loader.needs.everything() {
            main.summaries = read_summaries(loader, summary_tables, &main.declared_sinks);
        }
        if loader.needs.team() {
            main.team = team_tables.read(loader, main.settings.zone());
        }
        for (name, mut table) in sink_tables {
            if loader.needs.sink(&name) {
                main.sinks.extend(read_sink(loader, name, table, main.team.as_ref()));
            } else if loader.needs.any_job() {
                secrets::collect_unread(&mut table, &mut loader.expander, &mut loader.secrets);
                secrets::collect_url(table.get("url"), &mut loader.secrets);
            }
        }
    }

    secrets::collect_url(root.get("heartbeat_url"), &mut loader.secrets);
    (main, job_files)
}

fn remove_unneeded_settings(loader: &mut Loader<'_>, root: &mut Node) {
    if !loader.needs.everything() {
        root.take("heartbeat_url");
    }
    if !loader.needs.any_job() {
        root.take("include");
    }

    // A client has no need of the database's password. It does need a SQLite path, which leads to the tokens.
    let is_sqlite = root.get("store").and_then(Node::text).is_some_and(|store| store.starts_with("sqlite:"));
    if !is_sqlite && !loader.needs.store() {
        loader.remove_if_unavailable(root, "store");
    }
}

fn read_settings(loader: &mut Loader<'_>, root: &Node) -> Settings {
    // These tables have been taken out, but a misspelling of one should still get its suggestion.
    if let Some(table) = root.table() {
        table
            .known_keys
            .borrow_mut()
            .extend([&JobFile::TABLES[..], &["sinks", "server", "review", "people", "rotations", "summaries"]]);
    }
    secrets::collect(root, &mut loader.secrets);
    loader.read_checked(root, Settings::check).unwrap_or_default()
}

fn read_server(loader: &mut Loader<'_>, mut table: Node) -> Server {
    // A client may not need a token, or may have it from elsewhere.
    let mut withheld = Vec::new();
    if !loader.needs.everything() {
        for role in Role::ALL {
            let reason = loader.remove_if_unavailable(&mut table, role.key());
            if reason.is_some() {
                withheld.push(role);
            }
        }
    }

    loader.expand(&mut table);
    secrets::collect(&table, &mut loader.secrets);
    let server = loader.read_checked(&table, Server::check).unwrap_or_default();
    Server { withheld, ..server }
}

fn read_review(loader: &mut Loader<'_>, mut table: Node, declared_sinks: &[String]) -> Review {
    // An agent may not have the judge's key, and checking the facts needs none.
    let judge_error = if loader.needs.everything() { None } else { loader.remove_if_unavailable(&mut table, "judge") };

    loader.expand(&mut table);
    secrets::collect(&table, &mut loader.secrets);
    let check = |review: &Review, errors: &mut ValidationErrors| {
        review.check(errors);
        if let Some(names) = &review.sinks {
            links::check_sink_names("sinks", names, declared_sinks, errors);
        }
    };
    let mut review = loader.read_checked(&table, check).unwrap_or_default();
    review.judge_trouble = judge_error;
    review
}

fn read_summaries(
    loader: &mut Loader<'_>,
    tables: Vec<(String, Node)>,
    declared_sinks: &[String],
) -> BTreeMap<String, ScheduledSummary> {
    let mut summaries = BTreeMap::new();
    for (name, mut table) in tables {
        job::check_name(&name, &table.place, &mut loader.problems);
        loader.digest("summaries", &name, &table);
        loader.expand(&mut table);
        let check = |summary: &ScheduledSummary, errors: &mut ValidationErrors| summary.check(declared_sinks, errors);
        if let Some(summary) = loader.read_checked(&table, check) {
            summaries.insert(name, summary);
        }
    }
    summaries
}

fn read_sink(loader: &mut Loader<'_>, name: String, mut table: Node, team: Option<&Team>) -> Option<SinkSettings> {
    job::check_name(&name, &table.place, &mut loader.problems);
    loader.digest("sinks", &name, &table);
    loader.expand(&mut table);
    presets::apply_to_sink(&mut table, &mut loader.problems);
    secrets::collect(&table, &mut loader.secrets);
    secrets::collect_url(table.get("url"), &mut loader.secrets);

    let check = |sink: &Both<Channel, SinkKeys>, errors: &mut ValidationErrors| {
        sink.first.check(errors);
        sink.second.check(errors);
        if let Some(team) = team {
            sink.first.check_people(&name, team, errors);
        }
    };
    let Both { first: channel, second: keys } = loader.read_checked(&table, check)?;
    Some(SinkSettings { name, channel, keys, place: table.place })
}
