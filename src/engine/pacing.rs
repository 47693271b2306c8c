//! Which request may start when: `concurrency` and `rate` for each host, and slowing down on a 429.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

const SLOWED_GAP: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(2));

struct Host {
    /// Each request's number, and the earliest that it may start.
    queue: VecDeque<(usize, Instant)>,
    in_flight: usize,
    concurrency: usize,
    usual_gap: Duration,
    gap: Duration,
    next_start: Instant,
    is_listed: bool,
}

pub struct Pacer {
    hosts: Vec<Host>,
    by_name: HashMap<String, usize>,
    /// The hosts that have both a request and room for it, by when it may start, then in the run's order.
    ready: BinaryHeap<Reverse<(Instant, usize, usize)>>,
    began: Instant,
}

impl Pacer {
    pub fn new(began: Instant) -> Pacer {
        Pacer { hosts: Vec::new(), by_name: HashMap::new(), ready: BinaryHeap::new(), began }
    }

    pub fn add(&mut self, request: usize, name: &str, gap: Duration, concurrency: usize) {
        let host = self.by_name.get(name).copied().unwrap_or_else(|| {
            self.hosts.push(Host {
                queue: VecDeque::new(),
                in_flight: 0,
                concurrency,
                usual_gap: gap,
                gap,
                next_start: self.began,
                is_listed: false,
            });
            self.by_name.insert(name.to_owned(), self.hosts.len() - 1);
            self.hosts.len() - 1
        });
        // Where two presets ask one host, the gentler pace holds.
        let paced = &mut self.hosts[host];
        paced.concurrency = paced.concurrency.min(concurrency);
        paced.usual_gap = paced.usual_gap.max(gap);
        paced.gap = paced.usual_gap;
        self.add_again(request, host, self.began);
    }

    pub fn add_again(&mut self, request: usize, host: usize, not_before: Instant) {
        self.hosts[host].queue.push_back((request, not_before));
        self.list(host);
    }

    fn list(&mut self, place: usize) {
        let host = &mut self.hosts[place];
        if let Some(&(request, not_before)) =
            host.queue.front().filter(|_| !host.is_listed && host.in_flight < host.concurrency)
        {
            host.is_listed = true;
            self.ready.push(Reverse((host.next_start.max(not_before), request, place)));
        }
    }

    pub fn next_start(&self) -> Option<Instant> {
        self.ready.peek().map(|Reverse((time, ..))| *time)
    }

    /// A request that may start now, and its host.
    pub fn start(&mut self, now: Instant) -> Option<(usize, usize)> {
        loop {
            self.next_start().filter(|&time| time <= now)?;
            let Reverse((.., place)) = self.ready.pop()?;
            let host = &mut self.hosts[place];
            host.is_listed = false;
            // A 429 may have moved its start since it was listed.
            let request = (host.next_start <= now).then(|| host.queue.pop_front()).flatten();
            if request.is_some() {
                host.in_flight += 1;
                if !host.gap.is_zero() {
                    // From when it was due, if that was a moment ago: timers are late, and that would add up.
                    host.next_start =
                        host.next_start.max(now.checked_sub(Duration::from_millis(2)).unwrap_or(now)) + host.gap;
                }
            }
            self.list(place);
            if let Some((request, _)) = request {
                return Some((request, place));
            }
        }
    }

    /// `throttled` is how long a 429 asked us to wait; zero if it did not say.
    pub fn finish(&mut self, place: usize, throttled: Option<Duration>, now: Instant) {
        let host = &mut self.hosts[place];
        host.in_flight -= 1;
        match throttled {
            Some(wait) => {
                host.gap = (host.gap * 2).clamp(SLOWED_GAP.0, SLOWED_GAP.1).max(host.usual_gap);
                host.next_start = host.next_start.max(now + wait.min(Duration::from_secs(3600)).max(host.gap));
            }
            None => host.gap = host.gap.mul_f64(0.9).max(host.usual_gap),
        }
        self.list(place);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn started(pacer: &mut Pacer, now: Instant) -> Vec<usize> {
        std::iter::from_fn(|| pacer.start(now)).map(|(request, _)| request).collect()
    }

    #[test]
    fn each_host_has_its_own_concurrency() {
        let now = Instant::now();
        let mut pacer = Pacer::new(now);
        ["a", "a", "a", "b"].iter().enumerate().for_each(|(request, host)| pacer.add(request, host, Duration::ZERO, 2));
        assert_eq!(started(&mut pacer, now), [0, 1, 3]);
        pacer.finish(0, None, now);
        assert_eq!(started(&mut pacer, now), [2]);
    }

    #[test]
    fn the_rate_spaces_requests_and_a_429_widens_the_gap() {
        let now = Instant::now();
        let mut pacer = Pacer::new(now);
        (0..4).for_each(|request| pacer.add(request, "a", SECOND, 8));
        assert_eq!((started(&mut pacer, now), started(&mut pacer, now + SECOND)), (vec![0], vec![1]));
        pacer.finish(0, Some(10 * SECOND), now + SECOND);
        assert!(started(&mut pacer, now + 10 * SECOND).is_empty());
        assert_eq!(started(&mut pacer, now + 11 * SECOND), [2]);
        assert_eq!(pacer.next_start(), Some(now + 13 * SECOND));
    }
}
