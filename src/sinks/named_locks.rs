//! Locks that are found by a name, and that last only while someone holds or awaits them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use tokio::sync::Mutex;

pub struct NamedLocks<Name>(parking_lot::Mutex<BTreeMap<Name, Weak<Mutex<()>>>>);

impl<Name: Ord> NamedLocks<Name> {
    pub const fn new() -> Self {
        NamedLocks(parking_lot::Mutex::new(BTreeMap::new()))
    }

    pub fn get(&self, name: Name) -> Arc<Mutex<()>> {
        let mut locks = self.0.lock();
        if let Some(lock) = locks.get(&name).and_then(Weak::upgrade) {
            return lock;
        }

        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = Arc::default();
        locks.insert(name, Arc::downgrade(&lock));
        lock
    }
}
