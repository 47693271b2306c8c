//! `roundsman test`: plays test files against the configuration, and prints what differs from what they expect.

use std::{path::PathBuf, sync::Arc};

use serde_json::json;

use super::{CliError, Common, Done, Exit, output};
use crate::{
    config::{
        Config, Problems, is_config_file,
        test_file::{self, read_tests},
    },
    model::text::one_line,
    simulation::{StepFailure, play},
};

/// How many alerts of one step are printed. `--json` has them all.
const MAX_LINES_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Test {
    /// Test files, or folders of them
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
}

impl Test {
    pub(super) fn run(self, common: &Common) -> Done {
        let config = Arc::new(common.load_without_secrets()?);
        let tests = self.read(&config)?;

        let mut reports = Vec::new();
        let mut failed = 0;
        let mut has_mistake = false;
        for test in &tests {
            let failure = play(test, &config);
            failed += usize::from(failure.is_some());
            has_mistake |= failure.as_ref().is_some_and(|failure| failure.error.is_some());
            if common.json {
                reports.push(json!({ "name": test.name, "file": test.file, "failure": failure }));
            } else {
                print_result(test, failure.as_ref(), &config);
            }
        }

        let passed = tests.len() - failed;
        if common.json {
            output::json(&json!({ "passed": passed, "failed": failed, "tests": reports }));
        } else {
            output::line(format_args!("{passed} passed, {failed} failed"));
        }
        Ok(match failed {
            0 => Exit::Success,
            _ if has_mistake => Exit::Usage,
            _ => Exit::Failed,
        })
    }

    fn read(&self, config: &Config) -> Result<Vec<test_file::Test>, CliError> {
        let mut problems = Problems::default();
        let mut tests = Vec::new();
        for path in &self.paths {
            let mut files = Vec::new();
            for entry in walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name() {
                let entry = entry.map_err(|error| CliError::Usage(format!("cannot read the tests: {error}")))?;
                let is_named_outright = entry.depth() == 0;
                if !entry.file_type().is_dir() && (is_named_outright || is_config_file(entry.path())) {
                    files.push(entry.into_path());
                }
            }
            // A folder that has lost its tests must not pass.
            if files.is_empty() {
                return Err(CliError::Usage(format!("there is no .toml file in {}", path.display())));
            }
            for file in files {
                tests.extend(read_tests(&file, config, &mut problems));
            }
        }
        if problems.is_empty() { Ok(tests) } else { Err(CliError::Tests(problems)) }
    }
}

fn print_result(test: &test_file::Test, failure: Option<&StepFailure>, config: &Config) {
    let name = one_line(&test.name);
    let Some(StepFailure { step, line, at, error, differences }) = failure else {
        return output::line(format_args!("ok    {name}"));
    };

    output::line(format_args!("FAIL  {name}"));
    output::line(format_args!("  {}:{line}: step {step}, at {}", test.file.display(), config.zone.show(*at)));
    if let Some(error) = error {
        output::line(format_args!("  {error}"));
    }
    for difference in differences {
        output::line(format_args!("  {}", difference.about));
        print_side("expected", &difference.expected);
        print_side("got", &difference.got);
    }
}

fn print_side(label: &str, lines: &[String]) {
    let first = lines.first().map_or("none", String::as_str);
    output::line(format_args!("    {label:<9} {}", one_line(first)));
    for line in lines.iter().take(MAX_LINES_SHOWN).skip(1) {
        output::line(format_args!("    {:<9} {}", "", one_line(line)));
    }
    if lines.len() > MAX_LINES_SHOWN {
        output::line(format_args!("    {:<9} and {} more", "", lines.len() - MAX_LINES_SHOWN));
    }
}
