//! `roundsman mcp guard`: stands between an agent and an MCP server.

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use reqwest::header::HeaderMap;
use tokio_util::sync::CancellationToken;

use super::{
    child::Signals,
    client::Client,
    common::Common,
    error::{CliError, Done},
    exit::Exit,
    reporting::host_name,
};
use crate::{
    guard::{self, Endpoint, Gate, ServerCommand, ServerSettings, Transport},
    model::setting::ByteSize,
    time::Span,
    transport::{CaFile, address, http, reach::Reach},
};

#[derive(clap::Subcommand)]
pub enum Mcp {
    /// Serve an agent in place of its MCP server, and make the calls that tasks name into runs of their contracts
    Guard(Guard),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("server").required(true).args(["url", "command"]))]
pub struct Guard {
    /// The server's Streamable HTTP endpoint
    #[arg(long)]
    url: Option<String>,
    /// A header for the server, as "Name: value". Other users can see it in the process list
    #[arg(long = "header", value_name = "HEADER", conflicts_with = "command")]
    headers: Vec<String>,
    /// A header whose value is in an environment variable, as Name=VARIABLE
    #[arg(long = "header-env", value_name = "NAME=VARIABLE", conflicts_with = "command")]
    header_variables: Vec<String>,
    /// A PEM file of certificates to trust besides the system's
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    ca_file: Option<PathBuf>,
    /// Guard only this task's tool; may be repeated [default: every task that names a tool]
    #[arg(long = "task", value_name = "NAME")]
    tasks: Vec<String>,
    /// Give up on a request after this long without an answer or progress
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = Span::parse)]
    timeout: Span,
    /// The largest message, in either direction
    #[arg(long, value_name = "SIZE", default_value = "8MiB")]
    max_size: ByteSize,
    /// The server's program and its arguments
    #[arg(last = true)]
    command: Vec<OsString>,
}

impl Mcp {
    pub async fn run(self, common: &Common) -> Done {
        let Mcp::Guard(guard) = self;
        // The error is printed here, because with `--json` the caller would put it among the messages.
        guard.run(common).await.or_else(|error| {
            error.print();
            Ok(error.exit())
        })
    }
}

impl Guard {
    async fn run(self, common: &Common) -> Done {
        if self.timeout.is_zero() || self.max_size.0 == 0 {
            return Err(CliError::Usage("--timeout and --max-size must be more than zero".into()));
        }
        let transport = self.transport(common).map_err(CliError::Usage)?;
        let settings = ServerSettings { transport, timeout: self.timeout, max_size: self.max_size };
        let gate = self.gate(common);

        let stop = CancellationToken::new();
        let stop_on_drop = stop.clone().drop_guard();
        let mut signals = Signals::listen();
        tokio::spawn(async move {
            signals.next().await;
            drop(stop_on_drop);
        });
        guard::relay(gate, settings, stop).await;
        Ok(Exit::Success)
    }

    fn gate(&self, common: &Common) -> Gate {
        let common = common.clone();
        let find_daemon = move || {
            let client = Client::of_reporter(&common).map_err(|error| error.to_string())?;
            client.into_daemon().map_err(|error| format!("there is no report token: {error}"))
        };
        Gate::new(Box::new(find_daemon), self.tasks.clone(), host_name())
    }

    fn transport(&self, common: &Common) -> Result<Transport, String> {
        if let Some((program, arguments)) = self.command.split_first() {
            let token = Client::of_reporter(common).ok().and_then(Client::into_token);
            return Ok(Transport::Stdio(ServerCommand {
                program: program.clone(),
                arguments: arguments.into(),
                token,
            }));
        }

        let url = self.url.as_deref().ok_or("give --url, or a command after --")?;
        let url = address::parse_web_url(url).map_err(|problem| format!("--url {problem}"))?;
        let ca_file = self.ca_file.clone().map(CaFile::read).transpose()?;
        let client = http::client_for(&url, ca_file.as_ref(), Reach::Anywhere)?;
        Ok(Transport::Http(Arc::new(Endpoint::new(client, url, self.headers()?))))
    }

    /// Reads the headers. No error repeats an option's text, which may be a secret in the wrong place.
    fn headers(&self) -> Result<HeaderMap, String> {
        let mut headers = Vec::new();
        for header in &self.headers {
            let (name, value) = header.split_once(':').ok_or("write --header as \"Name: value\"")?;
            headers.push(http::header(name.trim(), value)?);
        }
        for header in &self.header_variables {
            let (name, variable) = header.split_once('=').ok_or("write --header-env as Name=VARIABLE")?;
            let value = std::env::var(variable).ok().filter(|value| !value.trim().is_empty());
            let value = value.ok_or_else(|| format!("--header-env: the variable for `{name}` is unset or empty"))?;
            headers.push(http::header(name.trim(), &value)?);
        }
        Ok(headers.into_iter().collect())
    }
}
