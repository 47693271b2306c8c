//! The steps in CHANGELOG.md that messages point to.

use std::fmt;

/// The title of an upgrade step in CHANGELOG.md. Where a changed default can break an older configuration,
/// the error message ends with the step that says what to do.
#[derive(Debug, Clone, Copy)]
pub struct UpgradeStep(&'static str);

impl UpgradeStep {
    pub const READING: UpgradeStep = UpgradeStep("Reading needs a token");
    pub const LISTING_RUNS: UpgradeStep = UpgradeStep("Listing runs");
    pub const STANDARD_OUTPUT: UpgradeStep = UpgradeStep("Standard output is data");
    pub const REFUSED_COMMANDS: UpgradeStep = UpgradeStep("Refused commands run");
    pub const QUOTED_FILES: UpgradeStep = UpgradeStep("Quoted files");
    pub const STOPPED_HEARTBEATS: UpgradeStep = UpgradeStep("Stopped heartbeats");
    pub const FRACTIONS: UpgradeStep = UpgradeStep("Progress below 1");
    pub const WEBHOOK_ERRORS: UpgradeStep = UpgradeStep("Errors inside HTTP 200");
    pub const EMPTY_LISTS: UpgradeStep = UpgradeStep("Lists that stay empty");
    pub const ENCODINGS: UpgradeStep = UpgradeStep("Text that is not UTF-8");
    pub const ERROR_BODIES: UpgradeStep = UpgradeStep("Errors in place of items");
    pub const SMALL_FILES: UpgradeStep = UpgradeStep("Small files");
    pub const DELETED_FILES: UpgradeStep = UpgradeStep("Folders with no file left");
    pub const NESTED_FOLDERS: UpgradeStep = UpgradeStep("Nested folders");
    pub const PRIVATE_ADDRESSES: UpgradeStep = UpgradeStep("Private addresses");
    pub const PRESETS: UpgradeStep = UpgradeStep("Presets by URL");
    pub const AFTER_CHECKS: UpgradeStep = UpgradeStep("Checks that held before");
    pub const INSTANCES: UpgradeStep = UpgradeStep("Named instances");
    pub const PLAIN_HTTP: UpgradeStep = UpgradeStep("Headers over plain HTTP");
}

impl fmt::Display for UpgradeStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "(CHANGELOG.md: {})", self.0)
    }
}
