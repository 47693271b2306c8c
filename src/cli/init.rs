use std::{
    fs::{self, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::{CliError, Common, Done, Exit, output};

macro_rules! embedded {
    ($($path:literal),* $(,)?) => { [$(($path, include_str!(concat!("../../", $path)))),*] };
}

const FILES: &[(&str, &str)] = &embedded![
    "config/roundsman.toml",
    "jobs/content.toml",
    "jobs/expect.toml",
    "jobs/openclaw.toml",
    "jobs/purpose.toml",
    "jobs/staleness.toml",
    "jobs/stuck.toml",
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

/// Returns false if the file is already there.
fn write_new(path: &Path, text: &str) -> io::Result<bool> {
    path.parent().map(fs::create_dir_all).transpose()?;
    match OpenOptions::new().write(true).create_new(true).mode(0o644).open(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        opened => opened?.write_all(text.as_bytes()).map(|()| true),
    }
}

impl Init {
    pub(super) fn run(self, common: &Common) -> Done {
        let (mut written, mut kept) = (Vec::new(), Vec::new());
        let place = |name: &str| {
            self.dir.join(name).components().skip_while(|part| part.as_os_str() == ".").collect::<PathBuf>()
        };
        for (name, text) in FILES {
            let path = place(name);
            let is_new = write_new(&path, text)
                .map_err(|error| CliError::Usage(format!("cannot write {}: {error}", path.display())))?;
            if is_new { written.push(path) } else { kept.push(path) }
        }
        let config = place(FILES[0].0).display().to_string();
        if common.json {
            output::json(&serde_json::json!({ "config": config, "written": written, "kept": kept }));
            return Ok(Exit::Success);
        }
        written.iter().for_each(|path| output::line(format_args!("wrote {}", path.display())));
        kept.iter().for_each(|path| output::line(format_args!("kept  {} (it was already there)", path.display())));
        let config = output::shell_word(&config);
        output::line(format_args!(
            "\nThe starter jobs audit sample data, and four of them raise an alert. To see them:\n\n  roundsman run --config {config}\n\n\
             Then point the jobs at your own data, and try them with:\n\n  roundsman check --config {config}"
        ));
        Ok(Exit::Success)
    }
}
