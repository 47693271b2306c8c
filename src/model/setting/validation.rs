//! Collects the mistakes that show only when settings are checked against each other.

/// Says that settings which are each valid do not go together, or that a setting is missing.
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

    pub fn add_if(&mut self, is_wrong: bool, key: &str, message: &str) {
        if is_wrong {
            self.add(key, message);
        }
    }

    /// Runs `check` on the nested table at `key`, and adds its errors with `key.` before their own keys.
    pub fn within(&mut self, key: &str, check: impl FnOnce(&mut ValidationErrors)) {
        let mut inner = ValidationErrors::default();
        check(&mut inner);
        for error in inner.0 {
            self.add(format!("{key}.{}", error.key), error.message);
        }
    }
}
