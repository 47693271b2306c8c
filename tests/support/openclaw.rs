//! The real OpenClaw, from `PATH`, with a scripted model. It has a temporary home, an empty environment and no network
//! but loopback, so that none of its defaults can reach another host or an installation of the user's.

use std::{
    fs,
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{LazyLock, Mutex, PoisonError},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, waitid};
use serde_json::{Value, json};

use super::{
    RUNTIME,
    http::try_fetch,
    scripted_model::{Script, ScriptedModel},
    servers::Spawned,
    site::Ran,
};

const PORT: u16 = 25_010;
/// OpenClaw takes half a minute to start on an idle machine, and as long again for its first turn.
const PATIENCE: Duration = Duration::from_secs(600);

/// Shows that the present thread has a network of its own.
pub struct PrivateNetwork(());

/// Runs a test on a thread whose network has only loopback. The servers and programs that the test starts are inside
/// it too. That needs root, which `unshare --map-root-user` gives.
pub fn in_private_network(test: impl FnOnce(&PrivateNetwork) + Send) {
    // A gateway takes more than a gigabyte, so these tests take turns.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    // The threads that all tests share must not be started from inside.
    LazyLock::force(&RUNTIME);

    std::thread::scope(|scope| {
        scope.spawn(|| {
            // SAFETY: the call takes no pointer, and changes only this thread.
            let result = unsafe { libc::unshare(libc::CLONE_NEWNET) };
            assert_eq!(result, 0, "cannot make a network namespace: {}", std::io::Error::last_os_error());
            Ran::of(Command::new("ip").args(["link", "set", "lo", "up"])).exits(0);
            test(&PrivateNetwork(()));
        });
    });
}

/// Waits for something that takes OpenClaw a turn or more.
#[track_caller]
pub fn wait_long_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// A running gateway. It is killed when dropped.
pub struct OpenClaw {
    /// The gateway is dropped before the model, which it would otherwise keep trying to reach.
    gateway: Spawned,
    pub model: ScriptedModel,
}

impl OpenClaw {
    /// Starts a gateway. `configure` may change the contents of `openclaw.json`, and write files in its folder.
    pub fn start(_: &PrivateNetwork, scripts: Vec<Script>, configure: impl FnOnce(&mut Value, &Path)) -> OpenClaw {
        let model = ScriptedModel::new(scripts);
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join(".openclaw");
        fs::create_dir(&folder).unwrap();

        let mut settings = default_settings(&model);
        configure(&mut settings, &folder);
        fs::write(folder.join("openclaw.json"), settings.to_string()).unwrap();

        let mut run = command_in(home.path(), &["gateway", "run"]);
        let openclaw = OpenClaw { gateway: Spawned::new(&mut run, home, Signal::KILL), model };
        let ready_url = openclaw.url("/readyz");
        wait_long_until("the gateway to start", || {
            assert!(!openclaw.has_exited(), "the gateway exited");
            TcpStream::connect((Ipv4Addr::LOCALHOST, PORT)).is_ok()
                && try_fetch("GET", &ready_url, &[], "").is_ok_and(|answer| answer.status == 200)
        });
        openclaw
    }

    fn has_exited(&self) -> bool {
        let process = Pid::from_raw(self.gateway.id().cast_signed()).unwrap();
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(process), options).unwrap().is_some()
    }

    /// Returns its state folder, which is the `path` of an `openclaw` source.
    pub fn folder(&self) -> PathBuf {
        self.gateway.dir.path().join(".openclaw")
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{PORT}{path}")
    }

    /// Runs one of OpenClaw's commands, which must succeed.
    #[track_caller]
    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut command_in(self.gateway.dir.path(), args)).exits(0)
    }

    /// Calls a method of the gateway, such as `cron.add`, and returns its answer.
    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> Value {
        let timeout = PATIENCE.as_millis().to_string();
        self.run(&["gateway", "call", method, "--json", "--timeout", &timeout, "--params", &params.to_string()]).json()
    }

    /// Sends an agent a message in the named session, and waits for the end of its turn.
    #[track_caller]
    pub fn turn(&self, agent: &str, session: &str, message: &str) -> Ran {
        self.run(&["agent", "--agent", agent, "--session-key", &format!("agent:{agent}:{session}"), "-m", message])
    }
}

fn command_in(home: &Path, args: &[&str]) -> Command {
    let mut command = Command::new("openclaw");
    command.args(args).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    // OpenClaw keeps its logs and locks in the temporary folder.
    command.env("HOME", home).env("TMPDIR", home).current_dir(home).stdin(Stdio::null());
    command
}

fn default_settings(model: &ScriptedModel) -> Value {
    let provider = json!({
        "baseUrl": model.base_url(),
        "apiKey": "unused",
        "api": "openai-completions",
        "models": [{ "id": "model", "name": "model", "contextWindow": 200_000 }],
    });
    let auth = json!({ "mode": "token", "token": "gateway-token-for-tests" });
    json!({
        "gateway": { "mode": "local", "port": PORT, "bind": "loopback", "auth": auth },
        "update": { "checkOnStart": false },
        "discovery": { "mdns": { "mode": "off" } },
        "models": { "providers": { "scripted": provider } },
        "agents": { "defaults": { "model": { "primary": "scripted/model" }, "skipBootstrap": true } },
    })
}
