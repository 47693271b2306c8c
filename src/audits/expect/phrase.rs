//! Puts a simple condition into plain words, for someone who has never seen the job's file.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Language, say};

const PATH: &str = r"result(?:\.\w+|\[[^\]]+\])+";
const CONSTANT: &str = r#"-?[\d.]+|'[^']*'|"[^"]*"|true|false|\[[^\]]*\]"#;

/// Matches such as `result.status == 200` and `result.status in [200, 204]`.
static COMPARISON: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(&format!(r"^{PATH}\s*(==|!=|<=|>=|<|>|\sin\s)\s*({CONSTANT})$")).expect("a valid pattern")
});
/// Matches such as `'ok' in result.body`.
static SEARCH: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!(r"^({CONSTANT})\s+(in|not in)\s+{PATH}$")).expect("a valid pattern"));

/// Says what a condition expects of the one value that it reads. Any other condition has no plainer form.
pub fn expectation(condition: &str, language: Language) -> Option<String> {
    if let Some(found) = SEARCH.captures(condition.trim()) {
        let value = &found[1];
        return Some(match &found[2] {
            "in" => say!(language, "expected to contain {value}", "应包含 {value}"),
            _ => say!(language, "expected not to contain {value}", "不应包含 {value}"),
        });
    }

    let found = COMPARISON.captures(condition.trim())?;
    let value = &found[2];
    Some(match found[1].trim() {
        "==" => say!(language, "expected {value}", "应为 {value}"),
        "!=" => say!(language, "expected anything but {value}", "不应为 {value}"),
        "<" => say!(language, "expected less than {value}", "应小于 {value}"),
        "<=" => say!(language, "expected at most {value}", "应不超过 {value}"),
        ">" => say!(language, "expected more than {value}", "应大于 {value}"),
        ">=" => say!(language, "expected at least {value}", "应至少为 {value}"),
        _ => say!(language, "expected one of {value}", "应为 {value} 之一"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_condition_on_one_value_is_reworded() {
        for (condition, words) in [
            ("result.status == 200", Some("expected 200")),
            ("result.rows[0].lag<=5", Some("expected at most 5")),
            ("result.status in [200, 204]", Some("expected one of [200, 204]")),
            ("'ERROR' not in result.stdout", Some("expected not to contain 'ERROR'")),
            ("result.json.state == 'up' and result.json.mode == 'rw'", None),
            ("result.rows | length > 3", None),
        ] {
            assert_eq!(expectation(condition, Language::En).as_deref(), words, "{condition}");
        }
    }
}
