//! The `mcp` reader's settings: their validation, the request that they give, and one read.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    arguments::{Argument, render_table},
    conversation::{Conversation, Opening, Said, ToolCall},
    http,
    reply::ToolReply,
    stdio,
};
use crate::{
    expr::{Expr, InText, InUrl, Template},
    formats::Rows,
    model::{
        Details,
        setting::{ConfigPath, List, ValidationErrors},
    },
    sources::{
        context::ReadContext,
        error::{McpError, McpStep, ReadError},
        http::{HttpReader, HttpRequest},
        limits::Limits,
    },
    transport::{
        CaFile, CommandLine,
        isolation::{Need, Permit, compute},
        process::Program,
    },
};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct McpReader {
    /// The address of a server that speaks Streamable HTTP.
    url: Option<Template<InUrl>>,
    headers: BTreeMap<String, Template<InText>>,
    /// The hosts that get `headers` when data chooses the host, and that may be private.
    hosts: List<String>,
    ca_file: Option<CaFile>,
    /// In place of `url`: a server to start for each read, and its arguments. No shell is involved.
    argv: Option<Vec<Template<InText>>>,
    /// Default: this file's folder.
    cwd: Option<ConfigPath>,
    env: BTreeMap<String, Template<InText>>,
    /// The tool to call. Without it, the server's tools are listed.
    tool: Option<String>,
    /// The tool's arguments. Their strings are templates.
    #[schemars(with = "BTreeMap<String, serde_json::Value>")]
    arguments: BTreeMap<String, Argument>,
    /// How the next read opens. It changes when a handshake fails, so an older server is found out only once.
    #[serde(skip)]
    opening: Arc<Mutex<Opening>>,
}

/// What a read will ask of which server, with its templates filled in.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct McpRequest {
    server: Server,
    call: Option<ToolCall>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Server {
    Http(HttpRequest),
    Stdio(Program),
}

impl McpRequest {
    pub fn need(&self) -> Need {
        match &self.server {
            Server::Http(request) => Need::Host(request.authority().into()),
            Server::Stdio(program) => program.need(),
        }
    }

    pub fn host(&self) -> Option<&str> {
        match &self.server {
            Server::Http(request) => Some(request.authority()),
            Server::Stdio(_) => None,
        }
    }

    /// Describes what was asked. The server's address is not called `url`, which in a finding is the item's own.
    pub fn describe(&self) -> Details {
        Details::new().with_some("server", self.host()).with_some("tool", self.call.as_ref().map(|call| &call.tool))
    }
}

impl McpReader {
    fn http_reader(&self) -> HttpReader {
        HttpReader::of_endpoint(self.url.clone(), self.headers.clone(), self.hosts.clone(), self.ca_file.clone())
    }

    fn command_line(&self) -> Option<CommandLine> {
        Some(CommandLine::new(self.argv.clone()?, self.cwd.clone(), self.env.clone()))
    }

    pub fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        match (&self.url, self.command_line()) {
            (Some(_), None) => {
                self.http_reader().check(variables, errors);
                errors.add_if(self.cwd.is_some(), "cwd", "`cwd` is for a server that `argv` starts");
                errors.add_if(!self.env.is_empty(), "env", "`env` is for a server that `argv` starts; use `headers`");
            }
            (None, Some(line)) => {
                line.check(variables, errors);
                errors.add_if(!self.headers.is_empty(), "headers", "`headers` are for a server at a `url`; use `env`");
                errors.add_if(!self.hosts.is_empty(), "hosts", "`hosts` is for a server at a `url`");
                errors.add_if(self.ca_file.is_some(), "ca_file", "`ca_file` is for a server at a `url`");
            }
            (Some(_), Some(_)) => errors.add("argv", "an MCP server has a `url` or an `argv`, but not both"),
            (None, None) => errors.add("url", "name the MCP server, by its `url` or by the `argv` that starts it"),
        }

        match &self.tool {
            Some(tool) => {
                errors.add_if(tool.trim().is_empty(), "tool", "`tool` is empty; leave it out to list the tools");
                errors.add_if(tool.contains("{{"), "tool", "the tool cannot come from data");
            }
            None => errors.add_if(!self.arguments.is_empty(), "arguments", "`arguments` need a `tool`"),
        }
        for (name, argument) in &self.arguments {
            argument.check(&format!("arguments.{name}"), variables, errors);
        }
    }

    /// Fills in the templates, and checks that the server may be asked.
    pub fn request(&self, context: &ReadContext) -> Result<McpRequest, ReadError> {
        let server = match self.command_line() {
            Some(line) => Server::Stdio(line.program(&context.scope, &context.dir).map_err(ReadError::Transport)?),
            None => Server::Http(self.http_reader().request(context, None)?),
        };
        let arguments = render_table(&self.arguments, "arguments", &context.scope)?;
        let call = self.tool.clone().map(|tool| ToolCall { tool, arguments });
        Ok(McpRequest { server, call })
    }

    /// Lists the items that `picker` picks from the result, or else those in its JSON.
    pub async fn list(
        &self,
        context: &ReadContext,
        picker: Option<&Expr>,
        permit: &Permit,
        limits: Limits,
    ) -> Result<Rows, ReadError> {
        let reply = self.ask(&self.request(context)?, context, permit, limits).await?;
        let scope = context.scope.clone();
        let picker = picker.cloned();
        compute(move || reply.rows(picker.as_ref(), &scope)).await
    }

    /// Makes one read. It keeps the deadline itself, and then takes a little longer to end the server or the session.
    pub async fn ask(
        &self,
        request: &McpRequest,
        context: &ReadContext,
        permit: &Permit,
        limits: Limits,
    ) -> Result<ToolReply, ReadError> {
        let opening = *self.opening.lock();
        let mut outcome = self.converse(opening, request, context, permit, limits).await;
        if outcome.as_ref().is_err_and(may_be_fault_of_opening) {
            *self.opening.lock() = opening.other();
            if limits.check_time().is_ok() {
                outcome = self.converse(opening.other(), request, context, permit, limits).await;
            }
        }

        let said = outcome?;
        Ok(compute(move || ToolReply::of(said)).await)
    }

    async fn converse(
        &self,
        opening: Opening,
        request: &McpRequest,
        context: &ReadContext,
        permit: &Permit,
        limits: Limits,
    ) -> Result<Said, ReadError> {
        let conversation = Conversation::new(opening, request.call.as_ref());
        match &request.server {
            Server::Stdio(program) => Box::pin(stdio::converse(conversation, program.clone(), permit, limits)).await,
            Server::Http(request) => {
                let endpoint = limits.enforce(self.http_reader().endpoint(request, &context.private_hosts)).await?;
                Box::pin(http::converse(conversation, endpoint, limits)).await
            }
        }
    }
}

/// Whether the handshake failed as it does with an older server that expects `initialize` first. Some of those exit,
/// fall silent or answer with an HTTP error. No tool has been called by then, so it is safe to start over.
fn may_be_fault_of_opening(error: &ReadError) -> bool {
    let ReadError::InMcpStep { step: McpStep::Handshake, cause, .. } = error else { return false };
    match &**cause {
        ReadError::Mcp(McpError::NotAMessage { .. } | McpError::Redirected { .. }) => false,
        ReadError::Mcp(_) | ReadError::TimedOut { .. } => true,
        ReadError::Http(error) => !error.is_about_access(),
        _ => false,
    }
}
