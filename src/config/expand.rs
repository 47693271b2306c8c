//! `${VAR}`, `${VAR:-default}` and `${file:PATH}`: once, inside strings, as plain text.

use std::path::{Path, PathBuf};

use super::{
    Problems,
    node::{Data, Node},
};
use crate::{
    formats::decode_file,
    model::setting::{VALUE_END, VALUE_START, resolve_path},
};

pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Expander<'a> {
    pub environment: Environment<'a>,
    /// The files that were read, with what each held.
    pub files: Vec<(PathBuf, String)>,
}

impl Expander<'_> {
    pub fn expand(&mut self, node: &mut Node, problems: &mut Problems) {
        match &mut node.data {
            Data::Text(text) if text.contains("${") => match self.expand_text(text, &node.place.file.dir) {
                Ok(expanded) => *text = expanded,
                Err(problem) => {
                    problems.add(&node.place, problem);
                    node.failed.set(true);
                }
            },
            Data::List(items) => items.iter_mut().for_each(|item| self.expand(item, problems)),
            Data::Table(table) => table.entries.iter_mut().for_each(|(_, value)| self.expand(value, problems)),
            _ => {}
        }
    }

    fn expand_text(&mut self, mut rest: &str, dir: &Path) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').ok_or("a `${` is not closed; write `$${` for a literal one")?;
            expanded.push_str(before);
            match self.look_up(inside, dir)? {
                Found::Supplied(value) => expanded
                    .push_str(&format!("{VALUE_START}{}{VALUE_END}", value.replace([VALUE_START, VALUE_END], ""))),
                Found::Default(text) => expanded.push_str(text),
            }
            rest = after;
        }
        Ok(expanded + rest)
    }

    fn look_up<'t>(&mut self, inside: &'t str, dir: &Path) -> Result<Found<'t>, String> {
        if let Some(path) = inside.strip_prefix("file:") {
            return self.read(path, dir).map(Found::Supplied);
        }
        let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
        if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err("`${…}` takes VAR, VAR:-default or file:PATH; write `$${` for a literal `${`".into());
        }
        match ((self.environment)(name), default) {
            (Some(value), default) if !value.is_empty() || default.is_none() => Ok(Found::Supplied(value)),
            (_, Some(default)) => Ok(Found::Default(default)),
            (_, None) => Err(format!(
                "the environment variable {name} is not set; set it, or give a default with ${{{name}:-…}}"
            )),
        }
    }

    fn read(&mut self, name: &str, dir: &Path) -> Result<String, String> {
        let credential = (self.environment)("CREDENTIALS_DIRECTORY").map(|folder| Path::new(&folder).join(name));
        let path = credential.filter(|path| path.exists()).unwrap_or_else(|| resolve_path(dir, name));
        let bytes = std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let value = decode_file(&bytes, None).text.trim_end_matches(['\r', '\n']).to_owned();
        self.files.push((path, value.clone()));
        Ok(value)
    }
}

enum Found<'a> {
    Supplied(String),
    /// Written in the file, so neither secret nor in need of protection.
    Default(&'a str),
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::setting::Marked, testing::check};

    fn expand(text: &str, value: &str) -> Result<String, String> {
        let environment = |name: &str| (name == "SET").then(|| value.to_owned());
        let marked = Expander { environment: &environment, files: Vec::new() }.expand_text(text, Path::new("/"))?;
        Ok(Marked::plain(&marked).into_owned())
    }

    #[test]
    fn only_the_three_forms_expand() {
        for text in ["pa$word", "a$$b", "^done$", "$1", "$"] {
            assert_eq!(expand(text, "").unwrap(), text);
        }
        assert_eq!(expand("$${SET} ${SET} ${UNSET:-d} ${UNSET:-}", "v").unwrap(), "${SET} v d ");
        assert_eq!(expand("${SET:-d}", "").unwrap(), "d");
        assert!(expand("${UNSET}", "").unwrap_err().contains("UNSET is not set"));
        assert!(expand("${SET", "").is_err() && expand("${a b}", "").is_err());
    }

    #[test]
    fn a_value_is_never_expanded_again() {
        check(r#"(\$\{SET\}|[$'"{} 汉]){0,8}"#, |value| {
            assert_eq!(expand("<${SET}>", &value).unwrap(), format!("<{value}>"));
            assert_eq!(expand(&value.replace("${", "$${"), "").unwrap(), value);
        });
    }
}
