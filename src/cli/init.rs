//! `roundsman init`: writes a working configuration and starter jobs, and overwrites nothing.

use std::{
    fs::{self, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::{CliError, Common, Done, Exit, output};

/// Pairs each path in the repository with that file's text, which is compiled in.
macro_rules! embedded {
    ($($path:literal),* $(,)?) => { [$(($path, include_str!(concat!("../../", $path)))),*] };
}

/// The files to write. The main configuration file is the first.
const FILES: &[(&str, &str)] = &embedded![
    "config/roundsman.toml",
    "jobs/content.toml",
    "jobs/expect.toml",
    "jobs/openclaw.toml",
    "jobs/purpose.toml",
    "jobs/staleness.toml",
    "jobs/stuck.toml",
    "jobs/tests/content.toml",
    "jobs/tests/expect.toml",
    "jobs/tests/purpose.toml",
    "jobs/tests/staleness.toml",
    "jobs/tests/stuck.toml",
    "jobs/sample/cron_tasks.json",
    "jobs/sample/posts.json",
    "jobs/sample/receipts.jsonl",
    "jobs/sample/reports/2025-03-03.md",
    "jobs/sample/running_tasks.json",
    "jobs/sample/work_log.jsonl",
];

#[derive(clap::Args)]
pub struct Init {
    /// Where to write config/ and jobs/
    #[arg(default_value = ".")]
    dir: PathBuf,
}

impl Init {
    pub(super) fn run(self, common: &Common) -> Done {
        let mut written = Vec::new();
        let mut kept = Vec::new();
        for (name, text) in FILES {
            let path = self.path_of(name);
            let is_new = write_if_absent(&path, text)
                .map_err(|error| CliError::Usage(format!("cannot write {}: {error}", path.display())))?;
            if is_new {
                written.push(path);
            } else {
                kept.push(path);
            }
        }

        let (main_file, _) = FILES[0];
        let config = self.path_of(main_file).display().to_string();
        if common.json {
            output::json(&serde_json::json!({ "config": config, "written": written, "kept": kept }));
            return Ok(Exit::Success);
        }

        for path in &written {
            output::line(format_args!("wrote {}", path.display()));
        }
        for path in &kept {
            output::line(format_args!("kept  {} (it was already there)", path.display()));
        }
        let config = output::shell_word(&config);
        let tests = output::shell_word(&self.path_of("jobs/tests").display().to_string());
        output::line(format_args!(
            "\nThe starter jobs audit sample data, and four of them raise an alert. To see them:\n\n  roundsman run --config {config}\n\n\
             Then point the jobs at your own data, and try them with:\n\n  roundsman check --config {config}\n\n\
             To test their rules on a simulated clock:\n\n  roundsman test --config {config} {tests}"
        ));
        Ok(Exit::Success)
    }

    /// Returns where a file goes, without a leading `./`.
    fn path_of(&self, name: &str) -> PathBuf {
        self.dir.join(name).components().skip_while(|part| part.as_os_str() == ".").collect()
    }
}

/// Writes a file and its folders. Returns false, and leaves the file alone, if it is already there.
fn write_if_absent(path: &Path, text: &str) -> io::Result<bool> {
    if let Some(folder) = path.parent() {
        fs::create_dir_all(folder)?;
    }
    let mut file = match OpenOptions::new().write(true).create_new(true).mode(0o644).open(path) {
        Ok(file) => file,
        Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
        Err(error) => return Err(error),
    };
    file.write_all(text.as_bytes())?;
    Ok(true)
}
