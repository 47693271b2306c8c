//! The site that is audited: every path is the same page of 2 KB.

use std::{
    fs,
    net::{Ipv4Addr, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use rustix::process::Signal;

use crate::support::{
    own_address,
    servers::{Spawned, write_certificates},
    wait_until,
};

/// At the end of the page.
pub const MARK: &str = "all-is-well";

/// A port on which the site is served.
#[derive(Clone, Copy)]
pub struct Port {
    pub number: u16,
    pub scheme: &'static str,
    /// Whether every connection is closed after one answer.
    closes: bool,
}

pub const PORT: Port = Port { number: 18_081, scheme: "http", closes: false };
pub const CLOSING_PORT: Port = Port { number: 18_082, scheme: "http", closes: true };
pub const TLS_PORT: Port = Port { number: 18_443, scheme: "https", closes: false };
pub const CLOSING_TLS_PORT: Port = Port { number: 18_444, scheme: "https", closes: true };

pub struct Nginx {
    pub address: Ipv4Addr,
    server: Spawned,
}

impl Nginx {
    pub fn start() -> Nginx {
        let (address, dir) = (own_address(), tempfile::tempdir().unwrap());
        let filler = "<p>The quick brown fox jumps over the lazy dog.</p>\n".repeat(38);
        fs::write(
            dir.path().join("page.html"),
            format!("<html><head><title>A post</title></head><body>{filler}{MARK}</body></html>"),
        )
        .unwrap();
        fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o755)).unwrap();
        let folders =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path temp;")).concat();
        let site = "root .; default_type text/html; location / { try_files /page.html =404; }";
        write_certificates(dir.path(), address);
        let servers = [PORT, CLOSING_PORT, TLS_PORT, CLOSING_TLS_PORT].map(|Port { number, scheme, closes }| {
            let ssl = if scheme == "https" { "ssl" } else { "" };
            let keepalive = if closes { "keepalive_timeout 0;" } else { "" };
            format!("server {{ listen {address}:{number} {ssl}; {keepalive} {site} }}")
        });
        let servers = servers.concat();
        let config = format!(
            "daemon off; pid nginx.pid; error_log stderr; events {{ worker_connections 4096; }} \
             http {{ {folders} open_file_cache max=10; log_format byte '.'; access_log answers.log byte buffer=4k flush=50ms; \
             ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3; {servers} }}"
        );
        fs::write(dir.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new("/usr/sbin/nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
        let server = Spawned::new(&mut command, dir, Signal::TERM);
        wait_until("nginx", || TcpStream::connect((address, PORT.number)).is_ok());
        Nginx { address, server }
    }

    pub fn url(&self, port: Port, post: usize) -> String {
        format!("{}://{}:{}/posts/{post}", port.scheme, self.address, port.number)
    }

    /// The certificate of the authority that has signed the server's.
    pub fn ca_file(&self) -> String {
        format!("{}/ca.pem", self.server.dir.path().display())
    }

    /// The keys with which a probe trusts the server's certificate.
    pub fn probe_keys(&self, port: Port) -> String {
        let ca_file = format!(", ca_file = '{}'", self.ca_file());
        format!("kind = 'http'{}", if port.scheme == "https" { &ca_file } else { "" })
    }

    /// The requests that it has answered.
    pub fn answers(&self) -> u64 {
        fs::metadata(self.server.dir.path().join("answers.log")).unwrap().len() / 2
    }
}

/// A job that wants the mark on each page that a file lists.
pub fn content_job(name: &str, schedule: &str) -> String {
    format!(
        "[jobs.{name}]\nkind = 'content'\nschedule = '{schedule}'\nrate = 0\nlive_when = \"'{MARK}' in result.body\"\n\
         source = {{ kind = 'file', path = '{name}.json' }}\n"
    )
}
