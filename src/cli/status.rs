//! `status`: shows the daemon's jobs, sinks, silences and open incidents.

use super::{
    Common, Done, Exit,
    client::Client,
    output::{self, or_dash},
};
use crate::{
    api::{Incident, InstanceStatus, JobStatus, SinkStatus, Status},
    config::TASK_KIND,
    incidents::{DISMISSED, Silence},
    model::{Zone, text::one_line},
};

pub(super) async fn run(common: &Common) -> Done {
    let status = Client::of_reader(common)?.get::<Status>("status").await?;
    if common.json {
        output::json(&status.json);
    } else {
        print(&status.value);
    }
    Ok(exit_for(&status.value))
}

fn exit_for(status: &Status) -> Exit {
    if status.incidents.iter().any(Incident::is_failure) {
        return Exit::Failed;
    }
    let is_anything_unknown =
        status.jobs.iter().any(is_unknown) || !status.incidents.is_empty() || status.daemon.stalled.is_some();
    if is_anything_unknown { Exit::Unknown } else { Exit::Success }
}

/// Returns whether a job has an unknown subject, or has yet to run. A task that has yet to report is not in doubt.
fn is_unknown(job: &JobStatus) -> bool {
    job.tally.unknown != 0 || (job.last_run.is_none() && job.kind != TASK_KIND)
}

/// Words an incident's state: how it ended and what marks it has, or else "open".
pub(super) fn incident_state(incident: &Incident) -> String {
    let mut words = Vec::new();
    if let Some(ended_as) = &incident.ended_as {
        let is_dismissed = incident.ended_reason.as_deref() == Some(DISMISSED);
        words.push(if is_dismissed { DISMISSED.into() } else { ended_as.clone() });
    }
    if incident.acked {
        words.push(incident.acked_by.as_ref().map_or("acked".into(), |name| format!("acked by {name}")));
    }
    if incident.held {
        words.push("held".into());
    }
    if incident.flapping {
        words.push("flapping".into());
    }
    if words.is_empty() { "open".into() } else { words.join(", ") }
}

fn print(status: &Status) {
    let zone = status.daemon.timezone.or_utc();
    if let Some(stall) = &status.daemon.stalled {
        output::line(format_args!("AUDITS OR ALERTS HAVE STOPPED: {}\n", one_line(stall)));
    }
    print_jobs(&status.jobs, zone);

    output::line("");
    print_sinks(&status.sinks);

    if !status.instances.is_empty() {
        output::line("");
        print_instances(&status.instances);
    }
    if !status.silences.is_empty() {
        output::line("");
        print_silences(&status.silences, zone);
    }

    output::line("");
    print_incidents(&status.incidents, zone);
}

fn print_jobs(jobs: &[JobStatus], zone: Zone) {
    let rows = jobs.iter().map(|job| {
        [
            job.name.clone(),
            job.kind.clone(),
            job.tally.fail.to_string(),
            job.tally.unknown.to_string(),
            job.tally.pass.to_string(),
            output::time(&job.last_run, zone),
            output::time(&job.next_run, zone),
        ]
    });
    output::table(["JOB", "KIND", "FAIL", "UNKNOWN", "PASS", "LAST RUN", "NEXT RUN OR DEADLINE"], rows);

    for job in jobs.iter().filter(|job| job.auditing_nothing) {
        output::line(one_line(&format!("{} is auditing nothing: its last run had no subject.", job.name)));
    }
}

fn print_sinks(sinks: &[SinkStatus]) {
    let rows = sinks.iter().map(|sink| {
        [
            sink.name.clone(),
            or_dash(sink.kind.as_ref()),
            sink.pending.to_string(),
            sink.parked.to_string(),
            or_dash(sink.last_error.as_ref()),
        ]
    });
    output::table(["SINK", "KIND", "PENDING", "PARKED", "LAST ERROR"], rows);
}

fn print_instances(instances: &[InstanceStatus]) {
    let rows =
        instances.iter().map(|instance| [instance.name.clone(), instance.leases.to_string(), instance.digest.clone()]);
    output::table(["INSTANCE", "LEASES", "DUTIES"], rows);
}

fn print_silences(silences: &[Silence], zone: Zone) {
    let rows = silences.iter().map(|silence| {
        [
            silence.id.clone(),
            silence.describe(),
            zone.show(silence.from),
            zone.show(silence.until),
            or_dash(silence.note.as_ref()),
        ]
    });
    output::table(["SILENCE", "COVERS", "FROM", "UNTIL", "NOTE"], rows);
}

fn print_incidents(incidents: &[Incident], zone: Zone) {
    if incidents.is_empty() {
        output::line("No open incidents.");
        return;
    }
    let rows = incidents.iter().map(|incident| {
        [
            incident.id.clone(),
            incident.level.clone(),
            incident.job.clone(),
            output::time(&incident.since, zone),
            incident_state(incident),
            incident.summary.clone(),
        ]
    });
    output::table(["INCIDENT", "LEVEL", "JOB", "SINCE", "STATE", "SUMMARY"], rows);
}
