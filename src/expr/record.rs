//! Rows of data as template values, and finding a column however its name is spelled.

use std::sync::Arc;

use minijinja::{
    Value,
    value::{DynObject, Enumerator, Object, ValueKind},
};

/// Column names, shared by all the rows that have them.
pub type Columns = Arc<[Arc<str>]>;

/// A row. It costs a fraction of a map, and finds `last_run` in a column called `Last Run`.
#[derive(Debug)]
pub struct Record {
    columns: Columns,
    /// The values of the first columns, if they are converted only when they are read.
    cells: Option<Arc<dyn Cells>>,
    /// The values of the other columns.
    values: Box<[Value]>,
}

/// Values that are kept in a smaller form than a `Value`, for rows of which a job reads only a few columns.
pub trait Cells: std::fmt::Debug + Send + Sync {
    /// Returns how many there are.
    fn count(&self) -> usize;
    fn value(&self, index: usize) -> Value;
}

impl Record {
    /// Makes a row with one value for each of the shared columns.
    pub fn row(columns: &Columns, values: Vec<Value>) -> Value {
        debug_assert_eq!(columns.len(), values.len());
        Value::from_object(Record { columns: columns.clone(), cells: None, values: values.into() })
    }

    /// Makes a row with one cell for each of the shared columns.
    pub fn of_cells(columns: &Columns, cells: Arc<dyn Cells>) -> Value {
        debug_assert_eq!(columns.len(), cells.count());
        Value::from_object(Record { columns: columns.clone(), cells: Some(cells), values: Box::default() })
    }

    pub fn columns<S: Into<Arc<str>>>(names: impl IntoIterator<Item = S>) -> Columns {
        names.into_iter().map(Into::into).collect()
    }

    /// Makes a row that has columns of its own.
    pub fn of<const N: usize>(fields: [(&str, Value); N]) -> Value {
        let (names, values): (Vec<&str>, Vec<Value>) = fields.into_iter().unzip();
        Record::row(&Record::columns(names), values)
    }

    fn get(&self, name: &str) -> Option<Value> {
        // Search from the end: of two equal keys in a JSON object, the last counts.
        let exact = self.columns.iter().rposition(|column| **column == *name);
        let index = exact.or_else(|| self.columns.iter().position(|column| same_name(column, name)))?;
        let cell_count = self.columns.len() - self.values.len();
        match index.checked_sub(cell_count) {
            Some(index) => self.values.get(index).cloned(),
            None => Some(self.cells.as_ref()?.value(index)),
        }
    }
}

impl Object for Record {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        match key.as_str() {
            Some(name) => self.get(name),
            None => self.get(&key.as_i64()?.to_string()),
        }
    }

    fn get_value_by_str(self: &Arc<Self>, name: &str) -> Option<Value> {
        self.get(name)
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.columns.iter().cloned().map(Value::from).collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.columns.len())
    }
}

/// Whether two names are equal in any letter case, with spaces or hyphens for underscores.
pub fn same_name(a: &str, b: &str) -> bool {
    let fold = |byte: u8| if matches!(byte, b' ' | b'-') { b'_' } else { byte.to_ascii_lowercase() };
    let a = a.trim();
    let b = b.trim();
    a.len() == b.len() && a.bytes().map(fold).eq(b.bytes().map(fold))
}

/// Returns an item's column of that name, however it is spelled.
pub fn column(item: &Value, name: &str) -> Option<Value> {
    if let Some(record) = item.downcast_object_ref::<Record>() {
        return record.get(name);
    }
    let map = as_map(item)?;
    if let Some(value) = map.get_value_by_str(name) {
        return Some(value);
    }
    let key = map.try_iter()?.find(|key| key.as_str().is_some_and(|key| same_name(key, name)))?;
    map.get_value(&key)
}

/// Returns the item with one more field, unless it has that field or is no map. `last_columns` carries the columns
/// from one call to the next, so that rows which shared their columns still do.
pub fn with_field(item: Value, name: &str, value: Value, last_columns: &mut Option<Columns>) -> Value {
    let Some(map) = as_map(&item) else { return item };
    if map.get_value_by_str(name).is_some() {
        return item;
    }

    let converted;
    let record = match item.downcast_object_ref::<Record>() {
        Some(record) => record,
        None => {
            let fields = map.try_iter_pairs().into_iter().flatten();
            let (names, values): (Vec<String>, Vec<Value>) =
                fields.map(|(key, value)| (key.to_string(), value)).unzip();
            converted = Record { columns: Record::columns(names), cells: None, values: values.into() };
            &converted
        }
    };

    let is_extended = |columns: &Columns| {
        columns.split_last().is_some_and(|(last, first)| **last == *name && *first == *record.columns)
    };
    let columns = match last_columns {
        Some(columns) if is_extended(columns) => columns,
        _ => last_columns.insert(record.columns.iter().cloned().chain([name.into()]).collect()),
    };
    let values = record.values.iter().cloned().chain([value]).collect();
    Value::from_object(Record { columns: columns.clone(), cells: record.cells.clone(), values })
}

fn as_map(item: &Value) -> Option<&DynObject> {
    if item.kind() == ValueKind::Map { item.as_object() } else { None }
}
