use futures_util::future::join_all;
use serde_json::json;

use super::{CliError, Common, Done, Exit, output};
use crate::{
    config::{Config, Needs, Profile},
    engine::alert_of,
    incidents::{Evidence, Notice},
    model::{Alert, Details, Event, Level, OWN_JOB, Verdict, say},
    sinks::{Message, divert_log_to_stderr, wording::TEST_KIND},
    time,
};

#[derive(clap::Args)]
pub struct TestSink {
    /// Default: all but those that act, which a sample would set off
    #[arg(value_name = "SINK")]
    sinks: Vec<String>,
    /// The sample's level, which decides its colour and whom it mentions
    #[arg(long, default_value = "P4")]
    level: Level,
    /// The sample's subject and `details.owner`, for sinks whose templates use them
    #[arg(long, default_value = TEST_KIND)]
    subject: String,
}

fn sample(level: Level, subject: &str, config: &Config) -> Alert {
    let summary = say!(
        config.settings.language,
        "This is a test from roundsman. Nothing is wrong.",
        "这是 roundsman 发出的测试消息，无需处理。"
    );
    let evidence = Evidence {
        verdict: Verdict::Fail,
        reason: TEST_KIND.into(),
        summary,
        details: Details::new().with("owner", subject),
    };
    let notice = Notice { incident: 0, event: Event::Opened, level, since: time::now(), evidence, sinks: Vec::new() };
    let alert =
        alert_of(&notice, Some(subject), &Profile::plain(OWN_JOB, TEST_KIND, config.zone), config, notice.since);
    Alert { url: config.server.public_url.clone(), ..alert }
}

impl TestSink {
    pub(super) async fn run(self, common: &Common) -> Done {
        let config = common.load(Needs::Sinks(&self.sinks))?;
        if common.json {
            divert_log_to_stderr();
        }
        let (acting, sinks): (Vec<_>, Vec<_>) =
            config.sinks.values().partition(|sink| sink.acts() && self.sinks.is_empty());
        acting
            .iter()
            .for_each(|sink| output::remark(format_args!("note: `{}` acts, so it is tested only by name", sink.name)));
        if sinks.is_empty() {
            return Err(CliError::Usage("there is no sink to test".into()));
        }
        let (config, level, subject) = (&config, self.level, &self.subject);
        let replies = join_all(
            sinks.iter().map(|sink| async move { sink.send(&Message::of(sample(level, subject, config))).await }),
        )
        .await;
        let results = sinks
            .iter()
            .zip(&replies)
            .map(|(sink, reply)| (sink, reply.is_ok(), reply.as_deref().unwrap_or_else(|error| error.cause())));
        if common.json {
            let sinks = results.map(|(sink, delivered, answer)| json!({ "name": sink.name, "kind": sink.channel.name(), "delivered": delivered, "answer": answer }));
            output::json(&json!({ "sinks": sinks.collect::<Vec<_>>() }));
        } else {
            let rows = results.map(|(sink, delivered, answer)| {
                [sink.name.as_str(), sink.channel.name(), if delivered { "delivered" } else { "failed" }, answer]
                    .map(str::to_owned)
            });
            output::table(["SINK", "KIND", "RESULT", "ANSWER"], rows);
        }
        Ok(if replies.iter().all(Result::is_ok) { Exit::Success } else { Exit::Failed })
    }
}
