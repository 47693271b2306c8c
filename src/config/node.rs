//! TOML as a tree in which every value knows its file and line.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    hash::{Hash, Hasher},
    path::{Path, PathBuf},
    rc::Rc,
    sync::Arc,
};

use toml::de::{DeTable, DeValue};

use super::Problems;
use crate::model::setting::{VALUE_END, VALUE_START, ValidationErrors};

pub struct SourceFile {
    pub path: PathBuf,
    pub dir: Arc<Path>,
    line_starts: Vec<usize>,
}

#[derive(Clone)]
pub struct Place {
    pub file: Rc<SourceFile>,
    offset: usize,
}

impl Place {
    pub fn line(&self) -> usize {
        self.file.line_starts.partition_point(|&start| start <= self.offset)
    }
}

#[derive(Clone)]
pub struct Node {
    /// In a table, the place of its key.
    pub place: Place,
    pub data: Data,
    /// Its problem has been reported, and it is read as if it were not there.
    pub failed: Cell<bool>,
}

#[derive(Clone)]
pub enum Data {
    /// After expansion, with the `${…}` values marked.
    Text(String),
    Integer(i64),
    Float(f64),
    Flag(bool),
    List(Vec<Node>),
    Table(Table),
}

#[derive(Clone, Default)]
pub struct Table {
    pub entries: Vec<(String, Node)>,
    /// The keys of each struct that has been read from it.
    pub known: RefCell<Vec<&'static [&'static str]>>,
    /// Its kind is unknown, and so is which keys it may have.
    pub opaque: Cell<bool>,
}

/// After a syntax error the tree is the parser's best guess, and its root is marked as failed.
pub fn parse(path: PathBuf, text: String, problems: &mut Problems) -> Node {
    let text = text.replace([VALUE_START, VALUE_END], "\u{fffd}");
    let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect();
    let file = Rc::new(SourceFile { dir: path.parent().unwrap_or(&path).into(), path, line_starts });
    let (document, errors) = DeTable::parse_recoverable(&text);
    let mut lines_reported = HashSet::new();
    for error in &errors {
        let place = Place { file: file.clone(), offset: error.span().map_or(0, |span| span.start) };
        if lines_reported.insert(place.line()) {
            let line = text.lines().nth(place.line() - 1).unwrap_or_default();
            problems.add(&place, format!("not valid TOML: {}{}", error.message(), syntax_hint(error.message(), line)));
        }
    }
    let root = convert(DeValue::Table(document.into_inner()), Place { file, offset: 0 });
    root.failed.set(!errors.is_empty());
    root
}

fn syntax_hint(message: &str, line: &str) -> &'static str {
    if message.contains("escape") || message.contains("unicode value") {
        "; put text with backslashes in 'single quotes'"
    } else if line.contains(['“', '”', '‘', '’', '＝', '，', '\u{3000}', '\u{a0}']) {
        "; this line has curly quotes, full-width punctuation or unusual spaces"
    } else {
        ""
    }
}

fn convert(value: DeValue<'_>, place: Place) -> Node {
    let at = |offset| Place { file: place.file.clone(), offset };
    let data = match value {
        // As an editor on Windows ends the lines of a multi-line string.
        DeValue::String(text) => Data::Text(text.replace("\r\n", "\n")),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| Data::Text(number.to_string()), Data::Integer),
        DeValue::Float(number) => number.as_str().parse().map_or_else(|_| Data::Text(number.to_string()), Data::Float),
        DeValue::Boolean(flag) => Data::Flag(flag),
        DeValue::Datetime(time) => Data::Text(time.to_string()),
        DeValue::Array(items) => Data::List(
            items
                .into_iter()
                .map(|item| (at(item.span().start), item))
                .map(|(place, item)| convert(item.into_inner(), place))
                .collect(),
        ),
        DeValue::Table(table) => {
            let entries = table
                .into_iter()
                .map(|(key, value)| (key.get_ref().to_string(), convert(value.into_inner(), at(key.span().start))));
            Data::Table(Table { entries: entries.collect(), ..Table::default() })
        }
    };
    Node { place, data, failed: Cell::new(false) }
}

impl Node {
    pub fn table(&self) -> Option<&Table> {
        if let Data::Table(table) = &self.data { Some(table) } else { None }
    }

    pub fn entries(&self) -> &[(String, Node)] {
        self.table().map_or(&[], |table| &table.entries)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Data::Table(table) = &mut self.data else { return None };
        table.entries.iter_mut().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn keep_only(&mut self, keys: &[&str]) {
        if let Data::Table(table) = &mut self.data {
            table.entries.retain(|(name, _)| keys.contains(&name.as_str()));
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Data::Text(text) = &self.data { Some(text) } else { None }
    }

    /// A list's items, or the one value that stands for a list.
    pub fn items(&self) -> &[Node] {
        if let Data::List(items) = &self.data { items } else { std::slice::from_ref(self) }
    }

    pub fn take(&mut self, key: &str) -> Option<Node> {
        let Data::Table(table) = &mut self.data else { return None };
        let place = table.entries.iter().position(|(name, _)| name == key)?;
        Some(table.entries.remove(place).1)
    }

    /// Takes out `[key.NAME]` tables, each with its name.
    pub fn take_tables(&mut self, key: &str, problems: &mut Problems) -> Vec<(String, Node)> {
        let Some(group) = self.take(key) else { return Vec::new() };
        let Data::Table(table) = group.data else {
            problems.add(&group.place, format!("write each as a table with its name, [{key}.NAME]"));
            return Vec::new();
        };
        let (tables, others): (Vec<_>, Vec<_>) =
            table.entries.into_iter().partition(|(_, node)| node.table().is_some());
        for (name, node) in others {
            problems.add(&node.place, format!("`{name}` stands directly under [{key}]; write [{key}.NAME] above it"));
        }
        tables
    }

    /// Adds the keys of `base` that this table lacks. The tables at `deep` keys are merged in turn,
    /// unless they are of different kinds.
    pub fn fill_from(&mut self, base: &Node, deep: &[&str]) {
        let Data::Table(table) = &mut self.data else { return };
        for (key, inherited) in base.entries() {
            let kind = |node: &Node| node.get("kind").and_then(Node::text).map(str::to_lowercase);
            match table.entries.iter_mut().find(|(name, _)| name == key) {
                None => table.entries.push((key.clone(), inherited.clone())),
                Some((_, own))
                    if deep.contains(&key.as_str()) && kind(own).is_none_or(|own| Some(own) == kind(inherited)) =>
                {
                    own.fill_from(inherited, deep)
                }
                Some(_) => {}
            }
        }
    }

    /// Reports each conflict at its key, unless that key's own problem has caused it.
    pub fn report(&self, conflicts: ValidationErrors, problems: &mut Problems) {
        for conflict in conflicts.0 {
            let path: Vec<&Node> =
                conflict.key.split('.').scan(self, |node, key| node.get(key).inspect(|inner| *node = inner)).collect();
            if !path.iter().any(|node| node.failed.get()) {
                problems.add(&path.last().unwrap_or(&self).place, conflict.message);
            }
        }
    }
}

/// By content alone: moving a job, or reordering its keys, does not change it.
impl Hash for Node {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.data {
            Data::Text(text) => text.hash(state),
            Data::Integer(number) => number.hash(state),
            Data::Float(number) => number.to_bits().hash(state),
            Data::Flag(flag) => flag.hash(state),
            Data::List(items) => items.hash(state),
            Data::Table(table) => {
                let mut entries: Vec<_> = table.entries.iter().collect();
                entries.sort_unstable_by_key(|(key, _)| key);
                entries.hash(state);
            }
        }
    }
}
