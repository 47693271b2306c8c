//! Templates from the configuration, such as a `url` or a `body`: compiling and rendering them.

use std::{borrow::Cow, collections::BTreeSet, marker::PhantomData, sync::Arc};

use minijinja::Environment;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer};

use super::{
    environment::{ENVIRONMENT, is_global},
    error::{Budget, CompileError, explain},
    place::{InPath, Place, is_glob},
    scope::{Scope, check_variables},
    translate::{Translation, escape_constant},
    value::quote,
};
use crate::model::setting::{Marked, Piece, ValidationErrors};

/// Each template is the only one in its environment, so it needs no name.
const TEMPLATE_NAME: &str = "";

/// Text with `{{ … }}` in it. `P` is the `Place` where the output goes, which decides how values are escaped.
#[derive(Clone)]
pub struct Template<P> {
    /// The whole text if it is constant, else the part before the first value.
    start: Arc<str>,
    is_glob: bool,
    body: Body,
    place: PhantomData<P>,
}

#[derive(Clone)]
enum Body {
    Constant,
    Compiled(Arc<Compiled>),
    /// The text does not compile. Only `check` reports that, because some settings may hold another program's `{{ }}`.
    Broken {
        text: Arc<str>,
        cause: CompileError,
    },
}

struct Compiled {
    environment: Environment<'static>,
    variables: BTreeSet<String>,
    /// The text as it was written, for `keep_foreign_braces`.
    text: Arc<str>,
}

impl<P: Place> Template<P> {
    /// Compiles a template. A mistake in it is reported later, by `check` or `render`.
    pub fn compile(marked: &str) -> Self {
        let text: Arc<str> = Marked::plain(marked).into();
        let constant =
            Template { start: text.clone(), is_glob: is_glob(&text), body: Body::Constant, place: PhantomData };

        let written: String = Marked::pieces(marked).filter_map(Piece::written).collect();
        let has_tags = written.contains("{{") || written.contains("{%");
        if !has_tags {
            // A `${…}` value inside JSON or a form still needs escaping.
            return match escape_constant::<P>(marked) {
                Some(escaped) => Template { start: escaped.into(), ..constant },
                None => constant,
            };
        }

        match Template::compile_tags(marked, text.clone()) {
            Ok(template) => template,
            Err(cause) => Template { body: Body::Broken { text, cause }, ..constant },
        }
    }

    fn compile_tags(marked: &str, text: Arc<str>) -> Result<Template<P>, CompileError> {
        let translation = Translation::of::<P>(marked)?;
        let mut environment = ENVIRONMENT.clone();
        environment.add_template_owned(TEMPLATE_NAME, translation.source)?;

        let is_glob = is_glob(&translation.fixed);
        let Some(start) = translation.start else {
            // The tags gave only fixed text, as `{% raw %}` does.
            return Ok(Template { start: translation.fixed.into(), is_glob, body: Body::Constant, place: PhantomData });
        };

        let undeclared = environment.get_template(TEMPLATE_NAME)?.undeclared_variables(false);
        let variables = undeclared.into_iter().filter(|name| !is_global(name)).collect();
        let body = Body::Compiled(Arc::new(Compiled { environment, variables, text }));
        Ok(Template { start: start.into(), is_glob, body, place: PhantomData })
    }

    /// Reports bad syntax, and variables other than `now` and the `allowed` ones.
    pub fn check(&self, key: &str, allowed: &[&str], errors: &mut ValidationErrors) {
        match &self.body {
            Body::Constant => {}
            Body::Compiled(compiled) => check_variables(&compiled.variables, key, allowed, errors),
            Body::Broken { cause, .. } => errors.add(
                key,
                format!("bad template: {cause}; for a literal `{{{{`, wrap it in {{% raw %}}…{{% endraw %}}"),
            ),
        }
    }

    /// Tells whether the template reads a variable.
    pub fn reads(&self, variable: &str) -> bool {
        matches!(&self.body, Body::Compiled(compiled) if compiled.variables.contains(variable))
    }

    /// Takes the text literally unless it is a template over `now` alone.
    pub fn keep_foreign_braces(&mut self) {
        self.start = match &self.body {
            Body::Broken { text, .. } => text.clone(),
            Body::Compiled(compiled) if compiled.variables.iter().any(|name| name != "now") => compiled.text.clone(),
            Body::Compiled(_) | Body::Constant => return,
        };
        self.body = Body::Constant;
    }

    /// Returns the whole text, if it has no values or statements.
    pub fn constant(&self) -> Option<&str> {
        matches!(self.body, Body::Constant).then_some(&self.start)
    }

    /// Returns the text before the first value: the part that data cannot change.
    pub fn fixed_start(&self) -> &str {
        &self.start
    }

    pub fn render(&self, scope: &Scope) -> Result<String, String> {
        match &self.body {
            Body::Constant => Ok(self.start.to_string()),
            Body::Compiled(compiled) => {
                let template = compiled.environment.get_template(TEMPLATE_NAME).map_err(|error| explain(&error))?;
                template.render(scope.to_value()).map_err(|error| Budget::USUAL.explain(&error))
            }
            Body::Broken { cause, .. } => Err(cause.to_string()),
        }
    }
}

impl Template<InPath> {
    pub fn is_glob(&self) -> bool {
        self.is_glob
    }

    /// Renders a path, and refuses one that would leave the folder which the template's fixed start names.
    pub fn render_path(&self, scope: &Scope) -> Result<String, String> {
        let path = self.render(scope)?;
        if self.constant().is_some() || self.start.is_empty() {
            return Ok(path);
        }

        let folder = self.start.rfind('/').map_or("", |end| &self.start[..=end]);
        let rest = path.strip_prefix(folder).unwrap_or(&path);
        if rest.split('/').any(|step| step == "..") {
            return Err(format!("the path {} would leave its folder", quote(&rest.into())));
        }
        Ok(path)
    }
}

impl<'de, P: Place> Deserialize<'de> for Template<P> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Marked(text) = Marked::deserialize(deserializer)?;
        Ok(Template::compile(&text))
    }
}

impl<P> JsonSchema for Template<P> {
    fn schema_name() -> Cow<'static, str> {
        "Template".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "description": "text, with Jinja expressions in {{ }}" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        expr::{InBody, InText, InUrl, Record},
        model::Zone,
        model::setting::{VALUE_END, VALUE_START},
        testing::{at, check},
        time::TimeReader,
    };

    fn scope(text: &str) -> Scope {
        let item = Record::of([("x", text.into()), ("list", vec![1, 2].into())]);
        Scope::new(at("2027-01-05 08:00"), TimeReader::in_zone(Zone::UTC)).with("item", item)
    }

    fn render<P: Place>(template: &str, text: &str) -> Result<String, String> {
        Template::<P>::compile(template).render(&scope(text))
    }

    const AWKWARD: &str = r#"(['"\\{}%#?&=/.@ \n$汉a]|\{\{|\.\.){1,8}"#;

    #[test]
    fn a_value_stays_one_part_of_its_url() {
        check(AWKWARD, |text| match render::<InUrl>("https://h.test/p/{{ item.x }}?q={{ item.x }}", &text) {
            Ok(url) => {
                let url = url::Url::parse(&url).unwrap();
                assert_eq!(url.path_segments().unwrap().count(), 2, "{url}");
                assert_eq!(url.query_pairs().collect::<Vec<_>>(), [("q".into(), text.into())]);
            }
            Err(_) => assert!(matches!(text.trim(), "" | "." | "..")),
        });
        assert_eq!(render::<InUrl>("{{ item.x }}", "https://h.test/a?b=c").unwrap(), "https://h.test/a?b=c");
    }

    #[test]
    fn json_bodies_round_trip_with_or_without_quotes() {
        check(AWKWARD, |text| {
            let template = format!(
                r#"{{"a": "Alert \"{{{{ item.x }}}}\"", "b": {{{{ item.x }}}}, "c": {{{{ item.x | tojson }}}}, "d": "{VALUE_START}{text}{VALUE_END}"}}"#
            );
            let body: serde_json::Value = serde_json::from_str(&render::<InBody>(&template, &text).unwrap()).unwrap();
            assert_eq!(body, serde_json::json!({"a": format!("Alert \"{text}\""), "b": text, "c": text, "d": text}));
        });
    }

    #[test]
    fn a_supplied_value_is_never_a_template() {
        check(AWKWARD, |text| {
            let supplied = format!("{VALUE_START}{text}{VALUE_END}");
            assert_eq!(render::<InText>(&supplied, "").unwrap(), text);
            assert_eq!(render::<InText>(&format!("{supplied}{{{{ '{supplied}' }}}}"), "").unwrap(), text.repeat(2));
        });
    }

    #[test]
    fn a_value_cannot_climb_out_of_a_path() {
        let path = |template: &str, text| Template::<InPath>::compile(template).render_path(&scope(text));
        assert_eq!(path("../out/{{ item.x }}.json", "a/b").unwrap(), "../out/a/b.json");
        assert!(path("../out/{{ item.x }}.json", "../a").is_err());
        assert!(path("out/.{{ item.x }}", "./a").is_err());
        assert_eq!(path("out/{{ item.x }}/*", "*").unwrap(), "out/[*]/*");
    }

    #[test]
    fn statements_work_and_are_strict() {
        let template = "{% for n in item.list if n > 0 -%} {{ n }}{{ ',' if not loop.last }}{% endfor %}{% raw %}{{x}}{% endraw %}";
        assert_eq!(render::<InText>(template, "").unwrap(), "1,2{{x}}");
        assert_eq!(render::<InText>("{% if item.x %}yes{% else %}no{% endif %}", "false").unwrap(), "no");
        assert!(render::<InText>("{% if item.y is not none %}{% endif %}", "").unwrap_err().contains("item.y"));
        assert!(render::<InText>("{{ item.x", "").is_err());
    }
}
