//! `roundsman presets`: lists the built-in presets, or prints one.

use serde_json::json;

use super::{CliError, Common, Done, Exit, output};
use crate::{
    config::{BuiltInPreset, built_in_presets},
    model::text::suggest,
};

#[derive(clap::Args)]
pub struct Presets {
    /// The preset to print, as TOML
    name: Option<String>,
}

impl Presets {
    pub(super) fn run(self, common: &Common) -> Done {
        let presets = built_in_presets();
        let Some(name) = self.name.map(|name| name.to_lowercase()) else {
            print_list(&presets, common);
            return Ok(Exit::Success);
        };

        let Some(preset) = presets.iter().find(|preset| preset.name == name) else {
            let hint = suggest(&name, presets.iter().map(|preset| preset.name));
            return Err(CliError::Usage(format!("no preset `{name}`{hint}")));
        };
        if common.json {
            output::json(&to_json(preset));
        } else {
            output::line(preset.toml.trim_end());
        }
        Ok(Exit::Success)
    }
}

fn print_list(presets: &[BuiltInPreset], common: &Common) {
    if common.json {
        let presets: Vec<_> = presets.iter().map(to_json).collect();
        return output::json(&json!({ "presets": presets }));
    }
    let rows = presets.iter().map(|preset| [preset.name.to_owned(), preset.kinds.join(", "), preset.about.to_owned()]);
    output::table(["PRESET", "KINDS", "FOR"], rows);
}

fn to_json(preset: &BuiltInPreset) -> serde_json::Value {
    json!({ "name": preset.name, "kinds": preset.kinds, "about": preset.about, "toml": preset.toml })
}
