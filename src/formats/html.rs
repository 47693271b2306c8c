//! Parses HTML within limits, and extracts the text that a reader would see.

mod outline;

use std::time::{Duration, Instant};

use html5ever::tendril::TendrilSink;
use scraper::{ElementRef, Html, HtmlTreeSink, Node, Selector, node::Element};

pub use self::outline::Outline;
use super::error::FormatError;

/// Parsing time grows with the square of the depth. Browsers stop nesting at this depth too.
const MAX_DEPTH: usize = 512;
const MAX_NODES: usize = 400_000;
/// Stops pages that are slow without being deep, such as one tag with a million attributes.
const MAX_PARSE_TIME: Duration = Duration::from_secs(5);
const MAX_SELECTED_BYTES: usize = 32 << 20;
/// The limits are checked after each chunk of this many bytes.
const CHUNK_BYTES: usize = 4 << 10;

const INVISIBLE_TAGS: [&str; 5] = ["script", "style", "template", "noscript", "iframe"];
/// These tags do not separate the words around them.
const INLINE_TAGS: [&str; 16] =
    ["a", "abbr", "b", "code", "em", "font", "i", "mark", "s", "small", "span", "strong", "sub", "sup", "time", "u"];

pub struct Document(Html);

impl Document {
    pub fn parse(text: &str) -> Result<Document, FormatError> {
        let mut parser = html5ever::parse_document(HtmlTreeSink::new(Html::new_document()), Default::default());
        let started = Instant::now();

        let mut rest = text;
        while !rest.is_empty() {
            let (chunk, after) = rest.split_at(rest.ceil_char_boundary(CHUNK_BYTES));
            parser.process(chunk.into());
            rest = after;

            let tree = &parser.tokenizer.sink.sink.0.borrow().tree;
            let newest_node = tree.nodes().next_back();
            if newest_node.is_some_and(|node| node.ancestors().nth(MAX_DEPTH).is_some()) {
                return Err(FormatError::NestedTooDeeply { limit: MAX_DEPTH });
            }
            if tree.nodes().len() > MAX_NODES || started.elapsed() > MAX_PARSE_TIME {
                return Err(FormatError::TooManyElements);
            }
        }
        Ok(Document(parser.finish()))
    }

    pub fn visible_text(&self) -> String {
        text_of(self.0.root_element())
    }

    /// Returns the text of each element that matches a CSS selector.
    pub fn select(&self, selector: &str) -> Result<Vec<String>, FormatError> {
        let parsed =
            Selector::parse(selector).map_err(|_| FormatError::InvalidSelector { selector: selector.to_owned() })?;

        let mut texts = Vec::new();
        let mut total_bytes = 0;
        for element in self.0.select(&parsed) {
            let text = text_of(element);
            total_bytes += text.len();
            if total_bytes > MAX_SELECTED_BYTES {
                return Err(FormatError::SelectionTooLarge { selector: selector.to_owned() });
            }
            texts.push(text);
        }
        Ok(texts)
    }
}

/// Returns the words in an element, without the scripts, styles and hidden elements inside it.
fn text_of(element: ElementRef<'_>) -> String {
    enum Step<N> {
        Visit(N),
        EndOfBlock,
    }

    let mut words = Words::default();
    let mut stack: Vec<_> = element.children().rev().map(Step::Visit).collect();
    while let Some(step) = stack.pop() {
        match step {
            Step::EndOfBlock => words.end_word(),
            Step::Visit(node) => match node.value() {
                Node::Text(text) => words.push(text),
                Node::Element(tag) if is_visible(tag) => {
                    if !INLINE_TAGS.contains(&tag.name()) {
                        words.end_word();
                        stack.push(Step::EndOfBlock);
                    }
                    stack.extend(node.children().rev().map(Step::Visit));
                }
                _ => {}
            },
        }
    }
    words.text
}

fn is_visible(tag: &Element) -> bool {
    !INVISIBLE_TAGS.contains(&tag.name()) && tag.attr("hidden").is_none()
}

/// Collects text with one space between words, and none at either end.
#[derive(Default)]
struct Words {
    text: String,
    is_word_ended: bool,
}

impl Words {
    fn end_word(&mut self) {
        self.is_word_ended = true;
    }

    fn push(&mut self, text: &str) {
        for (index, word) in text.split(char::is_whitespace).enumerate() {
            if index > 0 {
                self.end_word();
            }
            if word.is_empty() {
                continue;
            }

            if self.is_word_ended && !self.text.is_empty() {
                self.text.push(' ');
            }
            self.text.push_str(word);
            self.is_word_ended = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn visible_text_leaves_out_scripts_and_keeps_words_whole() {
        let page = Document::parse(
            "<style>p{}</style><p>该内容<b>已被</b>删除<p>a &amp;\n b<script>违规</script><i hidden>x</i>",
        )
        .unwrap();
        assert_eq!(page.visible_text(), "该内容已被删除 a & b");
        assert_eq!(page.select("p").unwrap(), ["该内容已被删除", "a & b"]);
        assert_eq!(page.select("script").unwrap(), ["违规"]);
    }

    #[test]
    fn whatever_surrounds_them_words_are_visible_and_scripts_are_not() {
        let markup = "(</?(p|b|div|a|li|table|td|br)>|&amp;|&|汉| |\n){0,12}";
        crate::testing::check((markup, markup), |(before, after)| {
            let page = Document::parse(&format!("{before} shown <script>unseen</script>{after}")).unwrap();
            let text = page.visible_text();
            assert!(text.contains("shown") && !text.contains("unseen") && !text.contains("  "), "{text}");
        });
    }

    #[test]
    fn deep_nesting_is_refused() {
        for tag in ["<div>", "<b>", "<table><tr><td>", "<svg><g>", "<template>"] {
            assert!(Document::parse(&tag.repeat(200_000)).is_err(), "{tag}");
        }
    }
}
