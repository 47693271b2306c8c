//! Makes a run's probes, and judges each answer as it comes, so that no answer is kept in memory.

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
    audit::{MAX_QUICK_ROWS, Observer, off_async_if},
    pacing::{Pacer, Started},
};
use crate::{
    audits::{Context, Judged, Probing, Target},
    config::Job,
    model::Finding,
    sources::{Answer, Connections, ProbeResult, ReadError, Request},
    time,
    transport::{http::retry_after, isolation::RunClock},
};

/// A request that gets no answer is tried once more, after this long.
const RETRY_DELAY: Duration = Duration::from_millis(300);
/// Judging one answer for more targets than this takes long enough to hold up an async thread.
const MAX_QUICK_TARGETS: usize = 50;

/// How much memory the answers in flight may take, if each is as large as the largest so far.
const MAX_BYTES_IN_FLIGHT: usize = 96 << 20;
const INITIAL_IN_FLIGHT: usize = 24;
const MIN_IN_FLIGHT: usize = 4;
const MAX_IN_FLIGHT: usize = 512;

/// A parsed page is ten times the size of its text, so no more are parsed at once than can make progress.
static PARSER_PERMITS: LazyLock<Semaphore> = LazyLock::new(|| {
    let parsers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    Semaphore::new(parsers)
});

/// One request, and the targets that share it.
struct SharedRequest {
    request: Request,
    /// Indices into the run's targets. There is at least one.
    targets: Vec<usize>,
}

/// What the probes of one run share, also with the threads that judge large answers.
struct ProbeRun {
    job: Arc<Job>,
    context: Arc<Context>,
    targets: Vec<Target>,
    requests: Vec<SharedRequest>,
    observer: Option<Arc<dyn Observer>>,
}

/// How one attempt at a request ended.
struct Attempt {
    started: Started,
    /// After a 429, the wait that it asked for.
    throttled_for: Option<Duration>,
    answer_bytes: usize,
    /// A finding for each of the request's targets, or why there was no answer.
    findings: Result<Vec<Finding>, ReadError>,
}

/// The state of a request that has begun and has no findings yet.
enum Pending {
    FirstAttempt,
    Retry { first_failure: ReadError },
}

/// How many requests may be open at once. It grows by one with each attempt, as far as the answers' size allows.
struct InFlightLimit {
    requests: usize,
    largest_answer: usize,
}

impl InFlightLimit {
    fn adjust(&mut self, answer_bytes: usize) {
        self.largest_answer = self.largest_answer.max(answer_bytes);
        let fit_in_memory = MAX_BYTES_IN_FLIGHT / self.largest_answer;
        self.requests = (self.requests + 1).min(fit_in_memory).clamp(MIN_IN_FLIGHT, MAX_IN_FLIGHT);
    }
}

/// Probes the targets until the run's time is up, and returns a finding for each of them, in their order.
pub async fn probe_all(
    targets: Vec<Target>,
    job: &Arc<Job>,
    context: &Arc<Context>,
    clock: &RunClock,
    observer: Option<Arc<dyn Observer>>,
) -> Vec<Judged> {
    let mut findings: Vec<Option<Finding>> = vec![None; targets.len()];
    let is_heavy = targets.len() > MAX_QUICK_ROWS;
    let requests = off_async_if(is_heavy, || plan_requests(&targets, job, context, &mut findings));
    if let Some(observer) = &observer {
        observer.probing(requests.iter().map(|shared| shared.targets.len()).sum());
    }

    let run = Arc::new(ProbeRun { job: job.clone(), context: context.clone(), targets, requests, observer });
    send_requests(&run, clock, &mut findings).await;

    let targets = match Arc::try_unwrap(run) {
        Ok(run) => run.targets,
        // A thread that was still judging at the deadline holds the run a little longer.
        Err(still_shared) => still_shared.targets.clone(),
    };
    let mut judged = Vec::with_capacity(targets.len());
    for (target, finding) in targets.into_iter().zip(findings) {
        let finding = finding.unwrap_or_else(|| target.not_reached(context));
        judged.push(Judged { finding, memory: target.memory });
    }
    judged
}

fn probing_of<'a>(job: &'a Job, target: &Target) -> Probing<'a> {
    job.audit.probing(target).expect("only a kind that probes has targets")
}

/// Works out each target's request, and merges the identical requests of one probe. A target for which no request
/// can be made gets its finding at once.
fn plan_requests(
    targets: &[Target],
    job: &Job,
    context: &Context,
    findings: &mut [Option<Finding>],
) -> Vec<SharedRequest> {
    let mut targets_by_request: HashMap<_, Vec<usize>> = HashMap::with_capacity(targets.len());
    for (index, target) in targets.iter().enumerate() {
        match target.request(&probing_of(job, target), context) {
            Ok(request) => {
                let key = (target.preset, request);
                targets_by_request.entry(key).or_insert_with(|| Vec::with_capacity(1)).push(index);
            }
            Err(finding) => findings[index] = Some(*finding),
        }
    }

    let mut requests: Vec<SharedRequest> = targets_by_request
        .into_iter()
        .map(|((_preset, request), targets)| SharedRequest { request, targets })
        .collect();
    requests.sort_unstable_by_key(|shared| shared.targets[0]);
    requests
}

/// Sends the requests at their hosts' pace. A target whose request has not begun in time gets no finding.
async fn send_requests(run: &Arc<ProbeRun>, clock: &RunClock, findings: &mut [Option<Finding>]) {
    let mut pacer = Pacer::new(Instant::now());
    let mut limit = InFlightLimit { requests: INITIAL_IN_FLIGHT, largest_answer: 1 };
    for (index, shared) in run.requests.iter().enumerate() {
        let probing = run.probing(index);
        // Requests that have no host, such as commands, share one queue.
        let host = shared.request.host();
        pacer.add(index, host.unwrap_or_default(), probing.gap(host.is_some()), probing.concurrency());
        limit.requests = limit.requests.max(probing.concurrency());
    }

    let mut keep_findings = |request: usize, of_request: Vec<Finding>| {
        for (&target, finding) in run.requests[request].targets.iter().zip(of_request) {
            findings[target] = Some(finding);
        }
    };
    let mut pending: HashMap<usize, Pending> = HashMap::new();
    let connections = Connections::default();
    let mut in_flight = FuturesUnordered::new();
    let mut time_is_up = std::pin::pin!(clock.expired());

    loop {
        while in_flight.len() < limit.requests {
            let Some(started) = pacer.start(Instant::now()) else { break };
            pending.entry(started.request).or_insert(Pending::FirstAttempt);
            in_flight.push(attempt(run, started, &connections));
        }

        let next_start = if in_flight.len() < limit.requests { pacer.next_start() } else { None };
        if next_start.is_none() && in_flight.is_empty() {
            break;
        }
        let attempt: Attempt = tokio::select! {
            biased;
            () = &mut time_is_up => break,
            Some(attempt) = in_flight.next() => attempt,
            () = sleep_until_or_forever(next_start) => continue,
        };

        let Started { request, host } = attempt.started;
        pacer.finish(host, attempt.throttled_for, Instant::now());
        limit.adjust(attempt.answer_bytes);

        let was_retry = matches!(pending.remove(&request), Some(Pending::Retry { .. }));
        match attempt.findings {
            Ok(of_request) => keep_findings(request, of_request),
            Err(cause) if was_retry => keep_findings(request, run.judge(request, &Err(cause))),
            Err(first_failure) => {
                pending.insert(request, Pending::Retry { first_failure });
                pacer.enqueue(request, host, Instant::now() + RETRY_DELAY);
            }
        }
    }
    drop(in_flight);

    for (request, state) in pending {
        let of_request = match state {
            Pending::FirstAttempt => run.cut_short(request),
            Pending::Retry { first_failure } => run.judge(request, &Err(first_failure)),
        };
        keep_findings(request, of_request);
    }
    connections.close().await;
}

async fn sleep_until_or_forever(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}

/// Sends one request, and judges its answer.
async fn attempt(run: &Arc<ProbeRun>, started: Started, connections: &Connections) -> Attempt {
    let probing = run.probing(started.request);
    let request = &run.requests[started.request].request;
    let result = match probing.probe.send(request, &probing.read_context(&run.context), connections).await {
        Ok(result) => result,
        Err(cause) => return Attempt { started, throttled_for: None, answer_bytes: 0, findings: Err(cause) },
    };

    let mut answer_bytes = 0;
    let mut throttled_for = None;
    if let Answer::Page(page) = &result.answer {
        answer_bytes = page.size();
        if page.status == 429 {
            throttled_for = Some(retry_after(&page.headers, time::now()).unwrap_or(Duration::ZERO));
        }
    }

    let is_heavy = result.is_heavy() || run.requests[started.request].targets.len() > MAX_QUICK_TARGETS;
    let findings = if is_heavy {
        let is_page = matches!(result.answer, Answer::Page(_));
        let permit = if is_page { PARSER_PERMITS.acquire().await.ok() } else { None };
        let run = run.clone();
        let judge = move |result| {
            // The thread holds the permit, because it goes on parsing if this attempt is dropped.
            let _permit = permit;
            run.judge(started.request, &Ok(result))
        };
        Box::pin(result.judge_off_async(judge)).await
    } else {
        Ok(run.judge(started.request, &Ok(result)))
    };
    Attempt { started, throttled_for, answer_bytes, findings }
}

impl ProbeRun {
    fn targets_of(&self, request: usize) -> impl Iterator<Item = &Target> {
        self.requests[request].targets.iter().map(|&target| &self.targets[target])
    }

    /// Returns how a request is made, which is the same for all of its targets.
    fn probing(&self, request: usize) -> Probing<'_> {
        let first_target = self.requests[request].targets[0];
        probing_of(&self.job, &self.targets[first_target])
    }

    /// Judges each of a request's targets by its answer, or by why there was none.
    fn judge(&self, request: usize, answer: &Result<ProbeResult, ReadError>) -> Vec<Finding> {
        let shared = &self.requests[request];
        let mut findings = Vec::with_capacity(shared.targets.len());
        for target in self.targets_of(request) {
            if let Some(observer) = &self.observer {
                let full_answer = match answer {
                    Ok(result) if observer.is_verbose() => Some(result.verbose_details()),
                    _ => None,
                };
                observer.probed(&target.subject, full_answer);
            }
            findings.push(self.job.audit.judge_answer(target, answer, shared.request.describe(), &self.context));
        }
        findings
    }

    /// Returns the findings of a request that was still open at the deadline. They are not "not reached", because
    /// such targets go first in the next run, and one that hangs would use up every run.
    fn cut_short(&self, request: usize) -> Vec<Finding> {
        self.targets_of(request).map(|target| target.cut_short(&self.context)).collect()
    }
}
