//! A command as the configuration gives it, for a source, a probe or a sink.

use std::{collections::BTreeMap, path::Path};

use schemars::JsonSchema;
use serde::Deserialize;

use super::process::Program;
use crate::{
    expr::{InText, Scope, Template, value::quote},
    model::setting::{ConfigPath, ValidationErrors},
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
    pub fn keep_foreign_braces(&mut self) {
        self.argv.iter_mut().chain(self.env.values_mut()).for_each(Template::keep_foreign_braces);
    }

    pub fn check(&self, variables: &[&str], conflicts: &mut ValidationErrors) {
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
}
