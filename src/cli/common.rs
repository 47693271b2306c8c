//! The options that every command takes, and those that several share.

use std::path::PathBuf;

use clap::builder::{OsStringValueParser, TypedValueParser};

use super::error::CliError;
use crate::{
    config::{self, Config, Needs},
    model::Time,
    time::{self, TimeReader},
};

#[derive(Clone, clap::Args)]
pub struct Common {
    /// The main file [default: roundsman.toml in ~/.config/roundsman, then /etc/roundsman]
    #[arg(long, short, global = true, env = "ROUNDSMAN_CONFIG", value_name = "FILE", display_order = 100)]
    #[arg(value_parser = OsStringValueParser::new().map(PathBuf::from))]
    pub config: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long, global = true, display_order = 101)]
    pub json: bool,
}

impl Common {
    /// Finds the main configuration file.
    pub fn config_path(&self) -> Result<PathBuf, CliError> {
        config::locate(self.config.clone()).map_err(CliError::Usage)
    }

    /// Finds and loads the configuration.
    pub fn load(&self, needs: Needs<'_>) -> Result<Config, CliError> {
        config::load(&self.config_path()?, needs).map_err(CliError::Config)
    }

    /// Finds and loads the whole configuration, with stand-ins for the secrets that are missing.
    pub fn load_without_secrets(&self) -> Result<Config, CliError> {
        config::load_without_secrets(&self.config_path()?).map_err(CliError::Config)
    }

    /// Tells the user of an error, and with `--json` their script too.
    pub fn print_error(&self, error: &CliError) {
        error.print();
        if self.json {
            error.print_json();
        }
    }
}

/// Reads the time of an `--at` in the configuration's zone. Without one, returns the present.
pub fn time_or_now(text: Option<&str>, config: &Config) -> Result<Time, CliError> {
    let Some(text) = text else { return Ok(time::now()) };
    match TimeReader::in_zone(config.zone).read_text(text) {
        Ok(Some(read)) => Ok(read.time),
        Ok(None) | Err(_) => {
            Err(CliError::Usage(format!("`{text}` is not a time; write it like \"2027-01-05 08:00\"")))
        }
    }
}
