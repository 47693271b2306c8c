//! Carries a job's or task's state over from its former names, as `renamed_from` asks.
//!
//! The record of a former name becomes a forward, which says where its state went. A forward makes a rename happen
//! only once, keeps an instance that still has the former name from starting afresh under it, and lets the state
//! follow a configuration that is rolled back.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use tokio::sync::OwnedMutexGuard;

use super::{
    Engine,
    cached_job::{CachedJob, SQLITE_VERSION},
};
use crate::{
    config::{Config, Profile},
    incidents::JobState,
    store::{Fenced, JobLock, JobRecord, LeaseKey, Rename, Write},
    time,
};

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// The target of each forward, by the name that it stands under.
type Forwards = HashMap<String, String>;

/// What must be done about one name of a configuration before it is used.
struct Pending<'a> {
    profile: &'a Profile,
    /// The names that may have state which is this job's. With none, only the job's own forward must go.
    from: BTreeSet<String>,
}

fn plan<'a>(config: &'a Config, forwards: &Forwards) -> Vec<Pending<'a>> {
    // A name that the configuration uses or claims is nobody else's to take.
    let mut taken: HashSet<&str> = config.disabled.keys().map(|name| &**name).collect();
    for profile in config.profiles() {
        taken.insert(&profile.name);
        taken.extend(profile.renamed_from.iter().map(String::as_str));
    }

    let mut pending = Vec::new();
    for profile in config.profiles() {
        let name = &*profile.name;
        let mut from = BTreeSet::new();
        for known_as in profile.renamed_from.iter().map(String::as_str).chain([name]) {
            let mut target = forwards.get(known_as);
            if known_as != name && target.is_none_or(|target| target != name) {
                from.insert(known_as.to_owned());
            }
            // The state may have gone to a name that the configuration has dropped again, and on from there.
            while let Some(holder) = target.filter(|holder| taken.insert(holder)) {
                from.insert(holder.clone());
                target = forwards.get(holder);
            }
        }
        if !from.is_empty() || forwards.contains_key(name) {
            pending.push(Pending { profile, from });
        }
    }
    pending
}

/// A name that nobody else can change.
struct Locked {
    cached_job: Arc<CachedJob>,
    job_state: OwnedMutexGuard<JobState>,
    job_lock: Option<JobLock>,
}

type Locks = BTreeMap<String, Locked>;

fn names_in<'a>(pending: &'a [Pending<'_>]) -> BTreeSet<&'a str> {
    let mut names = BTreeSet::new();
    for Pending { profile, from } in pending {
        names.insert(&*profile.name);
        names.extend(from.iter().map(String::as_str));
    }
    names
}

impl Engine {
    /// Puts a new configuration in force, once the state of its renamed jobs has been carried over.
    /// After an error, the old one stays. Otherwise the caller must call `review_all` next.
    pub async fn adopt_config(&self, config: Config) -> anyhow::Result<()> {
        let _one_at_a_time = self.renaming.lock().await;
        self.carry_over(Arc::new(config), self.cached_forwards()).await
    }

    /// Carries out the renames of the configuration that the engine starts with.
    pub(super) async fn rename_at_start(&self) -> anyhow::Result<()> {
        // In a cluster, no record is in memory yet.
        let records = self.store.jobs(None).await.context("cannot read the store")?;
        let forwards = records.iter().filter_map(|(name, record)| Some((name.clone(), record.renamed_to()?.into())));
        self.carry_over(self.config(), forwards.collect()).await
    }

    /// Takes back the state that another instance has renamed, if the new name has left the cluster with it.
    pub(super) async fn undo_abandoned_renames(&self) -> anyhow::Result<()> {
        let _one_at_a_time = self.renaming.lock().await;
        let config = self.config();
        let forwards = self.cached_forwards();
        let is_abandoned = |(name, target): (&String, &String)| {
            config.profile(name).is_some() && self.is_removed(LeaseKey::Job(target))
        };
        if forwards.iter().any(is_abandoned) { self.carry_over(config, forwards).await } else { Ok(()) }
    }

    fn cached_forwards(&self) -> Forwards {
        let mut forwards = Forwards::new();
        for (name, cached_job) in self.all_cached_jobs() {
            if let Some(target) = cached_job.renamed_to() {
                forwards.insert(name.to_string(), target);
            }
        }
        forwards
    }

    /// Stores the renames of `config` in one commit, and puts it in force before their names are unlocked.
    /// So no transaction finds a job under one name and its keys under the other.
    async fn carry_over(&self, config: Arc<Config>, mut forwards: Forwards) -> anyhow::Result<()> {
        loop {
            let pending = plan(&config, &forwards);
            if pending.is_empty() {
                self.set_config(config.clone());
                return Ok(());
            }

            let mut locks = self.lock_all(names_in(&pending)).await;
            // Another instance may have made the same renames meanwhile.
            let planned_for = forwards.clone();
            for (name, locked) in &locks {
                match locked.cached_job.renamed_to() {
                    Some(target) => forwards.insert(name.clone(), target),
                    None => forwards.remove(name),
                };
            }
            if forwards != planned_for {
                continue;
            }

            match self.store_renames(&pending, &config, &mut locks).await {
                Ok(()) => {
                    self.resume_renamed(config.clone(), locks).await;
                    return Ok(());
                }
                Err(error) if error.is::<Fenced>() => {}
                Err(error) => return Err(error.context("cannot carry out `renamed_from`")),
            }
        }
    }

    /// Every instance locks the names in their order, so that none waits for another in a circle.
    async fn lock_all(&self, names: BTreeSet<&str>) -> Locks {
        let mut locks = Locks::new();
        for name in names {
            let cached_job = self.cached_job(name);
            let mut job_state = cached_job.job_state.clone().lock_owned().await;
            let job_lock = self.lock_and_reload(name, &cached_job, &mut job_state).await;
            locks.insert(name.to_owned(), Locked { cached_job, job_state, job_lock });
        }
        locks
    }

    async fn store_renames(&self, pending: &[Pending<'_>], config: &Config, locks: &mut Locks) -> anyhow::Result<()> {
        let mut write = Write::default();
        let mut records = HashMap::new();
        for Pending { profile, from } in pending {
            let to = profile.name.to_string();
            let record_of = |name: &String| locks[name].cached_job.record();
            let known: Vec<JobRecord> = [&to].into_iter().chain(from).map(record_of).collect();
            let first =
                JobRecord { kind: profile.kind.clone(), labels: profile.labels.clone(), ..JobRecord::default() };
            let record = known.into_iter().find(|record| record.is_recorded() && record.renamed_to().is_none());
            records.insert(to.clone(), record.unwrap_or(first));
            records.extend(from.iter().map(|name| (name.clone(), JobRecord::forward(&to))));

            let from = from.iter().filter(|name| record_of(name).renamed_to().is_none()).cloned().collect();
            let rename = Rename { from, is_own_subject: config.is_own_subject(&to), to };
            self.store.add_rename(&rename, &mut write).await?;
        }

        for (name, locked) in locks.iter() {
            write.job(name, &records[name]);
            if let Some(job_lock) = &locked.job_lock {
                job_lock.guard(&mut write, true);
            }
            locked.cached_job.mark_stale();
        }
        self.store.write(write).await?;

        for (name, record) in records {
            let Some(locked) = locks.get_mut(&name) else { continue };
            let mut version = SQLITE_VERSION;
            if let Some(job_lock) = &mut locked.job_lock {
                job_lock.stored(true);
                version = job_lock.version;
            }
            if let Some(target) = record.renamed_to() {
                tracing::info!("{target} has taken over whatever was stored about {name}");
            }
            locked.cached_job.set_record_from_store(record, version);
        }
        Ok(())
    }

    /// Puts the configuration in force, and reads the moved silences and states into memory.
    async fn resume_renamed(&self, config: Arc<Config>, locks: Locks) {
        // Without its silences, a renamed job would send what they hold.
        while self.reread_silences().await.is_err() {
            tokio::time::sleep(RETRY_AFTER).await;
        }
        self.set_config(config);
        for (name, Locked { cached_job, mut job_state, .. }) in locks {
            let reloaded = self.reload_if_stale(&name, &cached_job, &mut job_state, cached_job.record_version()).await;
            if reloaded.is_err() {
                self.holds.lock().check_again(&name.into(), time::now());
            }
        }
    }
}
