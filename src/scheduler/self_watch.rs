//! roundsman's findings about itself. They become incidents of the job `roundsman` like any others.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use chrono::TimeDelta;

use crate::{
    audits::{Judged, Outcome, Past},
    config::{Config, SINK_SUBJECT},
    engine::{ClusterView, Engine},
    incidents::JobState,
    model::{Details, Finding, OWN_JOB, Time, Verdict, say},
    store::{LeaseKey, SinkFault, SinkTrouble},
    time::{self, show_time},
};

const RELOAD_SUBJECT: &str = "reload";
const SCHEDULE_SUBJECT: &str = "schedule/";
const SINK_DOWN_AFTER: TimeDelta = TimeDelta::minutes(10);
/// A job cannot keep its schedule once this many runs in a row have lasted into the next slot.
const OVERRUNS: u32 = 3;

#[derive(Default)]
pub struct Symptoms {
    pub rejected_reload: Option<Vec<String>>,
    /// For each job that has run since the start: how many runs in a row overran.
    pub overruns: Arc<HashMap<Arc<str>, u32>>,
}

/// In company, each instance speaks for its own duties, and one of them for what is nobody's.
pub fn judge(engine: &Engine, symptoms: &Symptoms, job_state: &JobState) -> Outcome {
    let (config, now, cluster_view) = (engine.config(), time::now(), engine.cluster_view());
    let is_chair = cluster_view
        .as_ref()
        .is_none_or(|cluster_view| cluster_view.agrees && engine.holds_lease(LeaseKey::Job(OWN_JOB)));
    let own_sinks = config.sinks.keys().filter(|name| engine.holds_lease(LeaseKey::Sink(name)));
    let mut findings: Vec<Finding> =
        own_sinks.map(|name| sink(name, engine.outbox.trouble(name), &config, now)).collect();
    let removed = engine
        .outbox
        .stranded()
        .into_iter()
        .filter(|name| is_chair && !config.sinks.contains_key(name) && engine.is_removed(LeaseKey::Sink(name)));
    findings.extend(removed.map(|name| stranded(&name, &config)));
    let reload_subject = cluster_view.as_ref().map_or(Some(RELOAD_SUBJECT.into()), |cluster_view| {
        Some(format!("{RELOAD_SUBJECT}/{}", cluster_view.address.as_ref()?))
    });
    findings.extend(reload_subject.map(|subject| reload(&subject, symptoms.rejected_reload.as_deref(), &config)));

    let suspects = job_state.subjects().filter_map(|(subject, _)| {
        subject.strip_prefix(SCHEDULE_SUBJECT).filter(|_| job_state.is_failing(Some(subject)))
    });
    let late = symptoms.overruns.iter().filter(|&(_, &overruns)| overruns >= OVERRUNS).map(|(name, _)| &**name);
    let watched: BTreeSet<&str> = suspects.chain(late).filter(|name| engine.holds_lease(LeaseKey::Job(name))).collect();
    findings
        .extend(watched.into_iter().filter_map(|name| schedule(name, symptoms.overruns.get(name).copied(), &config)));

    let backed_up = engine.outbox.stranded();
    let is_undecided = |subject: &str| {
        subject.strip_prefix(SINK_SUBJECT).is_some_and(|sink| backed_up.iter().any(|name| name == sink))
    };
    let subjects = cluster_view.iter().flat_map(|cluster_view| {
        job_state.subjects().filter(|(subject, _)| {
            is_another_instances(subject, cluster_view, &config, job_state) || is_undecided(subject)
        })
    });
    let unjudged = subjects.map(|(subject, _)| subject.to_owned()).collect();
    findings.iter_mut().for_each(|finding| finding.sanitize(&config.secrets));
    let judged = findings.into_iter().map(|finding| Judged { finding, memory: None }).collect();
    Outcome { judged, whole: is_chair, unjudged, ..Outcome::default() }
}

fn is_another_instances(subject: &str, cluster_view: &ClusterView, config: &Config, job_state: &JobState) -> bool {
    let is_seated =
        |address: &str| cluster_view.members.iter().any(|member| address.strip_prefix('/') == Some(&member.address));
    subject.strip_prefix(SINK_SUBJECT).is_some_and(|sink| config.sinks.contains_key(sink))
        || subject
            .strip_prefix(SCHEDULE_SUBJECT)
            .is_some_and(|job| config.jobs.contains_key(job) && job_state.is_failing(Some(subject)))
        || subject.strip_prefix(RELOAD_SUBJECT).is_some_and(is_seated)
}

fn sink(name: &str, trouble: Option<SinkTrouble>, config: &Config, now: Time) -> Finding {
    let (subject, language) = (format!("{SINK_SUBJECT}{name}"), config.settings.language);
    let Some(SinkTrouble { since, ailment, error, is_current }) = trouble else {
        return Finding::new(
            &subject,
            Verdict::Pass,
            "delivering",
            say!(language, "the sink {name} has no undelivered alerts", "通知渠道 {name} 已没有未送达的告警"),
        );
    };
    let when = show_time(since, config.zone);
    let (verdict, reason, summary) = match ailment {
        SinkFault::Refusing => (
            Verdict::Fail,
            "sink_refused",
            say!(
                language,
                "the sink {name} refuses alerts, which are parked until a reload or `roundsman resend`: {error}",
                "通知渠道 {name} 拒收告警，告警已搁置，修复后请重载配置或执行 `roundsman resend`：{error}"
            ),
        ),
        SinkFault::Partial => (
            Verdict::Fail,
            "sink_refused",
            say!(
                language,
                "the sink {name} does not reach every recipient: {error}",
                "通知渠道 {name} 未能送达所有收件人：{error}"
            ),
        ),
        SinkFault::Down if is_current && now - since >= SINK_DOWN_AFTER => (
            Verdict::Fail,
            "sink_down",
            say!(
                language,
                "the sink {name} has been down since {when}, and its alerts are waiting: {error}",
                "通知渠道 {name} 自 {when} 起无法送达，告警正在排队：{error}"
            ),
        ),
        SinkFault::Down => (
            Verdict::Pass,
            Finding::NOT_DUE,
            say!(language, "the sink {name} is being retried: {error}", "正在重试通知渠道 {name}：{error}"),
        ),
    };
    Finding::new(&subject, verdict, reason, summary)
        .with_details(Details::new().with_time("failing_since", since).with("error", error))
}

fn stranded(name: &str, config: &Config) -> Finding {
    let summary = say!(
        config.settings.language,
        "the sink {name} was removed with alerts undelivered; see `roundsman status`, then put it back or run `roundsman resend {name} --discard`",
        "通知渠道 {name} 已被删除，但仍有告警未送达；请查看 `roundsman status`，然后恢复该渠道或执行 `roundsman resend {name} --discard`",
    );
    Finding::new(&format!("{SINK_SUBJECT}{name}"), Verdict::Fail, "sink_removed", summary)
}

fn reload(subject: &str, problems: Option<&[String]>, config: &Config) -> Finding {
    let language = config.settings.language;
    let Some(problems @ [first, ..]) = problems else {
        return Finding::new(
            subject,
            Verdict::Pass,
            "loaded",
            say!(language, "the configuration is loaded", "配置已成功加载"),
        );
    };
    let summary = say!(
        language,
        "a reload was rejected, so the jobs from before keep running: {first}",
        "配置重载被拒绝，原有任务继续运行：{first}"
    );
    Finding::new(subject, Verdict::Fail, "reload_rejected", summary)
        .with_details(Details::new().with("problems", problems))
}

fn schedule(name: &str, overruns: Option<u32>, config: &Config) -> Option<Finding> {
    let (schedule, language) = (&config.jobs.get(name)?.schedule, config.settings.language);
    let late = say!(
        language,
        "{name} cannot keep its schedule ({schedule}): its runs last into the next slot, which is skipped",
        "{name} 无法按计划（{schedule}）运行：每次运行都拖到下一个时间点，导致该次被跳过",
    );
    let (verdict, reason, summary) = match overruns {
        Some(0) => {
            (Verdict::Pass, "on_schedule", say!(language, "{name} keeps its schedule again", "{name} 已恢复按计划运行"))
        }
        Some(OVERRUNS..) => (Verdict::Fail, "behind_schedule", late),
        // As after a restart: neither is known yet.
        _ => (Verdict::Pass, Finding::NOT_DUE, late),
    };
    Some(Finding::new(&format!("{SCHEDULE_SUBJECT}{name}"), verdict, reason, summary))
}
