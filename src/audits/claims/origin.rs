//! What started a turn, and what identifies it.

use crate::{agents::transcripts::Turn, audits::stream::short_id};

/// The name under which the `openclaw` sink starts turns.
const OWN_NAME: &str = "roundsman";

/// OpenClaw gives each run of a cron job or a hook a session of its own. Only the request shows which belong together.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Origin<'a> {
    Chat,
    /// A run of the cron job with this id.
    Cron(&'a str),
    /// One of our own alerts was handed to the agent.
    Alert,
}

impl<'a> Origin<'a> {
    pub fn of(request: &'a str) -> Origin<'a> {
        // A cron job's request begins with `[cron:ID NAME]`.
        let label = request.trim_start().strip_prefix("[cron:").and_then(|rest| rest.split_once(']'));
        if let Some((label, _)) = label {
            let (id, name) = label.split_once(' ').unwrap_or((label, ""));
            return if name == OWN_NAME { Origin::Alert } else { Origin::Cron(id) };
        }
        // A hook's request names its sender in a line `Task: NAME`, on which some releases add more after a bar.
        let mut senders = request.lines().filter_map(|line| line.strip_prefix("Task: ")?.split(" | ").next());
        if senders.any(|sender| sender == OWN_NAME) { Origin::Alert } else { Origin::Chat }
    }

    /// Returns the conversation in which a later turn can make good this turn's claims.
    pub fn conversation(self, turn: &Turn) -> String {
        let owner = turn.conversation.owner.as_deref().unwrap_or_default();
        match self {
            Origin::Chat => turn.conversation.id.clone(),
            Origin::Cron(id) => format!("{owner}/cron:{id}"),
            Origin::Alert => format!("{owner}/{OWN_NAME}"),
        }
    }
}

/// Returns an id that is the same in every copy of a transcript: rotated, archived, forked or moved into a database.
/// A copy may have another conversation's id, so that is used only for a turn that has no time.
pub(super) fn turn_id(turn: &Turn) -> String {
    let owner = turn.conversation.owner.as_deref().unwrap_or_default();
    match (turn.requested_at, turn.answered_at) {
        (Some(at), _) => short_id(&format!("{}\n{owner}\n{}", at.timestamp_millis(), turn.request)),
        (None, Some(at)) => short_id(&format!("{}\n{owner}\n{}", at.timestamp_millis(), turn.answer)),
        (None, None) => short_id(&format!("{}\n{}", turn.key(), turn.answer)),
    }
}
