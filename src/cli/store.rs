//! `roundsman store`: backs up the store, or copies it into PostgreSQL.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::{CliError, Common, Done, Exit, output};
use crate::{
    config::{Config, Needs},
    store::transfer,
};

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
        match self {
            Store::Backup { file } => back_up(&file, &config, common).await,
            Store::Copy { file } => copy_into_postgres(&file, &config, common).await,
        }
    }
}

async fn back_up(file: &Path, config: &Config, common: &Common) -> Done {
    if config.postgres.is_some() {
        return Err(CliError::Usage("the store is in PostgreSQL; back it up with pg_dump".into()));
    }
    transfer::back_up(&config.store, file).await?;

    if common.json {
        output::json(&json!({ "file": file }));
    } else {
        output::line(format_args!("wrote {}", file.display()));
    }
    Ok(Exit::Success)
}

async fn copy_into_postgres(file: &Path, config: &Config, common: &Common) -> Done {
    let Some(url) = &config.postgres else {
        return Err(CliError::Usage("first set store = \"postgres://…\" in the configuration".into()));
    };
    let rows_by_table = transfer::copy(file, url).await?;

    if common.json {
        let rows: serde_json::Map<_, _> =
            rows_by_table.into_iter().map(|(table, count)| (table.into(), count.into())).collect();
        output::json(&json!({ "rows": rows }));
    } else {
        let total = rows_by_table.iter().map(|(_, count)| *count as usize).sum();
        output::line(format_args!("copied {} into PostgreSQL", output::count(total, "row")));
    }
    Ok(Exit::Success)
}
