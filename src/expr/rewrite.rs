//! Rewrites an expression so that its lookups and operators are the ones in `strict`, and finds the
//! mistakes that minijinja would report only when it ran, or never.

use std::collections::BTreeSet;

use minijinja::{
    Value,
    machinery::{
        ast::{BinOpKind, Call, CallArg, Compare, CompareOpKind, Expr, Filter, Test, UnaryOpKind},
        parse_expr,
    },
};

use super::{ENVIRONMENT, explain, helpers, value::as_span};
use crate::model::{
    setting::{Marked, Piece, VALUE_END, VALUE_START},
    text::did_you_mean,
};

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

type Rewritten = Result<String, String>;

/// Collects the variables and paths that the rewritten expressions read.
#[derive(Default)]
pub struct Rewriter {
    pub variables: BTreeSet<String>,
    pub paths: BTreeSet<String>,
}

/// A Jinja string literal that stands for exactly this text.
pub fn literal(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Prepares what the user wrote for the parser. Inside quotes, a `${…}` value and a backslash that
/// starts no escape (`'\d+'`) stay what they are; outside them, a value is part of the expression.
pub fn prepare(marked: &str) -> String {
    let mut source = String::new();
    let mut quote = None;
    for piece in Marked::pieces(marked) {
        match piece {
            Piece::Supplied(value) if quote.is_some() => {
                let escaped = literal(value).replace('\'', "\\u0027");
                source.push_str(&format!("{VALUE_START}{}{VALUE_END}", &escaped[1..escaped.len() - 1]));
            }
            Piece::Supplied(value) => source.push_str(value),
            Piece::Written(text) => {
                let mut chars = text.chars().peekable();
                while let Some(c) = chars.next() {
                    source.push(c);
                    match (c, quote) {
                        ('\\', Some(_)) => {
                            source.push(chars.next_if(|next| "\\'\"nrtu".contains(*next)).unwrap_or('\\'))
                        }
                        ('\'' | '"', None) => quote = Some(c),
                        _ if quote == Some(c) => quote = None,
                        _ => {}
                    }
                }
            }
        }
    }
    source
}

impl Rewriter {
    /// `source` has been through `prepare`.
    pub fn rewrite(&mut self, source: &str) -> Rewritten {
        let parsed = parse_expr(source).map_err(|error| {
            let hint = match source {
                _ if source.contains("{{") => "; write the expression without {{ }}",
                _ if source.contains("&&") || source.contains("||") => "; write `and`, `or` and `not`",
                _ if source.contains(" = ") => "; compare with `==`",
                _ if source.parse::<crate::time::Span>().is_ok() => "; text needs quotes of its own, as in \"'1h'\"",
                _ => "",
            };
            format!("{}{hint}", explain(&error))
        })?;
        self.expr(&parsed)
    }

    fn expr(&mut self, expr: &Expr<'_>) -> Rewritten {
        Ok(match expr {
            Expr::Var(var) if var.id == "null" => "none".into(),
            Expr::Var(var) => {
                self.variables.insert(var.id.to_owned());
                var.id.into()
            }
            Expr::Const(constant) => match constant.value.as_str() {
                Some(text) => literal(&Marked::plain(text)),
                None => constant.value.to_string(),
            },
            Expr::GetAttr(_) | Expr::GetItem(_) => self.lookup("_get", expr)?,
            Expr::Slice(slice) => {
                let mut bound =
                    |bound: &Option<Expr<'_>>| bound.as_ref().map_or(Ok(String::new()), |bound| self.expr(bound));
                let (start, stop, step) = (bound(&slice.start)?, bound(&slice.stop)?, bound(&slice.step)?);
                let step = if step.is_empty() { "1" } else { &step };
                format!("({})[{start}:{stop}:{step}]", self.expr(&slice.expr)?)
            }
            Expr::UnaryOp(unary) => match unary.op {
                UnaryOpKind::Not => format!("(not _soft({}))", self.expr(&unary.expr)?),
                UnaryOpKind::Neg => format!("(-{})", self.expr(&unary.expr)?),
            },
            Expr::BinOp(binary) => {
                let (left, right) = (self.expr(&binary.left)?, self.expr(&binary.right)?);
                let is_age = matches!(&binary.left, Expr::Filter(filter) if filter.name == "age");
                match binary.op {
                    BinOpKind::Lt | BinOpKind::Lte if is_age => {
                        operation(&format!("_past({left}, {right})"), binary.op, &right)
                    }
                    _ => operation(&left, binary.op, &right),
                }
            }
            Expr::Compare(chain) => self.chain(chain)?,
            Expr::IfExpr(choice) => {
                let otherwise = choice.false_expr.as_ref().map_or(Ok("none".into()), |other| self.expr(other))?;
                format!(
                    "({} if _soft({}) else {otherwise})",
                    self.expr(&choice.true_expr)?,
                    self.expr(&choice.test_expr)?
                )
            }
            Expr::Filter(filter) => self.filter(filter)?,
            Expr::Test(test) => self.test(test)?,
            Expr::Call(call) => self.call(call)?,
            Expr::List(list) => format!("[{}]", self.list(&list.items)?.join(", ")),
            Expr::Tuple(tuple) => format!("[{}]", self.list(&tuple.items)?.join(", ")),
            Expr::Map(map) => {
                let pairs = self.list(&map.keys)?.into_iter().zip(self.list(&map.values)?);
                format!("{{ {} }}", pairs.map(|(key, value)| format!("{key}: {value}")).collect::<Vec<_>>().join(", "))
            }
        })
    }

    fn list(&mut self, items: &[Expr<'_>]) -> Result<Vec<String>, String> {
        items.iter().map(|item| self.expr(item)).collect()
    }

    /// `a.b[0]` becomes `function("a.b[0]", a, "b", 0)`.
    fn lookup(&mut self, function: &str, expr: &Expr<'_>) -> Rewritten {
        let (mut root, mut parts) = (expr, Vec::new());
        loop {
            root = match root {
                Expr::GetAttr(attribute) => {
                    parts.push(literal(attribute.name));
                    &attribute.expr
                }
                Expr::GetItem(item) => {
                    parts.push(self.expr(&item.subscript_expr)?);
                    &item.expr
                }
                _ => break,
            };
        }
        if parts.is_empty() {
            return self.expr(root);
        }
        parts.push(self.expr(root)?);
        self.paths.insert(label(expr));
        if function != "_probe" {
            parts.push(literal(&label(expr)));
        }
        parts.reverse();
        Ok(format!("{function}({})", parts.join(", ")))
    }

    fn chain(&mut self, chain: &Compare<'_>) -> Rewritten {
        let mut left = self.expr(&chain.expr)?;
        let mut links = Vec::new();
        for link in &chain.ops {
            let right = self.expr(&link.expr)?;
            links.push(match link.op {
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
        Ok(format!("({})", links.join(" and ")))
    }

    fn filter(&mut self, filter: &Filter<'_>) -> Rewritten {
        let name = filter.name;
        if !exists("filter", name) {
            return Err(format!("there is no filter `{name}`{}", did_you_mean(name, COMMON_FILTERS)));
        }
        if name == "extract" {
            constant(&filter.args, 0).as_ref().and_then(Value::as_str).map(helpers::compiled).transpose()?;
        }
        let input = filter.expr.as_ref().ok_or("a filter has no input")?;
        let input = self.lookup(if matches!(name, "default" | "d") { "_try" } else { "_get" }, input)?;
        let guard = required_attribute(filter).map(|name| format!(" | _having({})", literal(&name)));
        Ok(format!("({input}{} | {name}({}))", guard.unwrap_or_default(), self.arguments(&filter.args)?))
    }

    fn test(&mut self, test: &Test<'_>) -> Rewritten {
        let name = test.name;
        if !exists("test", name) {
            let known = ["defined", "undefined", "none", "matching", "startingwith", "endingwith", "string", "number"];
            let hint = if name == "null" { "; write `is none`".into() } else { did_you_mean(name, known) };
            return Err(format!("there is no test `{name}`{hint}"));
        }
        if name == "matching" {
            constant(&test.args, 0).as_ref().and_then(Value::as_str).map(helpers::compiled).transpose()?;
        }
        let input = self.lookup(if matches!(name, "defined" | "undefined") { "_probe" } else { "_get" }, &test.expr)?;
        Ok(format!("({input} is {name}({}))", self.arguments(&test.args)?))
    }

    fn call(&mut self, call: &Call<'_>) -> Rewritten {
        let arguments = self.arguments(&call.args)?;
        match &call.expr {
            Expr::GetAttr(method) if method.name == "select" => {
                let selector = constant(&call.args, 0).map_or("…".into(), |selector| selector.to_string());
                if selector != "…" && scraper::Selector::parse(&selector).is_err() {
                    return Err(format!("`{selector}` is not a CSS selector"));
                }
                self.paths.insert(label(&call.expr));
                let shown = format!("{}.select('{selector}')", label(&method.expr));
                Ok(format!("_seen({}, {}.select({arguments}))", literal(&shown), self.expr(&method.expr)?))
            }
            Expr::GetAttr(method) if method.name == "cycle" => {
                Ok(format!("{}.cycle({arguments})", self.expr(&method.expr)?))
            }
            Expr::GetAttr(method) => Err(format!(
                "there is no method `.{}()`; use a filter such as `x | lower`, or a test such as `x is startingwith('a')`",
                method.name
            )),
            Expr::Var(function) if ENVIRONMENT.globals().any(|(name, _)| name == function.id) => {
                if let ("duration", Some(text)) = (function.id, constant(&call.args, 0)) {
                    as_span(&text).map_err(|wrong| format!("the argument of duration() {wrong}"))?;
                }
                Ok(format!("{}({arguments})", function.id))
            }
            Expr::Var(function) if function.id == "len" => Err("there is no function `len`; write `x | length`".into()),
            other => {
                Err(format!("there is no function `{}`{}", label(other), did_you_mean(&label(other), ["duration"])))
            }
        }
    }

    fn arguments(&mut self, arguments: &[CallArg<'_>]) -> Rewritten {
        let each = arguments.iter().map(|argument| match argument {
            CallArg::Pos(value) => self.expr(value),
            CallArg::Kwarg(name, value) => Ok(format!("{name}={}", self.expr(value)?)),
            CallArg::PosSplat(value) => Ok(format!("*{}", self.expr(value)?)),
            CallArg::KwargSplat(value) => Ok(format!("**{}", self.expr(value)?)),
        });
        Ok(each.collect::<Result<Vec<_>, _>>()?.join(", "))
    }
}

fn operation(left: &str, operator: BinOpKind, right: &str) -> String {
    let (function, symbol) = match operator {
        BinOpKind::ScAnd => return format!("(_soft({left}) and {right})"),
        BinOpKind::ScOr => return format!("(_soft({left}) or {right})"),
        BinOpKind::Concat => return format!("_join({left}, {right})"),
        BinOpKind::In => return format!("_in({left}, {right})"),
        BinOpKind::Eq => ("_compare", "=="),
        BinOpKind::Ne => ("_compare", "!="),
        BinOpKind::Lt => ("_compare", "<"),
        BinOpKind::Lte => ("_compare", "<="),
        BinOpKind::Gt => ("_compare", ">"),
        BinOpKind::Gte => ("_compare", ">="),
        BinOpKind::Add => ("_math", "+"),
        BinOpKind::Sub => ("_math", "-"),
        BinOpKind::Mul => ("_math", "*"),
        BinOpKind::Div => ("_math", "/"),
        BinOpKind::FloorDiv => ("_math", "//"),
        BinOpKind::Rem => ("_math", "%"),
        BinOpKind::Pow => ("_math", "**"),
    };
    format!("{function}({left}, '{symbol}', {right})")
}

/// A path as messages and `details` name it.
fn label(expr: &Expr<'_>) -> String {
    match expr {
        Expr::Var(var) => var.id.into(),
        Expr::Const(constant) => match constant.value.as_str() {
            Some(text) => format!("'{}'", Marked::masked(text)),
            None => constant.value.to_string(),
        },
        Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Neg) => format!("-{}", label(&unary.expr)),
        Expr::GetAttr(attribute) => format!("{}.{}", label(&attribute.expr), attribute.name),
        Expr::GetItem(item) => format!("{}[{}]", label(&item.expr), label(&item.subscript_expr)),
        Expr::Filter(filter) => format!("({} | {})", filter.expr.as_ref().map(label).unwrap_or_default(), filter.name),
        _ => "(…)".into(),
    }
}

fn exists(filter_or_test: &str, name: &str) -> bool {
    !name.starts_with('_') && ENVIRONMENT.empty_state().perform_test(filter_or_test, &[name.into()]).unwrap_or(false)
}

/// A positional argument that is known at load, unless `${…}` supplied it: errors would show it.
fn constant(arguments: &[CallArg<'_>], place: usize) -> Option<Value> {
    let CallArg::Pos(value) = arguments.get(place)? else { return None };
    value.as_const().filter(|value| !value.as_str().is_some_and(|text| text.contains(VALUE_START)))
}

/// The attribute that a filter such as `map` or `selectattr` expects every entry to have.
fn required_attribute(filter: &Filter<'_>) -> Option<String> {
    let named = |wanted: &str| {
        filter.args.iter().find_map(|argument| match argument {
            CallArg::Kwarg(name, value) if *name == wanted => Some(value),
            _ => None,
        })
    };
    let attribute = if matches!(filter.name, "selectattr" | "rejectattr") {
        let asks_if_defined = constant(&filter.args, 1).is_some_and(|test| test.to_string().ends_with("defined"));
        constant(&filter.args, 0).filter(|_| !asks_if_defined)
    } else {
        named("attribute").filter(|_| named("default").is_none())?.as_const()
    };
    attribute?.as_str().filter(|name| !name.contains(',')).map(str::to_owned)
}
