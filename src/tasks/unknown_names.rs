//! Work that reports under a name that the configuration lacks. Nothing audits it, so on-call is told once.

use super::service::Tasks;
use crate::{
    config::Profile,
    engine::ActionError,
    model::{Details, Event, Finding, JobId, Level, OWN_JOB, Verdict, say, text::excerpt},
};

const REASON: &str = "unknown_task";
/// How many names are announced within `retention`. A script that makes names up must not flood on-call.
const MAX_NAMES: usize = 20;

impl Tasks {
    /// Tells on-call that a client with a valid token was refused. `named` is a task, or `task/instance`.
    pub(super) async fn announce_unknown_name(&self, named: &str, problem: &ActionError) {
        // A task that cannot be stored just now is not unknown.
        if matches!(problem, ActionError::Store(_)) {
            return;
        }
        let config = self.engine.config();
        // A disabled task was switched off on purpose.
        if config.disabled.contains_key(&*JobId::Task(named).to_string()) {
            return;
        }

        let named = excerpt(&config.secrets.redact(named), 120);
        let summary = say!(
            config.settings.language,
            "work reports as {named}, and nothing audits it: {problem}",
            "有任务以 {named} 的名义报告，但它未被巡检：{problem}",
            translate = [problem]
        );
        let mut finding = Finding::new(&format!("task/{named}"), Verdict::Unknown, REASON, summary)
            .with_details(Details::new().with("problem", problem.to_string()));
        finding.sanitize(&config.secrets);

        if let Err(error) = self.announce_once(finding).await {
            tracing::error!("cannot record that `{named}` is unknown: {error:#}");
        }
    }

    async fn announce_once(&self, finding: Finding) -> anyhow::Result<()> {
        let own = self.engine.config().own_profile.clone();
        // The transaction's lock keeps two requests from both finding that nobody has been told.
        let mut transaction = self.engine.begin(&own.name).await;
        let announced = self.engine.store.subjects_with_reason(OWN_JOB, REASON).await?;
        let is_announced = announced.iter().any(|subject| Some(subject) == finding.subject.as_ref());
        if is_announced || announced.len() >= MAX_NAMES {
            return Ok(());
        }

        // The work itself goes on, so this is less urgent than roundsman's other troubles.
        let profile = Profile { level: Level::P3, ..Profile::plain(OWN_JOB, &own.kind, own.zone) };
        transaction.apply(&profile, 0, |job_state, incident_context| {
            Some(job_state.mention(Event::Opened, &finding, incident_context))
        });
        transaction.commit(&profile, None).await
    }
}
