use reqwest::Method;
use serde_json::Value;

use super::{
    CliError, Common, Done, Exit,
    client::Client,
    output::{self, list, text, time},
};
use crate::{config::TASK_KIND, incidents::Silence, model::text::one_line};

pub(super) async fn run(common: &Common) -> Done {
    let status = Client::of_reader(common)?.call(Method::GET, "status", None).await?;
    if !status["jobs"].is_array() {
        return Err(CliError::Unreachable("what answered is not a roundsman daemon".into()));
    }
    if common.json {
        output::json(&status)
    } else {
        print(&status)
    }
    let (jobs, incidents) = (list(&status["jobs"]), list(&status["incidents"]));
    let is_failing = incidents.iter().any(|incident| incident["verdict"] == "fail");
    let is_unsure =
        jobs.iter().any(|job| job["unknown"] != 0 || (job["last_run"].is_null() && job["kind"] != TASK_KIND));
    Ok(match () {
        () if is_failing => Exit::Failed,
        () if is_unsure || !incidents.is_empty() || !status["daemon"]["stalled"].is_null() => Exit::Unknown,
        () => Exit::Success,
    })
}

/// What sets an incident apart from one that is simply open.
pub(super) fn state(incident: &Value) -> String {
    let marks = ["acked", "held", "flapping"].into_iter().filter(|mark| incident[mark] == true);
    let words: Vec<&str> = incident["ended_as"].as_str().into_iter().chain(marks).collect();
    if words.is_empty() { "open".into() } else { words.join(", ") }
}

fn print(status: &Value) {
    let zone = output::zone(&status["daemon"]["timezone"]);
    if let Some(stall) = status["daemon"]["stalled"].as_str() {
        output::line(format_args!("AUDITS HAVE STOPPED: {}\n", one_line(stall)));
    }
    let job = |job: &Value| {
        [
            text(&job["name"]),
            text(&job["kind"]),
            text(&job["fail"]),
            text(&job["unknown"]),
            text(&job["pass"]),
            time(&job["last_run"], zone),
            time(&job["next_run"], zone),
        ]
    };
    output::table(
        ["JOB", "KIND", "FAIL", "UNKNOWN", "PASS", "LAST RUN", "NEXT RUN OR DEADLINE"],
        list(&status["jobs"]).iter().map(job),
    );
    for job in list(&status["jobs"]).iter().filter(|job| job["auditing_nothing"] == true) {
        output::line(one_line(&format!("{} is auditing nothing: its last run had no subject.", text(&job["name"]))));
    }

    output::line("");
    let sink = |sink: &Value| ["name", "kind", "pending", "parked", "last_error"].map(|key| text(&sink[key]));
    output::table(["SINK", "KIND", "PENDING", "PARKED", "LAST ERROR"], list(&status["sinks"]).iter().map(sink));

    if let instances @ [_, ..] = list(&status["instances"]) {
        output::line("");
        let instance = |instance: &Value| ["name", "leases", "digest"].map(|key| text(&instance[key]));
        output::table(["INSTANCE", "LEASES", "DUTIES"], instances.iter().map(instance));
    }

    let silence = |silence: &Value| {
        let covers =
            serde_json::from_value::<Silence>(silence.clone()).map(|silence| silence.describe()).unwrap_or_default();
        [
            text(&silence["id"]),
            covers,
            time(&silence["from"], zone),
            time(&silence["until"], zone),
            text(&silence["note"]),
        ]
    };
    if let silences @ [_, ..] = list(&status["silences"]) {
        output::line("");
        output::table(["SILENCE", "COVERS", "FROM", "UNTIL", "NOTE"], silences.iter().map(silence));
    }

    output::line("");
    let incident = |incident: &Value| {
        [
            text(&incident["id"]),
            text(&incident["level"]),
            text(&incident["job"]),
            time(&incident["since"], zone),
            state(incident),
            text(&incident["summary"]),
        ]
    };
    match list(&status["incidents"]) {
        [] => output::line("No open incidents."),
        incidents => {
            output::table(["INCIDENT", "LEVEL", "JOB", "SINCE", "STATE", "SUMMARY"], incidents.iter().map(incident))
        }
    }
}
