//! The things that reads wait for, and how large the share of each is.

use std::{fmt, path::Path, sync::Arc};

use super::budget::DESCRIPTOR_BUDGET;

/// How many reads may use one database server, or one file, at once.
const DEFAULT_READS_AT_ONCE: usize = 8;
/// One resource may take a third of the descriptors, so that two which hang still leave some for the others.
const BUDGET_DIVISOR: usize = 3;

/// Something that can hang, or be overloaded, apart from everything else.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Resource {
    /// A web server, by its host and port.
    Host(Arc<str>),
    /// A database server, by its address.
    Database(Arc<str>),
    /// A file, a folder or a glob, as it is written.
    Path(Arc<Path>),
    /// A file system, by its mount point.
    Mount(Arc<Path>),
    /// A program with its arguments. The program alone would make all `sh -c` commands answer for each other.
    Command(Arc<[String]>),
}

impl Resource {
    /// Returns how many descriptors one read has open.
    pub fn descriptors(&self) -> u32 {
        match self {
            Resource::Host(_) | Resource::Database(_) => 1,
            // SQLite has the most: the database, its log and its shared memory.
            Resource::Path(_) | Resource::Mount(_) => 3,
            // Two pipes and the process's handle, and a few more while it starts.
            Resource::Command(_) => 4,
        }
    }

    /// Returns how many reads may use the resource at once. `configured` replaces the default.
    pub fn seats(&self, configured: Option<usize>) -> usize {
        let default = match self {
            Resource::Host(_) => usize::MAX,
            Resource::Database(_) | Resource::Path(_) => DEFAULT_READS_AT_ONCE,
            Resource::Mount(_) => 32,
            Resource::Command(_) => 128,
        };
        let affordable = *DESCRIPTOR_BUDGET / BUDGET_DIVISOR / self.descriptors() as usize;
        configured.unwrap_or(default).min(affordable).max(1)
    }

    /// Whether all reads of the resource make the same calls, so that if one of them hangs, the next would too.
    pub fn has_identical_reads(&self) -> bool {
        match self {
            Resource::Path(_) | Resource::Command(_) => true,
            Resource::Host(_) | Resource::Database(_) | Resource::Mount(_) => false,
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Resource::Host(host) => write!(formatter, "the server {host}"),
            Resource::Database(address) => write!(formatter, "the database server {address}"),
            Resource::Path(path) => write!(formatter, "{}", path.display()),
            Resource::Mount(point) => write!(formatter, "the file system at {}", point.display()),
            Resource::Command(argv) => write!(formatter, "`{}`", argv.first().map_or("", String::as_str)),
        }
    }
}
