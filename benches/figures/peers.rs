//! The same probes by roundsman, monit, and Prometheus with blackbox_exporter, one after another.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use crate::{
    measure::cpu,
    nginx::{CLOSING_PORT, CLOSING_TLS_PORT, MARK, Nginx, PORT, Port, TLS_PORT, content_job},
    support::{
        servers::Spawned,
        site::{LOG_SINK, memory_kib},
        *,
    },
};

const TARGETS: usize = 1000;
const EVERY_SECONDS: u64 = 5;
const ROUNDS: u64 = 8;

/// Counts at the server, over whole rounds, once the first two are over.
fn measure(name: &str, nginx: &Nginx, processes: &[u32]) {
    let before = nginx.answers();
    wait_until("a first round", || nginx.answers() >= before + TARGETS as u64);
    sleep(Duration::from_secs(EVERY_SECONDS).mul_f64(1.5));
    let sample = || (nginx.answers(), processes.iter().map(|&process| cpu(process)).sum::<Duration>());
    let (began, (answers, spent)) = (Instant::now(), sample());
    sleep(Duration::from_secs(EVERY_SECONDS * ROUNDS).saturating_sub(began.elapsed()));
    let (probes, spent) = (sample().0 - answers, sample().1 - spent);
    let peak: u64 = processes.iter().map(|&process| memory_kib(process, "VmHWM")).sum();
    println!(
        "  {name:<46} {:.3} ms a probe, {:>5.1} MiB at the peak, {probes} of {} probes",
        spent.as_secs_f64() * 1000.0 / probes as f64,
        peak as f64 / 1024.0,
        TARGETS as u64 * ROUNDS
    );
}

fn roundsman(name: &str, nginx: &Nginx, site: &Site) {
    let daemon = site.start();
    measure(name, nginx, &[daemon.id()]);
    assert_eq!(
        list(&daemon.status()["jobs"]).iter().map(|job| job["pass"].as_u64().unwrap()).sum::<u64>(),
        TARGETS as u64
    );
}

fn one_job(name: &str, nginx: &Nginx, port: Port) {
    let job = content_job("posts", &format!("{EVERY_SECONDS}s"));
    let site = Site::new(&format!("{LOG_SINK}{job}probe = {{ {} }}", nginx.probe_keys(port)));
    site.write("posts.json", (0..TARGETS).map(|post| nginx.url(port, post)).collect::<Value>().to_string());
    roundsman(name, nginx, &site);
}

fn a_job_each(nginx: &Nginx, port: Port) {
    let job = |post| {
        let probe = format!("probe = {{ {}, url = '{}' }}", nginx.probe_keys(port), nginx.url(port, post));
        format!(
            "[jobs.post{post}]\nkind = 'expect'\nschedule = '{EVERY_SECONDS}s'\n{probe}\nexpect = \"'{MARK}' in result.body\"\n"
        )
    };
    roundsman(
        "roundsman, a job for each target",
        nginx,
        &Site::new(&format!("{LOG_SINK}{}", (0..TARGETS).map(job).collect::<String>())),
    );
}

/// Runs a program in a folder of its own, in which `config` is its only file.
fn start(program: &str, config: impl FnOnce(&str) -> String, arguments: &[&str], env: &[(&str, &str)]) -> Spawned {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("config"), config(dir.path().to_str().unwrap())).unwrap();
    fs::set_permissions(dir.path().join("config"), PermissionsExt::from_mode(0o600)).unwrap();
    let mut command = Command::new(program);
    command.args(arguments).current_dir(dir.path()).env_clear().envs(env.iter().copied());
    Spawned::new(&mut command, dir, Signal::KILL)
}

fn monit(name: &str, nginx: &Nginx, Port { number, scheme, .. }: Port, env: &[(&str, &str)]) {
    let check = |post| {
        let address = nginx.address;
        format!(
            "check host post{post} with address {address}\n  if failed port {number} protocol {scheme} request /posts/{post} content = \"{MARK}\" then alert\n"
        )
    };
    let config = |dir: &str| {
        let files: String =
            ["pidfile", "idfile", "statefile"].map(|file| format!("set {file} {dir}/{file}\n")).concat();
        let trust = format!("set ssl {{ verify: enable, cacertificatefile: {} }}", nginx.ca_file());
        format!("set daemon {EVERY_SECONDS}\n{trust}\n{files}{}", (0..TARGETS).map(check).collect::<String>())
    };
    let monit = start("/usr/bin/monit", config, &["-I", "-c", "config"], env);
    measure(name, nginx, &[monit.id()]);
    assert!(!fs::read_to_string(monit.dir.path().join("server.log")).unwrap().contains("failed"));
}

fn prometheus(nginx: &Nginx) {
    let [exporter, server] = [19_115, 19_090].map(|port| format!("{}:{port}", nginx.address));
    let module = json!({ "prober": "http", "http": { "preferred_ip_protocol": "ip4", "fail_if_body_not_matches_regexp": [MARK] } });
    let blackbox = start(
        "/usr/bin/prometheus-blackbox-exporter",
        |_| json!({ "modules": { "page": module } }).to_string(),
        &["--config.file=config", &format!("--web.listen-address={exporter}")],
        &[],
    );
    let scrape = json!({
        "job_name": "posts", "metrics_path": "/probe", "params": { "module": ["page"] },
        "scrape_interval": format!("{EVERY_SECONDS}s"),
        "static_configs": [{ "targets": (0..TARGETS).map(|post| nginx.url(PORT, post)).collect::<Value>() }],
        "relabel_configs": [
            { "source_labels": ["__address__"], "target_label": "__param_target" },
            { "source_labels": ["__param_target"], "target_label": "instance" },
            { "target_label": "__address__", "replacement": exporter },
        ],
    });
    let prometheus = start(
        "/usr/bin/prometheus",
        |_| json!({ "scrape_configs": [scrape] }).to_string(),
        &["--config.file=config", "--storage.tsdb.path=data", &format!("--web.listen-address={server}")],
        &[],
    );
    measure("Prometheus with blackbox_exporter", nginx, &[blackbox.id(), prometheus.id()]);
    let passing = http::fetch("GET", &format!("http://{server}/api/v1/query?query=sum(probe_success)"), &[], "").json();
    assert_eq!(passing["data"]["result"][0]["value"][1], TARGETS.to_string());
}

pub fn compare() {
    let nginx = Nginx::start();
    one_job("roundsman", &nginx, PORT);
    one_job("roundsman, a new connection for each probe", &nginx, CLOSING_PORT);
    a_job_each(&nginx, PORT);
    monit("monit", &nginx, PORT, &[]);
    prometheus(&nginx);
}

pub fn compare_over_tls() {
    let nginx = Nginx::start();
    one_job("roundsman", &nginx, TLS_PORT);
    one_job("roundsman, a new connection for each probe", &nginx, CLOSING_TLS_PORT);
    a_job_each(&nginx, TLS_PORT);
    monit("monit", &nginx, TLS_PORT, &[]);
    // For each connection, monit has OpenSSL load all of the system's authorities. This spares it that.
    monit("monit, with a single authority", &nginx, TLS_PORT, &[("SSL_CERT_FILE", &nginx.ca_file())]);
}
