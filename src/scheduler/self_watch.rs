//! roundsman's findings about itself: its sinks, its reloads, its heartbeat, its loops and its schedules. They become
//! incidents of the job `roundsman`, like any others.
//!
//! In a cluster, each instance judges itself, and the jobs and sinks whose leases it holds. One instance, the leader,
//! also judges what belongs to none of them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use chrono::TimeDelta;

use super::heartbeat::Reception;
use crate::{
    audits::{Judged, Outcome, Past},
    config::{Config, SINK_SUBJECT},
    engine::{Agreement, ClusterView, Engine, StoppedLoop},
    incidents::JobState,
    model::{Details, Finding, OWN_JOB, Time, Verdict, say},
    store::{LeaseKey, SinkFault, SinkTrouble},
    time::{self},
};

const RELOAD_SUBJECT: &str = "reload";
const HEARTBEAT_SUBJECT: &str = "heartbeat";
const LOOP_SUBJECT: &str = "loop";
/// In a cluster, each instance has these subjects of its own, with its address after a slash.
const INSTANCE_SUBJECTS: [&str; 3] = [RELOAD_SUBJECT, HEARTBEAT_SUBJECT, LOOP_SUBJECT];
const CONFIGURATION_SUBJECT: &str = "configuration";
const SCHEDULE_SUBJECT: &str = "schedule/";
const SINK_DOWN_AFTER: TimeDelta = TimeDelta::minutes(10);
/// A job cannot keep its schedule once this many runs in a row have lasted into the next slot.
const TOO_MANY_OVERRUNS: u32 = 3;
/// How many of the tables that differ between instances are named in the summary, and how many in the details.
const TABLES_IN_SUMMARY: usize = 5;
const TABLES_IN_DETAILS: usize = 50;

/// What only the daemon's loop knows about its health.
#[derive(Default)]
pub struct Symptoms {
    /// The problems of the last reload, if it was rejected.
    pub rejected_reload: Option<Vec<String>>,
    /// How many runs in a row overran, for each job that has run since the start.
    pub overruns: Arc<HashMap<Arc<str>, u32>>,
    pub heartbeat: Reception,
}

/// Returns this instance's findings about itself. `job_state` is that of the job `roundsman`.
pub fn judge(engine: &Engine, symptoms: &Symptoms, job_state: &JobState) -> Outcome {
    let config = engine.config();
    let now = time::now();
    let cluster = engine.cluster_view();
    // While configurations differ, nobody leads: what one instance lacks may be another's.
    let is_leader = match &cluster {
        Some(cluster) => cluster.agrees && engine.holds_lease(LeaseKey::Job(OWN_JOB)),
        None => true,
    };

    let mut findings = Vec::new();
    for name in config.sinks.keys() {
        if engine.holds_lease(LeaseKey::Sink(name)) {
            findings.push(sink_finding(name, engine.outbox.trouble(name), &config, now));
        }
    }
    for name in engine.outbox.stranded() {
        if is_leader && !config.sinks.contains_key(&name) && engine.is_removed(LeaseKey::Sink(&name)) {
            findings.push(removed_sink_finding(&name, &config));
        }
    }
    if let Some(subject) = instance_subject(RELOAD_SUBJECT, cluster.as_ref()) {
        findings.push(reload_finding(&subject, symptoms.rejected_reload.as_deref(), &config));
    }

    // These subjects are recorded only while they are in trouble.
    let mut occasional = Vec::new();
    if let Some(subject) = instance_subject(HEARTBEAT_SUBJECT, cluster.as_ref()) {
        occasional.push(heartbeat_finding(&subject, &symptoms.heartbeat, &config));
    }
    if let Some(subject) = instance_subject(LOOP_SUBJECT, cluster.as_ref()) {
        occasional.push(loop_finding(&subject, engine.loops.stopped().first(), &config));
    }
    if let Some(cluster) = &cluster
        && engine.holds_lease(LeaseKey::Job(OWN_JOB))
    {
        occasional.push(configuration_finding(&cluster.agreement, &config));
    }
    occasional.retain(|finding| finding.verdict == Verdict::Fail || job_state.is_failing(finding.subject.as_deref()));
    findings.extend(occasional);

    for name in late_jobs(symptoms, job_state) {
        if engine.holds_lease(LeaseKey::Job(name))
            && let Some(finding) = schedule_finding(name, symptoms.overruns.get(name).copied(), &config)
        {
            findings.push(finding);
        }
    }

    let unjudged = match &cluster {
        Some(cluster) => subjects_to_keep(engine, cluster, &config, job_state),
        None => HashSet::new(),
    };
    for finding in &mut findings {
        finding.sanitize(&config.secrets);
    }
    let judged = findings.into_iter().map(|finding| Judged { finding, memory: None }).collect();
    // Only the leader's outcome is whole, so only the leader ends the incidents of subjects that have left.
    Outcome { judged, is_complete: is_leader, unjudged, ..Outcome::default() }
}

/// Returns this instance's own subject for a topic. In a cluster, a single run has no address, and so no subject.
fn instance_subject(topic: &str, cluster: Option<&ClusterView>) -> Option<String> {
    let Some(cluster) = cluster else { return Some(topic.into()) };
    let address = cluster.address.as_ref()?;
    Some(format!("{topic}/{address}"))
}

/// Returns the jobs that are behind their schedule now, or were when they were last judged.
fn late_jobs<'a>(symptoms: &'a Symptoms, job_state: &'a JobState) -> BTreeSet<&'a str> {
    let mut jobs = BTreeSet::new();
    for (subject, _) in job_state.subjects() {
        if let Some(job) = subject.strip_prefix(SCHEDULE_SUBJECT)
            && job_state.is_failing(Some(subject))
        {
            jobs.insert(job);
        }
    }
    for (job, &overruns) in symptoms.overruns.iter() {
        if overruns >= TOO_MANY_OVERRUNS {
            jobs.insert(&**job);
        }
    }
    jobs
}

/// Returns the subjects that have not left, even if this instance has no finding about them: those that another
/// instance may judge, and the stranded sinks, which may yet turn out to be another instance's.
fn subjects_to_keep(engine: &Engine, cluster: &ClusterView, config: &Config, job_state: &JobState) -> HashSet<String> {
    let stranded = engine.outbox.stranded();
    let is_kept = |subject: &str| {
        if let Some(sink) = subject.strip_prefix(SINK_SUBJECT) {
            config.sinks.contains_key(sink) || stranded.iter().any(|name| name == sink)
        } else if let Some(job) = subject.strip_prefix(SCHEDULE_SUBJECT) {
            config.jobs.contains_key(job) && job_state.is_failing(Some(subject))
        } else if let Some((topic, address)) = subject.split_once('/') {
            INSTANCE_SUBJECTS.contains(&topic) && cluster.members.iter().any(|member| member.address == address)
        } else {
            false
        }
    };

    let mut kept = HashSet::new();
    for (subject, _) in job_state.subjects() {
        if is_kept(subject) {
            kept.insert(subject.to_owned());
        }
    }
    kept
}

fn sink_finding(name: &str, trouble: Option<SinkTrouble>, config: &Config, now: Time) -> Finding {
    let subject = format!("{SINK_SUBJECT}{name}");
    let language = config.settings.language;
    let Some(SinkTrouble { since, fault, error, is_current }) = trouble else {
        let summary = say!(language, "the sink {name} has no undelivered alerts", "通知渠道 {name} 已没有未送达的告警");
        return Finding::new(&subject, Verdict::Pass, "delivering", summary);
    };

    let finding = match fault {
        SinkFault::Refusing => {
            let summary = say!(
                language,
                "the sink {name} refuses alerts, which are parked until a reload or `roundsman resend`: {error}",
                "通知渠道 {name} 拒收告警，告警已搁置，修复后请重载配置或执行 `roundsman resend`：{error}",
                translate = [error]
            );
            Finding::new(&subject, Verdict::Fail, "sink_refused", summary)
        }
        SinkFault::Partial => {
            let summary = say!(
                language,
                "the sink {name} does not reach every recipient: {error}",
                "通知渠道 {name} 未能送达所有收件人：{error}",
                translate = [error]
            );
            Finding::new(&subject, Verdict::Fail, "sink_refused", summary)
        }
        SinkFault::Down if is_current && now - since >= SINK_DOWN_AFTER => {
            let when = config.zone.show(since);
            let summary = say!(
                language,
                "the sink {name} has been down since {when}, and its alerts are waiting: {error}",
                "通知渠道 {name} 自 {when} 起无法送达，告警正在排队：{error}",
                translate = [error]
            );
            Finding::new(&subject, Verdict::Fail, "sink_down", summary)
        }
        SinkFault::Down | SinkFault::Deferring => {
            let summary = say!(
                language,
                "the sink {name} is being retried: {error}",
                "正在重试通知渠道 {name}：{error}",
                translate = [error]
            );
            Finding::new(&subject, Verdict::Pass, Finding::NOT_DUE, summary)
        }
    };
    finding.with_details(Details::new().with_time("failing_since", since).with("error", error))
}

fn removed_sink_finding(name: &str, config: &Config) -> Finding {
    let summary = say!(
        config.settings.language,
        "the sink {name} was removed with alerts undelivered; see `roundsman status`, then put it back or run `roundsman resend {name} --discard`",
        "通知渠道 {name} 已被删除，但仍有告警未送达；请查看 `roundsman status`，然后恢复该渠道或执行 `roundsman resend {name} --discard`",
    );
    Finding::new(&format!("{SINK_SUBJECT}{name}"), Verdict::Fail, "sink_removed", summary)
}

fn reload_finding(subject: &str, problems: Option<&[String]>, config: &Config) -> Finding {
    let language = config.settings.language;
    let Some(problems @ [first, ..]) = problems else {
        let summary = say!(language, "the configuration is loaded", "配置已成功加载");
        return Finding::new(subject, Verdict::Pass, "loaded", summary);
    };

    let summary = say!(
        language,
        "the configuration was rejected, so the last one that loaded is in use: {first}",
        "配置被拒绝，当前使用的是上一次成功加载的配置：{first}",
        translate = [first]
    );
    let details = Details::new().with("problems", problems);
    Finding::new(subject, Verdict::Fail, "reload_rejected", summary).with_details(details)
}

fn heartbeat_finding(subject: &str, reception: &Reception, config: &Config) -> Finding {
    let language = config.settings.language;
    if config.settings.heartbeat_url().is_none() {
        let summary = say!(language, "`heartbeat_url` is no longer set", "已不再设置 `heartbeat_url`");
        return Finding::new(subject, Verdict::Pass, "not_configured", summary);
    }

    match reception {
        Reception::Received => {
            let summary = say!(language, "`heartbeat_url` receives the heartbeat", "`heartbeat_url` 已收到心跳");
            Finding::new(subject, Verdict::Pass, "received", summary)
        }
        Reception::Unsettled => {
            let summary = say!(language, "`heartbeat_url` is being tried", "正在尝试 `heartbeat_url`");
            Finding::new(subject, Verdict::Pass, Finding::NOT_DUE, summary)
        }
        Reception::NotReceived { since, cause } => {
            let summary = say!(
                language,
                "`heartbeat_url` does not receive the heartbeat, so nobody may notice if roundsman stops: {cause}",
                "`heartbeat_url` 收不到心跳，roundsman 停止运行时可能无人察觉：{cause}",
                translate = [cause]
            );
            let details = Details::new().with_time("failing_since", *since);
            Finding::new(subject, Verdict::Fail, "heartbeat_not_received", summary).with_details(details)
        }
    }
}

fn loop_finding(subject: &str, stopped: Option<&StoppedLoop>, config: &Config) -> Finding {
    let language = config.settings.language;
    let Some(stopped) = stopped else {
        let summary = say!(language, "every part of roundsman is working", "roundsman 各部分均已正常运行");
        return Finding::new(subject, Verdict::Pass, "turning", summary);
    };
    let summary = say!(
        language,
        "a part of roundsman has stopped: {stopped}",
        "roundsman 有一部分已停止运行：{stopped}",
        translate = [stopped]
    );
    Finding::new(subject, Verdict::Fail, "loop_stopped", summary)
}

fn configuration_finding(agreement: &Agreement, config: &Config) -> Finding {
    let language = config.settings.language;
    match agreement {
        Agreement::Agreed => {
            let summary = say!(language, "the instances' configurations agree", "各实例的配置已一致");
            Finding::new(CONFIGURATION_SUBJECT, Verdict::Pass, "agreed", summary)
        }
        Agreement::Unsettled => {
            let summary = say!(language, "the instances' configurations are being compared", "正在比较各实例的配置");
            Finding::new(CONFIGURATION_SUBJECT, Verdict::Pass, Finding::NOT_DUE, summary)
        }
        Agreement::Differs { tables, groups } => {
            let mut named = tables[..tables.len().min(TABLES_IN_SUMMARY)].join(", ");
            if tables.len() > TABLES_IN_SUMMARY {
                let others = tables.len() - TABLES_IN_SUMMARY;
                named += &say!(language, " and {others} more", " 及另外 {others} 项");
            }
            let sides: Vec<String> = groups.iter().map(|group| group.join(", ")).collect();
            let sides = sides.join(" | ");
            let summary = say!(
                language,
                "the instances' configurations differ in {named}, so alerts depend on which instance does the work: {sides}",
                "各实例的配置在 {named} 上不一致，告警结果将取决于由哪个实例执行：{sides}"
            );
            let listed = &tables[..tables.len().min(TABLES_IN_DETAILS)];
            let details = Details::new().with("differing", listed).with("instances", groups);
            Finding::new(CONFIGURATION_SUBJECT, Verdict::Fail, "configuration_differs", summary).with_details(details)
        }
    }
}

/// Returns `None` if the job has left the configuration.
fn schedule_finding(name: &str, overruns: Option<u32>, config: &Config) -> Option<Finding> {
    let schedule = &config.jobs.get(name)?.schedule;
    let subject = format!("{SCHEDULE_SUBJECT}{name}");
    let language = config.settings.language;

    if overruns == Some(0) {
        let summary = say!(language, "{name} keeps its schedule again", "{name} 已恢复按计划运行");
        return Some(Finding::new(&subject, Verdict::Pass, "on_schedule", summary));
    }

    let summary = say!(
        language,
        "{name} cannot keep its schedule ({schedule}): its runs last into the next slot, which is skipped",
        "{name} 无法按计划（{schedule}）运行：每次运行都拖到下一个时间点，导致该次被跳过",
    );
    if overruns.is_some_and(|overruns| overruns >= TOO_MANY_OVERRUNS) {
        Some(Finding::new(&subject, Verdict::Fail, "behind_schedule", summary))
    } else {
        // There have been too few runs to tell, as after a restart.
        Some(Finding::new(&subject, Verdict::Pass, Finding::NOT_DUE, summary))
    }
}
