use std::sync::Arc;

use minijinja::{
    Value,
    value::{Enumerator, Object, ValueKind},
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
    pub fn row(columns: &Columns, values: Vec<Value>) -> Value {
        debug_assert_eq!(columns.len(), values.len());
        Value::from_object(Record { columns: columns.clone(), values: values.into() })
    }

    pub fn columns<S: Into<Arc<str>>>(names: impl IntoIterator<Item = S>) -> Columns {
        names.into_iter().map(Into::into).collect()
    }

    pub fn of<const N: usize>(fields: [(&str, Value); N]) -> Value {
        let (names, values): (Vec<&str>, Vec<Value>) = fields.into_iter().unzip();
        Record::row(&Record::columns(names), values)
    }

    fn get(&self, name: &str) -> Option<Value> {
        // From the end: of two equal keys in a JSON object, the last counts.
        let exact = self.columns.iter().rposition(|column| **column == *name);
        let place = exact.or_else(|| self.columns.iter().position(|column| same_name(column, name)))?;
        self.values.get(place).cloned()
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

/// Equal in any letter case, with spaces or hyphens for underscores.
pub fn same_name(a: &str, b: &str) -> bool {
    let fold = |byte: u8| if matches!(byte, b' ' | b'-') { b'_' } else { byte.to_ascii_lowercase() };
    let (a, b) = (a.trim(), b.trim());
    a.len() == b.len() && a.bytes().map(fold).eq(b.bytes().map(fold))
}

/// An item's column of that name, however it is spelled.
pub fn column(item: &Value, name: &str) -> Option<Value> {
    if let Some(record) = item.downcast_object_ref::<Record>() {
        return record.get(name);
    }
    let map = item.as_object().filter(|_| item.kind() == ValueKind::Map)?;
    map.get_value_by_str(name).or_else(|| {
        let key = map.try_iter()?.find(|key| key.as_str().is_some_and(|key| same_name(key, name)))?;
        map.get_value(&key)
    })
}

/// The item with one more field, unless it has that field or is no map. `shape` carries the columns
/// from one call to the next, so that rows which shared theirs still do.
pub fn with_field(item: Value, name: &str, value: Value, shape: &mut Option<Columns>) -> Value {
    let Some(map) = item.as_object().filter(|_| item.kind() == ValueKind::Map) else { return item };
    if map.get_value_by_str(name).is_some() {
        return item;
    }
    let (mut names, mut values): (Vec<Arc<str>>, Vec<Value>) = match item.downcast_object_ref::<Record>() {
        Some(record) => (record.columns.to_vec(), record.values.to_vec()),
        None => map.try_iter_pairs().into_iter().flatten().map(|(key, value)| (key.to_string().into(), value)).unzip(),
    };
    names.push(name.into());
    values.push(value);
    shape.take_if(|columns| **columns != *names);
    Record::row(shape.get_or_insert_with(|| names.into()), values)
}
