//! The real Codex, from `PATH`, with a scripted model. It has a temporary home, an empty environment and no network but
//! loopback, so that none of its defaults can reach another host or an installation of the user's.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use tempfile::TempDir;

use super::{
    openclaw::PrivateNetwork,
    scripted_model::{Script, ScriptedModel},
    site::Ran,
};

pub struct Codex {
    home: TempDir,
    env: Vec<(String, String)>,
    pub model: ScriptedModel,
}

impl Codex {
    /// Sets up a home. `more_settings` is added to `config.toml`.
    pub fn new(_: &PrivateNetwork, scripts: Vec<Script>, more_settings: &str) -> Codex {
        let codex = Codex { home: tempfile::tempdir().unwrap(), env: Vec::new(), model: ScriptedModel::new(scripts) };
        fs::create_dir(codex.folder()).unwrap();
        fs::create_dir(codex.workspace()).unwrap();
        let settings = format!(
            "model_provider = 'scripted'\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n\
             [model_providers.scripted]\nname = 'scripted'\nbase_url = '{}'\nwire_api = 'responses'\n{more_settings}",
            codex.model.base_url()
        );
        fs::write(codex.folder().join("config.toml"), settings).unwrap();
        codex
    }

    pub fn with_env(mut self, name: &str, value: &str) -> Codex {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Returns the folder of its settings and transcripts.
    pub fn folder(&self) -> PathBuf {
        self.home.path().join(".codex")
    }

    pub fn workspace(&self) -> PathBuf {
        self.home.path().join("work")
    }

    /// Runs one turn in a new session, and returns the path of its transcript.
    #[track_caller]
    pub fn turn(&self, request: &str) -> PathBuf {
        let before = self.transcripts();
        let mut command = Command::new("codex");
        // Codex's own sandbox needs namespaces that a container may not give. The model runs only the test's commands.
        command.args(["exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", request]);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.home.path());
        command.envs(self.env.iter().cloned());
        Ran::of(command.current_dir(self.workspace()).stdin(Stdio::null())).exits(0);
        self.transcripts().into_iter().find(|path| !before.contains(path)).expect("Codex wrote no transcript")
    }

    /// Lists `sessions/YEAR/MONTH/DAY/FILE`.
    fn transcripts(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.folder().join("sessions")];
        for _ in 0..4 {
            paths = paths.iter().flat_map(fs::read_dir).flatten().map(|entry| entry.unwrap().path()).collect();
        }
        paths
    }
}
