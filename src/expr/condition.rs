//! Expressions from the configuration, such as `expect` and `where`: compiling and evaluating them.

use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::{Arc, LazyLock, Weak},
};

use minijinja::{Expression, Value};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, de};

use super::{
    environment::{ENVIRONMENT, FOR_DOCUMENTS},
    error::{Budget, CompileError, explain},
    reads::{Reads, recording},
    rewrite::Rewriter,
    scope::{Scope, check_variables},
    source::prepare,
    value::{as_flag, quote, why_unreadable},
};
use crate::model::setting::{Marked, ValidationErrors, text_schema};

/// A bare Jinja expression, compiled at load.
#[derive(Clone)]
pub struct Expr(Arc<Compiled>);

struct Compiled {
    program: Expression<'static, 'static>,
    /// The rewritten source of `program`.
    source: String,
    /// The expression as it was written, with what `${…}` supplied masked.
    shown: String,
    variables: BTreeSet<String>,
    paths: BTreeSet<String>,
}

text_schema!(Expr, "a Jinja expression, without {{ }}");

/// An expression that does not compile. The message masks what `${…}` supplied.
#[derive(Debug, thiserror::Error)]
#[error("bad expression: {}", Marked::masked(&.0.to_string()))]
pub struct BadExpression(CompileError);

impl Expr {
    /// Compiles an expression. Jobs with the same expression share one copy, because even a short one takes 11 KB.
    pub fn compile(marked: &str) -> Result<Expr, BadExpression> {
        static CACHE: LazyLock<Mutex<HashMap<String, Weak<Compiled>>>> = LazyLock::new(Mutex::default);

        let cached = CACHE.lock().get(marked).and_then(Weak::upgrade);
        if let Some(compiled) = cached {
            return Ok(Expr(compiled));
        }
        let expr = Expr::compile_uncached(marked).map_err(BadExpression)?;

        let mut cache = CACHE.lock();
        // Before the map grows, drop the expressions that no configuration uses any more.
        if cache.len() == cache.capacity() {
            cache.retain(|_, compiled| compiled.strong_count() > 0);
        }
        cache.insert(marked.to_owned(), Arc::downgrade(&expr.0));
        Ok(expr)
    }

    fn compile_uncached(marked: &str) -> Result<Expr, CompileError> {
        let mut rewriter = Rewriter::default();
        let source = rewriter.rewrite(&prepare(marked))?;
        let program = ENVIRONMENT.compile_expression_owned(source.clone())?;
        let Rewriter { variables, paths, .. } = rewriter;
        Ok(Expr(Arc::new(Compiled { program, source, shown: Marked::masked(marked), variables, paths })))
    }

    /// Reports variables other than `now` and the `allowed` ones.
    pub fn check(&self, key: &str, allowed: &[&str], errors: &mut ValidationErrors) {
        check_variables(&self.0.variables, key, allowed, errors);
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.0.variables.iter().map(String::as_str)
    }

    /// Returns the paths that the expression reads, such as `result.json.deleted`.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.paths.iter().map(String::as_str)
    }

    /// Returns the fields of a variable that the expression reads: `json` for `result.json.deleted` or `result['json']`.
    pub fn fields_of<'a>(&'a self, variable: &'a str) -> impl Iterator<Item = &'a str> {
        self.paths().filter_map(move |path| {
            let rest = path.strip_prefix(variable)?;
            let rest = rest.strip_prefix('.').or_else(|| rest.strip_prefix("['"))?;
            rest.split(['.', '[', '\'', '(']).next()
        })
    }

    /// Evaluates the expression. A missing or unreadable result is an error.
    pub fn eval(&self, scope: &Scope) -> Result<Value, String> {
        self.require_value(self.0.program.eval(scope.to_value()).map_err(|error| Budget::USUAL.explain(&error))?)
    }

    /// Evaluates as `eval` does, with a budget that is enough for the largest document that a source reads.
    pub fn eval_on_document(&self, scope: &Scope) -> Result<Value, String> {
        let program = FOR_DOCUMENTS.compile_expression(&self.0.source).map_err(|error| explain(&error))?;
        self.require_value(program.eval(scope.to_value()).map_err(|error| Budget::FOR_DOCUMENTS.explain(&error))?)
    }

    fn require_value(&self, value: Value) -> Result<Value, String> {
        if let Some(cause) = why_unreadable(&value) {
            return Err(cause);
        }
        if value.is_undefined() {
            return Err(format!("`{self}` has no value"));
        }
        Ok(value)
    }

    /// Evaluates the expression as a condition.
    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        let value = self.eval(scope)?;
        as_flag(&value).map_err(|error| format!("`{self}` gave {}, which {error}", quote(&value)))
    }

    /// Does what `holds` does, and adds the values that the condition read to `reads`.
    pub fn holds_recording(&self, scope: &Scope, reads: &mut Reads) -> Result<bool, String> {
        let (outcome, new_reads) = recording(|| self.holds(scope));
        reads.extend(new_reads);
        outcome
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.shown)
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Marked(source) = Marked::deserialize(deserializer)?;
        Expr::compile(&source).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        expr::{Record, unreadable},
        model::{Language, Zone},
        testing::{at, check, value},
        time::TimeReader,
    };

    fn scope() -> Scope {
        let item = r#"{"n": 45, "text": "45", "no": "false", "null": null, "Last Run": "2027-01-05 07:00",
                       "rows": [{"id": 1, "ok": true}, {"id": 2}], "items": 3}"#;
        let result = Record::of([("json", unreadable("the body is not JSON"))]);
        Scope::new(at("2027-01-05 08:00"), TimeReader::in_zone(Zone::UTC))
            .with("item", value(item))
            .with("result", result)
    }

    fn holds(source: &str) -> Result<bool, String> {
        Expr::compile(source).map_err(|error| error.to_string())?.holds(&scope())
    }

    #[test]
    fn missing_data_is_an_error_that_names_it() {
        for source in [
            "item.gone",
            "true and item.gone",
            "item.gone is not none",
            "not item.gone",
            "item.gone.deeper == 1",
            "item.rows[5].gone",
            "item.rows | selectattr('gone') | list",
            "item.rows | map(attribute='gone') | list",
            "item.gone | length",
        ] {
            assert!(holds(source).unwrap_err().contains("gone"), "{source}");
        }
        assert!(holds("item.txet").unwrap_err().contains("did you mean `text`"));
        assert!(holds("([] | first) == 1").is_err());
    }

    #[test]
    fn default_opts_out_but_not_of_an_unreadable_answer() {
        for source in ["item.gone | default(true)", "item.gone.deeper | default(true)", "item.null | default(true)"] {
            assert_eq!(holds(source), Ok(true), "{source}");
        }
        assert_eq!(holds("item.gone.deeper is defined or result.json is defined"), Ok(false));
        assert_eq!(holds("result.json.deleted | default(false)"), Err("the body is not JSON".into()));
        assert!(holds("result.json.deleted is defined").is_err());
    }

    #[test]
    fn text_and_numbers_mean_what_they_say() {
        for source in [
            "item.text == 45",
            "item.text * 2 == 90",
            "item.text > 5",
            "1 < item.n <= 45",
            "item.text in [44, 45]",
            "not item.no",
            "item.no == false",
            "item.no or true",
            "item.items == 3",
            "(item.null ~ 'm') is none",
            "item.null == null",
            "item.last_run | age == duration('1h')",
            "item.last_run > now - duration('2h')",
            r"item.text is matching('^\d+$')",
            "now - duration('1h') == item.last_run and (now - 60) is string and now - item.last_run == 3600",
            "item.rows | selectattr('id', '==', '2') | list | length == 1",
            "item.text[1:] == '5' and item.rows[-1].id == 2",
            "item.rows | selectattr('ok', 'defined') | list | length == 1",
        ] {
            assert_eq!(holds(source), Ok(true), "{source}");
        }
        assert_eq!(holds("item.no"), Ok(false));
        for source in ["item.null < 5", "item.null | int < 5", "item.null | float < 5"] {
            assert_eq!(holds(source), Err("cannot compare null with 5".into()));
        }
        assert_eq!(holds("item.null | int(3) == 3 and item.text | int == item.text | float"), Ok(true));
    }

    #[test]
    fn a_time_in_the_future_is_not_fresh() {
        assert!(holds("'2027-01-05 16:00' | age < duration('1h')").unwrap_err().contains("8h in the future"));
        assert_eq!(holds("'2027-01-05 08:04' | age < duration('1h')"), Ok(true));
        assert_eq!(holds("'2027-01-05 16:00' | age < -duration('1h')"), Ok(true));
    }

    #[test]
    fn mistakes_are_found_at_load() {
        let error = |source| Expr::compile(source).err().unwrap().to_string();
        assert!(error("item.a | lenght").contains("did you mean `length`"));
        assert!(error("item.a is matching('(')").contains("regular expression"));
        assert!(error("duration('5M')").contains("minutes or months"));
        assert!(error("result.select('a >')").contains("CSS"));
        assert!(error("{{ item.a }}").contains("without {{ }}"));
    }

    #[test]
    fn notes_what_it_read() {
        let mut reads = Reads::default();
        let expr = Expr::compile("item.rows | length == 2 and item.rows[0].id == 7").unwrap();
        assert_eq!(expr.holds_recording(&scope(), &mut reads), Ok(false));
        assert_eq!(reads.describe("item", Language::En).unwrap(), "rows[0].id was 1");
    }

    #[test]
    fn a_supplied_value_is_never_code() {
        check(r#"['"\\{}%a汉 \n$]{0,10}"#, |text| {
            for quote in ['\'', '"'] {
                let expr = Expr::compile(&format!("{quote}\u{fdd0}{text}\u{fdd1}{quote}")).unwrap();
                assert_eq!(expr.eval(&scope()).unwrap().as_str(), Some(text.as_str()));
            }
        });
    }

    #[test]
    fn rewriting_keeps_the_meaning_of_plain_arithmetic() {
        check(r"[1-9]( ([-+*]|<|==|and|or) (-?[1-9]|\([1-9] [-+*] [1-9]\))){1,4}", |source| {
            let plain = minijinja::Environment::new().compile_expression(&source).unwrap().eval(()).unwrap();
            assert_eq!(Expr::compile(&source).unwrap().eval(&scope()).unwrap(), plain, "{source}");
        });
    }
}
