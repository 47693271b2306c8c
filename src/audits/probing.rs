//! What the kinds that probe each item have in common.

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
    expr::{Columns, Record, Scope, Value, column, with_field},
    model::{Finding, Verdict, say, setting::ValidationErrors},
    sources::{Probe, ReadContext, Request},
};

/// The variables of a probe's templates, and those of the conditions on its answer.
pub const ASKING: &[&str] = &["item", "fields"];
pub const JUDGING: &[&str] = &["result", "item", "fields"];

const FIELD_NAMES: [&str; 3] = ["id", "url", "title"];
const DEFAULT_CONCURRENCY: usize = 8;
const DEFAULT_RATE: f64 = 10.0;

/// A job's probe, and how hard it may press one host.
pub struct Probing<'a> {
    pub probe: &'a Probe,
    /// Where the probe's relative paths start, if not where the job's own probe's do.
    pub(super) dir: Option<&'a Arc<Path>>,
    pub(super) concurrency: Option<usize>,
    pub(super) rate: Option<f64>,
}

impl Probing<'_> {
    pub(super) fn check(&self, variables: &[&str], conflicts: &mut ValidationErrors) {
        conflicts.within("probe", |conflicts| self.probe.check(variables, conflicts));
        let sane = |rate: f64| rate == 0.0 || (1e-4..=1e6).contains(&rate);
        conflicts.add_if(!self.rate.is_none_or(sane), "rate", "`rate` is requests a second, or 0 for no limit");
    }

    pub fn setting(&self, context: &Context) -> ReadContext {
        context.setting(self.dir.unwrap_or(&context.probe_dir))
    }

    /// Requests at once to one host.
    pub fn concurrency(&self) -> usize {
        match self.concurrency.unwrap_or(DEFAULT_CONCURRENCY) {
            0 => 256,
            most => most,
        }
    }

    /// The time between two requests to one host. Other probes are paced only if `rate` is set.
    pub fn gap(&self, is_http: bool) -> Duration {
        let rate = self.rate.unwrap_or(if is_http { DEFAULT_RATE } else { 0.0 });
        Duration::try_from_secs_f64(1.0 / rate).unwrap_or_default()
    }
}

/// A subject that needs a probe.
#[derive(Clone)]
pub struct Target {
    pub subject: String,
    /// `None` keeps what is remembered.
    pub memory: Option<Memory>,
    /// Which of the job's presets its URL has chosen, if any.
    pub preset: Option<u16>,
    /// The source's row; undefined for a job without a source.
    pub(super) row: Value,
    /// `id`, `url` and `title`, wherever they came from.
    fields: Value,
}

impl Target {
    pub(super) fn of(subject: String, item: &Item<'_>) -> Result<Target, String> {
        static COLUMNS: LazyLock<Columns> = LazyLock::new(|| Record::columns(FIELD_NAMES));
        // Not the subject, which may have been shortened or have a secret hidden in it.
        let id = item.text("id")?.unwrap_or_else(|| subject.clone());
        let fields = Record::row(&COLUMNS, vec![id.into(), item.url()?.into(), item.remark("title").into()]);
        Ok(Target { subject, memory: None, preset: None, row: item.row.clone(), fields })
    }

    pub(super) fn whole_job(context: &Context) -> Target {
        Target {
            subject: context.job.to_string(),
            memory: None,
            preset: None,
            row: Value::UNDEFINED,
            fields: Value::UNDEFINED,
        }
    }

    pub(super) fn field(&self, name: &str) -> Option<Value> {
        column(&self.fields, name).filter(|value| !value.is_none())
    }

    pub(super) fn scope(&self, context: &Context) -> Scope {
        // `item.id` works too when the id came from elsewhere, unless the row has its own.
        let add = |row, name| match self.field(name) {
            Some(value) => with_field(row, name, value, &mut None),
            None => row,
        };
        let item = FIELD_NAMES.into_iter().fold(self.row.clone(), add);
        context.scope.with("item", item).with("fields", self.fields.clone())
    }

    /// The request for this target, or the finding that says why there can be none.
    pub fn request(&self, probing: &Probing<'_>, context: &Context) -> Result<Request, Box<Finding>> {
        let setting = ReadContext { scope: self.scope(context), ..probing.setting(context) };
        let url = self.field("url");
        probing
            .probe
            .request(&setting, url.as_ref().and_then(Value::as_str))
            .map_err(|cause| bad_item(&self.subject, &cause, context).into())
    }

    pub fn cut_short(&self, context: &Context) -> Finding {
        let subject = &self.subject;
        let summary = say!(
            context.language,
            "{subject} had not answered when the job's `timeout` ran out",
            "{subject} 在任务的 `timeout` 用尽时仍未响应"
        );
        Finding::new(subject, Verdict::Unknown, "unreachable", summary)
    }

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
