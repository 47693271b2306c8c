use std::time::{Duration, Instant};

use html5ever::tendril::TendrilSink;
use scraper::{ElementRef, Html, HtmlTreeSink, Node, Selector};

/// Browsers stop nesting here too. Parsing time grows with the square of the depth.
const MAX_DEPTH: usize = 512;
const MAX_NODES: usize = 400_000;
/// For the shapes that are slow without being deep, such as one tag with a million attributes.
const MAX_PARSE_TIME: Duration = Duration::from_secs(5);
const MAX_SELECTED_BYTES: usize = 32 << 20;
const CHUNK: usize = 4 << 10;

const UNSEEN: [&str; 5] = ["script", "style", "template", "noscript", "iframe"];
const INLINE: [&str; 16] =
    ["a", "abbr", "b", "code", "em", "font", "i", "mark", "s", "small", "span", "strong", "sub", "sup", "time", "u"];

pub struct Document(Html);

impl Document {
    pub fn parse(text: &str) -> Result<Document, String> {
        let mut parser = html5ever::parse_document(HtmlTreeSink::new(Html::new_document()), Default::default());
        let (started, mut rest) = (Instant::now(), text);
        while !rest.is_empty() {
            let (chunk, after) = rest.split_at(rest.ceil_char_boundary(CHUNK));
            parser.process(chunk.into());
            rest = after;
            let tree = &parser.tokenizer.sink.sink.0.borrow().tree;
            if tree.nodes().next_back().is_some_and(|newest| newest.ancestors().nth(MAX_DEPTH).is_some()) {
                return Err(format!("the page nests elements more than {MAX_DEPTH} deep"));
            }
            if tree.nodes().len() > MAX_NODES || started.elapsed() > MAX_PARSE_TIME {
                return Err("the page has too many elements to parse".into());
            }
        }
        Ok(Document(parser.finish()))
    }

    pub fn visible_text(&self) -> String {
        text_of(self.0.root_element())
    }

    /// The text of each matching element.
    pub fn select(&self, selector: &str) -> Result<Vec<String>, String> {
        let parsed = Selector::parse(selector).map_err(|_| format!("`{selector}` is not a CSS selector"))?;
        let mut room = MAX_SELECTED_BYTES;
        let texts = self.0.select(&parsed).map(text_of).map(|text| {
            room = room.checked_sub(text.len())?;
            Some(text)
        });
        texts.collect::<Option<_>>().ok_or_else(|| format!("`{selector}` selects too much text"))
    }
}

/// The words in an element, without the scripts, styles and hidden elements inside it.
fn text_of(element: ElementRef<'_>) -> String {
    enum Next<T> {
        Visit(T),
        Space,
    }
    let (mut text, mut space) = (String::new(), false);
    let mut stack: Vec<_> = element.children().rev().map(Next::Visit).collect();
    while let Some(next) = stack.pop() {
        let Next::Visit(node) = next else {
            space = true;
            continue;
        };
        match node.value() {
            Node::Text(words) => {
                for (index, word) in words.split(char::is_whitespace).enumerate() {
                    space |= index > 0;
                    if !word.is_empty() {
                        text.extend((std::mem::take(&mut space) && !text.is_empty()).then_some(' '));
                        text.push_str(word);
                    }
                }
            }
            Node::Element(tag) if !UNSEEN.contains(&tag.name()) && tag.attr("hidden").is_none() => {
                if !INLINE.contains(&tag.name()) {
                    space = true;
                    stack.push(Next::Space);
                }
                stack.extend(node.children().rev().map(Next::Visit));
            }
            _ => {}
        }
    }
    text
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
