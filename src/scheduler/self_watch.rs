//! roundsman's findings about itself. They become incidents of the job `roundsman` like any others.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use chrono::TimeDelta;

use crate::{
    audits::{Judged, Outcome, Past},
    config::{Config, SINK_SUBJECT},
    engine::Engine,
    incidents::Ledger,
    model::{Details, Finding, Time, Verdict, say},
    store::{Ailment, SinkTrouble},
    time::{self, show_time},
};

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

pub fn judge(engine: &Engine, symptoms: &Symptoms, ledger: &Ledger) -> Outcome {
    let (config, now) = (engine.config(), time::now());
    let sinks = config.sinks.keys().map(|name| sink(name, engine.outbox.trouble(name), &config, now));
    let suspects = ledger
        .subjects()
        .filter_map(|(subject, _)| subject.strip_prefix(SCHEDULE_SUBJECT).filter(|_| ledger.is_failing(Some(subject))));
    let late = symptoms.overruns.iter().filter(|&(_, &overruns)| overruns >= OVERRUNS).map(|(name, _)| &**name);
    let watched: BTreeSet<&str> = suspects.chain(late).collect();
    let schedules =
        watched.into_iter().filter_map(|name| schedule(name, symptoms.overruns.get(name).copied(), &config));
    let findings = sinks
        .chain(
            engine
                .outbox
                .stranded()
                .into_iter()
                .filter(|name| !config.sinks.contains_key(name))
                .map(|name| stranded(&name, &config)),
        )
        .chain([reload(symptoms.rejected_reload.as_deref(), &config)])
        .chain(schedules);
    let judged = findings.map(|mut finding| {
        finding.tidy(&config.secrets);
        Judged { finding, memory: None }
    });
    Outcome { judged: judged.collect(), whole: true, ..Outcome::default() }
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
        Ailment::Refusing => (
            Verdict::Fail,
            "sink_refused",
            say!(
                language,
                "the sink {name} refuses alerts, which are parked until a reload or `roundsman resend`: {error}",
                "通知渠道 {name} 拒收告警，告警已搁置，修复后请重载配置或执行 `roundsman resend`：{error}"
            ),
        ),
        Ailment::Partial => (
            Verdict::Fail,
            "sink_refused",
            say!(
                language,
                "the sink {name} does not reach every recipient: {error}",
                "通知渠道 {name} 未能送达所有收件人：{error}"
            ),
        ),
        Ailment::Down if is_current && now - since >= SINK_DOWN_AFTER => (
            Verdict::Fail,
            "sink_down",
            say!(
                language,
                "the sink {name} has been down since {when}, and its alerts are waiting: {error}",
                "通知渠道 {name} 自 {when} 起无法送达，告警正在排队：{error}"
            ),
        ),
        Ailment::Down => (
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

fn reload(problems: Option<&[String]>, config: &Config) -> Finding {
    let language = config.settings.language;
    let Some(problems @ [first, ..]) = problems else {
        return Finding::new(
            "reload",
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
    Finding::new("reload", Verdict::Fail, "reload_rejected", summary)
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
