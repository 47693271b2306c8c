//! TOML as a tree in which every value knows its file and line.

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    hash::{Hash, Hasher},
    path::PathBuf,
};

use toml::de::{DeTable, DeValue};

use super::{place::Place, problem::Problems};
use crate::model::setting::{Marked, VALUE_END, VALUE_START, ValidationErrors};

#[derive(Clone)]
pub struct Node {
    /// Where the value is written. For an entry of a table, that is the place of its key.
    pub place: Place,
    pub data: Data,
    /// Set once the value's problem has been reported. From then on it is read as if it were not there.
    pub failed: Cell<bool>,
    /// For a named table, and for its `url`, that name, as in `jobs.backup`.
    pub title: String,
    /// For a text, what each `${…}` in it supplied, in order.
    pub supplied: Vec<Supplied>,
}

/// A value from the environment or from a file.
#[derive(Clone)]
pub struct Supplied {
    /// The variable's name, or `file:` and the file's path.
    pub name: String,
    pub value: String,
}

#[derive(Clone)]
pub enum Data {
    /// A string. After expansion, the values from `${…}` are marked in it.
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
    /// The keys of each struct that has been read from the table.
    pub known_keys: RefCell<Vec<&'static [&'static str]>>,
    /// Set if the table's `kind` is missing or wrong, so that nobody knows which keys it may have.
    pub has_unknown_kind: Cell<bool>,
}

/// Parses a file. After a syntax error the tree is the parser's best guess, and its root is marked as failed.
pub fn parse(path: PathBuf, text: &str, problems: &mut Problems) -> Node {
    // Only expansion may mark a value.
    let text = text.replace([VALUE_START, VALUE_END], "\u{fffd}");
    let start = Place::start_of(path, &text);
    let (document, errors) = DeTable::parse_recoverable(&text);

    let mut lines_reported = HashSet::new();
    for error in &errors {
        let place = start.at(error.span().map_or(0, |span| span.start));
        let is_first_on_line = lines_reported.insert(place.line());
        if is_first_on_line {
            let line = text.lines().nth(place.line() - 1).unwrap_or_default();
            let hint = syntax_hint(error.message(), line);
            problems.add(&place, format!("not valid TOML: {}{hint}", error.message()));
        }
    }

    let root = convert(DeValue::Table(document.into_inner()), start);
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
    let data = match value {
        // An editor on Windows ends the lines of a multi-line string with CRLF.
        DeValue::String(text) => Data::Text(text.replace("\r\n", "\n")),
        DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => Data::Integer(number),
            Err(_) => Data::Text(number.to_string()),
        },
        DeValue::Float(number) => match number.as_str().parse() {
            Ok(number) => Data::Float(number),
            Err(_) => Data::Text(number.to_string()),
        },
        DeValue::Boolean(flag) => Data::Flag(flag),
        DeValue::Datetime(time) => Data::Text(time.to_string()),
        DeValue::Array(items) => {
            let items = items.into_iter().map(|item| {
                let item_place = place.at(item.span().start);
                convert(item.into_inner(), item_place)
            });
            Data::List(items.collect())
        }
        DeValue::Table(table) => {
            let entries = table.into_iter().map(|(key, value)| {
                let key_place = place.at(key.span().start);
                (key.get_ref().to_string(), convert(value.into_inner(), key_place))
            });
            Data::Table(Table { entries: entries.collect(), ..Table::default() })
        }
    };
    Node { place, data, failed: Cell::new(false), title: String::new(), supplied: Vec::new() }
}

impl Node {
    pub fn has_failed(&self) -> bool {
        self.failed.get()
    }

    pub fn table(&self) -> Option<&Table> {
        if let Data::Table(table) = &self.data { Some(table) } else { None }
    }

    pub fn text(&self) -> Option<&str> {
        if let Data::Text(text) = &self.data { Some(text) } else { None }
    }

    /// Returns a table's entries. Any other value has none.
    pub fn entries(&self) -> &[(String, Node)] {
        self.table().map_or(&[], |table| &table.entries)
    }

    /// Returns a list's items. Any other value stands for a list of one.
    pub fn items(&self) -> &[Node] {
        if let Data::List(items) = &self.data { items } else { std::slice::from_ref(self) }
    }

    /// Returns the items that have not failed.
    pub fn valid_items(&self) -> impl Iterator<Item = &Node> {
        self.items().iter().filter(|item| !item.has_failed())
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Node> {
        let Data::Table(table) = &mut self.data else { return None };
        table.entries.iter_mut().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// Adds a key that a table does not have.
    pub fn insert(&mut self, key: &str, value: Node) {
        if let Data::Table(table) = &mut self.data {
            table.entries.push((key.to_owned(), value));
        }
    }

    /// Removes every other key from a table.
    pub fn keep_only(&mut self, keys: &[&str]) {
        if let Data::Table(table) = &mut self.data {
            table.entries.retain(|(name, _)| keys.contains(&name.as_str()));
        }
    }

    /// Removes a key from a table, and returns its value.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let Data::Table(table) = &mut self.data else { return None };
        let index = table.entries.iter().position(|(name, _)| name == key)?;
        let (_, value) = table.entries.remove(index);
        Some(value)
    }

    /// Removes the `[key.NAME]` tables, and returns each with its name.
    pub fn take_tables(&mut self, key: &str, problems: &mut Problems) -> Vec<(String, Node)> {
        let Some(group) = self.take(key) else { return Vec::new() };
        let Data::Table(group_table) = group.data else {
            problems.add(&group.place, format!("write each as a table with its name, [{key}.NAME]"));
            return Vec::new();
        };

        let mut tables = Vec::new();
        for (name, mut node) in group_table.entries {
            if node.table().is_some() {
                node.title = format!("{key}.{name}");
                if let Some(url) = node.get_mut("url") {
                    url.title = format!("{key}.{name}");
                }
                tables.push((name, node));
            } else {
                let message = format!("`{name}` stands directly under [{key}]; write [{key}.NAME] above it");
                problems.add(&node.place, message);
            }
        }
        tables
    }

    /// Adds the keys of `base` that this table lacks. The tables at `merged_keys` are filled in the same way,
    /// unless they are of different kinds.
    pub fn fill_from(&mut self, base: &Node, merged_keys: &[&str]) {
        let Data::Table(table) = &mut self.data else { return };
        for (key, inherited) in base.entries() {
            let Some((_, own)) = table.entries.iter_mut().find(|(name, _)| name == key) else {
                table.entries.push((key.clone(), inherited.clone()));
                continue;
            };
            if merged_keys.contains(&key.as_str()) && (own.kind().is_none() || own.kind() == inherited.kind()) {
                own.fill_from(inherited, merged_keys);
            }
        }
    }

    /// Returns a table's `kind`, in lower case.
    pub fn kind(&self) -> Option<String> {
        Some(Marked::plain(self.get("kind")?.text()?).trim().to_lowercase())
    }

    /// Reports each error at its key, unless a problem that was already reported for that key has caused it.
    pub fn report(&self, errors: ValidationErrors, problems: &mut Problems) {
        for error in errors.0 {
            if let Some(place) = self.place_to_report(&error.key) {
                problems.add(place, error.message);
            }
        }
    }

    /// Follows a dotted key as far as it is written. A number in it stands for an item of a list.
    /// Returns `None` if a value on the way has failed.
    fn place_to_report(&self, dotted_key: &str) -> Option<&Place> {
        let mut node = self;
        for key in dotted_key.split('.') {
            let item = || node.valid_items().nth(key.parse().ok()?);
            let Some(inner) = node.get(key).or_else(item) else { break };
            if inner.has_failed() {
                return None;
            }
            node = inner;
        }
        Some(&node.place)
    }
}

/// Hashes the content alone: moving a job, or reordering its keys, does not change it.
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
