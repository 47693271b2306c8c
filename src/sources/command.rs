//! The `command` reader, which runs a program and reads its output.

use std::{
    borrow::Cow,
    process::Stdio,
    sync::{Arc, OnceLock},
};

use minijinja::value::{Enumerator, Object};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    context::ReadContext,
    error::{CommandError, ReadError},
    limits::Limits,
};
use crate::{
    expr::{Expr, Value, unreadable},
    formats::{Encoding, FormatError, Rows, decode_output, json},
    model::setting::Both,
    transport::{
        CommandLine,
        isolation::{Permit, compute},
        process::{Output, Program},
    },
};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(from = "Both<CommandLine, OutputKeys>")]
pub struct CommandReader {
    pub(super) line: CommandLine,
    encoding: Option<Encoding>,
}

#[derive(Deserialize, JsonSchema)]
struct OutputKeys {
    /// The encoding of what the program prints. Default: UTF-8.
    encoding: Option<Encoding>,
}

impl From<Both<CommandLine, OutputKeys>> for CommandReader {
    fn from(both: Both<CommandLine, OutputKeys>) -> Self {
        CommandReader { line: both.first, encoding: both.second.encoding }
    }
}

impl CommandReader {
    /// Fills in the templates of the command line.
    pub(super) fn program(&self, context: &ReadContext) -> Result<Program, ReadError> {
        self.line.program(&context.scope, &context.dir).map_err(ReadError::Transport)
    }

    pub(super) async fn run(
        &self,
        program: Program,
        permit: &Permit,
        limits: Limits,
    ) -> Result<CommandResult, ReadError> {
        let result = run(program, permit, limits).await?;
        Ok(CommandResult { encoding: self.encoding, ..result })
    }

    /// Lists the items that `picker` picks from the command's result, or else those that it prints as JSON.
    pub(super) async fn list(
        &self,
        context: &ReadContext,
        picker: Option<&Expr>,
        permit: &Permit,
        limits: Limits,
    ) -> Result<Rows, ReadError> {
        let result = self.run(self.program(context)?, permit, limits).await?;
        if result.output.exit_code != 0 {
            return Err(CommandError::Failed { outcome: result.output.describe() }.into());
        }

        let scope = context.scope.clone();
        let picker = picker.cloned();
        compute(move || match picker {
            Some(picker) => Ok(Rows::picked(&picker, &scope, Value::from_object(result))?),
            None => Ok(json::rows(&result.stdout_text()?).map_err(CommandError::NotJson)?),
        })
        .await
    }
}

/// Runs a program to its end. An exit code other than 0 is not an error here.
pub(super) async fn run(program: Program, permit: &Permit, limits: Limits) -> Result<CommandResult, ReadError> {
    let running = permit.run(move || program.start(Stdio::null())).await?;
    let output = running.finish(None, Some(limits.max_size)).await?;
    Ok(CommandResult::of(output))
}

/// A command's `result`. Its output is decoded and parsed when a condition first asks for it.
#[derive(Debug)]
pub struct CommandResult {
    pub output: Output,
    encoding: Option<Encoding>,
    stdout: OnceLock<Value>,
    json: OnceLock<Value>,
}

impl CommandResult {
    pub(super) const FIELDS: &[&str] = &["exit_code", "stdout", "stderr", "json"];

    pub(super) fn of(output: Output) -> CommandResult {
        CommandResult { output, encoding: None, stdout: OnceLock::new(), json: OnceLock::new() }
    }

    fn stdout_text(&self) -> Result<Cow<'_, str>, FormatError> {
        decode_output(&self.output.stdout, self.encoding).checked()
    }

    /// Returns what was printed to one stream, trimmed as a shell's `$(…)` does.
    fn text_field(&self, printed: &[u8]) -> Value {
        match decode_output(printed, self.encoding).checked() {
            Ok(text) => text.trim_end_matches(['\r', '\n']).into(),
            Err(cause) => unreadable(cause.to_string()),
        }
    }

    fn parse_json(&self) -> Value {
        match self.stdout_text().and_then(|text| json::document_or_lines(&text)) {
            Ok(value) => value,
            Err(cause) => unreadable(CommandError::NotJson(cause).to_string()),
        }
    }
}

impl Object for CommandResult {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        let value = match key.as_str()? {
            "exit_code" => self.output.exit_code.into(),
            "stdout" => self.stdout.get_or_init(|| self.text_field(&self.output.stdout)).clone(),
            "stderr" => self.text_field(&self.output.stderr),
            "json" => self.json.get_or_init(|| self.parse_json()).clone(),
            _ => return None,
        };
        Some(value)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Str(Self::FIELDS)
    }
}
