use std::{collections::HashSet, sync::Arc};

use chrono::TimeDelta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Context, Memory, Outcome, Past, Preset, Probing, Target, UrlPreset, block_pages,
    item::{Item, bad_item},
    listing::group,
};
use crate::{
    expr::{Reads, Value, parse_json, value::why_unreadable},
    formats::Rows,
    model::{
        Details, Finding, Time, UpgradeStep, Verdict, say,
        setting::{Both, ValidationErrors},
        text::clip,
    },
    sources::{Answer, ProbeResult},
    time::{Hours, Limit, Lookback},
};

pub const FIELDS: &[&str] = &["id", "url", "title", "published_at"];

const DEFAULT_KEEP: TimeDelta = TimeDelta::hours(24);
/// A longer column, such as the post's body, is not kept for after the item has left.
const LONGEST_KEPT_VALUE: usize = 2048;

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<Preset, Reach>")]
pub struct Content {
    rules: Preset,
    reach: Reach,
    /// For a job with no rules of its own: the presets that its items' URLs choose from.
    #[schemars(skip)]
    pub url_presets: Arc<[UrlPreset]>,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Reach {
    /// Supplies the probe and conditions that the job leaves out. Default: by each item's URL, if the job has
    /// neither. "none" for no preset.
    #[allow(dead_code, reason = "the loader merges the preset in; this declares the key")]
    preset: Option<String>,
    /// Audit only items this young. Default: all.
    published_within: Option<Lookback>,
    /// How long an item is still probed after it leaves the source. Default: "24h".
    keep: Option<Limit>,
}

impl From<Both<Preset, Reach>> for Content {
    fn from(both: Both<Preset, Reach>) -> Self {
        Content { rules: both.first, reach: both.second, url_presets: Arc::default() }
    }
}

/// An item, kept because a platform's own list omits exactly the posts that it deleted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Kept {
    item: Box<str>,
    left_at: Option<Time>,
}

/// A verdict's reason, and what was seen that led to it.
type Ruling = (&'static str, String);

impl Content {
    fn preset_of(&self, target: &Target) -> Option<&UrlPreset> {
        self.url_presets.get(usize::from(target.preset?))
    }

    /// The place in `url_presets` of the first that is for this target's URL.
    fn choose_preset(&self, target: &Target) -> Option<u16> {
        if self.url_presets.is_empty() {
            return None;
        }
        let url = target.field("url")?.as_str()?.parse().ok()?;
        self.url_presets.iter().position(|preset| preset.is_for(&url))?.try_into().ok()
    }

    /// For a short link, which shows only at its end what platform the post is on.
    fn preset_after_redirect(&self, seen: &ProbeResult) -> Option<&UrlPreset> {
        let Answer::Page(page) = &seen.answer else { return None };
        page.moved_from.as_ref()?;
        self.url_presets.iter().find(|preset| preset.reads_own_page() && preset.is_for(&page.url))
    }

    pub(super) fn probing(&self, target: &Target) -> Probing<'_> {
        self.preset_of(target).map_or_else(|| self.rules.probing(), |preset| preset.probing(&self.rules))
    }

    pub(super) fn check(&self, conflicts: &mut ValidationErrors) {
        self.rules.check(conflicts);
        let judged =
            self.rules.gone_when.is_some() || self.rules.live_when.is_some() || self.rules.hidden_when.is_some();
        let always_passes = !judged && !self.rules.probing().probe.speaks_for_itself();
        conflicts.add_if(
            always_passes,
            "probe",
            "this probe needs `gone_when` or `live_when` to tell what its rows mean",
        );
    }

    pub(super) fn plan(&self, rows: Rows, past: &dyn Past, context: &Context) -> Outcome {
        let tabular = rows.tabular;
        let (groups, mut outcome) = group(rows, context, Item::subject);
        // An inline item that leaves was removed by hand.
        let listed_by_hand = context.listing.source.as_ref().is_some_and(|source| source.is_inline());
        let keep =
            self.reach.keep.map_or(Some(DEFAULT_KEEP), |keep| keep.0).filter(|keep| !keep.is_zero() && !listed_by_hand);
        for group in &groups {
            let kept =
                keep.and(group.only().ok()).map(|item| Kept { item: worth_keeping(&item.row).into(), left_at: None });
            self.add(&group.subject, group.only(), kept, &mut outcome, context);
        }

        let listed: HashSet<&str> = groups.iter().map(|group| group.subject.as_str()).collect();
        let mut left: Vec<_> = past
            .subjects()
            .filter(|(subject, _)| !listed.contains(subject) && !outcome.excluded.contains(*subject))
            .collect();
        left.sort_unstable_by_key(|&(subject, _)| subject);
        for (subject, memory) in left {
            let (Memory::Content(kept), Some(keep)) = (memory, keep) else { continue };
            let left_at = kept.left_at.or(outcome.whole.then_some(context.now));
            if left_at.is_none_or(|left_at| context.now - left_at < keep) {
                let item = parse_json(&kept.item).map(|row| Item { row, context, tabular });
                self.add(
                    subject,
                    item.as_ref().map_err(String::clone),
                    Some(Kept { left_at, ..kept.clone() }),
                    &mut outcome,
                    context,
                );
            }
        }
        outcome
    }

    fn add(
        &self,
        subject: &str,
        item: Result<&Item<'_>, String>,
        kept: Option<Kept>,
        outcome: &mut Outcome,
        context: &Context,
    ) {
        let target =
            item.and_then(|item| self.is_recent(item)?.then(|| Target::of(subject.to_owned(), item)).transpose());
        match target {
            Ok(Some(mut target)) => {
                target.preset = self.choose_preset(&target);
                target.memory = Some(kept.map_or(Memory::Nothing, Memory::Content));
                outcome.targets.push(target);
            }
            Ok(None) => drop(outcome.excluded.insert(subject.to_owned())),
            Err(cause) => outcome.add(bad_item(subject, &cause, context), kept.map(Memory::Content)),
        }
    }

    /// An item with no `published_at` is audited: leaving it out would pass it unseen.
    fn is_recent(&self, item: &Item<'_>) -> Result<bool, String> {
        let context = item.context;
        let since = match self.reach.published_within {
            None => return Ok(true),
            Some(Lookback::Last(span)) => context.now - span.0,
            Some(Lookback::Today) => {
                Hours { windows: &[], zone: context.zone, calendar: &context.calendar }.start_of_day(context.now)
            }
        };
        Ok(item.time("published_at")?.is_none_or(|published| published.time >= since))
    }

    pub(super) fn judge(
        &self,
        target: &Target,
        answer: &Result<ProbeResult, String>,
        mut details: Details,
        context: &Context,
    ) -> Finding {
        let language = context.language;
        let preset = self.preset_of(target).or_else(|| self.preset_after_redirect(answer.as_ref().ok()?));
        let rules = preset.map_or(&self.rules, |preset| &preset.rules);
        let (reason, mut seen) = match answer {
            Err(cause) => ("unreachable", cause.clone()),
            Ok(seen) => {
                let mut reads = Reads::default();
                let (reason, why) = rules
                    .rule_by_answer(seen, context)
                    .unwrap_or_else(|| rules.rule_by_conditions(target, seen, &mut reads, context));
                details = seen.add_facts(details);
                if reason != "live" {
                    details = reads.add_to(details).with_some("excerpt", seen.excerpt(200));
                }
                (reason, why)
            }
        };
        if let Some(UrlPreset { name, .. }) = preset {
            details = details.with("preset", name);
            if matches!(reason, "unrecognized" | "bad_condition" | "blocked") {
                let step = UpgradeStep::PRESETS;
                seen += &say!(
                    language,
                    "; its URL chose the preset {name}, which preset = \"none\" turns off {step}",
                    "；已按 URL 选用预设 {name}，可用 preset = \"none\" 关闭 {step}"
                );
            }
        }
        let subject = &target.subject;
        let post = match target.field("title").as_ref().and_then(Value::as_str).map(|title| clip(title, 80)) {
            Some(title) => say!(language, "\"{title}\" ({subject})", "《{title}》（{subject}）"),
            None => subject.clone(),
        };
        let (verdict, summary) = match reason {
            "live" => (Verdict::Pass, say!(language, "{post} is live", "{post} 可正常访问")),
            "gone" => (
                Verdict::Fail,
                say!(language, "{post} was published and is now gone: {seen}", "{post} 发布后已被删除：{seen}"),
            ),
            "hidden" => (
                Verdict::Fail,
                say!(language, "{post} was published and is now hidden: {seen}", "{post} 发布后已被隐藏：{seen}"),
            ),
            "blocked" => (
                Verdict::Unknown,
                say!(
                    language,
                    "{post} could not be checked, because access was blocked: {seen}",
                    "{post} 访问受阻，无法核实：{seen}"
                ),
            ),
            _ => (Verdict::Unknown, say!(language, "{post} could not be checked: {seen}", "{post} 无法核实：{seen}")),
        };
        Finding::new(subject, verdict, reason, summary).with_details(details.with_some("title", target.field("title")))
    }
}

impl Preset {
    /// What the answer settles before any condition is asked.
    fn rule_by_answer(&self, seen: &ProbeResult, context: &Context) -> Option<Ruling> {
        let accepted = |code: i32| self.accept_status.iter().any(|&status| i32::from(status) == code);
        match &seen.answer {
            Answer::Page(page) if block_pages::is_cloudflare_challenge(page) => {
                Some(("blocked", say!(context.language, "a Cloudflare challenge", "Cloudflare 人机验证")))
            }
            Answer::Page(page) if !page.is_success() && !accepted(page.status.into()) => {
                let reason = match page.status {
                    404 | 410 | 451 => "gone",
                    401 | 403 | 429 => "blocked",
                    _ => "unreachable",
                };
                Some((reason, format!("HTTP {}", page.status)))
            }
            Answer::Exit(ran) if ran.output.exit_code != 0 && !accepted(ran.output.exit_code) => {
                Some(("unreachable", ran.output.describe()))
            }
            _ if seen.is_missing_file() => {
                Some(("gone", say!(context.language, "the file does not exist", "文件不存在")))
            }
            _ => None,
        }
    }

    fn rule_by_conditions(&self, target: &Target, seen: &ProbeResult, reads: &mut Reads, context: &Context) -> Ruling {
        let language = context.language;
        let (mut scope, mut failure) = (None, None);
        for (reason, key, condition) in [
            ("blocked", "blocked_when", &self.blocked_when),
            ("gone", "gone_when", &self.gone_when),
            ("hidden", "hidden_when", &self.hidden_when),
            ("live", "live_when", &self.live_when),
        ] {
            let Some(condition) = condition.as_ref().filter(|_| reason != "live" || failure.is_none()) else {
                continue;
            };
            let scope = scope.get_or_insert_with(|| target.scope(context).with("result", seen.result.clone()));
            let mut own = Reads::default();
            let holds = seen.holds(condition, scope, &mut own);
            // Putting a page into words costs more than judging it, and a live one needs none.
            let is_telling = holds == Ok(reason != "live");
            let describe =
                || own.describe("result", language).or_else(|| seen.excerpt(80)).unwrap_or_else(|| format!("`{key}`"));
            let values = if is_telling { describe() } else { String::new() };
            reads.extend(own);
            match holds {
                Ok(true) => return (reason, values),
                Ok(false) if reason == "live" => {
                    return (
                        "unrecognized",
                        say!(language, "`live_when` does not hold: {values}", "不满足 `live_when`：{values}"),
                    );
                }
                Ok(false) => {}
                // If we cannot tell that this is no wall, nothing on it counts.
                Err(cause) if reason == "blocked" => return ("bad_condition", format!("`{key}`: {cause}")),
                Err(cause) => failure = failure.or(Some(format!("`{key}`: {cause}"))),
            }
        }
        match (&seen.answer, failure) {
            (_, Some(cause)) => ("bad_condition", cause),
            (Answer::Page(page), _) if !page.is_success() => ("unrecognized", format!("HTTP {}", page.status)),
            (Answer::Exit(ran), _) if ran.output.exit_code != 0 => ("unrecognized", ran.output.describe()),
            (Answer::Page(page), _) if block_pages::redirected_away(page) => {
                let url = page.redirected_to().unwrap_or_default();
                ("redirected", say!(language, "it redirects to {url}", "被重定向到 {url}"))
            }
            (Answer::Page(page), _) => {
                block_pages::wall_sign(page).map_or(("live", String::new()), |sign| ("blocked", sign))
            }
            _ => ("live", String::new()),
        }
    }
}

fn worth_keeping(row: &Value) -> String {
    let json = serde_json::to_string(row).unwrap_or_default();
    let Some(pairs) = row
        .as_object()
        .and_then(|map| map.try_iter_pairs())
        .filter(|_| json.len() > LONGEST_KEPT_VALUE || json.is_empty())
    else {
        return json;
    };
    let short = |value: &Value| {
        why_unreadable(value).is_none()
            && serde_json::to_string(value).is_ok_and(|json| json.len() <= LONGEST_KEPT_VALUE)
    };
    serde_json::to_string(&Value::from_pairs(pairs.filter(|(_, value)| short(value)))).unwrap_or_default()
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
        let moved_from = (final_url != POST).then(|| POST.parse().unwrap());
        let page = Page::new(status, final_url.parse().unwrap(), moved_from, headers, body.into(), None);
        fixture.audit.judge_answer(
            &target,
            &Ok(ProbeResult::of_page(page)),
            Details::new(),
            &fixture.context("2027-01-05"),
        )
    }

    #[test]
    fn the_first_line_that_applies_decides() {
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
            assert_eq!((&*finding.reason, finding.summary.contains(url)), ("redirected", true), "{url}");
        }
        assert_eq!(judge("", 200, "https://site.test/posts/1-how-to-login", "").reason, "live");
    }

    #[test]
    fn a_wall_is_shown_in_a_short_excerpt() {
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
