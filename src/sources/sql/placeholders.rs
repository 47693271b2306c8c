//! Finds a query's placeholders, and the columns with which they are compared.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

/// Matches a comment, a string, a placeholder, a name with its qualifiers, an operator, or any other character.
const TOKEN: &str = r#"(?sx)
    --[^\n]* | /\*.*?\*/ | STRING
    | \?[0-9]* | \$[0-9]+
    | (?:\w+|"[^"]*"|`[^`]*`) (?:\.(?:\w+|"[^"]*"|`[^`]*`))*
    | [<>=!]+ | \S"#;

static SQLITE_TOKEN: LazyLock<Regex> = LazyLock::new(|| token_pattern("'[^']*'"));
/// MySQL also has comments after `#`, and backslashes in strings.
static MYSQL_TOKEN: LazyLock<Regex> = LazyLock::new(|| token_pattern(r"\#[^\n]* | '(?:[^'\\]|\\.)*'"));

fn token_pattern(string: &str) -> Regex {
    Regex::new(&TOKEN.replace("STRING", string)).expect("a valid pattern")
}

pub(super) struct Placeholder<'a> {
    pub range: Range<usize>,
    /// The position of its value in `params`.
    pub param: usize,
    /// Whether it stands right beside a comparison, and not in a function's arguments.
    pub is_compared: bool,
    /// The other side of the comparison as it is written, if that is just a column.
    pub column: Option<&'a str>,
    /// Whether the query wants its text: to parse it, or to compare it with a string or a JSON path's value.
    pub is_text: bool,
}

pub(super) fn in_sqlite(sql: &str) -> Vec<Placeholder<'_>> {
    find(sql, &SQLITE_TOKEN)
}

pub(super) fn in_mysql(sql: &str) -> Vec<Placeholder<'_>> {
    find(sql, &MYSQL_TOKEN)
}

fn find<'a>(sql: &'a str, token: &Regex) -> Vec<Placeholder<'a>> {
    let is_comment = |text: &str| ["--", "/*", "#"].iter().any(|start| text.starts_with(start));
    let tokens: Vec<_> = token.find_iter(sql).filter(|token| !is_comment(token.as_str())).collect();
    let texts: Vec<&str> = tokens.iter().map(|token| token.as_str()).collect();

    let mut placeholders = Vec::new();
    let mut unnumbered: usize = 0;
    for (position, token) in tokens.iter().enumerate() {
        let Some(digits) = token.as_str().strip_prefix(['?', '$']) else { continue };
        if token.as_str() == "?" {
            unnumbered += 1;
        }
        let Some(param) = digits.parse().unwrap_or(unnumbered).checked_sub(1) else { continue };
        let other_side = other_side(&texts[..position], &texts[position + 1..]);
        let column = other_side.filter(|text| is_column(text));
        let is_parsed =
            matches!(&texts[..position], [.., function, "("] if function.eq_ignore_ascii_case("str_to_date"));
        let is_text = is_parsed || other_side.is_some_and(|text| text.starts_with('\''));
        placeholders.push(Placeholder {
            range: token.range(),
            param,
            is_compared: other_side.is_some(),
            column,
            is_text,
        });
    }
    placeholders
}

/// Returns the nearest token of what a placeholder is compared with, given the tokens before and after it.
fn other_side<'a>(before: &[&'a str], after: &[&'a str]) -> Option<&'a str> {
    let is_operator = |text: &str| text.starts_with(['<', '>', '=', '!']);
    let is_between = |text: &str| text.eq_ignore_ascii_case("between");
    match (before, after) {
        ([.., other, operator], _) if is_operator(operator) => Some(other),
        ([.., other, not, between], _) if is_between(between) && not.eq_ignore_ascii_case("not") => Some(other),
        ([.., other, between], _) if is_between(between) => Some(other),
        ([.., other, keyword, "("], _) if keyword.eq_ignore_ascii_case("in") => Some(other),
        ([.., _, ","], _) => {
            // Every entry of a list after IN is compared with what its first entry is.
            let opening = before.iter().rposition(|text| !text.starts_with(['?', '$', ',']))?;
            if before[opening] == "(" { other_side(&before[..=opening], &[]) } else { other_side(&[], after) }
        }
        // The upper bound is compared with what the lower bound is.
        ([.., between, _, and], _) if is_between(between) && and.eq_ignore_ascii_case("and") => {
            other_side(&before[..before.len() - 2], &[])
        }
        // A name before a parenthesis is a function.
        (_, [operator, _, "(", ..]) if is_operator(operator) => Some("("),
        (_, [operator, other, ..]) if is_operator(operator) || is_between(operator) => Some(other),
        _ => None,
    }
}

fn is_column(token: &str) -> bool {
    let is_keyword =
        ["case", "end", "not", "nocase", "binary"].iter().any(|keyword| token.eq_ignore_ascii_case(keyword));
    token.starts_with(|c: char| c.is_alphabetic() || "_\"`".contains(c)) && !is_keyword
}
