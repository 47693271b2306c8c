//! A read's permission to start, and the threads that work under it.

use std::{
    cell::RefCell,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use thiserror::Error;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    budget::{DESCRIPTORS, PROCESSES},
    clock::{Activity, Counted, RunClock},
    mounts::{self, Resolution},
    resource::Resource,
    share::{Hangs, Seat},
    threads::{block_on, on_reader_thread},
};

thread_local! {
    /// The seats of the read that this thread is working for.
    static SEATS: RefCell<Option<Arc<Seats>>> = const { RefCell::new(None) };
}

/// What a read is about to use.
pub enum Need {
    /// The read uses nothing outside this process.
    Nothing,
    /// A web server, by its host and port.
    Host(Arc<str>),
    Database {
        address: Arc<str>,
        max_connections: Option<usize>,
    },
    Files {
        /// The file, folder or glob.
        name: PathBuf,
        /// The first path that the read touches.
        start: PathBuf,
        max_readers: Option<usize>,
    },
    Command {
        argv: Arc<[String]>,
        /// The paths that starting the program touches.
        paths: Vec<PathBuf>,
    },
}

impl Need {
    pub fn path(path: PathBuf) -> Need {
        Need::Files { name: path.clone(), start: path, max_readers: None }
    }
}

#[derive(Debug, Error)]
pub enum PermitError {
    #[error(transparent)]
    Hangs(#[from] Hangs),
    #[error("the file system at {} did not answer within `timeout`", .0.display())]
    MountTimedOut(Arc<Path>),
}

/// The seats of one read. Its thread shares them, so they stay taken for as long as that thread hangs.
struct Seats {
    own: Seat,
    /// The mount that the read is touching now.
    mount: Mutex<Option<Seat>>,
    timeout: Duration,
    /// This is cancelled once nobody waits for the read any more.
    abandoned: CancellationToken,
}

impl Seats {
    fn mount_point(&self) -> Option<Arc<Path>> {
        match &self.mount.lock().as_ref()?.resource {
            Resource::Mount(point) => Some(point.clone()),
            _ => None,
        }
    }

    /// Leaves the present mount before it waits for the next, so that a mount that hangs holds up no other.
    async fn move_to(&self, point: Arc<Path>) -> Result<(), Hangs> {
        self.leave_mount();
        let mount = Resource::Mount(point);
        let seats = mount.seats(None);
        let seat = Seat::take(mount, seats, self.timeout).await?;
        *self.mount.lock() = Some(seat);
        Ok(())
    }

    fn leave_mount(&self) {
        self.mount.lock().take();
    }

    fn for_both(&self, note: impl Fn(&Seat)) {
        note(&self.own);
        if let Some(mount) = &*self.mount.lock() {
            note(mount);
        }
    }
}

/// A read's part of the budgets. It is given back when the read is given up, even if a thread still hangs, because
/// otherwise enough such threads would stop every read for good.
struct Allowance {
    _process: Option<SemaphorePermit<'static>>,
    _descriptors: Option<SemaphorePermit<'static>>,
    _reading: Option<Counted>,
    granted_at: Instant,
}

impl Allowance {
    async fn wait(resource: &Resource) -> Allowance {
        let is_command = matches!(resource, Resource::Command(_));
        let process = if is_command { take_from(&PROCESSES, 1).await } else { None };
        let descriptors = take_from(&DESCRIPTORS, resource.descriptors()).await;
        Allowance {
            _process: process,
            _descriptors: descriptors,
            _reading: Counted::begin(Activity::Reading),
            granted_at: Instant::now(),
        }
    }
}

async fn take_from(budget: &'static Semaphore, amount: u32) -> Option<SemaphorePermit<'static>> {
    match budget.try_acquire_many(amount) {
        Ok(taken) => Some(taken),
        Err(_) => Box::pin(RunClock::excuse(budget.acquire_many(amount))).await.ok(),
    }
}

/// Permission for one read, which ends when the last clone is dropped. The read counts as unanswered unless
/// `note_answer` has been called since its last `run`.
#[derive(Clone)]
pub struct Permit(Option<Arc<Grant>>);

struct Grant {
    seats: Arc<Seats>,
    /// This is `None` while the read waits.
    allowance: Option<Allowance>,
    is_answered: AtomicBool,
}

impl Permit {
    /// Waits for the read's turn, however long that takes, unless what it needs turns out to hang. `timeout` is how
    /// long the read itself may take.
    pub async fn acquire(need: &Need, timeout: Duration) -> Result<Permit, PermitError> {
        let (resource, configured_seats) = match need {
            Need::Nothing => return Ok(Permit(None)),
            Need::Host(host) => (Resource::Host(host.clone()), None),
            Need::Database { address, max_connections } => (Resource::Database(address.clone()), *max_connections),
            Need::Files { name, max_readers, .. } => (Resource::Path(name.as_path().into()), *max_readers),
            Need::Command { argv, .. } => (Resource::Command(argv.clone()), None),
        };
        let seats = resource.seats(configured_seats);
        let patience = RunClock::shorten(timeout);
        let own = Seat::take(resource, seats, patience).await?;
        let seats = Seats { own, mount: Mutex::new(None), timeout: patience, abandoned: CancellationToken::new() };
        let mut grant = Grant { seats: seats.into(), allowance: None, is_answered: AtomicBool::new(false) };

        match need {
            Need::Nothing | Need::Host(_) | Need::Database { .. } => {}
            Need::Files { start, .. } => Box::pin(grant.reach(start, timeout)).await?,
            Need::Command { paths, .. } => {
                // A child that hangs before its program has started holds a copy of every descriptor of ours.
                for path in paths {
                    Box::pin(grant.reach(path, timeout)).await?;
                }
                grant.seats.leave_mount();
            }
        }
        grant.allowance = Some(Allowance::wait(&grant.seats.own.resource).await);
        Ok(Permit(Some(grant.into())))
    }

    /// Runs work that may block for ever, on a thread that keeps the read's seats until the work ends.
    pub async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        match &self.0 {
            Some(grant) => grant.run(work).await,
            None => on_reader_thread(work).await,
        }
    }

    /// Notes that the resource has answered in time, even if with an error.
    pub fn note_answer(&self) {
        if let Some(grant) = &self.0 {
            grant.is_answered.store(true, Ordering::Relaxed);
        }
    }

    /// Returns how many seats of the read's resource nobody has taken.
    pub fn free_seats(&self) -> usize {
        self.0.as_ref().map_or(0, |grant| grant.seats.own.free_seats())
    }
}

impl Grant {
    /// Follows `path` from mount to mount, each time with a seat of the mount that is touched, and keeps the last seat.
    async fn reach(&mut self, path: &Path, timeout: Duration) -> Result<(), PermitError> {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        let mut resolution = Resolution::new(&mounts::root(), &path);
        let mut next_mount = Some(mounts::root());

        while let Some(mount) = next_mount {
            self.seats.move_to(mount.clone()).await?;
            self.allowance = Some(Allowance::wait(&Resource::Mount(mount.clone())).await);

            let touched = mount.clone();
            let step = self.run(move || (resolution.advance_on(&touched), resolution));
            let Ok(advanced) = tokio::time::timeout(timeout, step).await else {
                return Err(PermitError::MountTimedOut(mount));
            };
            (next_mount, resolution) = advanced;
            self.allowance = None;
        }
        Ok(())
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.is_answered.store(false, Ordering::Relaxed);
        let seats = self.seats.clone();
        on_reader_thread(move || {
            let _working = Working::for_read(seats);
            work()
        })
        .await
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        self.seats.abandoned.cancel();
        let Some(allowance) = &self.allowance else { return };
        if *self.is_answered.get_mut() {
            self.seats.for_both(Seat::note_answer);
        } else {
            self.seats.for_both(|seat| seat.note_no_answer(allowance.granted_at));
        }
    }
}

/// Keeps a read's seats in `SEATS` until it is dropped, even by a panic.
struct Working;

impl Working {
    fn for_read(seats: Arc<Seats>) -> Working {
        SEATS.set(Some(seats));
        Working
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        SEATS.take();
    }
}

/// Returns a token that is cancelled when the read that this thread works for is given up.
pub fn abandonment() -> CancellationToken {
    SEATS.with_borrow(|seats| seats.as_ref().map(|seats| seats.abandoned.child_token())).unwrap_or_default()
}

/// Returns where `path` leads from `real_folder`, which has no links in it, and moves this thread's read to a seat of
/// that place's mount. A read calls this before it touches a path that may lie on another mount than its last.
pub fn follow_links(real_folder: &Path, path: &Path) -> Result<PathBuf, PermitError> {
    let Some(seats) = SEATS.with_borrow(Option::clone) else { return Ok(real_folder.join(path)) };
    let mut mount = seats.mount_point().unwrap_or_else(mounts::root);
    let mut resolution = Resolution::new(real_folder, path);

    while let Some(next_mount) = resolution.advance_on(&mount) {
        mount = next_mount;
        if let Some(moved) = block_on(seats.abandoned.run_until_cancelled(seats.move_to(mount.clone()))) {
            moved?;
        }
        // A seat that was taken after the read was given up would never be known to hang.
        if seats.abandoned.is_cancelled() {
            return Err(PermitError::MountTimedOut(mount));
        }
    }
    Ok(resolution.real_path)
}
