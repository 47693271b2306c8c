//! Makes a run's probes, and judges each answer as it comes so that none is kept.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};

use super::{
    audit::{Observer, off_async_if},
    pacing::Pacer,
};
use crate::{
    audits::{Context, Judged, Probing, Target},
    config::Job,
    model::Finding,
    sources::{Answer, Connections, ProbeResult, Request},
    time,
    transport::{blocking, http::retry_after},
};

const RETRY_AFTER: Duration = Duration::from_millis(300);
/// How many requests a run may have open follows from how large its answers turn out to be.
const BYTES_IN_FLIGHT: usize = 96 << 20;
const FIRST_IN_FLIGHT: usize = 24;
const MOST_IN_FLIGHT: usize = 512;

/// A parsed page is ten times its text, so no more are parsed at once than can make progress.
static PARSERS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4))));

/// One request, and the targets that share it.
struct SharedRequest {
    request: Request,
    targets: Vec<usize>,
}

/// What the probes of one run share, also with the threads that judge large answers.
struct Run {
    job: Arc<Job>,
    context: Arc<Context>,
    targets: Vec<Target>,
    errands: Vec<SharedRequest>,
    observer: Option<Arc<dyn Observer>>,
}

struct Attempt {
    errand: usize,
    host: usize,
    throttled: Option<Duration>,
    size: usize,
    /// A finding for each of the errand's targets, or why there was no answer.
    findings: Result<Vec<Finding>, String>,
}

pub async fn probe_all(
    targets: Vec<Target>,
    job: &Arc<Job>,
    context: &Arc<Context>,
    deadline: Instant,
    observer: Option<Arc<dyn Observer>>,
) -> Vec<Judged> {
    let mut findings: Vec<Option<Finding>> = vec![None; targets.len()];
    let errands = off_async_if(targets.len() > 200, || gather(&targets, job, context, &mut findings));
    observer.iter().for_each(|observer| observer.probing(errands.iter().map(|errand| errand.targets.len()).sum()));
    let run = Arc::new(Run { job: job.clone(), context: context.clone(), targets, errands, observer });
    make_errands(&run, deadline, &mut findings).await;

    // A thread that was still judging at the deadline may hold the run a little longer.
    let mut targets = Arc::try_unwrap(run).map_or_else(|run| run.targets.clone(), |run| run.targets);
    let judged = targets.iter_mut().zip(findings).map(|(target, finding)| Judged {
        finding: finding.unwrap_or_else(|| target.not_reached(context)),
        memory: target.memory.take(),
    });
    judged.collect()
}

fn probing_of<'a>(job: &'a Job, target: &Target) -> Probing<'a> {
    job.audit.probing(target).expect("only a kind that probes has targets")
}

/// Identical requests of one probe are made once.
fn gather(targets: &[Target], job: &Job, context: &Context, findings: &mut [Option<Finding>]) -> Vec<SharedRequest> {
    let mut askers: HashMap<(Option<u16>, Request), Vec<usize>> = HashMap::with_capacity(targets.len());
    for (place, target) in targets.iter().enumerate() {
        match target.request(&probing_of(job, target), context) {
            Ok(request) => askers.entry((target.preset, request)).or_insert_with(|| Vec::with_capacity(1)).push(place),
            Err(finding) => findings[place] = Some(*finding),
        }
    }
    let mut errands: Vec<SharedRequest> =
        askers.into_iter().map(|((_, request), targets)| SharedRequest { request, targets }).collect();
    errands.sort_unstable_by_key(|errand| errand.targets[0]);
    errands
}

async fn make_errands(run: &Arc<Run>, deadline: Instant, findings: &mut [Option<Finding>]) {
    let mut pacer = Pacer::new(Instant::now());
    let mut room = FIRST_IN_FLIGHT;
    for (place, errand) in run.errands.iter().enumerate() {
        let probing = run.probing(place);
        let host = errand.request.host();
        pacer.add(place, host.unwrap_or_default(), probing.gap(host.is_some()), probing.concurrency());
        room = room.max(probing.concurrency());
    }
    let mut keep = |errand: usize, judged: Vec<Finding>| {
        run.errands[errand].targets.iter().zip(judged).for_each(|(&target, finding)| findings[target] = Some(finding))
    };
    // The errands that have begun and have no finding, with why their first attempt failed.
    let mut unanswered: HashMap<usize, Option<String>> = HashMap::new();
    let (connections, mut in_flight) = (Connections::default(), FuturesUnordered::new());
    let mut largest = 1;
    let time_is_up = sleep_until(deadline);
    tokio::pin!(time_is_up);
    loop {
        while let Some((errand, host)) = (in_flight.len() < room).then(|| pacer.start(Instant::now())).flatten() {
            unanswered.entry(errand).or_default();
            in_flight.push(attempt(run, errand, host, &connections));
        }
        let next_start = pacer.next_start().filter(|_| in_flight.len() < room);
        let attempt: Attempt = tokio::select! {
            biased;
            () = &mut time_is_up => break,
            Some(attempt) = in_flight.next() => attempt,
            () = async { if let Some(time) = next_start { sleep_until(time).await } }, if next_start.is_some() => continue,
            () = async {}, if next_start.is_none() && in_flight.is_empty() => break,
        };
        pacer.finish(attempt.host, attempt.throttled, Instant::now());
        largest = largest.max(attempt.size);
        room = (room + 1).min(BYTES_IN_FLIGHT / largest).clamp(4, MOST_IN_FLIGHT);
        match (attempt.findings, unanswered.remove(&attempt.errand).flatten()) {
            (Ok(judged), _) => keep(attempt.errand, judged),
            (Err(cause), Some(_)) => keep(attempt.errand, run.judge(attempt.errand, &Err(cause))),
            (Err(cause), None) => {
                unanswered.insert(attempt.errand, Some(cause));
                pacer.add_again(attempt.errand, attempt.host, Instant::now() + RETRY_AFTER);
            }
        }
    }
    drop(in_flight);
    for (errand, cause) in unanswered {
        match cause {
            Some(cause) => keep(errand, run.judge(errand, &Err(cause))),
            // Not "not reached": one that hangs would go first, and use up every run.
            None => keep(
                errand,
                run.errands[errand].targets.iter().map(|&target| run.targets[target].cut_short(&run.context)).collect(),
            ),
        }
    }
    connections.close().await;
}

async fn attempt(run: &Arc<Run>, errand: usize, host: usize, connections: &Connections) -> Attempt {
    let mut attempt = Attempt { errand, host, throttled: None, size: 0, findings: Ok(Vec::new()) };
    let probing = run.probing(errand);
    let seen = match probing.probe.ask(&run.errands[errand].request, &probing.setting(&run.context), connections).await
    {
        Ok(seen) => seen,
        Err(cause) => return Attempt { findings: Err(cause), ..attempt },
    };
    if let Answer::Page(page) = &seen.answer {
        attempt.size = page.size();
        attempt.throttled = (page.status == 429).then(|| retry_after(&page.headers, time::now()).unwrap_or_default());
    }
    let findings = if seen.is_heavy() || run.errands[errand].targets.len() > 50 {
        let turn = if matches!(seen.answer, Answer::Page(_)) { PARSERS.acquire().await.ok() } else { None };
        let run = run.clone();
        blocking(move || {
            let _turn = turn;
            run.judge(errand, &Ok(seen))
        })
        .await
    } else {
        run.judge(errand, &Ok(seen))
    };
    Attempt { findings: Ok(findings), ..attempt }
}

impl Run {
    fn probing(&self, errand: usize) -> Probing<'_> {
        probing_of(&self.job, &self.targets[self.errands[errand].targets[0]])
    }

    fn judge(&self, errand: usize, answer: &Result<ProbeResult, String>) -> Vec<Finding> {
        let SharedRequest { request, targets } = &self.errands[errand];
        let judge = |&target: &usize| {
            let target = &self.targets[target];
            if let Some(observer) = &self.observer {
                observer.probed(
                    &target.subject,
                    answer.as_ref().ok().filter(|_| observer.is_verbose()).map(ProbeResult::in_full),
                );
            }
            self.job.audit.judge_answer(target, answer, request.describe(), &self.context)
        };
        targets.iter().map(judge).collect()
    }
}
