//! Gets one mail to its recipients, so that each of them succeeds or fails alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use lettre::Address;
use tokio::time::timeout;

use super::{
    message::Message,
    outcome::{SendError, SendResult, Setback},
    smtp::{Server, Session, SmtpError},
};

/// The sessions end a little before the sink's timeout, which would lose the record of who has the mail.
const SHARE_OF_TIMEOUT: f64 = 0.95;

/// What became of the mail for one recipient.
#[derive(Clone)]
enum Fate {
    /// It holds the server's answer.
    Accepted(String),
    /// The server would not take the mail for this recipient.
    Failed(SmtpError),
    /// The session failed before any recipient was named.
    NotLetIn(SmtpError),
    /// The recipient is owed an earlier mail.
    Lagging,
}

type Fates<'a> = BTreeMap<&'a Address, Fate>;

/// One attempt at one mail.
pub struct Mailing<'a> {
    pub server: Server<'a>,
    pub from: &'a Address,
    pub mail: &'a [u8],
    pub timeout: Duration,
}

impl<'a> Mailing<'a> {
    /// Sends the mail to those of `to` who are owed it, and who are not owed an earlier one.
    pub async fn send(&self, mut to: Vec<&'a Address>, message: &Message) -> SendResult {
        let mut listed = BTreeSet::new();
        to.retain(|address| listed.insert(*address));
        to.retain(|address| message.owed.as_ref().is_none_or(|owed| owed.contains(&address.to_string())));

        let lagging = to.extract_if(.., |address| message.lagging.contains(&address.to_string()));
        let mut fates: Fates<'a> = lagging.map(|address| (address, Fate::Lagging)).collect();
        let _ = timeout(self.timeout.mul_f64(SHARE_OF_TIMEOUT), self.send_to_all(&to, &mut fates)).await;
        for recipient in to {
            fates.entry(recipient).or_insert_with(|| Fate::Failed(no_answer()));
        }
        summarize(&fates, message.owed.is_some())
    }

    /// Tries the recipients together. If that does not tell whom the server objects to, each is tried alone.
    async fn send_to_all(&self, recipients: &[&'a Address], fates: &mut Fates<'a>) {
        if recipients.len() > 1 {
            self.send_in_one_session(recipients, fates).await;
        }
        for recipient in recipients {
            if !fates.contains_key(recipient) {
                self.send_in_one_session(&[recipient], fates).await;
            }
        }
    }

    /// Records each fate as soon as it is known. Of several recipients, some may be left without one.
    async fn send_in_one_session(&self, recipients: &[&'a Address], fates: &mut Fates<'a>) {
        let mut session = match self.begin().await {
            Ok(session) => session,
            Err(error) => return record(fates, recipients, &Fate::NotLetIn(error)),
        };

        let is_alone = recipients.len() == 1;
        // A server that is silent about one recipient must leave time for the others.
        let patience = if is_alone { self.timeout } else { self.timeout / 2 };
        let mut accepted = Vec::new();
        let mut has_rejected_any = false;
        for &recipient in recipients {
            match timeout(patience, session.add_recipient(recipient)).await {
                Ok(Ok(())) => accepted.push(recipient),
                Err(_) => return record(fates, &[recipient], &Fate::Failed(no_answer())),
                // The server may be hanging up over an earlier recipient, so this one is not to blame.
                Ok(Err(error)) if !is_alone && ends_session(&error) => return,
                Ok(Err(error)) => {
                    has_rejected_any = true;
                    fates.insert(recipient, Fate::Failed(error));
                }
            }
        }

        if !accepted.is_empty() {
            match session.send_data(self.mail).await {
                Ok(answer) => record(fates, &accepted, &Fate::Accepted(answer)),
                // The mail may have arrived, so it is not sent again at once.
                Err(error @ SmtpError::Connection(_)) if !has_rejected_any => {
                    record(fates, &accepted, &Fate::Failed(error))
                }
                Err(error) if is_alone => record(fates, &accepted, &Fate::Failed(error)),
                Err(_) => {}
            }
        }
        session.quit().await;
    }

    async fn begin(&self) -> Result<Session, SmtpError> {
        let mut session = Session::open(&self.server).await?;
        session.begin_mail(self.from, self.mail).await?;
        Ok(session)
    }
}

fn record<'a>(fates: &mut Fates<'a>, recipients: &[&'a Address], fate: &Fate) {
    fates.extend(recipients.iter().map(|&recipient| (recipient, fate.clone())));
}

fn no_answer() -> SmtpError {
    SmtpError::Connection("no answer within the sink's `timeout`".into())
}

fn ends_session(error: &SmtpError) -> bool {
    matches!(error, SmtpError::Connection(_) | SmtpError::Rejected { code: 421 | 521, .. })
}

/// Makes one result of the recipients' fates. `was_delivered` says that others have the mail from an earlier attempt.
fn summarize(fates: &Fates<'_>, was_delivered: bool) -> SendResult {
    let mut answer = None;
    let mut owed = BTreeSet::new();
    let mut has_refusal = false;
    let mut answered = false;
    let mut refused_entry = None;
    let mut recipients_by_cause: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (recipient, fate) in fates {
        let cause = match fate {
            Fate::Accepted(text) => {
                answer = Some(text.clone());
                continue;
            }
            Fate::Failed(error) if error.is_permanent() => {
                has_refusal = true;
                error.to_string()
            }
            Fate::Failed(error) | Fate::NotLetIn(error) => {
                refused_entry = refused_entry.or(Some(error).filter(|error| error.is_permanent()));
                answered |= matches!(error, SmtpError::Rejected { .. });
                owed.insert(recipient.to_string());
                error.to_string()
            }
            Fate::Lagging => {
                owed.insert(recipient.to_string());
                "waits for an earlier mail".to_owned()
            }
        };
        recipients_by_cause.entry(cause).or_default().push(recipient.to_string());
    }

    // Each cause comes before its recipients, because the text may be cut short.
    let describe = |(cause, recipients): (&String, &Vec<String>)| format!("{cause} (for {})", recipients.join(", "));
    let cause = recipients_by_cause.iter().map(describe).collect::<Vec<_>>().join("; ");
    if let (Some(error), None) = (refused_entry, &answer) {
        return Err(SendError::permanent(error));
    }

    let someone_has_it = was_delivered || answer.is_some();
    match (someone_has_it, owed.is_empty()) {
        (true, true) if has_refusal => Err(SendError::Partial(cause)),
        (true, true) => Ok(answer.unwrap_or_else(|| "nobody in `to` is owed the mail".into())),
        (true, false) => Err(Setback::Deferred { owed, has_refusal }.because(cause)),
        (false, true) => Err(SendError::Permanent(cause)),
        (false, false) if answered => Err(SendError::not_now(cause)),
        (false, false) => Err(SendError::unanswered(cause)),
    }
}
