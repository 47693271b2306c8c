//! The `command` reader, which runs a program and reads its output.

use std::{
    borrow::Cow,
    process::Stdio,
    sync::{Arc, OnceLock},
};

use minijinja::value::{Enumerator, Object};

use super::{
    context::ReadContext,
    error::{CommandError, ReadError},
    limits::Limits,
};
use crate::{
    expr::{Expr, Value, unreadable},
    formats::{Rows, decode_file, json},
    transport::{
        CommandLine,
        isolation::{Permit, compute},
        process::{Output, Program},
    },
};

/// Fills in the templates of a command line.
pub(super) fn program(command: &CommandLine, context: &ReadContext) -> Result<Program, ReadError> {
    command.program(&context.scope, &context.dir).map_err(ReadError::Transport)
}

/// Runs a program to its end. An exit code other than 0 is not an error here.
pub(super) async fn run(program: Program, permit: &Permit, limits: Limits) -> Result<CommandResult, ReadError> {
    let running = permit.run(move || program.start(Stdio::null())).await?;
    let output = running.finish(None, Some(limits.max_size)).await?;
    Ok(CommandResult { output, stdout: OnceLock::new(), json: OnceLock::new() })
}

/// Lists the items that `picker` picks from the command's result, or else those that it prints as JSON.
pub(super) async fn list(
    command: &CommandLine,
    context: &ReadContext,
    picker: Option<&Expr>,
    permit: &Permit,
    limits: Limits,
) -> Result<Rows, ReadError> {
    let program = program(command, context)?;
    let result = run(program, permit, limits).await?;
    if result.output.exit_code != 0 {
        return Err(CommandError::Failed { outcome: result.output.describe() }.into());
    }

    let scope = context.scope.clone();
    let picker = picker.cloned();
    compute(move || match picker {
        Some(picker) => Ok(Rows::picked(&picker, &scope, Value::from_object(result))?),
        None => Ok(json::rows(&result.stdout_text()).map_err(CommandError::NotJson)?),
    })
    .await
}

/// A command's `result`. Its output is decoded and parsed when a condition first asks for it.
#[derive(Debug)]
pub struct CommandResult {
    pub output: Output,
    stdout: OnceLock<Value>,
    json: OnceLock<Value>,
}

impl CommandResult {
    fn stdout_text(&self) -> Cow<'_, str> {
        decode_file(&self.output.stdout, None).text
    }

    fn parse_json(&self) -> Value {
        match json::document_or_lines(&self.stdout_text()) {
            Ok(value) => value,
            Err(cause) => unreadable(CommandError::NotJson(cause).to_string()),
        }
    }
}

impl Object for CommandResult {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let value = match key.as_str()? {
            "exit_code" => self.output.exit_code.into(),
            "stdout" => self.stdout.get_or_init(|| without_final_line_breaks(&self.stdout_text())).clone(),
            "stderr" => without_final_line_breaks(&decode_file(&self.output.stderr, None).text),
            "json" => self.json.get_or_init(|| self.parse_json()).clone(),
            _ => return None,
        };
        Some(value)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(&["exit_code", "stdout", "stderr", "json"])
    }
}

/// Trims output as a shell's `$(…)` does.
fn without_final_line_breaks(text: &str) -> Value {
    text.trim_end_matches(['\r', '\n']).into()
}
