use std::{
    fs,
    net::Ipv4Addr,
    path::Path,
    process::Command,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use crate::support::{
    OnDrop, Value, json, list, own_address,
    scheduler::{Audit, Scheduler, isolated, program_in, serve, wait_long},
    servers::{Spawned, write_certificates},
    site::Ran,
};

const TOOLS: &str = "ROUNDSMAN_TEST_KUBERNETES";

/// A control plane with no nodes. Its folder has the certificates, and a kubeconfig for each user.
struct Cluster<'a> {
    dir: &'a Path,
    is_broken: &'a AtomicBool,
    controller_manager: Option<Spawned>,
}

fn program(name: &str, dir: &Path) -> Command {
    isolated(program_in(TOOLS, name), dir)
}

fn kubectl(dir: &Path, args: &[&str]) -> Ran {
    Ran::of(program("kubectl", dir).arg("--kubeconfig=admin.json").args(args))
}

impl Scheduler for Cluster<'_> {
    fn break_tasks(&mut self) {
        self.is_broken.store(true, Ordering::Relaxed);
        kubectl(self.dir, &["patch", "cronjob", "paused", "--patch", r#"{"spec": {"suspend": true}}"#]).exits(0);
    }

    fn stop(&mut self) {
        self.controller_manager = None;
    }

    fn start_again(&mut self) {
        self.controller_manager = Some(serve(program("kube-controller-manager", self.dir).args([
            "--kubeconfig=admin.json",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=cronjob,job,garbagecollector",
        ])));
    }
}

fn write_kubeconfig(dir: &Path, user: &str, address: Ipv4Addr) {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{ "name": "c", "cluster": { "server": format!("https://{address}:16443"), "certificate-authority": "ca.pem" } }],
        "users": [{ "name": user, "user": { "token": format!("token-of-{user}") } }],
        "contexts": [{ "name": "c", "context": { "cluster": "c", "user": user } }],
        "current-context": "c",
    });
    fs::write(dir.join(format!("{user}.json")), config.to_string()).unwrap();
}

/// Starts etcd and the API server. The API server is first, so that it stops first.
fn start_api_server(dir: &Path, address: Ipv4Addr) -> [Spawned; 2] {
    let (clients, peers) = (format!("http://{address}:12379"), format!("http://{address}:12380"));
    let etcd = serve(program("etcd", dir).args([
        format!("--listen-client-urls={clients}"),
        format!("--advertise-client-urls={clients}"),
        format!("--listen-peer-urls={peers}"),
        format!("--initial-advertise-peer-urls={peers}"),
        format!("--initial-cluster=default={peers}"),
    ]));

    fs::write(dir.join("tokens.csv"), "token-of-admin,admin,1,system:masters\ntoken-of-auditor,auditor,2\n").unwrap();
    let mut command = program("kube-apiserver", dir);
    command.args([format!("--etcd-servers={clients}"), format!("--bind-address={address}")]);
    command.arg(format!("--advertise-address={address}")).args([
        "--secure-port=16443",
        "--endpoint-reconciler-type=none",
        "--tls-cert-file=cert.pem",
        "--tls-private-key-file=key.pem",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-key-file=cert.pem",
        "--service-account-signing-key-file=key.pem",
        "--service-account-issuer=test",
        "--disable-admission-plugins=ServiceAccount",
    ]);
    let api_server = serve(&mut command);
    wait_long("the API server", || kubectl(dir, &["get", "--raw=/readyz"]).code == 0);
    [api_server, etcd]
}

fn cron_job(name: &str, schedule: &str, zone: Option<&str>) -> Value {
    let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "work", "image": "none" }] });
    json!({
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "metadata": { "name": name },
        "spec": {
            "schedule": schedule,
            "timeZone": zone,
            "jobTemplate": { "spec": { "backoffLimit": 0, "template": { "spec": pod } } },
        },
    })
}

/// Does a kubelet's part: it ends each pod that waits, except those that are to hang.
fn end_pods(dir: &Path, is_broken: bool) {
    let pods = kubectl(dir, &["get", "pods", "--field-selector=status.phase=Pending", "--output=json"]).json();
    for name in list(&pods["items"]).iter().filter_map(|pod| pod["metadata"]["name"].as_str()) {
        let phase = match name.split('-').next() {
            Some("failing") if is_broken => "Failed",
            Some("hanging") if is_broken => "Running",
            _ => "Succeeded",
        };
        let patch = json!({ "status": { "phase": phase } }).to_string();
        kubectl(dir, &["patch", "pod", name, "--subresource=status", "--patch", &patch]);
    }
}

#[test]
#[ignore = "needs Kubernetes' API server, controller manager and kubectl, and etcd"]
fn kubernetes() {
    let folder = tempfile::tempdir().unwrap();
    let dir = folder.path();
    let address = own_address();
    write_certificates(dir, address);
    write_kubeconfig(dir, "admin", address);
    write_kubeconfig(dir, "auditor", address);

    let source = format!("{{ env = {{ KUBECONFIG = '{}/auditor.json' }} }}", dir.display());
    let mut audit = Audit::new("kubernetes", &source, "30s");
    audit.site.env.push(("PATH".into(), program_in(TOOLS, "").display().to_string()));
    audit.assert_blind("refused");

    let _servers = start_api_server(dir, address);
    audit.assert_blind("is forbidden");
    kubectl(dir, &["create", "clusterrole", "audit", "--verb=list", "--resource=cronjobs.batch,jobs.batch"]).exits(0);
    kubectl(dir, &["create", "clusterrolebinding", "audit", "--clusterrole=audit", "--user=auditor"]).exits(0);

    let cron_jobs = [
        cron_job("steady", "* * * * *", None),
        cron_job("failing", "@every 1m", None),
        cron_job("hanging", "* * * * *", None),
        cron_job("paused", "* * * * *", None),
        cron_job("yearly", "0 9 1 7 ?", Some("Asia/Shanghai")),
    ];
    let manifest = json!({ "apiVersion": "v1", "kind": "List", "items": cron_jobs });
    fs::write(dir.join("jobs.json"), manifest.to_string()).unwrap();
    kubectl(dir, &["create", "--filename=jobs.json"]).exits(0);

    let is_broken = AtomicBool::new(false);
    let is_over = AtomicBool::new(false);
    std::thread::scope(|threads| {
        let _end_kubelet = OnDrop(|| is_over.store(true, Ordering::Relaxed));
        threads.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                end_pods(dir, is_broken.load(Ordering::Relaxed));
                std::thread::sleep(Duration::from_secs(2));
            }
        });
        let mut cluster = Cluster { dir, is_broken: &is_broken, controller_manager: None };
        cluster.start_again();
        audit.play(&mut cluster, "default/");
    });
    assert!(audit.found("default/yearly", "/details/expected_at").ends_with("-07-01T01:00:00Z"));
}
