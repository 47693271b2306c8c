use std::{
    borrow::Cow,
    collections::BTreeMap,
    path::Path,
    sync::{Arc, OnceLock},
};

use minijinja::value::{Enumerator, Object};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Limits, Rows, Setting,
    formats::{decode_file, json},
};
use crate::{
    expr::{Expr, InText, Scope, Template, Value, unreadable, value::quote},
    model::setting::{ConfigPath, Conflicts},
    transport::{
        blocking,
        process::{Output, Program},
    },
};

#[derive(Clone, Deserialize, JsonSchema)]
pub struct CommandLine {
    /// The program and its arguments. No shell is involved.
    argv: Vec<Template<InText>>,
    /// Default: this file's folder.
    cwd: Option<ConfigPath>,
    #[serde(default)]
    env: BTreeMap<String, Template<InText>>,
}

impl CommandLine {
    /// A source has no item to fill in, and `docker ps --format '{{json .}}'` must work as it is.
    pub(super) fn keep_foreign_braces(&mut self) {
        self.argv.iter_mut().chain(self.env.values_mut()).for_each(Template::keep_foreign_braces);
    }

    pub fn check(&self, variables: &[&str], conflicts: &mut Conflicts) {
        match self.argv.first() {
            None => conflicts.add("argv", "`argv` is empty; name a program"),
            Some(program) => {
                conflicts.add_if(program.constant().is_none(), "argv", "the program cannot come from data")
            }
        }
        let is_shell_line = matches!(&self.argv[..], [only] if only.fixed_start().split('/').next().is_some_and(|start| start.contains(' ')));
        conflicts.add_if(is_shell_line, "argv", "there is no shell; write each argument apart, as in [\"ls\", \"-l\"]");
        self.argv.iter().for_each(|argument| argument.check("argv", variables, conflicts));
        self.env.iter().for_each(|(name, value)| value.check(&format!("env.{name}"), variables, conflicts));
    }

    pub fn program(&self, scope: &Scope, dir: &Path) -> Result<Program, String> {
        let mut argv: Vec<String> = Vec::new();
        for template in &self.argv {
            let argument = template.render(scope).map_err(|cause| format!("`argv`: {cause}"))?;
            let poses_as_option =
                template.fixed_start().is_empty() && argument.starts_with('-') && argument.parse::<f64>().is_err();
            if poses_as_option && !argv.iter().any(|earlier| earlier == "--") {
                let value = quote(&argument.into());
                return Err(format!(
                    "{value} would be read as an option; put \"--\" before it in `argv`, or pass it in `env`"
                ));
            }
            argv.push(argument);
        }
        let mut program = Program::new(argv, dir);
        for (name, value) in &self.env {
            program.env.push((name.clone(), value.render(scope).map_err(|cause| format!("`env.{name}`: {cause}"))?));
        }
        if let Some(ConfigPath(cwd)) = &self.cwd {
            program.cwd.clone_from(cwd);
        }
        Ok(program)
    }

    pub(super) async fn run(&self, program: &Program, limits: Limits) -> Result<Finished, String> {
        let output = program.run(None, Some(limits.max_size)).await?;
        Ok(Finished { output, stdout: OnceLock::new(), json: OnceLock::new() })
    }

    pub(super) async fn list(&self, setting: &Setting, pick: Option<&Expr>, limits: Limits) -> Result<Rows, String> {
        let finished = self.run(&self.program(&setting.scope, &setting.dir)?, limits).await?;
        if finished.output.exit_code != 0 {
            return Err(format!("the command failed with {}", finished.output.describe()));
        }
        let (scope, pick) = (setting.scope.clone(), pick.cloned());
        blocking(move || match pick {
            Some(pick) => Rows::picked(&pick, &scope, Value::from_object(finished)),
            None => json::rows(&finished.decoded()).map_err(not_json),
        })
        .await
    }
}

fn not_json(cause: String) -> String {
    format!("the output is not usable JSON or JSON Lines: {cause}")
}

/// A command's `result`.
#[derive(Debug)]
pub struct Finished {
    pub output: Output,
    stdout: OnceLock<Value>,
    json: OnceLock<Value>,
}

impl Finished {
    fn decoded(&self) -> Cow<'_, str> {
        decode_file(&self.output.stdout, None).text
    }
}

impl Object for Finished {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        // Without the last line break, as a shell's `$(…)` gives it.
        let line = |text: &str| Value::from(text.trim_end_matches(['\r', '\n']));
        Some(match key.as_str()? {
            "exit_code" => self.output.exit_code.into(),
            "stdout" => self.stdout.get_or_init(|| line(&self.decoded())).clone(),
            "stderr" => line(&decode_file(&self.output.stderr, None).text),
            "json" => self
                .json
                .get_or_init(|| json::document_or_lines(&self.decoded()).map_err(not_json).unwrap_or_else(unreadable))
                .clone(),
            _ => return None,
        })
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["exit_code", "stdout", "stderr", "json"])
    }
}
