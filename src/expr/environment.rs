//! The Jinja environment in which every condition and template is compiled.

use std::sync::LazyLock;

use minijinja::{AutoEscape, Environment, UndefinedBehavior, syntax::SyntaxConfig};

use super::{error::Budget, helpers, place, strict};

pub static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_debug(false);
    environment.set_fuel(Some(Budget::USUAL.steps));
    environment.set_syntax(syntax());

    helpers::register(&mut environment);
    strict::register(&mut environment);
    place::register(&mut environment);
    environment
});

/// The environment of an expression that picks a source's items, and so goes through a whole document.
pub static FOR_DOCUMENTS: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = ENVIRONMENT.clone();
    environment.set_fuel(Some(Budget::FOR_DOCUMENTS.steps));
    environment
});

pub fn syntax() -> SyntaxConfig {
    SyntaxConfig::builder().keep_trailing_newline(true).build().expect("the default delimiters are valid")
}

/// Whether `name` is a global of the environment, such as the function `duration`.
pub fn is_global(name: &str) -> bool {
    ENVIRONMENT.globals().any(|(global, _)| global == name)
}

/// Whether users may call a filter of this name.
pub fn has_filter(name: &str) -> bool {
    is_public("filter", name)
}

/// Whether users may call a test of this name.
pub fn has_test(name: &str) -> bool {
    is_public("test", name)
}

/// Asks Jinja's own `is filter` or `is test`. Names that start with `_` are only for rewritten expressions.
fn is_public(kind: &str, name: &str) -> bool {
    !name.starts_with('_') && ENVIRONMENT.empty_state().perform_test(kind, &[name.into()]).unwrap_or(false)
}
