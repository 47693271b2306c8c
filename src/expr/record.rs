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
    values: Box<[Value]>,
}

impl Record {
    /// Makes a row with one value for each of the shared columns.
    pub fn row(columns: &Columns, values: Vec<Value>) -> Value {
        debug_assert_eq!(columns.len(), values.len());
        Value::from_object(Record { columns: columns.clone(), values: values.into() })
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
        self.values.get(index).cloned()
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

    let (mut names, mut values): (Vec<Arc<str>>, Vec<Value>) = match item.downcast_object_ref::<Record>() {
        Some(record) => (record.columns.to_vec(), record.values.to_vec()),
        None => {
            let fields = map.try_iter_pairs().into_iter().flatten();
            fields.map(|(key, value)| (key.to_string().into(), value)).unzip()
        }
    };
    names.push(name.into());
    values.push(value);

    let columns = match last_columns {
        Some(columns) if **columns == *names => columns,
        _ => last_columns.insert(names.into()),
    };
    Record::row(columns, values)
}

fn as_map(item: &Value) -> Option<&DynObject> {
    if item.kind() == ValueKind::Map { item.as_object() } else { None }
}
