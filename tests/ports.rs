//! The `tcp` probe, `elapsed_ms`, and `expect` on rows.

use std::{net::TcpListener, sync::Arc};

use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer},
};

use crate::support::*;

fn job(name: &str, probe: &str, expect: &str) -> String {
    format!("[jobs.{name}]\nkind = 'expect'\nprobe = {{ {probe} }}\nexpect = \"{expect}\"\n")
}

/// Serves a self-signed certificate that ended on 2024-03-01. Returns the keys of a probe for it.
fn serve_expired_certificate() -> String {
    let mut params = rcgen::CertificateParams::new(["old.example".to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(2024, 3, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    let chain = vec![params.self_signed(&key).unwrap().der().clone()];
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = builder.with_single_cert(chain, PrivateKeyDer::try_from(key.serialize_der()).unwrap()).unwrap();

    let address = own_address();
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind((address, 18_443))).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));
    RUNTIME.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(acceptor.accept(client));
        }
    });
    format!("kind = 'tcp', host = '{address}', port = 18443, tls = true")
}

#[test]
fn a_certificate_gives_its_expiry_whether_or_not_it_is_valid() {
    let site = Site::new("");
    let server = Server::new(|_| Reply::new(200, ""));
    let url = tls::in_front_of(&server, &site.path(""));
    let host = url::Url::parse(&url).unwrap().host_str().unwrap().to_owned();
    let good = format!("kind = 'tcp', host = '{host}', port = 18443, tls = true");
    let plain = format!("kind = 'tcp', host = '{}', port = {}, tls = true", server.address.ip(), server.address.port());
    let is_renewed = "result.cert_expires_at > now + duration('14d')";

    let expired = serve_expired_certificate();
    let jobs = [
        job("expired", &expired, is_renewed),
        job("named", &expired, "result.cert_names == ['old.example'] and not result.cert_valid"),
        job("no_tls", &plain, is_renewed),
        job("trusted", &format!("{good}, ca_file = 'ca.pem'"), &format!("result.cert_valid and {is_renewed}")),
        job("untrusted", &good, "result.cert_valid"),
    ];
    site.configure(&jobs.concat());
    let findings = site.findings(&[]);
    assert_eq!(
        sorted(lines(&findings, &["subject", "reason"])),
        ["expired unmet", "named confirmed", "no_tls unreachable", "trusted confirmed", "untrusted unmet"]
    );
    let expired = findings.iter().find(|finding| finding["subject"] == "expired").unwrap();
    assert_eq!(expired["details"]["cert_expires_at"], "2024-03-01T00:00:00Z");
}

#[test]
#[ignore = "needs openssl"]
fn a_server_that_wants_a_client_certificate_still_gives_its_own() {
    let site = Site::new("");
    let address = own_address();
    servers::write_certificates(&site.path(""), address);
    // Without -www, the server would end with its input.
    let mut command = scheduler::isolated("openssl", &site.path(""));
    command.args(["s_server", "-www", "-tls1_2", "-Verify", "1", "-cert", "cert.pem", "-key", "key.pem", "-accept"]);
    let _server = scheduler::serve(command.arg(format!("{address}:18443")));
    wait_until("the server", || std::net::TcpStream::connect((address, 18_443)).is_ok());

    let probe = format!("kind = 'tcp', host = '{address}', port = 18443, tls = true, ca_file = 'ca.pem'");
    site.configure(&job("mutual", &probe, "result.cert_valid"));
    assert_eq!(site.reasons(&[]), ["mutual confirmed"]);
}

#[test]
fn a_closed_or_silent_port_is_no_answer() {
    let address = own_address();
    let _silent = TcpListener::bind((address, 18_001)).unwrap();
    let port = |number: u16| format!("kind = 'tcp', host = '{address}', port = {number}");
    let jobs = [
        job("open", &port(18_001), "result.connected"),
        job("closed", &port(18_002), "result.connected") + "unreachable = 'fail'\n",
        job("silent", &format!("{}, tls = true, timeout = '1s'", port(18_001)), "result.cert_valid"),
    ];
    assert_eq!(
        sorted(lines(&Site::new(&jobs.concat()).findings(&[]), &["subject", "verdict", "reason"])),
        ["closed fail unreachable", "open pass confirmed", "silent unknown unreachable"]
    );
}

#[test]
fn every_probe_says_how_long_it_took() {
    let server = Server::new(|_| Reply::new(200, "<p>up</p>"));
    let is_timed = "result.elapsed_ms >= 0";
    let jobs = [
        job("command", "kind = 'command', argv = ['sleep', '0.2']", "result.elapsed_ms >= 200"),
        job("file", "kind = 'file', path = 'roundsman.toml'", is_timed),
        job("files", "kind = 'files', path = '*.toml'", is_timed),
        job(
            "http",
            &format!("kind = 'http', url = '{}'", server.url("/")),
            &format!("{is_timed} and result.select('p') == ['up']"),
        ),
    ];
    let reasons = sorted(Site::new(&jobs.concat()).reasons(&[]));
    assert_eq!(reasons, ["command confirmed", "file confirmed", "files confirmed", "http confirmed"]);
}

#[test]
fn without_a_probe_each_row_is_judged() {
    let site = Site::new(
        "[jobs.disks]\nkind = 'expect'\nsource = { kind = 'file', path = 'disks.csv' }\nexpect = 'item.free_gb > 10'",
    );
    site.write("disks.csv", "Disk report\n\nName;Free GB\ndata;120\nlogs;3\nbroken;\n");
    let findings = site.findings(&[]);
    assert_eq!(
        sorted(lines(&findings, &["subject", "reason"])),
        ["broken bad_condition", "data confirmed", "logs unmet"]
    );
    assert!(lines(&findings, &["summary"]).concat().contains("free_gb was 3"), "{findings:#?}");
}
