//! Reads the present state of a piece of work, from a source's item or from a run's own reports.

use super::trail::Trail;
use crate::{
    audits::{grouping::Group, item::Item},
    expr::value::{as_progress, may_be_fraction},
    model::{Language, Time, say},
    time::ReadTime,
};

/// What is known about a piece of running work at this moment.
pub(super) struct Work {
    pub started_at: Option<ReadTime>,
    /// The progress, in percent.
    pub progress: Option<f64>,
    /// If `progress` could also be a fraction, this tells the user how to say which it is.
    pub fraction_advice: Option<String>,
    pub heartbeat_at: Option<Time>,
    /// The path of the work's log file.
    pub log: Option<String>,
    pub note: Option<String>,
    pub owner: Option<String>,
}

impl Work {
    /// Reads a subject's work. Of several runs that give only their start, the oldest stands for all, because it passes
    /// every limit first. So a task whose runs pile up behind one that hangs is one incident.
    pub fn of_group(group: &Group<'_>) -> Result<Work, String> {
        if group.rows.len() > 1 {
            let read = |row: &Result<Item<'_>, String>| Work::read(row.as_ref().map_err(String::clone)?);
            let runs: Vec<Work> = group.rows.iter().map(read).collect::<Result<_, _>>()?;
            if runs.iter().all(Work::gives_only_its_start)
                && let Some(oldest) = runs.into_iter().min_by_key(|run| run.started_at.map(|read| read.time))
            {
                return Ok(oldest);
            }
        }
        group.only().and_then(Work::read)
    }

    fn gives_only_its_start(&self) -> bool {
        self.started_at.is_some() && self.progress.is_none() && self.heartbeat_at.is_none() && self.log.is_none()
    }

    fn read(item: &Item<'_>) -> Result<Work, String> {
        Ok(Work {
            started_at: item.time("started_at")?,
            progress: item.read("progress", as_progress)?,
            fraction_advice: fraction_advice(item),
            heartbeat_at: item.time("heartbeat_at")?.map(|read| read.time),
            log: item.text("log")?,
            note: item.remark("note"),
            owner: item.remark("owner"),
        })
    }

    /// Returns the state of a run that reports its own progress, whose reports are all in its trail.
    pub fn reported(trail: &Trail, note: Option<&str>, language: Language) -> Work {
        let advice = language.pick("report it with a % sign, or as 9/10", "请带上 % 或写成 9/10 的形式");
        Work {
            started_at: Some(ReadTime { time: trail.start(), assumed_zone: None }),
            progress: trail.last_progress().map(|change| change.percent),
            fraction_advice: trail.may_be_fraction.then(|| advice.to_owned()),
            heartbeat_at: trail.heartbeat_at(),
            log: None,
            note: note.map(str::to_owned),
            owner: None,
        }
    }
}

/// If an item's progress could be a fraction or a percentage, returns the `fields` lines that would settle which.
fn fraction_advice(item: &Item<'_>) -> Option<String> {
    let expression = match item.context.listing.fields.get("progress").map(ToString::to_string) {
        None => "item.progress".to_owned(),
        Some(compound) if compound.contains(' ') => format!("({compound})"),
        Some(simple) => simple,
    };
    // An expression that scales by 100 has made a percentage already.
    if expression.contains("100") {
        return None;
    }

    let is_ambiguous = item.read("progress", |value| Ok(may_be_fraction(value))) == Ok(Some(true));
    if !is_ambiguous {
        return None;
    }
    Some(say!(
        item.context.language,
        "write fields.progress = \"{expression} * 100\" for a fraction, or \"{expression} ~ '%'\" for a percentage",
        "若是比例，请写 fields.progress = \"{expression} * 100\"；若是百分数，请写 \"{expression} ~ '%'\""
    ))
}
