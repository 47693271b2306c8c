//! Finds the mounts that a path leads through, without touching a mount before it has been named.

use std::{
    collections::HashSet,
    ffi::{OsStr, OsString},
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// How long the list of mounts is used before it is read again.
const TABLE_LIFETIME: Duration = Duration::from_secs(1);
/// Linux follows no more links than this in one path.
const MAX_LINKS: usize = 40;

/// The mount points. The kernel lists them without asking their file systems anything.
struct MountTable {
    points: HashSet<Arc<Path>>,
    read_at: Instant,
}

impl MountTable {
    fn current() -> Arc<MountTable> {
        static LATEST: Mutex<Option<Arc<MountTable>>> = Mutex::new(None);

        let mut latest = LATEST.lock();
        if let Some(table) = &*latest
            && table.read_at.elapsed() < TABLE_LIFETIME
        {
            return table.clone();
        }
        // Without /proc, all files count as one file system.
        let listing = fs::read("/proc/self/mountinfo").unwrap_or_default();
        latest.insert(Arc::new(MountTable::parse(&listing))).clone()
    }

    fn parse(listing: &[u8]) -> MountTable {
        let lines = listing.split(|&byte| byte == b'\n');
        let fields = lines.filter_map(|line| line.split(|&byte| byte == b' ').nth(4));
        MountTable { points: fields.map(|field| unescape(field).into()).collect(), read_at: Instant::now() }
    }

    /// Returns the mount point of a path that has no links in it.
    fn mount_of(&self, real_path: &Path) -> Arc<Path> {
        let point = real_path.ancestors().find_map(|ancestor| self.points.get(ancestor));
        point.cloned().unwrap_or_else(root)
    }
}

pub(super) fn root() -> Arc<Path> {
    Path::new("/").into()
}

/// Undoes the octal escapes, such as `\040` for a space, with which the kernel lists a path.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|&byte| byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8).ok());
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

/// A path that is being resolved one name at a time.
pub(super) struct Resolution {
    /// The part that has been resolved. It has no links in it.
    pub real_path: PathBuf,
    /// The names that are left, with the next one last.
    names: Vec<OsString>,
    links_followed: usize,
}

impl Resolution {
    /// Starts on `path`. If that is relative, it starts from `real_folder`, which has no links in it.
    pub fn new(real_folder: &Path, path: &Path) -> Resolution {
        let names = path.iter().rev().map(OsStr::to_owned).collect();
        Resolution { real_path: real_folder.to_owned(), names, links_followed: 0 }
    }

    /// Goes on for as long as the path stays on `mount`, and blocks if that mount hangs. Returns the next mount that
    /// is needed, or `None` once the whole path is resolved and lies on `mount`.
    pub fn advance_on(&mut self, mount: &Path) -> Option<Arc<Path>> {
        let table = MountTable::current();
        while let Some(name) = self.names.last() {
            if name == ".." {
                self.real_path.pop();
                self.names.pop();
                continue;
            }

            // The name `/` replaces the whole path.
            let next_path = self.real_path.join(name);
            let next_mount = table.mount_of(&next_path);
            if *next_mount != *mount {
                return Some(next_mount);
            }
            self.names.pop();
            self.step_to(next_path);
        }
        Some(table.mount_of(&self.real_path)).filter(|last_mount| **last_mount != *mount)
    }

    /// Errors are passed over, because the read that follows meets and reports them.
    fn step_to(&mut self, path: PathBuf) {
        let is_link = self.links_followed < MAX_LINKS && path.is_symlink();
        if is_link && let Ok(destination) = fs::read_link(&path) {
            self.links_followed += 1;
            self.names.extend(destination.iter().rev().map(OsStr::to_owned));
        } else {
            self.real_path = path;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_on_the_deepest_mount_above_it() {
        let table = MountTable::parse(b"1 0 8:1 / / rw - ext4 a rw\n2 1 0:9 / /mnt/my\\040nas rw - nfs b rw\n");
        assert_eq!(*table.mount_of(Path::new("/mnt/my nas/a/b")), *Path::new("/mnt/my nas"));
        assert_eq!(*table.mount_of(Path::new("/mnt/my nas2")), *Path::new("/"));
    }
}
