use std::{
    collections::{BTreeSet, HashMap},
    fmt,
    sync::{Arc, LazyLock, Weak},
};

use minijinja::{Expression, Value};
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, de};

use super::{
    ENVIRONMENT, Scope, explain,
    rewrite::{Rewriter, prepare},
    strict,
    value::{as_flag, quote, sample, why_unreadable},
};
use crate::model::{
    Details, Language, MASK,
    credentials::is_credential_field,
    say,
    setting::{Marked, ValidationErrors, text_schema},
    text::did_you_mean,
};

/// A bare Jinja expression, compiled at load.
#[derive(Clone)]
pub struct Expr(Arc<Compiled>);

struct Compiled {
    program: Expression<'static, 'static>,
    /// As written, without what `${…}` supplied.
    shown: String,
    variables: BTreeSet<String>,
    paths: BTreeSet<String>,
}

text_schema!(Expr, "a Jinja expression, without {{ }}");

impl Expr {
    /// Jobs with the same condition share it: compiled, even a short one takes 11 KB.
    pub fn compile(marked: &str) -> Result<Expr, String> {
        static KNOWN: LazyLock<Mutex<HashMap<String, Weak<Compiled>>>> = LazyLock::new(Mutex::default);
        let known = || KNOWN.lock();
        if let Some(compiled) = known().get(marked).and_then(Weak::upgrade) {
            return Ok(Expr(compiled));
        }
        let (expr, mut known) = (Expr::compile_anew(marked)?, known());
        if known.len() == known.capacity() {
            known.retain(|_, compiled| compiled.strong_count() > 0);
        }
        known.insert(marked.to_owned(), Arc::downgrade(&expr.0));
        Ok(expr)
    }

    fn compile_anew(marked: &str) -> Result<Expr, String> {
        let mut rewriter = Rewriter::default();
        let wrong = |cause: String| format!("bad expression: {}", Marked::masked(&cause));
        let source = rewriter.rewrite(&prepare(marked)).map_err(wrong)?;
        let program = ENVIRONMENT.compile_expression_owned(source).map_err(|error| wrong(explain(&error)))?;
        let Rewriter { variables, paths } = rewriter;
        Ok(Expr(Compiled { program, shown: Marked::masked(marked), variables, paths }.into()))
    }

    /// Reports variables other than `now` and the `allowed` ones.
    pub fn check(&self, key: &str, allowed: &[&str], conflicts: &mut ValidationErrors) {
        check_variables(&self.0.variables, key, allowed, conflicts);
    }

    /// The paths that it reads, such as `result.json.deleted`.
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.paths.iter().map(String::as_str)
    }

    pub fn eval(&self, scope: &Scope) -> Result<Value, String> {
        let value = self.0.program.eval(scope.to_value()).map_err(|error| explain(&error))?;
        match why_unreadable(&value) {
            Some(why) => Err(why),
            None if value.is_undefined() => Err(format!("`{self}` has no value")),
            None => Ok(value),
        }
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        let value = self.eval(scope)?;
        as_flag(&value).map_err(|wrong| format!("`{self}` gave {}, which {wrong}", quote(&value)))
    }

    /// Like `holds`, and also notes the values that it read.
    pub fn holds_noting(&self, scope: &Scope, reads: &mut Reads) -> Result<bool, String> {
        let (outcome, new) = strict::recording(|| self.holds(scope));
        reads.extend(Reads(new));
        outcome
    }
}

pub(super) fn check_variables(used: &BTreeSet<String>, key: &str, allowed: &[&str], conflicts: &mut ValidationErrors) {
    for name in used.iter().filter(|name| *name != "now" && !allowed.contains(&name.as_str())) {
        let hint = match (did_you_mean(name, allowed.iter().copied()), allowed) {
            (close, _) if !close.is_empty() => close,
            (_, []) => "; only `now` is".into(),
            (_, [first, ..]) => format!("; there are `{}` and `now`, as in `{first}.{name}`", allowed.join("`, `")),
        };
        conflicts.add(key, format!("`{name}` is not a variable here{hint}"));
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.shown)
    }
}

impl<'de> Deserialize<'de> for Expr {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Expr::compile(&Marked::deserialize(from)?.0).map_err(de::Error::custom)
    }
}

/// The values that conditions read, by path.
#[derive(Default)]
pub struct Reads(Vec<(String, Value)>);

impl Reads {
    pub fn add_to(&self, details: Details) -> Details {
        let values = self.0.iter().map(|(path, value)| (path.clone(), sample(value)));
        details.with_some("values", (!self.0.is_empty()).then(|| values.collect::<serde_json::Value>()))
    }

    pub fn extend(&mut self, more: Reads) {
        for read in more.0 {
            if self.0.iter().all(|(path, _)| *path != read.0) {
                self.0.push(read);
            }
        }
    }

    /// Puts a placeholder for each value that was read from `result`, but for these paths. Returns whether there was one.
    pub fn withhold_all_but(&mut self, harmless: &[&str], placeholder: &str) -> bool {
        let mut has_withheld = false;
        for (path, value) in &mut self.0 {
            if path.contains("result") && !harmless.contains(&path.as_str()) {
                *value = placeholder.into();
                has_withheld = true;
            }
        }
        has_withheld
    }

    /// The most specific values under `root`, each with its path from there.
    pub fn leaves(&self, root: &str) -> Vec<(&str, &Value)> {
        let has_inner = |path: &str| {
            self.0.iter().any(|(other, _)| other.strip_prefix(path).is_some_and(|rest| rest.starts_with(['.', '['])))
        };
        let leaves = self.0.iter().filter(|(path, _)| !has_inner(path));
        leaves.filter_map(|(path, value)| Some((path.strip_prefix(root)?.trim_start_matches('.'), value))).collect()
    }

    /// The last few of those, in words: `rows[0].status was 'pending'`.
    pub fn describe(&self, root: &str, language: Language) -> Option<String> {
        let leaves = self.leaves(root);
        // The last ones read are the ones that decided.
        let each = leaves[leaves.len().saturating_sub(3)..].iter().map(|(path, value)| {
            let is_credential = value.as_str().is_some_and(|text| !text.is_empty()) && is_credential_field(path);
            let value = if is_credential { MASK.to_owned() } else { quote(value) };
            say!(language, "{path} was {value}", "{path} 为 {value}")
        });
        (!leaves.is_empty()).then(|| each.collect::<Vec<_>>().join(language.pick(", ", "，")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        expr::{Record, unreadable},
        testing::{at, check, value},
        time::TimeReader,
    };

    fn scope() -> Scope {
        let item = r#"{"n": 45, "text": "45", "no": "false", "null": null, "Last Run": "2027-01-05 07:00",
                       "rows": [{"id": 1, "ok": true}, {"id": 2}], "items": 3}"#;
        let result = Record::of([("json", unreadable("the body is not JSON"))]);
        Scope::new(at("2027-01-05 08:00"), TimeReader::in_zone(chrono_tz::UTC))
            .with("item", value(item))
            .with("result", result)
    }

    fn holds(source: &str) -> Result<bool, String> {
        Expr::compile(source)?.holds(&scope())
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
        let error = |source| Expr::compile(source).err().unwrap();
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
        assert_eq!(expr.holds_noting(&scope(), &mut reads), Ok(false));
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
