//! Checks a command as the configuration gives it, for a source, a probe or a sink, and renders it into a program.

use std::{collections::BTreeMap, path::Path};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{error::CommandLineError, process::Program};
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
    pub fn new(
        argv: Vec<Template<InText>>,
        cwd: Option<ConfigPath>,
        env: BTreeMap<String, Template<InText>>,
    ) -> CommandLine {
        CommandLine { argv, cwd, env }
    }

    /// Leaves braces that are not our own templates as they are.
    ///
    /// A source has no item to fill in, and `docker ps --format '{{json .}}'` must work as it is written.
    pub fn keep_foreign_braces(&mut self) {
        for template in self.argv.iter_mut().chain(self.env.values_mut()) {
            template.keep_foreign_braces();
        }
    }

    pub fn check(&self, variables: &[&str], errors: &mut ValidationErrors) {
        match self.argv.first() {
            None => errors.add("argv", "`argv` is empty; name a program"),
            Some(program) => errors.add_if(program.constant().is_none(), "argv", "the program cannot come from data"),
        }
        if self.looks_like_shell_line() {
            errors.add("argv", "there is no shell; write each argument apart, as in [\"ls\", \"-l\"]");
        }

        for argument in &self.argv {
            argument.check("argv", variables, errors);
        }
        for (name, value) in &self.env {
            value.check(&format!("env.{name}"), variables, errors);
        }
    }

    /// Tells whether `argv` is a whole command in one string, such as `["ls -l"]`.
    fn looks_like_shell_line(&self) -> bool {
        let [only] = &self.argv[..] else { return false };
        // A space after a slash may be part of the program's path.
        let before_slash = only.fixed_start().split('/').next();
        before_slash.is_some_and(|start| start.contains(' '))
    }

    /// Renders the templates into a program to run. Relative paths start at `dir`.
    pub fn program(&self, scope: &Scope, dir: &Path) -> Result<Program, String> {
        let mut program = Program::new(self.render_argv(scope)?, dir);
        program.env = self.render_env(scope)?;
        if let Some(ConfigPath(cwd)) = &self.cwd {
            program.cwd.clone_from(cwd);
        }
        Ok(program)
    }

    /// Renders the arguments, and refuses data that the program would take for an option.
    fn render_argv(&self, scope: &Scope) -> Result<Vec<String>, CommandLineError> {
        let mut argv: Vec<String> = Vec::new();
        let mut options_have_ended = false;
        for template in &self.argv {
            let argument = template.render(scope).map_err(|cause| CommandLineError::Argument { cause })?;

            let starts_with_data = template.fixed_start().is_empty();
            if starts_with_data && !options_have_ended && looks_like_option(&argument) {
                return Err(CommandLineError::DataLooksLikeOption { quoted: quote(&argument.into()) });
            }

            options_have_ended |= argument == "--";
            argv.push(argument);
        }
        Ok(argv)
    }

    fn render_env(&self, scope: &Scope) -> Result<Vec<(String, String)>, CommandLineError> {
        let mut env = Vec::new();
        for (name, template) in &self.env {
            let name = name.clone();
            match template.render(scope) {
                Ok(value) => env.push((name, value)),
                Err(cause) => return Err(CommandLineError::Variable { name, cause }),
            }
        }
        Ok(env)
    }
}

/// Tells whether an argument starts with a dash and is not a negative number.
fn looks_like_option(argument: &str) -> bool {
    argument.starts_with('-') && argument.parse::<f64>().is_err()
}
