//! One promise as it is stored, and the findings about it.

use serde::{Deserialize, Serialize};

use crate::{
    agents::transcripts::Topic,
    audits::Context,
    model::{Details, Finding, Time, Verdict, say, stamp},
};

/// The reason of a finding about a promise that has been followed up.
pub const FOLLOWED_UP: &str = "followed_up";

/// Something that an agent said it would do. It is stored, so fields are only ever added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Promise {
    pub text: String,
    pub action: String,
    pub owner: String,
    pub conversation: String,
    pub priority: u8,
    pub made_at: Time,
    pub due: Time,
    pub(super) topic: Topic,
    /// When and how it was followed up, or `None` while it is open.
    pub followed_up: Option<(Time, FollowUp)>,
}

/// How a promise was followed up.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FollowUp {
    /// Later tool calls were about it.
    Work,
    /// The agent scheduled it.
    Schedule,
    /// Someone marked it as done.
    Person,
    /// It is about how the agent will behave, so no work can follow it.
    Habit,
}

/// How much of the transcripts has been read.
#[derive(Clone, Copy, PartialEq)]
pub enum Progress {
    CaughtUp,
    /// The run ran out of time, so the work that follows a promise may be unread.
    Behind,
}

impl Promise {
    pub fn details(&self, id: &str) -> Details {
        Details::new()
            .with("id", id)
            .with("text", &self.text)
            .with("action", &self.action)
            .with("owner", &self.owner)
            .with("priority", self.priority)
            .with_time("due", self.due)
            .with_time("made_at", self.made_at)
            .with("conversation", &self.conversation)
            .with_some("followed_up_at", self.followed_up.map(|(at, _)| stamp(at)))
            .with_some("followed_up_by", self.followed_up.map(|(_, by)| by))
    }

    /// Judges the promise at the context's time.
    pub fn finding(&self, id: &str, progress: Progress, context: &Context) -> Finding {
        if let Some((_, by)) = self.followed_up {
            return self.followed_up_finding(id, by, context);
        }
        if context.now <= self.due {
            return self.promised_finding(id, context);
        }
        match progress {
            Progress::Behind => self.not_reached_finding(id, context),
            Progress::CaughtUp => self.overdue_finding(id, context),
        }
    }

    pub(super) fn promised_finding(&self, id: &str, context: &Context) -> Finding {
        let Promise { owner, text, .. } = self;
        let due = context.show_time(self.due);
        let summary =
            say!(context.language, "{owner} promised \"{text}\" (due {due})", "{owner} 承诺“{text}”（期限 {due}）");
        Finding::new(id, Verdict::Pass, "promised", summary).with_details(self.details(id))
    }

    fn followed_up_finding(&self, id: &str, by: FollowUp, context: &Context) -> Finding {
        let Promise { owner, text, .. } = self;
        let language = context.language;
        let how = match by {
            FollowUp::Work => language.pick("later work was about it", "此后有相关的工具操作"),
            FollowUp::Schedule => language.pick("it was scheduled", "已排入定时或后台任务"),
            FollowUp::Person => language.pick("it was marked as done", "已被手动标记为完成"),
            FollowUp::Habit => language.pick("it is a habit, which needs none", "这是长期习惯，无需跟进"),
        };
        let summary = say!(
            language,
            "{owner}'s promise \"{text}\" was followed up: {how}",
            "{owner} 的承诺“{text}”已有跟进：{how}"
        );
        Finding::new(id, Verdict::Pass, FOLLOWED_UP, summary).with_details(self.details(id))
    }

    fn not_reached_finding(&self, id: &str, context: &Context) -> Finding {
        let Promise { owner, text, .. } = self;
        let summary = say!(
            context.language,
            "{owner}'s promise \"{text}\" is due, but what followed it has not been read yet",
            "{owner} 的承诺“{text}”已到期，但后续记录尚未读完"
        );
        Finding::new(id, Verdict::Unknown, Finding::NOT_REACHED, summary).with_details(self.details(id))
    }

    fn overdue_finding(&self, id: &str, context: &Context) -> Finding {
        let Promise { owner, text, .. } = self;
        let made = context.show_time(self.made_at);
        let due = context.show_time(self.due);
        let summary = say!(
            context.language,
            "{owner} promised \"{text}\" at {made}, and has not followed it up (due {due}; to close it: roundsman promises done {id})",
            "{owner} 于 {made} 承诺“{text}”，至今没有跟进（期限 {due}；如已完成请执行 roundsman promises done {id}）"
        );
        Finding::new(id, Verdict::Fail, "overdue", summary).with_details(self.details(id))
    }
}
