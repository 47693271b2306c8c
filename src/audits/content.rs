//! The `content` audit: is what was published still there?
//!
//! A run has two steps. `Content::plan` chooses the posts to probe, and `Content::judge` turns the result of each
//! probe into a finding.

mod ruling;

use std::sync::Arc;

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::Deserialize;

use self::ruling::{Reason, Ruling};
use super::{
    Context, Memory, Outcome, Past, Preset, Probing, Target, UrlPreset,
    grouping::group,
    item::{Item, bad_item},
    kept::{self, Departed},
    memory::KeptItem,
    probing::EXCERPT_CHARS,
    zone_doubt,
};
use crate::{
    expr::{Reads, Value},
    formats::Rows,
    model::{
        Details, Finding, Language, UpgradeStep, say,
        setting::{Both, ValidationErrors},
        text::clip,
    },
    sources::{Answer, ProbeResult, ReadError},
    time::{Hours, Lookback},
};

pub const FIELDS: &[&str] = &["id", "url", "title", "published_at"];

/// How long an item is still probed after it leaves the source. Leaving may be the only sign that it was deleted.
const DEFAULT_KEEP: TimeDelta = TimeDelta::hours(24);
/// A title is clipped to this length, to leave room in the summary for what happened to the post.
const MAX_TITLE_CHARS: usize = 80;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Preset, JobKeys>")]
pub struct Content {
    rules: Preset,
    keys: JobKeys,
    /// For a job with no rules of its own: the presets that its items' URLs choose from.
    #[schemars(skip)]
    pub url_presets: Arc<[UrlPreset]>,
}

// The keys that a `content` job has and a preset does not.
#[derive(Clone, Deserialize, JsonSchema)]
struct JobKeys {
    /// Audit only items this young. Default: all.
    published_within: Option<Lookback>,
}

impl From<Both<Preset, JobKeys>> for Content {
    fn from(both: Both<Preset, JobKeys>) -> Self {
        Content { rules: both.first, keys: both.second, url_presets: Arc::default() }
    }
}

impl Content {
    pub(super) fn check(&self, errors: &mut ValidationErrors) {
        let rules = &self.rules;
        rules.check(errors);

        let has_condition = rules.gone_when.is_some() || rules.live_when.is_some() || rules.hidden_when.is_some();
        let always_passes = !has_condition && !rules.probing().probe.needs_no_condition();
        errors.add_if(
            always_passes,
            "probe",
            "this probe needs `gone_when` or `live_when` to tell what its answer means",
        );
    }

    pub(super) fn warn(&self, warnings: &mut ValidationErrors) {
        self.rules.warn(warnings);
    }

    /// Chooses what to probe: the items that the source lists, and those that it listed until recently.
    pub(super) fn plan(&self, rows: Rows, past: &dyn Past, context: &Context) -> Outcome {
        let tabular = rows.tabular;
        let (groups, mut outcome) = group(rows, context, Item::subject);
        let keep_for = context.listing.keep_for(DEFAULT_KEEP);

        for group in &groups {
            let item = group.only();
            let kept = match &item {
                Ok(item) if keep_for.is_some() => Some(KeptItem::of(item)),
                _ => None,
            };
            self.plan_item(&group.subject, item, kept, &mut outcome, context);
        }

        let Some(keep_for) = keep_for else { return outcome };
        for Departed { group, kept } in kept::departed(&groups, &outcome, tabular, keep_for, past, context) {
            self.plan_item(&group.subject, group.only(), Some(kept), &mut outcome, context);
        }
        outcome
    }

    /// Adds one item to the outcome: as a target, as excluded for its age, or as a bad item.
    fn plan_item(
        &self,
        subject: &str,
        item: Result<&Item<'_>, String>,
        kept: Option<KeptItem>,
        outcome: &mut Outcome,
        context: &Context,
    ) {
        match item.and_then(|item| self.target_if_recent(subject, item)) {
            Ok(Some(mut target)) => {
                target.preset = self.preset_index_for(&target);
                target.memory = Some(kept.map_or(Memory::Nothing, Memory::Content));
                outcome.targets.push(target);
            }
            Ok(None) => {
                outcome.excluded.insert(subject.to_owned());
            }
            Err(cause) => outcome.add(bad_item(subject, &cause, context), kept.map(Memory::Content)),
        }
    }

    fn target_if_recent(&self, subject: &str, item: &Item<'_>) -> Result<Option<Target>, String> {
        if !self.is_recent(item)? {
            return Ok(None);
        }
        Target::of(subject.to_owned(), item).map(Some)
    }

    /// Tells whether an item is within `published_within`.
    ///
    /// An item with no `published_at` counts as recent, because leaving it out would pass it unchecked.
    fn is_recent(&self, item: &Item<'_>) -> Result<bool, String> {
        let context = item.context;
        let earliest = match self.keys.published_within {
            None => return Ok(true),
            Some(Lookback::Last(span)) => context.now - span.0,
            Some(Lookback::Today) => {
                let hours = Hours { windows: &[], zone: context.zone, calendar: &context.calendar };
                hours.start_of_day(context.now)
            }
        };
        let Some(published_at) = item.time("published_at")? else { return Ok(true) };
        // Where the zone is a guess, a post is audited if it is recent by either reading.
        let is_recent_in_utc = zone_doubt::is_zone_guessed(context) && published_at.as_if_utc() >= earliest;
        Ok(published_at.time >= earliest || is_recent_in_utc)
    }

    /// Returns the index in `url_presets` of the first preset that matches the target's URL.
    fn preset_index_for(&self, target: &Target) -> Option<u16> {
        if self.url_presets.is_empty() {
            return None;
        }
        let url = target.field("url")?.as_str()?.parse().ok()?;
        let index = self.url_presets.iter().position(|preset| preset.matches(&url))?;
        index.try_into().ok()
    }

    /// Returns the preset that `plan` chose for the target.
    fn planned_preset(&self, target: &Target) -> Option<&UrlPreset> {
        self.url_presets.get(usize::from(target.preset?))
    }

    /// Returns the preset for the URL that a redirect ended at. Only that URL shows the platform behind a short link.
    fn preset_after_redirect(&self, answer: &Result<ProbeResult, ReadError>) -> Option<&UrlPreset> {
        match &answer.as_ref().ok()?.answer {
            Answer::Page(page) if page.redirected_from.is_some() => {
                self.url_presets.iter().find(|preset| preset.reads_own_page() && preset.matches(&page.url))
            }
            _ => None,
        }
    }

    pub(super) fn probing(&self, target: &Target) -> Probing<'_> {
        match self.planned_preset(target) {
            Some(preset) => preset.probing(&self.rules),
            None => self.rules.probing(),
        }
    }

    /// Judges a post by the result of its probe, or by why there is none.
    pub(super) fn judge(
        &self,
        target: &Target,
        answer: &Result<ProbeResult, ReadError>,
        mut details: Details,
        context: &Context,
    ) -> Finding {
        let language = context.language;
        let preset = self.planned_preset(target).or_else(|| self.preset_after_redirect(answer));
        let rules = preset.map_or(&self.rules, |preset| &preset.rules);

        let mut ruling = match answer {
            Err(cause) => Ruling::new(Reason::Unreachable, cause.to_string()),
            Ok(probed) => {
                let mut reads = Reads::default();
                let ruling = ruling::decide(rules, target, probed, &mut reads, context);
                details = probed.add_facts(details);
                if ruling.reason != Reason::Live {
                    details = reads.add_to(details).with_some("excerpt", probed.excerpt(EXCERPT_CHARS));
                }
                ruling
            }
        };

        if let Some(preset) = preset {
            details = details.with("preset", &preset.name);
            if ruling.reason.may_be_fault_of_rules() {
                ruling.evidence += &preset_hint(&preset.name, language);
            }
        }

        let summary = ruling.summary(&post_label(target, language), language);
        let details = details.with_some("title", target.field("title"));
        Finding::new(&target.subject, ruling.reason.verdict(), ruling.reason.into(), summary).with_details(details)
    }
}

/// Names a post in a summary: by its subject, and by its title if it has one.
fn post_label(target: &Target, language: Language) -> String {
    let subject = &target.subject;
    let title = target.field("title");
    let Some(title) = title.as_ref().and_then(Value::as_str) else { return subject.clone() };

    let title = clip(title, MAX_TITLE_CHARS);
    say!(language, "\"{title}\" ({subject})", "《{title}》（{subject}）")
}

/// Tells the user that a preset which they never named has judged the post, and how to turn it off.
fn preset_hint(name: &str, language: Language) -> String {
    let step = UpgradeStep::PRESETS;
    say!(
        language,
        "; its URL chose the preset {name}, which preset = \"none\" turns off {step}",
        "；已按 URL 选用预设 {name}，可用 preset = \"none\" 关闭 {step}"
    )
}

#[cfg(test)]
mod tests {
    use reqwest::header::HeaderMap;

    use super::*;
    use crate::{audits::fixture::Fixture, transport::Page};

    const POST: &str = "https://site.test/posts/1";

    fn judge(keys: &str, status: u16, final_url: &str, body: &str) -> Finding {
        let mut fixture = Fixture::new(&format!("kind = 'content'\n{keys}"));
        let target = fixture.run("2027-01-05", &format!(r#"[{{"id": 1, "url": "{POST}"}}]"#)).targets.remove(0);
        let mut headers = HeaderMap::new();
        if body == "challenge" {
            headers.insert("cf-mitigated", body.parse().unwrap());
        }
        let redirected_from = (final_url != POST).then(|| POST.parse().unwrap());
        let page =
            Page::new(status, final_url.parse().unwrap(), redirected_from, headers, body.as_bytes().to_vec(), None);
        let answer = Ok(ProbeResult::of_page(page));
        fixture.audit.judge_answer(&target, &answer, Details::new(), &fixture.context("2027-01-05"))
    }

    #[test]
    fn the_first_rule_that_applies_decides() {
        let flags = "gone_when = 'result.json.deleted'\nhidden_when = 'result.json.hidden'";
        for (keys, status, body, reason) in [
            ("", 200, "hello", "live"),
            ("", 404, "challenge", "blocked"),
            (flags, 404, "", "gone"),
            ("", 410, "", "gone"),
            ("", 451, "", "gone"),
            ("", 401, "", "blocked"),
            ("", 429, "", "blocked"),
            ("", 500, "", "unreachable"),
            ("accept_status = [404]", 404, "", "unrecognized"),
            ("accept_status = [401]\nlive_when = 'result.status == 401'", 401, "", "live"),
            (flags, 200, r#"{"deleted": true, "hidden": true}"#, "gone"),
            (flags, 200, r#"{"hidden": "yes"}"#, "hidden"),
            (flags, 200, r#"{"deleted": "false", "hidden": 0}"#, "live"),
            (flags, 200, r#"{"deleted": false}"#, "bad_condition"),
            (flags, 200, "<h1>Verify</h1>", "bad_condition"),
            ("blocked_when = 'result.json.wall'\ngone_when = 'true'", 200, "{}", "bad_condition"),
            ("blocked_when = 'true'\ngone_when = 'true'", 200, "", "blocked"),
            ("live_when = \"result.select('article')\"", 200, "<p>Maintenance", "unrecognized"),
            ("gone_when = \"'已删除' in result.text\"", 200, "<p>该内容已删除", "gone"),
            ("", 200, "<title>Just a moment...</title>", "blocked"),
            ("", 200, "<div class=g-recaptcha></div>Please verify you are human", "blocked"),
            ("", 200, "<title>How a captcha works</title>", "live"),
        ] {
            assert_eq!(judge(keys, status, POST, body).reason, reason, "{keys} {status} {body}");
        }
    }

    #[test]
    fn a_redirect_to_the_root_or_a_login_is_not_live() {
        for url in [
            "https://site.test/",
            "https://site.test/login?next=1",
            "https://passport.site.test/x",
            "https://site.test/404.html",
        ] {
            let finding = judge("", 200, url, "Welcome");
            assert_eq!(finding.reason, "redirected", "{url}");
            assert!(finding.summary.contains(url), "{url}");
        }
        assert_eq!(judge("", 200, "https://site.test/posts/1-how-to-login", "").reason, "live");
    }

    #[test]
    fn a_block_page_is_shown_in_a_short_excerpt() {
        let finding = judge("", 403, POST, &format!("<script>x</script><p>请完成验证 {}", "word ".repeat(500)));
        let excerpt = finding.details.to_map()["excerpt"].as_str().unwrap().to_owned();
        assert!(excerpt.starts_with("请完成验证") && excerpt.chars().count() <= 201, "{excerpt}");
    }

    #[test]
    fn an_item_that_leaves_is_probed_a_while_longer() {
        let items =
            r#"[{"id": "new", "published_at": "2027-01-05 07:00"}, {"id": "old", "published_at": "2027-01-01"}]"#;
        let probed = |fixture: &mut Fixture, now, items| {
            fixture.run(now, items).targets.into_iter().map(|target| target.subject).collect::<Vec<_>>()
        };
        let mut fixture = Fixture::new("kind = 'content'");
        assert_eq!(probed(&mut fixture, "2027-01-05 08:00", items), ["new", "old"]);
        assert_eq!(probed(&mut fixture, "2027-01-05 09:00", "[]"), ["new", "old"]);
        assert_eq!(probed(&mut fixture, "2027-01-06 08:59", "[]"), ["new", "old"]);
        assert!(probed(&mut fixture, "2027-01-06 09:00", "[]").is_empty());

        let mut fixture = Fixture::new("kind = 'content'\npublished_within = 'today'");
        assert_eq!(probed(&mut fixture, "2027-01-05 08:00", items), ["new"]);
        assert_eq!(probed(&mut fixture, "2027-01-05 23:00", "[]"), ["new"]);
        assert!(probed(&mut fixture, "2027-01-06 00:00", "[]").is_empty());
    }

    #[test]
    fn an_item_that_where_leaves_out_is_not_kept() {
        let mut fixture = Fixture::new("kind = 'content'\nwhere = 'item.published'");
        assert_eq!(fixture.run("2027-01-05 08:00", r#"[{"id": 1, "published": 1}]"#).targets.len(), 1);
        assert!(fixture.run("2027-01-05 09:00", r#"[{"id": 1, "published": 0}]"#).targets.is_empty());
        assert_eq!(
            fixture.reasons("2027-01-05 10:00", r#"[{"id": 1, "published": 1}, {"id": "1", "published": 1}]"#),
            ["1 bad_item"]
        );
    }
}
