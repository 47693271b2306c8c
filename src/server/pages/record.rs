//! How a job or task has done lately: its shares, its days, and a task's slots.

use minijinja::{Value, context, value::Serde};
use serde::Serialize;

use crate::{
    audits::Memory,
    model::stamp,
    server::app::App,
    store::{self, SubjectQuery},
    totals::{Day, Days, JobSummary, SlotOutcome, Totals, percent},
};

const PERIODS: [Days; 3] = [Days(7), Days(30), Days(90)];
/// The slots of this many instances are shown, the worst first.
const INSTANCES_SHOWN: u32 = 10;
/// A day on which more than this is unknown is not shown as good.
const UNKNOWN_MS_TOLERATED: i64 = 3_600_000;

#[derive(Serialize)]
pub struct InstanceSlots {
    instance: String,
    marks: Vec<ShownMark>,
}

#[derive(Serialize)]
struct ShownMark {
    due_at: String,
    outcome: SlotOutcome,
}

/// Lists the recent slots of a task's instances.
pub async fn slots(app: &App, job: &str) -> store::Result<Vec<InstanceSlots>> {
    let wanted = SubjectQuery { job, verdict: None, search: "", limit: INSTANCES_SHOWN + 50, offset: 0 };
    let mut all = Vec::new();
    for subject in app.engine.store.subjects(wanted).await? {
        // The other subjects of a task are its failed keys.
        let Memory::Task(state) = subject.state.memory() else { continue };
        let marks = state.slots.iter().flat_map(|record| &record.marks);
        let marks: Vec<_> = marks.map(|mark| ShownMark { due_at: stamp(mark.due_at), outcome: mark.outcome }).collect();
        if !marks.is_empty() && all.len() < INSTANCES_SHOWN as usize {
            all.push(InstanceSlots { instance: subject.subject.unwrap_or_default(), marks });
        }
    }
    Ok(all)
}

/// Returns a job's share for each of `PERIODS`, as a summary gives it, and how each day of the longest went.
pub async fn shares_and_days(app: &App, job: &str, has_slots: bool) -> store::Result<Value> {
    let periods = PERIODS.map(|days| (days, app.engine.period(days, None)));
    let (_, longest) = periods[PERIODS.len() - 1];
    let daily = app.engine.daily_totals(job, longest.first_day).await?;
    let measured_from = app.engine.store.measured_from(job).await?;

    let shares = periods.map(|(Days(days), period)| {
        let mut totals = daily.sum(period.first_day, period.last_day);
        totals.note_measured(measured_from);
        let summary = JobSummary::new(job, &totals, period);
        context! { days, percent => percent(&summary), has_faults => summary.has_faults(), ..Serde(summary) }
    });

    let mut days = Vec::new();
    for day in (longest.first_day.0..=longest.last_day.0).map(Day) {
        let totals = daily.sum(day, day);
        let length_ms = app.engine.period(Days(1), Some(day)).length_ms();
        days.push(
            context! { date => day.date().to_string(), outcome => outcome_of_day(&totals, length_ms, has_slots) },
        );
    }
    Ok(context! { shares => shares.to_vec(), days })
}

fn outcome_of_day(totals: &Totals, length_ms: i64, has_slots: bool) -> Value {
    if let Some(worst) = totals.worst_slot() {
        return Serde(worst).into();
    }
    let known_ms = totals.pass_ms + totals.fail_ms;
    let is_known = known_ms > 0 && length_ms - known_ms <= UNKNOWN_MS_TOLERATED;
    let outcome = match (has_slots, is_known) {
        (true, true) => "no_slot",
        (false, _) if totals.fail_ms > 0 => "fail",
        (false, true) => "pass",
        (_, false) => "no_data",
    };
    outcome.into()
}
