//! Expands `${VAR}`, `${VAR:-default}` and `${file:PATH}`: once, inside strings, as plain text.

mod login;
mod stand_in;

use std::{
    io,
    path::{Path, PathBuf},
};

pub(super) use self::login::{UrlPart, url_parts};
use self::stand_in::{Setting, stand_in};
use super::{
    node::{Data, Node, Supplied},
    problem::Problems,
};
use crate::{
    formats::decode_file,
    model::setting::{VALUE_END, VALUE_START, resolve_path},
};

/// Looks up an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Looks up a variable in the environment of this process.
pub fn process_variable(name: &str) -> Option<String> {
    std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
}

pub struct Expander<'a> {
    pub environment: Environment<'a>,
    /// The files that `${file:PATH}` has read.
    pub files: Vec<PathBuf>,
    /// Whether a variable or a file that is not there gets a stand-in, and is no problem.
    pub uses_stand_ins: bool,
}

#[derive(Debug, thiserror::Error)]
enum ExpandError {
    #[error("a `${{` is not closed; write `$${{` for a literal one")]
    Unclosed,
    #[error("`${{…}}` takes VAR, VAR:-default or file:PATH; write `$${{` for a literal `${{`")]
    UnknownForm,
    #[error("the environment variable {name} is not set; set it, or give a default with ${{{name}:-…}}")]
    Unset { name: String },
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
}

/// A text whose `${…}` have been replaced.
struct Expanded {
    marked: String,
    supplied: Vec<Supplied>,
}

/// What a `${…}` stands for.
enum Replacement<'a> {
    /// A value from the environment or from a file.
    Supplied(Supplied),
    /// The default. It is written in the configuration, so it is neither secret nor in need of protection.
    Default(&'a str),
}

impl<'a> Expander<'a> {
    pub fn new(environment: Environment<'a>) -> Self {
        Expander { environment, files: Vec::new(), uses_stand_ins: false }
    }

    /// Expands every string in a tree. One that cannot be expanded is reported and marked as failed.
    pub fn expand(&mut self, node: &mut Node, problems: &mut Problems) {
        self.expand_setting(node, Setting::default(), problems);
    }

    fn expand_setting(&mut self, node: &mut Node, setting: Setting<'_>, problems: &mut Problems) {
        let mut kind = String::new();
        if self.uses_stand_ins {
            kind = node.kind().unwrap_or_default();
            remove_missing_ca_file(node);
        }

        match &mut node.data {
            Data::Text(text) if text.contains("${") => match self.expand_text(text, setting, &node.place.file.dir) {
                Ok(expanded) => {
                    *text = expanded.marked;
                    node.supplied = expanded.supplied;
                }
                Err(error) => {
                    problems.add(&node.place, error.to_string());
                    node.failed.set(true);
                }
            },
            Data::List(items) => {
                for item in items {
                    self.expand_setting(item, setting, problems);
                }
            }
            Data::Table(table) => {
                for (key, value) in &mut table.entries {
                    self.expand_setting(value, Setting { key, kind: &kind }, problems);
                }
            }
            Data::Text(_) | Data::Integer(_) | Data::Float(_) | Data::Flag(_) => {}
        }
    }

    /// Returns the folder in which systemd hands over credentials.
    pub fn credentials_dir(&self) -> Option<PathBuf> {
        (self.environment)("CREDENTIALS_DIRECTORY").map(PathBuf::from)
    }

    fn expand_text(&mut self, text: &str, setting: Setting<'_>, dir: &Path) -> Result<Expanded, ExpandError> {
        let mut expanded = String::new();
        let mut supplied = Vec::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            // `$${` is a literal `${`.
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }

            let (inside, after) = after.split_once('}').ok_or(ExpandError::Unclosed)?;
            expanded.push_str(before);
            let replacement = match self.look_up(inside, dir) {
                Err(ExpandError::Unset { .. } | ExpandError::Unreadable { .. }) if self.uses_stand_ins => {
                    Replacement::Supplied(Supplied {
                        name: inside.to_owned(),
                        value: stand_in(setting, &expanded, inside, after),
                    })
                }
                found => found?,
            };
            match replacement {
                Replacement::Supplied(found) => {
                    expanded.push(VALUE_START);
                    expanded.push_str(&found.value.replace([VALUE_START, VALUE_END], ""));
                    expanded.push(VALUE_END);
                    supplied.push(found);
                }
                Replacement::Default(default) => expanded.push_str(default),
            }
            rest = after;
        }
        Ok(Expanded { marked: login::encode_logins(expanded + rest), supplied })
    }

    /// Finds the replacement for the text between `${` and `}`.
    fn look_up<'t>(&mut self, inside: &'t str, dir: &Path) -> Result<Replacement<'t>, ExpandError> {
        if let Some(name) = inside.strip_prefix("file:") {
            return self.read_file(name, dir).map(Replacement::Supplied);
        }

        let (name, default) = match inside.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (inside, None),
        };
        if !is_variable_name(name) {
            return Err(ExpandError::UnknownForm);
        }

        match ((self.environment)(name), default) {
            (Some(value), Some(default)) if value.is_empty() => Ok(Replacement::Default(default)),
            (Some(value), _) => Ok(Replacement::Supplied(Supplied { name: name.to_owned(), value })),
            (None, Some(default)) => Ok(Replacement::Default(default)),
            (None, None) => Err(ExpandError::Unset { name: name.to_owned() }),
        }
    }

    /// Reads the systemd credential of this name if there is one, and otherwise the file.
    fn read_file(&mut self, name: &str, dir: &Path) -> Result<Supplied, ExpandError> {
        let credential = self.credentials_dir().map(|folder| folder.join(name));
        let path = credential.filter(|path| path.exists()).unwrap_or_else(|| resolve_path(dir, name));
        let bytes = std::fs::read(&path).map_err(|cause| ExpandError::Unreadable { path: path.clone(), cause })?;

        let content = decode_file(&bytes, None).text.trim_end_matches(['\r', '\n']).to_owned();
        let name = format!("file:{}", path.display());
        self.files.push(path);
        Ok(Supplied { name, value: content })
    }
}

/// Removes a table's `ca_file` unless it plainly names a file. A machine without the secrets lacks those files too.
fn remove_missing_ca_file(table: &mut Node) {
    let Some(ca_file) = table.get("ca_file") else { return };
    if ca_file.text().is_some_and(|path| !resolve_path(&ca_file.place.file.dir, path).exists()) {
        table.take("ca_file");
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::setting::Marked, testing::check};

    /// Expands a text where the only variable is `SET`, which has `value`.
    fn expand(text: &str, value: &str) -> Result<String, ExpandError> {
        let environment = |name: &str| (name == "SET").then(|| value.to_owned());
        let marked = Expander::new(&environment).expand_text(text, Setting::default(), Path::new("/"))?.marked;
        Ok(Marked::plain(&marked).into_owned())
    }

    #[test]
    fn only_the_three_forms_expand() {
        for text in ["pa$word", "a$$b", "^done$", "$1", "$"] {
            assert_eq!(expand(text, "").unwrap(), text);
        }
        assert_eq!(expand("$${SET} ${SET} ${UNSET:-d} ${UNSET:-}", "v").unwrap(), "${SET} v d ");
        assert_eq!(expand("${SET:-d}", "").unwrap(), "d");

        let error_of = |text: &str| expand(text, "").unwrap_err().to_string();
        assert!(error_of("${UNSET}").ends_with("UNSET is not set; set it, or give a default with ${UNSET:-…}"));
        assert_eq!(error_of("${SET"), "a `${` is not closed; write `$${` for a literal one");
        assert_eq!(error_of("${a b}"), "`${…}` takes VAR, VAR:-default or file:PATH; write `$${` for a literal `${`");
    }

    #[test]
    fn a_value_is_never_expanded_again() {
        check(r#"(\$\{SET\}|[$'"{} 汉]){0,8}"#, |value| {
            assert_eq!(expand("<${SET}>", &value).unwrap(), format!("<{value}>"));
            assert_eq!(expand(&value.replace("${", "$${"), "").unwrap(), value);
        });
    }
}
