//! A judge that finds every turn complete. With `calls = true` it shows how roundsman has read a turn's calls.

use super::{Reply, Server, Site, Value, json, list, site::LOG_SINK};

pub struct WatchedJudge {
    pub server: Server,
    pub site: Site,
}

impl WatchedJudge {
    /// `more_settings` follows the keys of `[review.judge]`.
    pub fn new(more_settings: &str) -> WatchedJudge {
        let answers = json!({ "assessment": { "choice": "complete" }, "focus": { "choice": "none" } });
        let server = Server::new(move |_| Reply::json(200, json!({ "answers": answers })));
        let site = Site::new(&format!(
            "{LOG_SINK}[review.judge]\nkind = 'jev'\nurl = '{}'\n{more_settings}",
            server.url("/v1")
        ));
        WatchedJudge { server, site }
    }

    /// Reviews a transcript in which the rules find nothing, and returns what the judge is shown.
    #[track_caller]
    pub fn state_of(&self, path: &str) -> Value {
        let report = self.site.run(&["review", path, "--json"]).json();
        assert_eq!(report["assessment"], "complete", "{report}");
        self.server.requests().last().unwrap().json()["state"].clone()
    }

    /// Returns each call of the transcript's last turn, as `tool(target): outcome`.
    #[track_caller]
    pub fn calls_of(&self, path: &str) -> Vec<String> {
        let line = |call: &Value| {
            let [tool, target, outcome] = ["tool", "target", "outcome"].map(|key| call[key].as_str().unwrap());
            format!("{tool}({target}): {outcome}")
        };
        list(&self.state_of(path)["calls"]).iter().map(line).collect()
    }
}
