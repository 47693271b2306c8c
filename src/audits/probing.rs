//! Holds what the audits that probe each item have in common: the target of a probe, and the pace of requests.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
    time::Duration,
};

use super::{
    Context, Memory,
    item::{Item, bad_item},
};
use crate::{
    expr::{Columns, Expr, Record, Scope, Value, column, with_field},
    model::{Finding, Verdict, say, setting::ValidationErrors},
    sources::{Probe, ProbeResult, Purpose, ReadContext, Request},
};

/// The variables that a probe's templates may use.
pub const PROBE_VARIABLES: &[&str] = &["item", "fields"];
/// The variables that the conditions on a probe's result may use.
pub const CONDITION_VARIABLES: &[&str] = &["result", "item", "fields"];
/// How much of a probe's result the details of a finding quote.
pub const EXCERPT_CHARS: usize = 200;

const FIELD_NAMES: [&str; 3] = ["id", "url", "title"];
/// The fields of an HTTP `result` that are known without its body.
const HEAD_FIELDS: [&str; 4] = ["result.status", "result.url", "result.headers", "result.next_link"];
const DEFAULT_CONCURRENCY: usize = 8;
/// The limit that applies when `concurrency` is 0.
const UNLIMITED_CONCURRENCY: usize = 256;
/// HTTP requests a second to one host.
const DEFAULT_HTTP_RATE: f64 = 10.0;

/// A job's probe, and the limits on the load that it puts on one host.
pub struct Probing<'a> {
    pub probe: &'a Probe,
    /// Where the probe's relative paths start. `None` stands for the job's own `probe_dir`.
    pub(super) dir: Option<&'a Arc<Path>>,
    pub(super) concurrency: Option<usize>,
    pub(super) rate: Option<f64>,
    pub(super) purpose: Purpose,
}

/// Tells whether a condition reads more of a result than an HTTP answer's status and headers.
pub(super) fn reads_body(condition: &Expr) -> bool {
    let is_in_head = |path: &str| HEAD_FIELDS.iter().any(|field| path.starts_with(field));
    condition.paths().any(|path| path.starts_with("result") && !is_in_head(path))
}

impl Probing<'_> {
    pub(super) fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        errors.within("probe", |errors| self.probe.check(variables, errors));

        let is_valid_rate = self.rate.is_none_or(|rate| rate == 0.0 || (1e-4..=1e6).contains(&rate));
        errors.add_if(!is_valid_rate, "rate", "`rate` is requests a second, or 0 for no limit");
    }

    /// Returns the context in which the probe reads.
    pub fn read_context(&self, context: &Context) -> ReadContext {
        context.read_context(self.dir.unwrap_or(&context.probe_dir))
    }

    /// Returns how many requests may go to one host at once.
    pub fn concurrency(&self) -> usize {
        match self.concurrency {
            None => DEFAULT_CONCURRENCY,
            Some(0) => UNLIMITED_CONCURRENCY,
            Some(limit) => limit,
        }
    }

    /// Returns the time between two requests to one host. Probes other than HTTP are paced only if `rate` is set.
    pub fn gap(&self, is_http: bool) -> Duration {
        let default_rate = if is_http { DEFAULT_HTTP_RATE } else { 0.0 };
        let rate = self.rate.unwrap_or(default_rate);
        // A rate of 0 means no limit. Its reciprocal is infinite, which is no valid duration.
        Duration::try_from_secs_f64(1.0 / rate).unwrap_or(Duration::ZERO)
    }
}

/// A subject that needs a probe.
#[derive(Clone)]
pub struct Target {
    pub subject: String,
    /// What to remember about the subject. `None` keeps what is remembered already.
    pub memory: Option<Memory>,
    /// The index among the job's URL presets of the one that matches the target's URL.
    pub preset: Option<u16>,
    /// Whether one more pass would be neither recorded nor sent, so that its evidence need not be put into words.
    pub passes_quietly: bool,
    /// The source's row. It is undefined for a job without a source.
    pub(super) row: Value,
    /// The item's `id`, `url` and `title`, whether they came from columns or from the job's `fields`.
    fields: Value,
}

impl Target {
    pub(super) fn of(subject: String, item: &Item<'_>) -> Result<Target, String> {
        static COLUMNS: LazyLock<Columns> = LazyLock::new(|| Record::columns(FIELD_NAMES));

        // The item's own id comes first, because the subject may have been shortened or redacted.
        let id = item.text("id")?.unwrap_or_else(|| subject.clone());
        let url = item.url()?;
        let title = item.remark("title");
        let fields = Record::row(&COLUMNS, vec![id.into(), url.into(), title.into()]);
        Ok(Target { subject, memory: None, preset: None, passes_quietly: false, row: item.row.clone(), fields })
    }

    /// Returns the one target of a job that has no source.
    pub(super) fn whole_job(context: &Context) -> Target {
        Target {
            subject: context.job.to_string(),
            memory: None,
            preset: None,
            passes_quietly: false,
            row: Value::UNDEFINED,
            fields: Value::UNDEFINED,
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<Value> {
        column(&self.fields, name).filter(|value| !value.is_none())
    }

    /// Returns the variables for the probe's templates.
    pub(super) fn scope(&self, context: &Context) -> Scope {
        // The fields are added to a row that lacks such columns, so that `item.id` works wherever the id came from.
        let mut item = self.row.clone();
        for name in FIELD_NAMES {
            if let Some(value) = self.field(name) {
                item = with_field(item, name, value, &mut None);
            }
        }
        context.scope.with("item", item).with("fields", self.fields.clone())
    }

    /// Returns the variables for the conditions on the probe's result.
    pub(super) fn scope_with_result(&self, probed: &ProbeResult, context: &Context) -> Scope {
        self.scope(context).with("result", probed.result.clone())
    }

    /// Returns the request for this target, or the finding that says why there can be none.
    pub fn request(&self, probing: &Probing<'_>, context: &Context) -> Result<Request, Box<Finding>> {
        let read_context = ReadContext { scope: self.scope(context), ..probing.read_context(context) };
        let url = self.field("url");
        let request = probing.probe.request(&read_context, url.as_ref().and_then(Value::as_str));
        let request = request.map(|request| request.with_purpose(probing.purpose));
        request.map_err(|cause| Box::new(bad_item(&self.subject, &cause.to_string(), context)))
    }

    /// Returns the finding for a target whose probe was still running when the job timed out.
    pub fn cut_short(&self, context: &Context) -> Finding {
        let subject = &self.subject;
        let summary = say!(
            context.language,
            "{subject} had not answered when the job's `timeout` ran out",
            "{subject} 在任务的 `timeout` 用尽时仍未响应"
        );
        Finding::new(subject, Verdict::Unknown, "unreachable", summary)
    }

    /// Returns the finding for a target whose probe had not started when the job timed out.
    pub fn not_reached(&self, context: &Context) -> Finding {
        let subject = &self.subject;
        let summary = say!(
            context.language,
            "{subject} was not reached within the job's `timeout`, and goes first next time",
            "{subject} 在任务的 `timeout` 内未轮到检查，下次将优先检查",
        );
        Finding::new(subject, Verdict::Unknown, Finding::NOT_REACHED, summary)
    }
}
