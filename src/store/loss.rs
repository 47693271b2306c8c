//! The loss of a store: what is at its path or address is no longer what this daemon opened.

use std::{path::PathBuf, sync::Arc};

use parking_lot::Mutex;

use super::error::Result;
use crate::{
    model::{Language, Time, say},
    time,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LossKind {
    /// Nothing is at the store's path.
    Gone,
    /// Another file is at the store's path.
    Replaced,
    /// Another program has written over the open file.
    Overwritten,
    /// The store's `-wal` or `-shm` file is gone or replaced.
    LogGone,
    /// The lock file is one that this daemon does not hold.
    LockTaken,
    /// The PostgreSQL database, or its tables, were made anew.
    Swapped,
}

#[derive(Debug, Clone)]
pub struct Loss {
    pub since: Time,
    pub kind: LossKind,
    /// Where the daemon has saved all that it held.
    pub rescued_to: Option<PathBuf>,
}

impl Loss {
    /// Says what has happened, and what to do about it.
    pub fn describe(&self, language: Language) -> String {
        let saved = self.rescued_to.as_ref().map(|path| path.display());
        match (self.kind, saved) {
            (LossKind::Gone, Some(saved)) => say!(
                language,
                "its file is gone. All that it held is saved as {saved}; restart roundsman, which carries on from there",
                "存储文件已不存在。其全部内容已保存为 {saved}；请重启 roundsman，它会从该文件继续"
            ),
            (LossKind::Gone, None) => say!(
                language,
                "its file is gone. Put the file back, or restart roundsman to begin with an empty store",
                "存储文件已不存在。请将文件放回原处，或重启 roundsman 以空存储重新开始"
            ),
            (LossKind::Replaced, Some(saved)) => say!(
                language,
                "its file was replaced. All that it held is saved as {saved}; restart roundsman to use the new file, or first remove the new file to carry on from the saved one",
                "存储文件已被替换。原有内容已保存为 {saved}；重启 roundsman 将使用新文件，若先删除新文件则从保存的文件继续"
            ),
            (LossKind::Replaced | LossKind::Overwritten, _) => say!(
                language,
                "its file was replaced, and what it held could not be saved. Restart roundsman to use the new file, or restore a backup",
                "存储文件已被替换，原有内容未能保存。请重启 roundsman 以使用新文件，或从备份恢复"
            ),
            (LossKind::LogGone, _) => say!(
                language,
                "its -wal or -shm file was removed or replaced. Restart roundsman",
                "存储的 -wal 或 -shm 文件已被删除或替换。请重启 roundsman"
            ),
            (LossKind::LockTaken, _) => say!(
                language,
                "its lock file was replaced, so another roundsman may be using it. Stop any other, and restart this one",
                "存储的锁文件已被替换，可能有另一个 roundsman 正在使用它。请停止其他实例，再重启本实例"
            ),
            (LossKind::Swapped, _) => say!(
                language,
                "its database or its tables were replaced. Put them back, or restart roundsman to use the new ones",
                "存储的数据库或数据表已被替换。请将其恢复，或重启 roundsman 以使用新的数据"
            ),
        }
    }
}

/// Holds the loss while there is one. The readers and the writer share it, and all of them stop while it is set.
#[derive(Debug, Clone, Default)]
pub struct LossFlag(Arc<Mutex<Option<Loss>>>);

impl LossFlag {
    pub fn get(&self) -> Option<Loss> {
        self.0.lock().clone()
    }

    /// Records a loss, or the latest news of one, and logs what has changed.
    pub fn set(&self, kind: LossKind, rescued_to: Option<PathBuf>) {
        let earlier = self.get();
        let since = earlier.as_ref().map_or_else(time::now, |earlier| earlier.since);
        let loss = Loss { since, kind, rescued_to };
        if earlier.is_none_or(|earlier| earlier.kind != kind || earlier.rescued_to != loss.rescued_to) {
            tracing::error!("cannot write to the store: {}", loss.describe(Language::En));
        }
        *self.0.lock() = Some(loss);
    }

    pub fn clear(&self) {
        let earlier = self.0.lock().take();
        if earlier.is_some() {
            tracing::info!("the store is back in its place");
        }
    }

    /// Fails while the store is lost.
    pub fn check(&self) -> Result<()> {
        match self.get() {
            Some(loss) => Err(sqlx::Error::InvalidArgument(loss.describe(Language::En))),
            None => Ok(()),
        }
    }
}
