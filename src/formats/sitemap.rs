//! Reads a sitemap or a sitemap index. Any XML feed passes through here too, to be checked before it is parsed.

use std::collections::HashSet;

use quick_xml::{
    Reader,
    encoding::DecodingReader,
    escape::resolve_predefined_entity,
    events::{BytesRef, Event},
};
use url::Url;

use super::{
    error::{FeedError, FormatError},
    feed::{absolute, post},
    rows::Rows,
};
use crate::model::text::excerpt;

/// The same as for HTML. No real feed comes near it.
const MAX_DEPTH: usize = 512;
/// The depth of `<url>` and `<sitemap>`, if the root's is 1.
const ENTRY_DEPTH: usize = 2;
const QUOTED_NAME_CHARS: usize = 40;

pub(super) enum Xml {
    Sitemap(Rows),
    Index(Vec<String>),
    /// RSS or Atom that is whole and declares no entities.
    Feed,
}

/// The texts of one `<url>` or `<sitemap>`.
#[derive(Default)]
struct Entry {
    loc: String,
    lastmod: String,
    news_title: String,
    news_date: String,
}

impl Entry {
    /// Returns the text that an element adds to. `path` has the elements that are open, from the root on.
    fn text_at(&mut self, path: &[String]) -> Option<&mut String> {
        match path.get(ENTRY_DEPTH..)? {
            [name] if name == "loc" => Some(&mut self.loc),
            [name] if name == "lastmod" => Some(&mut self.lastmod),
            [parent, name] if parent == "news" && name == "title" => Some(&mut self.news_title),
            [parent, name] if parent == "news" && name == "publication_date" => Some(&mut self.news_date),
            _ => None,
        }
    }
}

impl Xml {
    fn of_root(name: &str) -> Result<Xml, FeedError> {
        match name {
            "urlset" => Ok(Xml::Sitemap(Rows::empty_table())),
            "sitemapindex" => Ok(Xml::Index(Vec::new())),
            "rss" | "feed" | "RDF" => Ok(Xml::Feed),
            other => Err(FeedError::OtherRoot { name: excerpt(other, QUOTED_NAME_CHARS) }),
        }
    }

    /// Takes in an element that stands directly in the root.
    fn add(&mut self, name: &str, entry: &Entry, base: Option<&Url>) -> Result<(), FormatError> {
        let url = absolute(&entry.loc, base);
        match self {
            Xml::Sitemap(rows) if name == "url" => {
                let date = if entry.news_date.is_empty() { &entry.lastmod } else { &entry.news_date };
                rows.push(post(None, Some(&url), Some(&entry.news_title), Some(date)))?;
            }
            Xml::Index(urls) if name == "sitemap" => urls.push(url.into_owned()),
            Xml::Sitemap(_) | Xml::Index(_) | Xml::Feed => {}
        }
        Ok(())
    }

    fn finish(mut self) -> Xml {
        if let Xml::Index(urls) = &mut self {
            let mut seen = HashSet::new();
            urls.retain(|url| seen.insert(url.clone()));
        }
        self
    }
}

/// Reads as far as the end of the root element. Caches append their own comments after it.
pub(super) fn read(bytes: &[u8], base: Option<&Url>) -> Result<Xml, FormatError> {
    let mut reader = Reader::from_reader(DecodingReader::new(bytes));
    reader.config_mut().expand_empty_elements = true;
    // Sitemaps that are printed by hand leave the `&` of a query unescaped.
    reader.config_mut().allow_dangling_amp = true;

    let mut buffer = Vec::new();
    let mut document: Option<Xml> = None;
    let mut path: Vec<String> = Vec::new();
    let mut entry = Entry::default();
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(FeedError::Xml)? {
            Event::Decl(declaration) => {
                if let Some(encoding) = declaration.encoder() {
                    reader.get_mut().set_encoding(encoding);
                }
            }
            Event::DocType(text) if text.contains("<!ENTITY") => return Err(FeedError::DeclaresEntities.into()),
            Event::Start(_) if path.len() == MAX_DEPTH => {
                return Err(FormatError::NestedTooDeeply { limit: MAX_DEPTH });
            }
            Event::Start(element) => {
                let name = element.local_name().into_inner();
                if document.is_none() {
                    document = Some(Xml::of_root(name)?);
                }
                path.push(name.to_owned());
            }
            Event::End(_) => {
                let name = path.pop().unwrap_or_default();
                if let Some(document) = document.take_if(|_| path.is_empty()) {
                    return Ok(document.finish());
                }
                if let Some(document) = document.as_mut().filter(|_| path.len() + 1 == ENTRY_DEPTH) {
                    document.add(&name, &std::mem::take(&mut entry), base)?;
                }
            }
            Event::Text(text) => append(entry.text_at(&path), &text),
            Event::CData(text) => append(entry.text_at(&path), &text),
            Event::GeneralRef(reference) => append(entry.text_at(&path), &resolve(&reference)),
            Event::Eof if document.is_some() => return Err(FeedError::CutShort.into()),
            Event::Eof => return Err(FeedError::NotXml.into()),
            Event::Empty(_) | Event::Comment(_) | Event::PI(_) | Event::DocType(_) => {}
        }
    }
}

fn append(field: Option<&mut String>, text: &str) {
    if let Some(field) = field {
        field.push_str(text);
    }
}

/// Returns what `&amp;` or `&#38;` stands for. Any other reference stays as it is written.
fn resolve(reference: &BytesRef<'_>) -> String {
    let name: &str = reference;
    match (reference.resolve_char_ref(), resolve_predefined_entity(name)) {
        (Ok(Some(character)), _) => character.into(),
        (_, Some(text)) => text.to_owned(),
        _ => format!("&{name};"),
    }
}
