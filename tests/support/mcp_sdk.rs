//! The publishing server of mcp_server.py, which is built on the official Python SDK.

use std::{fs, net::TcpStream, path::PathBuf, process::Command};

use rustix::process::Signal;
use serde_json::Value;

use super::{
    own_address, repository,
    servers::{Spawned, write_certificates},
    wait_until,
};

pub const OLDEST_REVISION: &str = "2024-11-05";
pub const NEWEST_REVISION: &str = "2026-07-28";
const PORT: u16 = 18_461;

/// One publishing platform. Every server that is started for it has the same account and the same posts.
pub struct SdkPublisher {
    state: tempfile::TempDir,
    revision: &'static str,
}

/// A server that speaks Streamable HTTP until it is dropped.
pub struct SdkHttpServer {
    pub url: String,
    pub process: Spawned,
}

impl SdkPublisher {
    /// With `NEWEST_REVISION` its servers speak every revision, and otherwise only the one that is given.
    pub fn new(revision: &'static str) -> SdkPublisher {
        SdkPublisher { state: tempfile::tempdir().unwrap(), revision }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.state.path().join(name)
    }

    /// Returns the command that serves standard input and output. It names the SDK's folder itself, so it also works
    /// in an empty environment.
    pub fn argv(&self) -> Vec<String> {
        let path = format!("PATH={}", std::env::var("PATH").unwrap());
        let packages = format!("PYTHONPATH={}", std::env::var("PYTHONPATH").unwrap_or_default());
        let script = repository("tests/support/mcp_server.py").display().to_string();
        let state = self.state.path().display().to_string();

        let mut argv = vec!["/usr/bin/env".to_owned(), path, packages, "python3".to_owned(), script, state];
        if self.revision != NEWEST_REVISION {
            argv.push(format!("--revision={}", self.revision));
        }
        argv
    }

    pub fn serve_http(&self) -> SdkHttpServer {
        self.serve("http")
    }

    /// The certificate's authority is in `self.path("ca.pem")`.
    pub fn serve_https(&self) -> SdkHttpServer {
        self.serve("https")
    }

    fn serve(&self, scheme: &str) -> SdkHttpServer {
        let address = own_address();
        let argv = self.argv();
        let mut command = Command::new(&argv[0]);
        command.args(&argv[1..]).arg(format!("--host={address}")).arg(format!("--port={PORT}"));
        if scheme == "https" {
            write_certificates(self.state.path(), address);
            command.arg("--tls");
        }

        let process = Spawned::new(&mut command, tempfile::tempdir().unwrap(), Signal::KILL);
        wait_until("the MCP server to start", || TcpStream::connect((address, PORT)).is_ok());
        SdkHttpServer { url: format!("{scheme}://{address}:{PORT}/mcp"), process }
    }

    /// Chooses how the tools behave from now on. mcp_server.py describes the keys.
    pub fn behave(&self, behaviour: Value) {
        fs::write(self.path("behaviour.new"), behaviour.to_string()).unwrap();
        fs::rename(self.path("behaviour.new"), self.path("behaviour.json")).unwrap();
    }

    /// Returns the `arguments` and the `revision` of each call of a tool.
    pub fn calls(&self, tool: &str) -> Vec<Value> {
        self.records("calls.jsonl").into_iter().filter(|call| call["tool"] == tool).collect()
    }

    fn records(&self, name: &str) -> Vec<Value> {
        let Ok(text) = fs::read_to_string(self.path(name)) else { return Vec::new() };
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl SdkHttpServer {
    /// Returns the server's log, which has a line for each HTTP request.
    pub fn log(&self) -> String {
        fs::read_to_string(self.process.dir.path().join("server.log")).unwrap()
    }
}
