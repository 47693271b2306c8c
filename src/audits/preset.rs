//! Defines presets, which say how to ask a platform about a post and how to read its answer.

use std::{
    path::Path,
    str::FromStr,
    sync::{Arc, LazyLock},
};

use regex::Regex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Probing,
    probing::{CONDITION_VARIABLES, PROBE_VARIABLES, reads_body},
};
use crate::{
    expr::Expr,
    model::setting::{List, ValidationErrors, text_setting},
    sources::{Probe, Purpose},
};

/// The keys that a `content` job and a `[presets.NAME]` table share.
#[derive(Clone, Deserialize, JsonSchema)]
pub struct Preset {
    /// Default: a GET of the item's `url`.
    probe: Option<Probe>,
    /// The post was deleted or taken down.
    pub(super) gone_when: Option<Expr>,
    /// The post exists, but the public cannot see it.
    pub(super) hidden_when: Option<Expr>,
    /// The answer is a captcha or a login wall, and proves nothing.
    pub(super) blocked_when: Option<Expr>,
    /// The answer is the post. If given, anything else is unknown.
    pub(super) live_when: Option<Expr>,
    /// Statuses outside 2xx, or exit codes, that the conditions should judge.
    #[serde(default)]
    pub(super) accept_status: List<u16>,
    /// Requests at once to one host. Default: 8.
    concurrency: Option<usize>,
    /// Requests a second to one host; 0 for no limit. Default: 10.
    rate: Option<f64>,
}

impl Preset {
    /// A job that sets any of these keys has rules of its own, so no preset is chosen by its items' URLs.
    pub const RULE_KEYS: [&str; 6] =
        ["probe", "gone_when", "hidden_when", "blocked_when", "live_when", "accept_status"];

    pub(super) fn probing(&self) -> Probing<'_> {
        static GET_ITEM_URL: LazyLock<Probe> = LazyLock::new(Probe::of_item_url);

        let probe = self.probe.as_ref().unwrap_or(&GET_ITEM_URL);
        Probing { probe, dir: None, concurrency: self.concurrency, rate: self.rate, purpose: self.purpose() }
    }

    fn purpose(&self) -> Purpose {
        let conditions = || self.conditions().map(|(_, condition)| condition);
        // An API that is asked for HTML may answer with a page about itself.
        let reads_json = conditions().flat_map(Expr::paths).any(|path| path.starts_with("result.json"));
        Purpose { as_visitor: !reads_json, reads_body: conditions().any(reads_body) }
    }

    pub fn check(&self, errors: &mut ValidationErrors) {
        self.probing().check(PROBE_VARIABLES, errors);
        for (key, condition) in self.conditions() {
            condition.check(key, CONDITION_VARIABLES, errors);
        }
    }

    pub(super) fn warn(&self, warnings: &mut ValidationErrors) {
        for (key, condition) in self.conditions() {
            self.probing().probe.warn_of_unknown_fields(key, condition, warnings);
        }
    }

    /// Returns the conditions that are given, each with its key.
    fn conditions(&self) -> impl Iterator<Item = (&'static str, &Expr)> {
        let conditions = [
            ("gone_when", &self.gone_when),
            ("hidden_when", &self.hidden_when),
            ("blocked_when", &self.blocked_when),
            ("live_when", &self.live_when),
        ];
        conditions.into_iter().filter_map(|(key, condition)| Some((key, condition.as_ref()?)))
    }
}

/// The key that only a `[presets.NAME]` table has.
#[derive(Deserialize, JsonSchema)]
pub struct PresetKeys {
    /// The URLs that it is used for, by jobs that name no preset and have no probe or conditions.
    pub urls: Option<UrlPattern>,
}

pub struct UrlPattern(Regex);

text_setting!(UrlPattern, "a regular expression");

impl FromStr for UrlPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Regex::new(text).map(UrlPattern).map_err(|error| format!("`urls` is not a valid regular expression: {error}"))
    }
}

/// A preset that is chosen by an item's URL.
pub struct UrlPreset {
    pub name: String,
    pub urls: UrlPattern,
    pub rules: Preset,
    /// Where the probe's relative paths start.
    pub dir: Arc<Path>,
}

impl UrlPreset {
    /// Tells whether the preset is for this URL. The pattern sees the normalised URL, whose host is in lower case.
    pub(super) fn matches(&self, url: &url::Url) -> bool {
        self.urls.0.is_match(url.as_str())
    }

    /// Tells whether the conditions are about the page at the item's URL, and not about the answer of an API.
    pub(super) fn reads_own_page(&self) -> bool {
        self.rules.probe.is_none()
    }

    /// Returns the preset's probe. The job's own `concurrency` and `rate` override those of the preset.
    pub(super) fn probing(&self, job_rules: &Preset) -> Probing<'_> {
        let own = self.rules.probing();
        Probing {
            dir: Some(&self.dir),
            concurrency: job_rules.concurrency.or(own.concurrency),
            rate: job_rules.rate.or(own.rate),
            ..own
        }
    }
}
