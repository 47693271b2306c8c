//! Decides which request may start when: `concurrency` and `rate` for each host, and slowing down on a 429.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

/// Each 429 doubles the gap between a host's requests, within these bounds.
const MIN_THROTTLED_GAP: Duration = Duration::from_millis(250);
const MAX_THROTTLED_GAP: Duration = Duration::from_secs(2);
/// Each request that ends without a 429 shrinks the gap by this factor, down to the configured one.
const RECOVERY_FACTOR: f64 = 0.9;
/// The longest wait that a 429 can ask for.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
/// How late a timer may fire without delaying the requests that follow.
const TIMER_SLACK: Duration = Duration::from_millis(2);

/// A request that waits for its host.
#[derive(Clone, Copy)]
struct Queued {
    request: usize,
    not_before: Instant,
}

struct Host {
    queue: VecDeque<Queued>,
    in_flight: usize,
    concurrency: usize,
    /// The time between two starts that `rate` asks for.
    configured_gap: Duration,
    /// The time between two starts now, which is longer after a 429.
    gap: Duration,
    next_start: Instant,
    /// Whether `Pacer::ready` has an entry for this host.
    is_ready: bool,
}

impl Host {
    /// Takes the host's next request, if the host may start one now.
    fn start(&mut self, now: Instant) -> Option<usize> {
        // A 429 may have moved `next_start` since the host was marked as ready.
        if self.next_start > now {
            return None;
        }
        let queued = self.queue.pop_front()?;
        self.in_flight += 1;
        if !self.gap.is_zero() {
            // The gap counts from when the start was due, if that was a moment ago. Timers are always a little late,
            // and that would add up.
            let moment_ago = now.checked_sub(TIMER_SLACK).unwrap_or(now);
            self.next_start = self.next_start.max(moment_ago) + self.gap;
        }
        Some(queued.request)
    }
}

/// A host that has both a request and room for it. These sort by start time, and then in the run's order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReadyHost {
    start_at: Instant,
    request: usize,
    host: usize,
}

/// A request that has been let through. `Pacer::finish` must be called with its host when it ends.
#[derive(Clone, Copy)]
pub struct Started {
    pub request: usize,
    pub host: usize,
}

/// Paces the requests of one run. The caller numbers the requests, and the pacer numbers the hosts.
pub struct Pacer {
    hosts: Vec<Host>,
    host_by_name: HashMap<String, usize>,
    ready: BinaryHeap<Reverse<ReadyHost>>,
    began: Instant,
}

impl Pacer {
    pub fn new(began: Instant) -> Pacer {
        Pacer { hosts: Vec::new(), host_by_name: HashMap::new(), ready: BinaryHeap::new(), began }
    }

    /// Queues a request for its first attempt.
    pub fn add(&mut self, request: usize, host_name: &str, gap: Duration, concurrency: usize) {
        let host_index = match self.host_by_name.get(host_name) {
            Some(&known) => known,
            None => self.add_host(host_name, gap, concurrency),
        };

        // Where two presets ask one host, the gentler pace holds.
        let host = &mut self.hosts[host_index];
        host.concurrency = host.concurrency.min(concurrency);
        host.configured_gap = host.configured_gap.max(gap);
        host.gap = host.configured_gap;

        self.enqueue(request, host_index, self.began);
    }

    fn add_host(&mut self, name: &str, gap: Duration, concurrency: usize) -> usize {
        let host_index = self.hosts.len();
        self.hosts.push(Host {
            queue: VecDeque::new(),
            in_flight: 0,
            concurrency,
            configured_gap: gap,
            gap,
            next_start: self.began,
            is_ready: false,
        });
        self.host_by_name.insert(name.to_owned(), host_index);
        host_index
    }

    /// Queues a request behind the others of a host that is already known.
    pub fn enqueue(&mut self, request: usize, host_index: usize, not_before: Instant) {
        self.hosts[host_index].queue.push_back(Queued { request, not_before });
        self.mark_if_ready(host_index);
    }

    fn mark_if_ready(&mut self, host_index: usize) {
        let host = &mut self.hosts[host_index];
        if host.is_ready || host.in_flight >= host.concurrency {
            return;
        }
        let Some(&next) = host.queue.front() else { return };

        host.is_ready = true;
        let start_at = host.next_start.max(next.not_before);
        self.ready.push(Reverse(ReadyHost { start_at, request: next.request, host: host_index }));
    }

    /// Returns when the next request may start, or `None` if no host has both a request and room for it.
    pub fn next_start(&self) -> Option<Instant> {
        self.ready.peek().map(|Reverse(ready)| ready.start_at)
    }

    /// Lets one request through, if any may start now.
    pub fn start(&mut self, now: Instant) -> Option<Started> {
        while self.next_start()? <= now {
            let Reverse(ready) = self.ready.pop()?;
            let host = &mut self.hosts[ready.host];
            host.is_ready = false;
            let request = host.start(now);
            self.mark_if_ready(ready.host);

            if let Some(request) = request {
                return Some(Started { request, host: ready.host });
            }
        }
        None
    }

    /// Notes that a request has ended. After a 429, `throttled_for` is the wait that it asked for, or zero.
    pub fn finish(&mut self, host_index: usize, throttled_for: Option<Duration>, now: Instant) {
        let host = &mut self.hosts[host_index];
        host.in_flight -= 1;
        match throttled_for {
            Some(asked) => {
                host.gap = (host.gap * 2).clamp(MIN_THROTTLED_GAP, MAX_THROTTLED_GAP).max(host.configured_gap);
                let wait = asked.min(MAX_RETRY_AFTER).max(host.gap);
                host.next_start = host.next_start.max(now + wait);
            }
            None => host.gap = host.gap.mul_f64(RECOVERY_FACTOR).max(host.configured_gap),
        }
        self.mark_if_ready(host_index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn started(pacer: &mut Pacer, now: Instant) -> Vec<usize> {
        std::iter::from_fn(|| pacer.start(now)).map(|started| started.request).collect()
    }

    #[test]
    fn each_host_has_its_own_concurrency() {
        let now = Instant::now();
        let mut pacer = Pacer::new(now);
        for (request, host) in ["a", "a", "a", "b"].iter().enumerate() {
            pacer.add(request, host, Duration::ZERO, 2);
        }
        assert_eq!(started(&mut pacer, now), [0, 1, 3]);
        pacer.finish(0, None, now);
        assert_eq!(started(&mut pacer, now), [2]);
    }

    #[test]
    fn the_rate_spaces_requests_and_a_429_widens_the_gap() {
        let now = Instant::now();
        let mut pacer = Pacer::new(now);
        for request in 0..4 {
            pacer.add(request, "a", SECOND, 8);
        }
        assert_eq!(started(&mut pacer, now), [0]);
        assert_eq!(started(&mut pacer, now + SECOND), [1]);

        pacer.finish(0, Some(10 * SECOND), now + SECOND);
        assert!(started(&mut pacer, now + 10 * SECOND).is_empty());
        assert_eq!(started(&mut pacer, now + 11 * SECOND), [2]);
        assert_eq!(pacer.next_start(), Some(now + 13 * SECOND));
    }
}
