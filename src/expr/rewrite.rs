//! Rewrites an expression so that its lookups and operators are the ones in `strict`, and finds the
//! mistakes that minijinja would report only when it ran, or never.

use std::collections::BTreeSet;

use minijinja::{
    Value,
    machinery::{
        Token,
        ast::{
            BinOp, BinOpKind, Call, CallArg, Compare, CompareOpKind, Expr, Filter, IfExpr, Map, Slice, Test,
            UnaryOpKind,
        },
        parse_expr, tokenize,
    },
};

use super::{
    environment::{has_filter, has_test, is_global, syntax},
    error::{CompileError, explain},
    pattern,
    source::literal,
    value::as_span,
};
use crate::{
    model::{
        setting::{Marked, VALUE_START},
        text::did_you_mean,
    },
    time::Span,
};

/// The names that are suggested for a misspelled filter.
const COMMON_FILTERS: [&str; 22] = [
    "age",
    "bool",
    "date",
    "default",
    "extract",
    "first",
    "float",
    "int",
    "join",
    "last",
    "length",
    "list",
    "lower",
    "map",
    "replace",
    "selectattr",
    "string",
    "sum",
    "timestamp",
    "tojson",
    "trim",
    "upper",
];
/// The names that are suggested for a misspelled test.
const COMMON_TESTS: [&str; 8] =
    ["defined", "undefined", "none", "matching", "startingwith", "endingwith", "string", "number"];

/// The result of these filters and functions may hold a value of their input many times.
const REPEATERS: [&str; 8] = ["batch", "slice", "map", "zip", "chain", "groupby", "sum", "dict"];
/// The parser builds `a + b + …` as deep as it is long, and every later step recurses through that tree.
const MAX_CHAINED_TOKENS: usize = 600;
/// A chain of comparisons repeats its middle operands, so nested chains double in size at each level.
const MAX_REWRITTEN_BYTES: usize = 4 << 20;

/// What a lookup such as `a.b` does when the value is missing.
#[derive(Clone, Copy)]
enum Lookup {
    /// It fails.
    Required,
    /// It gives undefined, for `| default(…)`. An unreadable value still fails.
    Optional,
    /// It gives undefined, for `is defined`, and so does an unreadable value at the end of the path.
    Probe,
}

/// Rewrites expressions, and collects the variables and paths that they read.
#[derive(Default)]
pub struct Rewriter {
    pub variables: BTreeSet<String>,
    pub paths: BTreeSet<String>,
    /// Whether an expression makes a list or an object that has to be paid for when it runs.
    pub builds_values: bool,
}

impl Rewriter {
    /// Returns the strict form of `source`, which must have been through `source::prepare`.
    pub fn rewrite(&mut self, source: &str) -> Result<String, CompileError> {
        self.expr(&parse(source)?)
    }

    /// Rewrites `a = 1, b = 2`.
    pub fn rewrite_assignments(&mut self, source: &str) -> Result<String, CompileError> {
        match parse(&format!("with({source})"))? {
            Expr::Call(call) => self.arguments(&call.args),
            _ => Err(CompileError::Syntax { cause: "expected `name = value`".into(), hint: "" }),
        }
    }

    fn expr(&mut self, expr: &Expr<'_>) -> Result<String, CompileError> {
        let rewritten = self.by_kind(expr)?;
        if rewritten.len() > MAX_REWRITTEN_BYTES {
            return Err(CompileError::OverLimit { limit: MAX_REWRITTEN_BYTES, what: "bytes when compiled" });
        }
        let builds_value = match expr {
            Expr::List(_) | Expr::Tuple(_) | Expr::Map(_) => expr.as_const().is_none(),
            Expr::Filter(filter) => REPEATERS.contains(&filter.name),
            Expr::Call(call) => matches!(&call.expr, Expr::Var(function) if REPEATERS.contains(&function.id)),
            _ => false,
        };
        self.builds_values |= builds_value;
        Ok(if builds_value { format!("_built({rewritten})") } else { rewritten })
    }

    fn by_kind(&mut self, expr: &Expr<'_>) -> Result<String, CompileError> {
        match expr {
            Expr::Var(var) if var.id == "null" => Ok("none".into()),
            Expr::Var(var) => {
                self.variables.insert(var.id.to_owned());
                Ok(var.id.into())
            }
            Expr::Const(constant) => match constant.value.as_str() {
                Some(text) => Ok(literal(&Marked::plain(text))),
                None => Ok(constant.value.to_string()),
            },
            Expr::GetAttr(_) | Expr::GetItem(_) => self.lookup(Lookup::Required, expr),
            Expr::Slice(slice) => self.slice(slice),
            Expr::UnaryOp(unary) => {
                let operand = self.expr(&unary.expr)?;
                match unary.op {
                    UnaryOpKind::Not => Ok(format!("(not _soft({operand}))")),
                    UnaryOpKind::Neg => Ok(format!("(-{operand})")),
                }
            }
            Expr::BinOp(binary) => self.binary(binary),
            Expr::Compare(chain) => self.comparison_chain(chain),
            Expr::IfExpr(conditional) => self.conditional(conditional),
            Expr::Filter(filter) => self.filter(filter),
            Expr::Test(test) => self.test(test),
            Expr::Call(call) => self.call(call),
            Expr::List(list) => self.list(&list.items),
            Expr::Tuple(tuple) => self.list(&tuple.items),
            Expr::Map(map) => self.map(map),
        }
    }

    /// Rewrites a part that may be left out, and gives `default` if it is.
    fn expr_or(&mut self, expr: Option<&Expr<'_>>, default: &str) -> Result<String, CompileError> {
        match expr {
            Some(expr) => self.expr(expr),
            None => Ok(default.to_owned()),
        }
    }

    fn each(&mut self, items: &[Expr<'_>]) -> Result<Vec<String>, CompileError> {
        items.iter().map(|item| self.expr(item)).collect()
    }

    fn list(&mut self, items: &[Expr<'_>]) -> Result<String, CompileError> {
        Ok(format!("[{}]", self.each(items)?.join(", ")))
    }

    fn map(&mut self, map: &Map<'_>) -> Result<String, CompileError> {
        let keys = self.each(&map.keys)?;
        let values = self.each(&map.values)?;
        let entries: Vec<String> = keys.iter().zip(&values).map(|(key, value)| format!("{key}: {value}")).collect();
        Ok(format!("{{ {} }}", entries.join(", ")))
    }

    fn slice(&mut self, slice: &Slice<'_>) -> Result<String, CompileError> {
        let start = self.expr_or(slice.start.as_ref(), "")?;
        let stop = self.expr_or(slice.stop.as_ref(), "")?;
        let step = self.expr_or(slice.step.as_ref(), "1")?;
        let sliced = self.expr(&slice.expr)?;
        Ok(format!("({sliced})[{start}:{stop}:{step}]"))
    }

    fn conditional(&mut self, conditional: &IfExpr<'_>) -> Result<String, CompileError> {
        let if_false = self.expr_or(conditional.false_expr.as_ref(), "none")?;
        let if_true = self.expr(&conditional.true_expr)?;
        let test = self.expr(&conditional.test_expr)?;
        Ok(format!("({if_true} if _soft({test}) else {if_false})"))
    }

    fn binary(&mut self, binary: &BinOp<'_>) -> Result<String, CompileError> {
        let mut left = self.expr(&binary.left)?;
        let right = self.expr(&binary.right)?;

        // A time in the future must not pass `x | age < limit`.
        let left_is_age = matches!(&binary.left, Expr::Filter(filter) if filter.name == "age");
        if left_is_age && matches!(binary.op, BinOpKind::Lt | BinOpKind::Lte) {
            left = format!("_past({left}, {right})");
        }
        Ok(operation(&left, binary.op, &right))
    }

    /// Rewrites `a < b <= c` as `a < b and b <= c`.
    fn comparison_chain(&mut self, chain: &Compare<'_>) -> Result<String, CompileError> {
        let mut left = self.expr(&chain.expr)?;
        let mut comparisons = Vec::new();
        for link in &chain.ops {
            let right = self.expr(&link.expr)?;
            comparisons.push(match link.op {
                CompareOpKind::Eq => operation(&left, BinOpKind::Eq, &right),
                CompareOpKind::Ne => operation(&left, BinOpKind::Ne, &right),
                CompareOpKind::Lt => operation(&left, BinOpKind::Lt, &right),
                CompareOpKind::Lte => operation(&left, BinOpKind::Lte, &right),
                CompareOpKind::Gt => operation(&left, BinOpKind::Gt, &right),
                CompareOpKind::Gte => operation(&left, BinOpKind::Gte, &right),
                CompareOpKind::In => operation(&left, BinOpKind::In, &right),
                CompareOpKind::NotIn => format!("not {}", operation(&left, BinOpKind::In, &right)),
            });
            left = right;
        }
        Ok(format!("({})", comparisons.join(" and ")))
    }

    /// Rewrites `a.b[0]` as `_get("a.b[0]", a, "b", 0)`. An expression that is no lookup is rewritten as usual.
    fn lookup(&mut self, lookup: Lookup, expr: &Expr<'_>) -> Result<String, CompileError> {
        // The tree has the last key outermost, so the keys are collected in reverse.
        let mut keys = Vec::new();
        let mut root = expr;
        loop {
            match root {
                Expr::GetAttr(attribute) => {
                    keys.push(literal(attribute.name));
                    root = &attribute.expr;
                }
                Expr::GetItem(item) => {
                    keys.push(self.expr(&item.subscript_expr)?);
                    root = &item.expr;
                }
                _ => break,
            }
        }
        keys.reverse();

        let root = self.expr(root)?;
        if keys.is_empty() {
            return Ok(root);
        }

        let keys = keys.join(", ");
        let path = path_of(expr);
        let call = match lookup {
            Lookup::Required => format!("_get({}, {root}, {keys})", literal(&path)),
            Lookup::Optional => format!("_try({}, {root}, {keys})", literal(&path)),
            Lookup::Probe => format!("_probe({root}, {keys})"),
        };
        self.paths.insert(path);
        Ok(call)
    }

    fn filter(&mut self, filter: &Filter<'_>) -> Result<String, CompileError> {
        let name = filter.name;
        if !has_filter(name) {
            return Err(CompileError::UnknownFilter {
                name: name.to_owned(),
                hint: did_you_mean(name, COMMON_FILTERS),
            });
        }
        if name == "extract" {
            check_pattern(&filter.args)?;
        }

        let input = filter.expr.as_ref().ok_or(CompileError::FilterWithoutInput)?;
        let lookup = if matches!(name, "default" | "d") { Lookup::Optional } else { Lookup::Required };
        let mut input = self.lookup(lookup, input)?;
        if let Some(attribute) = required_attribute(filter) {
            input = format!("{input} | _having({})", literal(&attribute));
        }

        let arguments = self.arguments(&filter.args)?;
        Ok(format!("({input} | {name}({arguments}))"))
    }

    fn test(&mut self, test: &Test<'_>) -> Result<String, CompileError> {
        let name = test.name;
        if !has_test(name) {
            let hint = if name == "null" { "; write `is none`".into() } else { did_you_mean(name, COMMON_TESTS) };
            return Err(CompileError::UnknownTest { name: name.to_owned(), hint });
        }
        if name == "matching" {
            check_pattern(&test.args)?;
        }

        let lookup = if matches!(name, "defined" | "undefined") { Lookup::Probe } else { Lookup::Required };
        let input = self.lookup(lookup, &test.expr)?;
        let arguments = self.arguments(&test.args)?;
        Ok(format!("({input} is {name}({arguments}))"))
    }

    fn call(&mut self, call: &Call<'_>) -> Result<String, CompileError> {
        let arguments = self.arguments(&call.args)?;
        match &call.expr {
            Expr::GetAttr(method) if method.name == "select" => {
                let selector = checked_selector(&call.args)?;
                self.paths.insert(path_of(&call.expr));
                let path = format!("{}.select('{selector}')", path_of(&method.expr));
                let page = self.expr(&method.expr)?;
                Ok(format!("_seen({}, {page}.select({arguments}))", literal(&path)))
            }
            // This is Jinja's `loop.cycle(…)`.
            Expr::GetAttr(method) if method.name == "cycle" => {
                let receiver = self.expr(&method.expr)?;
                Ok(format!("{receiver}.cycle({arguments})"))
            }
            Expr::GetAttr(method) => Err(CompileError::UnknownMethod(method.name.to_owned())),
            Expr::Var(function) if function.id == "namespace" => Ok(format!("namespace(_built(dict({arguments})))")),
            Expr::Var(function) if is_global(function.id) => {
                if function.id == "duration"
                    && let Some(duration) = constant_argument(&call.args, 0)
                {
                    as_span(&duration).map_err(CompileError::BadDuration)?;
                }
                Ok(format!("{}({arguments})", function.id))
            }
            other => {
                let name = path_of(other);
                let hint =
                    if name == "len" { "; write `x | length`".into() } else { did_you_mean(&name, ["duration"]) };
                Err(CompileError::UnknownFunction { name, hint })
            }
        }
    }

    fn arguments(&mut self, arguments: &[CallArg<'_>]) -> Result<String, CompileError> {
        let mut rewritten = Vec::new();
        for argument in arguments {
            rewritten.push(match argument {
                CallArg::Pos(value) => self.expr(value)?,
                CallArg::Kwarg(name, value) => format!("{name}={}", self.expr(value)?),
                CallArg::PosSplat(value) => format!("*{}", self.expr(value)?),
                CallArg::KwargSplat(value) => format!("**{}", self.expr(value)?),
            });
        }
        Ok(rewritten.join(", "))
    }
}

fn parse(source: &str) -> Result<Expr<'_>, CompileError> {
    if longest_chain(source) > MAX_CHAINED_TOKENS {
        return Err(CompileError::OverLimit {
            limit: MAX_CHAINED_TOKENS,
            what: "names, values and operators in a row",
        });
    }
    parse_expr(source).map_err(|error| CompileError::Syntax { cause: explain(&error), hint: syntax_hint(source) })
}

/// Counts the tokens of an expression, with only the longest entry of each list. No tree of it is deeper than that.
fn longest_chain(source: &str) -> usize {
    /// The tokens between two brackets.
    #[derive(Default)]
    struct Group {
        this_entry: usize,
        longest_entry: usize,
    }

    let mut outer_groups = Vec::new();
    let mut group = Group::default();
    for (token, _) in tokenize(source, true, syntax()).map_while(Result::ok) {
        match token {
            Token::ParenOpen | Token::BracketOpen | Token::BraceOpen => outer_groups.push(std::mem::take(&mut group)),
            Token::ParenClose | Token::BracketClose | Token::BraceClose => {
                let inner = std::mem::replace(&mut group, outer_groups.pop().unwrap_or_default());
                group.this_entry += inner.longest_entry + 1;
            }
            Token::Comma => group.this_entry = 0,
            _ => group.this_entry += 1,
        }
        group.longest_entry = group.longest_entry.max(group.this_entry);
    }
    group.longest_entry + outer_groups.iter().map(|unclosed| unclosed.longest_entry + 1).sum::<usize>()
}

/// Guesses what the user meant by source that does not parse.
fn syntax_hint(source: &str) -> &'static str {
    if source.contains("{{") {
        "; write the expression without {{ }}"
    } else if source.contains("&&") || source.contains("||") {
        "; write `and`, `or` and `not`"
    } else if source.contains(" = ") {
        "; compare with `==`"
    } else if Span::parse(source).is_ok() {
        "; text needs quotes of its own, as in \"'1h'\""
    } else {
        ""
    }
}

/// Writes the strict form of a binary operation. Both operands are rewritten already.
fn operation(left: &str, operator: BinOpKind, right: &str) -> String {
    let compare = |symbol: &str| format!("_compare({left}, '{symbol}', {right})");
    let math = |symbol: &str| format!("_math({left}, '{symbol}', {right})");
    match operator {
        BinOpKind::ScAnd => format!("(_soft({left}) and {right})"),
        BinOpKind::ScOr => format!("(_soft({left}) or {right})"),
        BinOpKind::Concat => format!("_join({left}, {right})"),
        BinOpKind::In => format!("_in({left}, {right})"),
        BinOpKind::Eq => compare("=="),
        BinOpKind::Ne => compare("!="),
        BinOpKind::Lt => compare("<"),
        BinOpKind::Lte => compare("<="),
        BinOpKind::Gt => compare(">"),
        BinOpKind::Gte => compare(">="),
        BinOpKind::Add => math("+"),
        BinOpKind::Sub => math("-"),
        BinOpKind::Mul => math("*"),
        BinOpKind::Div => math("/"),
        BinOpKind::FloorDiv => math("//"),
        BinOpKind::Rem => math("%"),
        BinOpKind::Pow => math("**"),
    }
}

/// Returns the name under which messages and `details` show an expression's value, such as `item.rows[0]`.
fn path_of(expr: &Expr<'_>) -> String {
    match expr {
        Expr::Var(var) => var.id.into(),
        Expr::Const(constant) => match constant.value.as_str() {
            Some(text) => format!("'{}'", Marked::masked(text)),
            None => constant.value.to_string(),
        },
        Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Neg) => format!("-{}", path_of(&unary.expr)),
        Expr::GetAttr(attribute) => format!("{}.{}", path_of(&attribute.expr), attribute.name),
        Expr::GetItem(item) => format!("{}[{}]", path_of(&item.expr), path_of(&item.subscript_expr)),
        Expr::Filter(filter) => {
            let input = filter.expr.as_ref().map(path_of).unwrap_or_default();
            format!("({input} | {})", filter.name)
        }
        _ => "(…)".into(),
    }
}

/// Returns a positional argument that is known at load. One that `${…}` supplied is left out, because an error
/// about it would show it.
fn constant_argument(arguments: &[CallArg<'_>], index: usize) -> Option<Value> {
    let CallArg::Pos(argument) = arguments.get(index)? else { return None };
    let value = argument.as_const()?;
    let is_supplied = value.as_str().is_some_and(|text| text.contains(VALUE_START));
    if is_supplied { None } else { Some(value) }
}

/// Checks the regular expression in the first argument, if it is known at load.
fn check_pattern(arguments: &[CallArg<'_>]) -> Result<(), CompileError> {
    if let Some(argument) = constant_argument(arguments, 0)
        && let Some(text) = argument.as_str()
    {
        pattern::compile(text)?;
    }
    Ok(())
}

/// Checks the CSS selector in the first argument, and returns it. One that is not known at load gives `…`.
fn checked_selector(arguments: &[CallArg<'_>]) -> Result<String, CompileError> {
    const UNKNOWN: &str = "…";

    let selector = constant_argument(arguments, 0).map_or(UNKNOWN.into(), |selector| selector.to_string());
    if selector != UNKNOWN && scraper::Selector::parse(&selector).is_err() {
        return Err(CompileError::BadSelector(selector));
    }
    Ok(selector)
}

/// Returns the attribute that a filter such as `map` or `selectattr` expects every entry to have.
fn required_attribute(filter: &Filter<'_>) -> Option<String> {
    let attribute = if matches!(filter.name, "selectattr" | "rejectattr") {
        let test = constant_argument(&filter.args, 1);
        if test.is_some_and(|test| test.to_string().ends_with("defined")) {
            return None;
        }
        constant_argument(&filter.args, 0)?
    } else {
        if keyword_argument(&filter.args, "default").is_some() {
            return None;
        }
        keyword_argument(&filter.args, "attribute")?.as_const()?
    };

    // `sort` takes several attributes, joined by commas. Those are not checked.
    let name = attribute.as_str()?;
    if name.contains(',') { None } else { Some(name.to_owned()) }
}

fn keyword_argument<'a, 'source>(arguments: &'a [CallArg<'source>], wanted: &str) -> Option<&'a Expr<'source>> {
    arguments.iter().find_map(|argument| match argument {
        CallArg::Kwarg(name, value) if *name == wanted => Some(value),
        _ => None,
    })
}
