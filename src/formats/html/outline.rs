//! Sums up what a page says in its own words, apart from the menus and sidebars of its site.

use scraper::{ElementRef, Node, node::Element};

use super::{Document, INLINE_TAGS, Words, is_visible, text_of};

/// These hold what every page of a site has, or what is not shown until it is asked for.
const SURROUNDING_TAGS: [&str; 7] = ["head", "nav", "aside", "footer", "select", "dialog", "svg"];
/// Themes without those tags use these words as a class or an id.
const SURROUNDING_NAMES: [&str; 8] =
    ["comments", "comment-form", "sidebar", "footer", "site-footer", "widget", "menu", "modal"];
/// These quote someone else's words, such as the error that a post is about.
const QUOTING_TAGS: [&str; 6] = ["pre", "code", "blockquote", "q", "samp", "figcaption"];
/// A shorter run of text is a label, and not prose.
const MIN_PROSE_BYTES: usize = 40;

#[derive(Default)]
pub struct Outline {
    pub title: String,
    /// The `content` of a `<meta http-equiv="refresh">`.
    pub refresh: Option<String>,
    /// Every `<h1>`, or the first `<h2>` of a page that has none.
    pub headings: Vec<String>,
    /// Each run of text, without its links and quotations.
    pub paragraphs: Vec<String>,
    /// The length of the runs that are prose, and of the quotations.
    pub prose_bytes: usize,
}

impl Document {
    pub fn outline(&self) -> Outline {
        let root = self.0.root_element();
        let named = |name| root.descendent_elements().filter(move |element| element.value().name() == name);
        let is_refresh =
            |meta: &ElementRef<'_>| meta.attr("http-equiv").is_some_and(|name| name.eq_ignore_ascii_case("refresh"));

        let mut builder = Builder::default();
        builder.visit(root);
        let mut outline = builder.outline;
        if outline.headings.is_empty() {
            outline.headings.extend(builder.first_subheading);
        }
        outline.title = named("title").next().map(text_of).unwrap_or_default();
        outline.refresh = named("meta").find(is_refresh).and_then(|meta| meta.attr("content")).map(str::to_owned);
        outline
    }
}

#[derive(Default)]
struct Builder {
    outline: Outline,
    first_subheading: Option<String>,
    paragraph: Words,
}

impl Builder {
    /// Adds an element and what is in it. `Document::parse` has limited the depth of this recursion.
    fn visit(&mut self, element: ElementRef<'_>) {
        let tag = element.value();
        if !is_visible(tag) || is_surrounding(tag) || tag.name() == "a" {
            return;
        }
        if QUOTING_TAGS.contains(&tag.name()) {
            self.outline.prose_bytes += text_of(element).len();
            return;
        }
        if tag.name() == "h1" {
            self.outline.headings.push(text_of(element));
        } else if tag.name() == "h2" && self.first_subheading.is_none() {
            self.first_subheading = Some(text_of(element));
        }

        let is_block = !INLINE_TAGS.contains(&tag.name());
        if is_block {
            self.end_paragraph();
        }
        for child in element.children() {
            if let Node::Text(text) = child.value() {
                self.paragraph.push(text);
            } else if let Some(inner) = ElementRef::wrap(child) {
                self.visit(inner);
            }
        }
        if is_block {
            self.end_paragraph();
        }
    }

    fn end_paragraph(&mut self) {
        let text = std::mem::take(&mut self.paragraph).text;
        if text.len() >= MIN_PROSE_BYTES {
            self.outline.prose_bytes += text.len();
        }
        if !text.is_empty() {
            self.outline.paragraphs.push(text);
        }
    }
}

fn is_surrounding(tag: &Element) -> bool {
    let is_undisplayed = tag.attr("style").is_some_and(|style| style.replace(' ', "").contains("display:none"));
    let mut names = tag.classes().chain(tag.id());
    let has_surrounding_name = tag.name() != "body" && names.any(|name| SURROUNDING_NAMES.contains(&name));
    SURROUNDING_TAGS.contains(&tag.name()) || has_surrounding_name || is_undisplayed
}
