//! A turn that did not hold up or could not be checked, as it is stored, and the finding about it.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};

use super::{false_claim::FalseClaim, settings::Basis};
use crate::{
    audits::Context,
    model::{Details, Finding, Time, Verdict, say},
};

/// The reason of a finding about a turn that could not be checked.
pub(super) const UNREADABLE_TURN: &str = "unreadable_turn";
/// Such a turn never becomes readable, so it keeps its job blind only for long enough to be noticed.
const REPORT_UNREADABLE_FOR: TimeDelta = TimeDelta::hours(12);
const MAX_CLAIMS: usize = 10;

/// The subject of a `claims` job. It is stored, so variants and fields are only ever added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FlaggedTurn {
    pub(super) owner: String,
    pub(super) conversation: String,
    pub(super) ended_at: Time,
    pub(super) flag: Flag,
    /// The ids of later turns with the same trouble. They are counted here, and raise no alert of their own.
    pub(super) repeats: Vec<String>,
    /// When the last of those turns ended, or else this one.
    pub(super) last_ended_at: Time,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Flag {
    FalseClaims(Vec<FalseClaim>),
    Unreadable { gap: Gap, noticed_at: Time },
}

/// What is missing from a turn that could not be checked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Gap {
    DamagedLine,
    /// The transcript starts in the middle of the turn, or the turn is too long to keep.
    Beginning,
    /// The agent's folder could not be read, for this cause.
    Folder(String),
}

impl FlaggedTurn {
    pub(super) fn claims(&self) -> &[FalseClaim] {
        match &self.flag {
            Flag::FalseClaims(claims) => claims,
            Flag::Unreadable { .. } => &[],
        }
    }

    pub(super) fn claims_mut(&mut self) -> &mut [FalseClaim] {
        match &mut self.flag {
            Flag::FalseClaims(claims) => claims,
            Flag::Unreadable { .. } => &mut [],
        }
    }

    pub(super) fn has_open_claims(&self) -> bool {
        self.claims().iter().any(FalseClaim::is_open)
    }

    /// Returns the time of the last turn that bore on this one.
    pub(super) fn changed_at(&self) -> Time {
        self.claims().iter().filter_map(|claim| claim.made_good_at).fold(self.last_ended_at, Time::max)
    }

    /// Tells whether another turn's trouble is all here already, and has not been made good.
    pub(super) fn has_trouble_of(&self, other: &FlaggedTurn) -> bool {
        let is_open_here = |new: &FalseClaim| self.claims().iter().any(|old| old.is_open() && old.is_same_as(new));
        match &other.flag {
            Flag::FalseClaims(claims) => claims.iter().all(is_open_here),
            Flag::Unreadable { .. } => matches!(self.flag, Flag::Unreadable { .. }),
        }
    }

    /// Adds what was found in a repeat of this turn, or at another reading of it. Adding it twice changes nothing.
    pub(super) fn absorb(&mut self, other: FlaggedTurn) {
        let is_later = other.ended_at > self.last_ended_at;
        self.last_ended_at = self.last_ended_at.max(other.ended_at);
        match (&mut self.flag, other.flag) {
            (Flag::FalseClaims(claims), Flag::FalseClaims(new_claims)) => {
                for new in new_claims {
                    add_claim(claims, new);
                }
            }
            (Flag::Unreadable { .. }, new @ Flag::Unreadable { .. }) if is_later => self.flag = new,
            (Flag::FalseClaims(_) | Flag::Unreadable { .. }, _) => {}
        }
    }

    /// Judges the turn at the context's time. Returns `None` once there is nothing more to say about it.
    pub(super) fn finding(&self, id: &str, context: &Context) -> Option<Finding> {
        match &self.flag {
            Flag::FalseClaims(claims) => {
                // The alert is about the best-founded claim that is still false.
                let leading = claims.iter().min_by_key(|claim| (!claim.is_open(), Basis::of(claim.rule)))?;
                Some(self.claim_finding(id, leading, context))
            }
            Flag::Unreadable { gap, noticed_at } => {
                (context.now - *noticed_at < REPORT_UNREADABLE_FOR).then(|| self.unreadable_finding(id, gap, context))
            }
        }
    }

    fn details(&self) -> Details {
        Details::new()
            .with("owner", &self.owner)
            .with("conversation", &self.conversation)
            .with_time("said_at", self.ended_at)
            .with("turns", 1 + self.repeats.len())
    }

    fn claim_finding(&self, id: &str, claim: &FalseClaim, context: &Context) -> Finding {
        let language = context.language;
        let said = claim.quotation(&self.owner, language);
        let details = self.details().with("claim", &claim.words).with("tool", &claim.tool).with("error", &claim.error);

        let Some(made_good_at) = claim.made_good_at else {
            let fact = claim.contradiction(language);
            let summary = say!(language, "{said}, but {fact}", "{said}，但{fact}");
            return Finding::new(id, Verdict::Fail, claim.rule.into(), summary).with_details(details);
        };
        let at = context.show_time(made_good_at);
        let summary = say!(language, "{said}, and a later turn did it, at {at}", "{said}，此后已于 {at} 实际完成");
        Finding::new(id, Verdict::Pass, "made_good", summary).with_details(details)
    }

    fn unreadable_finding(&self, id: &str, gap: &Gap, context: &Context) -> Finding {
        let FlaggedTurn { owner, conversation, .. } = self;
        let language = context.language;
        let at = context.show_time(self.last_ended_at);
        let cause = match gap {
            Gap::DamagedLine => {
                language.pick("a line of it is damaged or in an unknown format", "其中有一行已损坏或格式未知").into()
            }
            Gap::Beginning => {
                language.pick("its beginning is missing, or it is too long", "缺少开头，或这一轮过长").into()
            }
            Gap::Folder(cause) => {
                say!(language, "its folder cannot be read: {cause}", "无法读取其工作目录：{cause}", translate = [cause])
            }
        };
        let summary = say!(
            language,
            "{owner}'s turn at {at} in {conversation} cannot be checked: {cause}",
            "{owner} 于 {at} 在 {conversation} 中的一轮对话无法核实：{cause}"
        );
        Finding::new(id, Verdict::Unknown, UNREADABLE_TURN, summary).with_details(self.details())
    }
}

fn add_claim(claims: &mut Vec<FalseClaim>, new: FalseClaim) {
    if let Some(known) = claims.iter_mut().find(|known| known.is_same_as(&new)) {
        known.said_at = known.said_at.max(new.said_at);
        known.made_good_at = known.made_good_at.filter(|at| *at >= new.said_at);
    } else if claims.len() < MAX_CLAIMS {
        claims.push(new);
    }
}
