//! When a job's open incidents next need attention.

use super::{IncidentContext, JobState, change::subject_of};
use crate::model::Time;

#[derive(Debug, Default)]
pub struct Outlook {
    /// When `JobState::send_due` next has something to do, unless a hold ends or a sink opens before that.
    pub next_at: Option<Time>,
    /// Whether a hold is keeping an alert back.
    pub is_withheld: bool,
    /// Whether an incident's clocks wait for a sink's `hours`.
    pub awaits_hours: bool,
}

impl JobState {
    pub fn outlook(&self, context: &IncidentContext<'_>) -> Outlook {
        let mut outlook = Outlook::default();
        for (key, state) in &self.states {
            let Some(open) = state.open() else { continue };
            let subject = subject_of(key);
            let route = (context.route)(open.level, subject);

            let next_at = if state.needs_attention(subject, context) {
                Some(context.now)
            } else {
                open.next_alert_at(context.policy, &route).filter(|&time| time > context.now)
            };
            outlook.next_at = outlook.next_at.into_iter().chain(next_at).min();
            outlook.is_withheld |= (context.is_held)(subject) && open.due(&route, context).is_some();
            outlook.awaits_hours |= open.is_unseen();
        }
        outlook
    }
}
