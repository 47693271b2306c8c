//! The functions that rewritten expressions call in place of Jinja's forgiving lookups and operators.

mod compare;
mod limits;
mod lookup;
mod math;
mod operand;

use minijinja::{Environment, State, Value};

use self::compare::Comparison;
pub use self::limits::charge;
use super::reads;

/// The names under which `selectattr` and `select` ask for a comparison.
const COMPARISON_TESTS: [(&[&str], Comparison); 6] = [
    (&["==", "eq", "equalto"], Comparison::Equal),
    (&["!=", "ne"], Comparison::NotEqual),
    (&["<", "lt"], Comparison::Less),
    (&["<=", "le"], Comparison::LessOrEqual),
    (&[">", "gt"], Comparison::Greater),
    (&[">=", "ge"], Comparison::GreaterOrEqual),
];

/// Registers the functions under the names that `rewrite` prints.
pub fn register(environment: &mut Environment<'static>) {
    limits::register(environment);

    environment.add_function("_get", lookup::required);
    environment.add_function("_try", lookup::optional);
    environment.add_function("_probe", lookup::probe);
    environment.add_function("_seen", reads::record);
    environment.add_filter("_having", lookup::require_attribute);

    environment.add_function("_soft", operand::as_condition);
    environment.add_function("_compare", compare::compare);
    environment.add_function("_past", compare::require_past);
    environment.add_function("_in", compare::is_in);
    environment.add_function("_math", math::compute);
    environment.add_function("_join", math::concatenate);

    for (names, comparison) in COMPARISON_TESTS {
        for &name in names {
            environment.add_test(name, move |state: &State, a: &Value, b: &Value| comparison.holds(state, a, b));
        }
    }
    environment.add_test("in", compare::is_in);
}
