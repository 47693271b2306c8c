use std::path::PathBuf;

use serde_json::json;

use super::{CliError, Common, Done, Exit, output};
use crate::{config::Needs, store::transfer};

#[derive(clap::Subcommand)]
pub enum Store {
    /// Write a copy of the SQLite store, even while the daemon runs
    Backup {
        /// A new file
        file: PathBuf,
    },
    /// Copy a SQLite store into the empty PostgreSQL store that the configuration names
    Copy {
        /// The SQLite store; it is left as it is
        file: PathBuf,
    },
}

impl Store {
    pub(super) async fn run(self, common: &Common) -> Done {
        let config = common.load(Needs::Store)?;
        let (data, words) = match (self, &config.postgres) {
            (Store::Backup { file }, None) => {
                transfer::back_up(&config.store, &file).await?;
                (json!({ "file": file }), format!("wrote {}", file.display()))
            }
            (Store::Copy { file }, Some(url)) => {
                let rows = transfer::copy(&file, url).await?;
                let total = output::count(rows.iter().map(|(_, count)| *count as usize).sum(), "row");
                let rows: serde_json::Map<_, _> =
                    rows.into_iter().map(|(table, count)| (table.into(), count.into())).collect();
                (json!({ "rows": rows }), format!("copied {total} into PostgreSQL"))
            }
            (Store::Backup { .. }, Some(_)) => {
                return Err(CliError::Usage("the store is in PostgreSQL; back it up with pg_dump".into()));
            }
            (Store::Copy { .. }, None) => {
                return Err(CliError::Usage("first set store = \"postgres://…\" in the configuration".into()));
            }
        };
        if common.json {
            output::json(&data)
        } else {
            output::line(words)
        }
        Ok(Exit::Success)
    }
}
