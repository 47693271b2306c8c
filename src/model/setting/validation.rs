//! Collects the mistakes that show only when settings are checked against each other.

/// Settings that are each fine but do not go together, or one that is missing.
#[derive(Debug, PartialEq, Eq)]
pub struct ValidationError {
    /// The key to point at, dotted if nested.
    pub key: String,
    pub message: String,
}

#[derive(Debug, Default)]
pub struct ValidationErrors(pub Vec<ValidationError>);

impl ValidationErrors {
    pub fn add(&mut self, key: impl Into<String>, message: impl Into<String>) {
        self.0.push(ValidationError { key: key.into(), message: message.into() });
    }

    pub fn add_if(&mut self, wrong: bool, key: &str, message: &str) {
        if wrong {
            self.add(key, message);
        }
    }

    /// Adds what `check` finds in the table at `key`.
    pub fn within(&mut self, key: &str, check: impl FnOnce(&mut ValidationErrors)) {
        let mut inner = ValidationErrors::default();
        check(&mut inner);
        for conflict in inner.0 {
            self.add(format!("{key}.{}", conflict.key), conflict.message);
        }
    }
}
