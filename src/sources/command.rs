//! The `command` reader: a program's output.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use minijinja::value::{Enumerator, Object};

use super::{Limits, ReadContext};
use crate::{
    expr::{Expr, Value, unreadable},
    formats::{Rows, decode_file, json},
    transport::{
        CommandLine, blocking,
        process::{Output, Program},
    },
};

pub(super) async fn run(program: &Program, limits: Limits) -> Result<Finished, String> {
    let output = program.run(None, Some(limits.max_size)).await?;
    Ok(Finished { output, stdout: OnceLock::new(), json: OnceLock::new() })
}

pub(super) async fn list(
    command: &CommandLine,
    setting: &ReadContext,
    pick: Option<&Expr>,
    limits: Limits,
) -> Result<Rows, String> {
    let finished = run(&command.program(&setting.scope, &setting.dir)?, limits).await?;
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
