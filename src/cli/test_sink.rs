//! `roundsman test-sink`: sends a marked sample alert to sinks, and prints each answer.

use futures_util::future::join_all;
use serde_json::json;

use super::{CliError, Common, Done, Exit, output};
use crate::{
    config::{Config, Needs, Profile},
    engine::alert_of,
    incidents::{Evidence, Notice},
    model::{Alert, Details, Event, Level, OWN_JOB, Verdict, say},
    sinks::{Message, Sink, divert_log_to_stderr, wording::TEST_KIND},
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

/// What became of the sample at one sink.
struct SinkResult<'a> {
    sink: &'a Sink,
    is_delivered: bool,
    /// The sink's answer, or why the sample was not delivered.
    answer: String,
}

impl TestSink {
    pub(super) async fn run(self, common: &Common) -> Done {
        let config = common.load(Needs::Sinks(&self.sinks))?;
        if common.json {
            divert_log_to_stderr();
        }

        let mut sinks = Vec::new();
        for sink in config.sinks.values() {
            if sink.acts() && self.sinks.is_empty() {
                output::remark(format_args!("note: `{}` acts, so it is tested only by name", sink.name));
            } else {
                sinks.push(sink);
            }
        }
        if sinks.is_empty() {
            return Err(CliError::Usage("there is no sink to test".into()));
        }

        let results = join_all(sinks.into_iter().map(|sink| self.send_sample(sink, &config))).await;
        if common.json {
            print_json(&results);
        } else {
            print_table(&results);
        }
        Ok(if results.iter().all(|result| result.is_delivered) { Exit::Success } else { Exit::Failed })
    }

    async fn send_sample<'a>(&self, sink: &'a Sink, config: &Config) -> SinkResult<'a> {
        let message = Message::of(sample_alert(self.level, &self.subject, config));
        match sink.send(&message).await {
            Ok(answer) => SinkResult { sink, is_delivered: true, answer },
            Err(error) => SinkResult { sink, is_delivered: false, answer: error.cause().to_owned() },
        }
    }
}

fn sample_alert(level: Level, subject: &str, config: &Config) -> Alert {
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
    let notice = Notice::standalone(0, Event::Opened, level, time::now(), evidence);
    let profile = Profile::plain(OWN_JOB, TEST_KIND, config.zone);
    let alert = alert_of(&notice, Some(subject), &profile, config, notice.since);
    // The sample has no incident to link to.
    Alert { url: config.server.public_url.clone(), ..alert }
}

fn print_json(results: &[SinkResult<'_>]) {
    let mut sinks = Vec::new();
    for SinkResult { sink, is_delivered, answer } in results {
        sinks.push(json!({
            "name": sink.name,
            "kind": sink.channel.name(),
            "delivered": is_delivered,
            "answer": answer,
        }));
    }
    output::json(&json!({ "sinks": sinks }));
}

fn print_table(results: &[SinkResult<'_>]) {
    let rows = results.iter().map(|SinkResult { sink, is_delivered, answer }| {
        let result = if *is_delivered { "delivered" } else { "failed" };
        [sink.name.as_str(), sink.channel.name(), result, answer.as_str()].map(str::to_owned)
    });
    output::table(["SINK", "KIND", "RESULT", "ANSWER"], rows);
}
