//! The bounded share of each resource: who has a seat, who waits for one, and when waiting is in vain.
//!
//! A read waits for as long as the resource is merely busy. It gives up only on evidence that the resource hangs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
    time::Duration,
};

use parking_lot::Mutex;
use thiserror::Error;
use tokio::{sync::oneshot, time::Instant};

use super::{clock::RunClock, resource::Resource};

/// How often a waiting read looks whether the resource hangs.
const CHECK_EVERY: Duration = Duration::from_millis(500);
/// A thread that still works gets this long to notice that its read has been given up.
const TIME_TO_STOP: Duration = Duration::from_millis(200);
/// However few the seats, this many of the waiting reads are tried before the rest give up.
const MIN_SAMPLE: usize = 3;

/// The resources that are in use. A share is forgotten when its last read has left.
static SHARES: LazyLock<Mutex<HashMap<Resource, Share>>> = LazyLock::new(Mutex::default);

/// A read was not started, because its resource hangs.
#[derive(Debug, Error)]
#[error("{0} does not answer: earlier reads of it ran out of time, so this one was not started")]
pub struct Hangs(Resource);

#[derive(Default)]
struct Share {
    /// Reads are numbered in the order of their arrival.
    last_number: u64,
    holders: HashMap<u64, Holder>,
    queue: BTreeMap<u64, Waiter>,
    /// The reads that have got no answer since the last one that did.
    silence: Option<Silence>,
}

struct Holder {
    /// How many reads this one allows at once, itself included.
    seats: usize,
    /// This is set once the read has been given up, if its thread goes on.
    overdue: Option<Overdue>,
}

#[derive(Clone, Copy)]
struct Overdue {
    started_at: Instant,
    given_up_at: Instant,
}

struct Waiter {
    seats: usize,
    admit: oneshot::Sender<()>,
}

struct Silence {
    reads: usize,
    /// When the first of the reads started, and when the last was given up.
    from: Instant,
    until: Instant,
}

impl Holder {
    /// Whether the read has been given up, and has by now lasted for longer than another read's `timeout`.
    fn hangs(&self, timeout: Duration) -> bool {
        let Some(overdue) = self.overdue else { return false };
        overdue.given_up_at.elapsed() >= TIME_TO_STOP && overdue.started_at.elapsed() >= timeout
    }
}

impl Share {
    /// Whether a read that allows `seats` at once may start. Where reads disagree, the strictest of them decides.
    fn has_room(&self, resource: &Resource, seats: usize) -> bool {
        let taken = self.holders.len();
        // A host's seats are many, and the same for every read.
        let is_host = matches!(resource, Resource::Host(_));
        taken < seats && (is_host || self.holders.values().all(|holder| taken < holder.seats))
    }

    fn admit_waiters(&mut self, resource: &Resource) {
        while let Some(number) = self.next_waiter()
            && self.has_room(resource, self.queue[&number].seats)
            && let Some(waiter) = self.queue.remove(&number)
        {
            self.holders.insert(number, Holder { seats: waiter.seats, overdue: None });
            // A read that has stopped waiting is about to give its seat back.
            let _ = waiter.admit.send(());
        }
    }

    /// Reads take turns in order. While they get no answers they are picked at random instead, so that a few
    /// neighbouring jobs with slow queries do not pass for a server that hangs.
    fn next_waiter(&self) -> Option<u64> {
        let first = *self.queue.keys().next()?;
        if self.silence.is_none() {
            return Some(first);
        }
        let picked = fastrand::u64(first..=*self.queue.keys().next_back()?);
        self.queue.range(picked..).next().map(|(&number, _)| number)
    }

    /// Whether threads that hang leave a new read no seat, or no hope.
    fn is_blocked(&self, resource: &Resource, seats: usize, timeout: Duration) -> bool {
        let mut holders = self.holders.values();
        if resource.has_identical_reads() {
            holders.any(|holder| holder.hangs(timeout))
        } else {
            holders.len() >= seats && holders.all(|holder| holder.hangs(timeout))
        }
    }

    /// Whether a full round of reads and a sample of the waiting ones have all run out of time, and a read that
    /// arrived at `arrived_at` would have too.
    fn is_silent(&self, seats: usize, arrived_at: Instant, timeout: Duration) -> bool {
        let Some(silence) = &self.silence else { return false };
        let is_conclusive = silence.reads >= seats + seats.max(MIN_SAMPLE);
        is_conclusive && silence.until > arrived_at && silence.from.max(arrived_at).elapsed() >= timeout
    }
}

/// One read's place in a share, which is given back when it is dropped.
pub(super) struct Seat {
    pub resource: Resource,
    number: u64,
}

impl Seat {
    /// Waits until fewer than `seats` reads use the resource. `timeout` is how long the read itself may take.
    pub async fn take(resource: Resource, seats: usize, timeout: Duration) -> Result<Seat, Hangs> {
        let (seat, mut admitted) = {
            let mut shares = SHARES.lock();
            let share = shares.entry(resource.clone()).or_default();
            if share.is_blocked(&resource, seats, timeout) {
                return Err(Hangs(resource));
            }

            share.last_number += 1;
            let number = share.last_number;
            if share.queue.is_empty() && share.has_room(&resource, seats) {
                share.holders.insert(number, Holder { seats, overdue: None });
                return Ok(Seat { resource, number });
            }
            let (admit, admitted) = oneshot::channel();
            share.queue.insert(number, Waiter { seats, admit });
            (Seat { resource, number }, admitted)
        };

        let arrived_at = Instant::now();
        let turn = async move {
            while tokio::time::timeout(CHECK_EVERY, &mut admitted).await.is_err() {
                if seat.waits_in_vain(seats, arrived_at, timeout) {
                    RunClock::note_wait_in_vain(arrived_at.elapsed());
                    return Err(Hangs(seat.resource.clone()));
                }
            }
            Ok(seat)
        };
        // Boxed, so that the reads that need not wait do not keep room for a timer.
        Box::pin(RunClock::excuse(turn)).await
    }

    fn waits_in_vain(&self, seats: usize, arrived_at: Instant, timeout: Duration) -> bool {
        self.with_share(|share| {
            share.is_blocked(&self.resource, seats, timeout) || share.is_silent(seats, arrived_at, timeout)
        })
    }

    /// Returns how many more reads could start now, if each had to be allowed by every present holder.
    pub fn free_seats(&self) -> usize {
        self.with_share(|share| {
            let seats = share.holders.values().map(|holder| holder.seats).min().unwrap_or(0);
            seats.saturating_sub(share.holders.len())
        })
    }

    pub fn note_answer(&self) {
        self.with_share(|share| share.silence = None);
    }

    /// Notes that the read, which started at `started_at`, has been given up without an answer.
    pub fn note_no_answer(&self, started_at: Instant) {
        let now = Instant::now();
        self.with_share(|share| {
            let silence = share.silence.get_or_insert(Silence { reads: 0, from: started_at, until: now });
            silence.reads += 1;
            silence.until = now;
            if let Some(holder) = share.holders.get_mut(&self.number) {
                holder.overdue = Some(Overdue { started_at, given_up_at: now });
            }
        });
    }

    fn with_share<T>(&self, use_share: impl FnOnce(&mut Share) -> T) -> T {
        use_share(SHARES.lock().get_mut(&self.resource).expect("a share lasts as long as its seats"))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut shares = SHARES.lock();
        let Some(share) = shares.get_mut(&self.resource) else { return };
        share.holders.remove(&self.number);
        share.queue.remove(&self.number);
        share.admit_waiters(&self.resource);
        if share.holders.is_empty() {
            shares.remove(&self.resource);
        }
    }
}
