//! The one alert that cannot go through the outbox: that the store cannot be written.

use std::{fs, os::unix::fs::symlink, path::PathBuf, sync::Arc};

use chrono::TimeDelta;
use tokio::task::JoinHandle;

use crate::{
    config::Config,
    engine::{Engine, alert_of},
    incidents::{Evidence, Notice},
    model::{Alert, Details, Event, Time, Verdict, say},
    outbox::backoff,
    sinks::{Message, SendError},
    store::state_dir::beside,
    time::{self, show_time},
};

const SUBJECT: &str = "store";
/// A backup may lock the store for a few seconds, and nobody is woken for that.
const PATIENCE: TimeDelta = TimeDelta::seconds(30);

pub struct StoreAlarm {
    open: Option<Open>,
    /// The latest send to each sink, which the next waits for.
    sending: Vec<(String, JoinHandle<()>)>,
}

struct Open {
    incident: i64,
    since: Time,
    last_told: Time,
}

/// Lets the next start send the end of an alarm that outlived its daemon, if it could be written.
fn marker(config: &Config) -> PathBuf {
    beside(&config.store, ".alarm")
}

impl Open {
    /// Its time is its number, since the store cannot record that one was given out.
    fn since(since: Time) -> Open {
        Open { incident: since.timestamp_millis(), since, last_told: since }
    }
}

impl StoreAlarm {
    pub fn resume(config: &Config) -> StoreAlarm {
        let since = fs::read_link(marker(config)).ok().and_then(|target| target.to_str()?.parse().ok());
        StoreAlarm { open: since.map(time::from_millis).map(Open::since), sending: Vec::new() }
    }

    /// Returns the failure while it has lasted long enough to count.
    pub fn check(&mut self, engine: &Arc<Engine>) -> Option<String> {
        let (config, now) = (engine.config(), time::now());
        let language = config.settings.language;
        let failure = engine.store.failure().filter(|failure| now - failure.since >= PATIENCE || self.open.is_some());
        let reminder_due = |open: &Open| {
            config.own.policy.remind_every(config.own.level).is_some_and(|every| now - open.last_told >= every)
        };
        let (event, verdict, reason, summary) = match (&failure, &self.open) {
            (Some(failure), open) if open.as_ref().is_none_or(reminder_due) => {
                let (when, cause) = (show_time(failure.since, config.zone), &failure.cause);
                let node = &engine.node;
                let summary = say!(
                    language,
                    "{node} cannot write to the store since {when}, so its audits and alerts have stopped: {cause}",
                    "{node} 自 {when} 起无法写入存储，其巡检和告警均已停止：{cause}"
                );
                (
                    if open.is_none() { Event::Opened } else { Event::Reminder },
                    Verdict::Fail,
                    "store_unwritable",
                    summary,
                )
            }
            (None, Some(_)) => (
                Event::Resolved,
                Verdict::Pass,
                "writable",
                say!(language, "the store can be written again", "存储已恢复写入"),
            ),
            _ => return failure.map(|failure| failure.cause),
        };
        let open = self.open.take().unwrap_or_else(|| Open::since(now));
        // A link needs no block, so it can be made on a full disk.
        let _ = if failure.is_some() {
            symlink(open.incident.to_string(), marker(&config))
        } else {
            fs::remove_file(marker(&config))
        };
        let evidence = Evidence { verdict, reason: reason.into(), summary, details: Details::new() };
        let notice = Notice {
            incident: open.incident,
            event,
            level: config.own.level,
            since: open.since,
            evidence,
            sinks: Vec::new(),
        };
        // It has no page: the store has never heard of it.
        let alert = Alert { url: None, ..alert_of(&notice, Some(SUBJECT), &config.own, &config, now) };
        for sink in
            config.route(&config.own, alert.level, Some(SUBJECT)).into_iter().filter(|sink| sink.wants(event, verdict))
        {
            let earlier = self.sending.extract_if(.., |(name, _)| *name == sink.name).next().map(|(_, task)| task);
            self.sending.push((
                sink.name.clone(),
                tokio::spawn(deliver(engine.clone(), sink.name.clone(), Message::of(alert.clone()), earlier)),
            ));
        }
        self.open = failure.is_some().then_some(Open { last_told: now, ..open });
        failure.map(|failure| failure.cause)
    }
}

async fn deliver(engine: Arc<Engine>, name: String, message: Message, earlier: Option<JoinHandle<()>>) {
    if let Some(earlier) = earlier {
        let _ = earlier.await;
    }
    for failures in 1.. {
        let Some(sink) = engine.config().sinks.get(&name).cloned() else { return };
        match sink.send_from(&engine.node, &message).await {
            Ok(_) => return,
            Err(SendError::Permanent(cause) | SendError::Partial(cause)) => {
                return tracing::error!("sink {name}: refused the alert about the store: {cause}");
            }
            Err(SendError::Transient { retry_after, .. }) => tokio::time::sleep(backoff(failures, retry_after)).await,
        }
    }
}
