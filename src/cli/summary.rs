//! `summary`: shows how each job and task did over some days.

use super::{Common, Done, Exit, actions::parse_label, client::Client, output};
use crate::{api::SummaryText, model::text::one_line};

#[derive(clap::Args)]
pub struct Summary {
    /// How many days, up to 400d
    #[arg(long, value_name = "DAYS", default_value = "7d")]
    period: String,
    /// The last of those days [default: today]
    #[arg(long, value_name = "DATE")]
    until: Option<String>,
    /// Only jobs with this label; may be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, String)>,
}

impl Summary {
    pub(super) async fn run(self, common: &Common) -> Done {
        let summary = Client::of_reader(common)?.get::<SummaryText>(&self.path()).await?;
        if common.json {
            output::json(&summary.json);
        } else {
            output::line(summary.value.title);
            for line in &summary.value.lines {
                output::line(one_line(line));
            }
        }
        Ok(Exit::Success)
    }

    fn path(&self) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        query.append_pair("period", &self.period);
        if let Some(until) = &self.until {
            query.append_pair("until", until);
        }
        for (key, value) in &self.labels {
            query.append_pair("label", &format!("{key}={value}"));
        }
        format!("summary?{}", query.finish())
    }
}
