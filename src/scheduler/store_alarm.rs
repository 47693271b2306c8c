//! Raises the alerts about the store: that it was restored from a backup, and that it cannot be used. The second is
//! the one alert that cannot go through the outbox.

use std::{collections::HashMap, fs, os::unix::fs::symlink, path::PathBuf, sync::Arc};

use chrono::TimeDelta;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::{
    config::{Config, Role},
    engine::{Engine, alert_of},
    incidents::{Evidence, Notice},
    model::{Alert, Details, Event, Finding, Time, Verdict, say, setting::Secret},
    outbox::backoff,
    sinks::{Message, SendError, Setback},
    store::{
        WriteFailure,
        state_dir::{self, beside},
    },
    time::{self},
};

const SUBJECT: &str = "store";
/// A backup may lock the store for a few seconds, and nobody is woken for that.
const ALARM_AFTER: TimeDelta = TimeDelta::seconds(30);
/// A store that is gone does not come back by waiting, unless someone is just moving it away and back.
const ALARM_AFTER_LOSS: TimeDelta = TimeDelta::seconds(5);

pub struct StoreAlarm {
    open: Option<OpenAlarm>,
    /// The latest send to each sink. The next waits for it, so that the alarm's end cannot overtake its opening.
    last_sends: HashMap<String, Sending>,
    has_looked_for_restore: bool,
    /// The generated tokens, by the names of their files, in case those are removed with the store.
    tokens: HashMap<&'static str, Secret>,
}

/// A message about the store, on its way to one sink.
struct Sending {
    task: JoinHandle<()>,
    /// This is cancelled when a later message is waiting.
    superseded: CancellationToken,
}

#[derive(Clone, Copy)]
struct OpenAlarm {
    since: Time,
    last_told: Time,
}

impl OpenAlarm {
    fn new(since: Time) -> OpenAlarm {
        OpenAlarm { since, last_told: since }
    }

    /// Returns the time of opening as the incident's id, because the store cannot record that an id was given out.
    fn incident_id(self) -> i64 {
        self.since.timestamp_millis()
    }

    fn is_reminder_due(self, config: &Config, now: Time) -> bool {
        let interval = config.own_profile.policy.remind_every(config.own_profile.level);
        interval.is_some_and(|interval| now - self.last_told >= interval)
    }
}

impl StoreAlarm {
    /// Picks up the alarm that an earlier daemon left open, if there is one.
    pub fn resume(config: &Config) -> StoreAlarm {
        let mut tokens = HashMap::new();
        for name in Role::ALL.map(Role::file_name) {
            if let Ok(token) = state_dir::read_token(config.state_dir(), name) {
                tokens.insert(name, token);
            }
        }
        StoreAlarm { open: read_marker(config), last_sends: HashMap::new(), has_looked_for_restore: false, tokens }
    }

    /// Opens, repeats or ends the alarm, as the store's state requires. Returns the cause while the alarm is open,
    /// and from the first moment of a loss.
    pub fn check(&mut self, engine: &Arc<Engine>) -> Option<String> {
        let config = engine.config();
        let now = time::now();
        if !self.has_looked_for_restore && engine.store.restored_at().is_some() {
            tokio::spawn(announce_restore(engine.clone()));
        }
        self.has_looked_for_restore = true;

        let Some(mut failure) = engine.store.failure() else {
            if let Some(alarm) = self.open.take() {
                let _ = fs::remove_file(marker_path(&config));
                self.send(engine, &config, alarm, Event::Resolved, recovery_evidence(&config), now);
            }
            return None;
        };

        let loss = engine.store.loss();
        if let Some(loss) = &loss {
            failure.cause = loss.describe(config.settings.language);
            if loss.rescued_to.is_some() {
                self.put_back_tokens(&config);
            }
        }
        // The marker is written again and again, because it may be removed with the store's folder.
        if let Some(alarm) = self.open {
            write_marker(&config, alarm);
        }

        let event = match self.open {
            None if loss.is_some() && now - failure.since < ALARM_AFTER_LOSS => return Some(failure.cause),
            None if loss.is_none() && now - failure.since < ALARM_AFTER => return None,
            None => Event::Opened,
            Some(alarm) if alarm.is_reminder_due(&config, now) => Event::Reminder,
            Some(_) => return Some(failure.cause),
        };
        let alarm = self.open.unwrap_or_else(|| OpenAlarm::new(now));
        write_marker(&config, alarm);
        self.send(engine, &config, alarm, event, failure_evidence(&failure, &engine.node, &config), now);
        self.open = Some(OpenAlarm { last_told: now, ..alarm });
        Some(failure.cause)
    }

    /// Writes the token files that are missing. With new tokens, the next start would refuse every reporter.
    fn put_back_tokens(&self, config: &Config) {
        for (name, token) in &self.tokens {
            // The next check tries again.
            let _ = state_dir::put_back_token(config.state_dir(), name, token);
        }
    }

    /// Starts sending an alert to each sink that it is routed to.
    fn send(
        &mut self,
        engine: &Arc<Engine>,
        config: &Config,
        alarm: OpenAlarm,
        event: Event,
        evidence: Evidence,
        now: Time,
    ) {
        let verdict = evidence.verdict;
        let notice = Notice::standalone(alarm.incident_id(), event, config.own_profile.level, alarm.since, evidence);
        // The incident has no page, because the store has never heard of it.
        let alert = Alert { url: None, ..alert_of(&notice, Some(SUBJECT), &config.own_profile, config, now) };

        for sink in config.route(&config.own_profile, alert.level, Some(SUBJECT)) {
            if !sink.wants(event, verdict) {
                continue;
            }
            let previous = self.last_sends.remove(&sink.name);
            let superseded = CancellationToken::new();
            let message = Message::of(alert.clone());
            let task = tokio::spawn(deliver(engine.clone(), sink.name.clone(), message, previous, superseded.clone()));
            self.last_sends.insert(sink.name.clone(), Sending { task, superseded });
        }
    }
}

/// Tells on-call what a restored store does not know, unless that has been done. It retries until the store takes it.
async fn announce_restore(engine: Arc<Engine>) {
    for failures in 1.. {
        let Err(error) = try_to_announce_restore(&engine).await else { return };
        tracing::error!("cannot record the notice that the store was restored: {error:#}");
        tokio::time::sleep(backoff(failures, None)).await;
    }
}

async fn try_to_announce_restore(engine: &Engine) -> anyhow::Result<()> {
    let config = engine.config();
    let profile = &config.own_profile;
    // The transaction's lock keeps two instances from both finding that nobody has been told.
    let mut transaction = engine.begin(&profile.name).await;
    let Some(taken_at) = engine.store.unannounced_restore().await? else { return Ok(()) };

    let when = config.zone.show(taken_at);
    let summary = say!(
        config.settings.language,
        "the store was restored from a backup of {when}. Reports, keys and acks since then are not known, so work that was completed since then can run again",
        "存储已从 {when} 的备份恢复。此后的报告、幂等键和确认均无记录，此后已完成的工作可能被再次执行"
    );
    let finding = Finding::new(SUBJECT, Verdict::Unknown, "store_restored", summary)
        .with_details(Details::new().with_time("backup_taken_at", taken_at));
    transaction.apply(profile, 0, |job_state, context| Some(job_state.mention(Event::Opened, &finding, context)));
    transaction.write.restore_announced();
    transaction.commit(profile, None).await
}

fn failure_evidence(failure: &WriteFailure, node: &str, config: &Config) -> Evidence {
    let when = config.zone.show(failure.since);
    let cause = &failure.cause;
    let summary = say!(
        config.settings.language,
        "{node} cannot write to the store since {when}, so its audits and alerts have stopped: {cause}",
        "{node} 自 {when} 起无法写入存储，其巡检和告警均已停止：{cause}",
        translate = [cause]
    );
    Evidence { verdict: Verdict::Fail, reason: "store_unwritable".into(), summary, details: Details::new() }
}

fn recovery_evidence(config: &Config) -> Evidence {
    let summary = say!(config.settings.language, "the store can be written again", "存储已恢复写入");
    Evidence { verdict: Verdict::Pass, reason: "writable".into(), summary, details: Details::new() }
}

/// Returns the path of the marker, which lets the next start send the end of an alarm that outlived its daemon.
fn marker_path(config: &Config) -> PathBuf {
    beside(&config.store, ".alarm")
}

/// Writes the marker as a symbolic link whose target is the incident's id. A link needs no block, so it can be made
/// on a full disk.
fn write_marker(config: &Config, alarm: OpenAlarm) {
    let _ = symlink(alarm.incident_id().to_string(), marker_path(config));
}

fn read_marker(config: &Config) -> Option<OpenAlarm> {
    let target = fs::read_link(marker_path(config)).ok()?;
    let since_millis = target.to_str()?.parse().ok()?;
    Some(OpenAlarm::new(time::from_millis(since_millis)))
}

/// Sends a message after the `previous` one. It retries until the sink takes the message, refuses it, or is removed.
/// A recipient who puts a mail off holds up nobody else, and gets the later message in its place.
async fn deliver(
    engine: Arc<Engine>,
    name: String,
    mut message: Message,
    previous: Option<Sending>,
    superseded: CancellationToken,
) {
    if let Some(previous) = previous {
        previous.superseded.cancel();
        let _ = previous.task.await;
    }

    for failures in 1.. {
        let Some(sink) = engine.config().sinks.get(&name).cloned() else { return };
        match sink.send_from(&engine.node, &message).await {
            Ok(_) => return,
            Err(SendError::Permanent(cause) | SendError::Partial(cause)) => {
                tracing::error!("sink {name}: refused the alert about the store: {cause}");
                return;
            }
            Err(SendError::Transient { retry_after, setback, .. }) => {
                if let Setback::Deferred { owed, .. } = setback {
                    message.owed = Some(owed);
                }
                tokio::select! {
                    () = tokio::time::sleep(backoff(failures, retry_after)) => {}
                    () = superseded.cancelled(), if message.owed.is_some() => return,
                }
            }
        }
    }
}
