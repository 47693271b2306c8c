//! Work that has stopped stays neither green nor quiet.

use crate::support::*;

/// Each alert as `event subject reason`, once there are this many and nothing more is waiting.
#[track_caller]
fn told(hook: &Hook, daemon: &Daemon, count: usize) -> Vec<String> {
    hook.wait_for(count);
    daemon.drains();
    lines(&hook.alerts(), &["event", "subject", "reason"])
}

#[test]
pub fn a_dismissal_covers_only_its_reason() {
    let hook = Hook::new();
    let site = Site::new(&format!("{}[tasks.backup]\nmin_runtime = '1h'", hook.sink("hook")));
    let daemon = site.start();
    site.run(&["exec", "backup", "--", "true"]).exits(0);
    site.run(&["dismiss", &daemon.incident("backup")]).exits(0);
    daemon.drains();
    daemon.stop();
    let daemon = site.start();
    site.run(&["exec", "backup", "--", "true"]).exits(0);
    assert_eq!(daemon.status()["incidents"], json!([]));
    site.run(&["exec", "backup", "--", "false"]).exits(1);
    site.run(&["dismiss", &daemon.incident("backup")]).exits(0);
    site.run(&["exec", "backup", "--", "true"]).exits(0);
    site.run(&["exec", "backup", "--", "false"]).exits(1);
    let dropped = "dropped backup dismissed";
    assert_eq!(told(&hook, &daemon, 4), ["opened backup too_quick", dropped, "opened backup run_failed", dropped]);
}
