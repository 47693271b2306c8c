//! The escapes in which a server may echo a secret, and how to see through them.
//!
//! Programs differ in which characters they escape, so a text is unescaped and searched again. A list of each
//! secret's spellings would always miss one.

use std::ops::Range;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

/// Everything but RFC 3986's unreserved characters.
const ENCODED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The length of `&#x10FFFF;`.
const LONGEST_ENTITY: usize = 10;

/// Encodes text so that it is one value in any part of a URL.
pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, ENCODED_IN_URLS).to_string()
}

/// A way to escape text. It is stored, so variants are only ever added.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Escape {
    Percent,
    /// Percent-encoding with `+` for a space.
    Form,
    /// Backslashes, as in JSON and in the strings that most languages print.
    Json,
    Html,
}

/// A text with one layer of escapes removed.
pub(super) struct Unescaped {
    pub bytes: Vec<u8>,
    /// For each byte, and for the end, its position in the escaped text.
    origins: Vec<usize>,
}

impl Unescaped {
    /// Returns where a part of the unescaped text stands in the escaped one.
    pub fn origin_of(&self, range: &Range<usize>) -> Range<usize> {
        self.origins[range.start]..self.origins[range.end]
    }
}

/// What one escape sequence stands for.
enum Meaning {
    Byte(u8),
    Char(char),
}

struct Sequence {
    meaning: Meaning,
    length: usize,
}

impl Escape {
    pub const ALL: [Escape; 4] = [Escape::Percent, Escape::Form, Escape::Json, Escape::Html];

    pub fn apply(self, text: &str) -> String {
        match self {
            Escape::Percent => percent_encode(text),
            Escape::Form => percent_encode(text).replace("%20", "+"),
            Escape::Json => {
                let quoted = serde_json::Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            Escape::Html => {
                let without_tags = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
                without_tags.replace('"', "&quot;").replace('\'', "&#39;")
            }
        }
    }

    /// Removes these escapes. Returns `None` if the text has none.
    pub fn undo(self, text: &[u8]) -> Option<Unescaped> {
        let first = memchr::memchr_iter(self.sign(), text).find(|&at| self.sequence(&text[at..]).is_some())?;
        // A form's percent signs may stand before its first `+`.
        let mut at = if self == Escape::Form { 0 } else { first };
        let mut bytes = text[..at].to_vec();
        let mut origins: Vec<usize> = (0..at).collect();
        while at < text.len() {
            let plain = Sequence { meaning: Meaning::Byte(text[at]), length: 1 };
            let sequence = self.sequence(&text[at..]).unwrap_or(plain);
            match sequence.meaning {
                Meaning::Byte(byte) => bytes.push(byte),
                Meaning::Char(c) => bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes()),
            }
            origins.resize(bytes.len(), at);
            at += sequence.length;
        }
        origins.push(at);
        Some(Unescaped { bytes, origins })
    }

    /// Returns the byte without which a text has none of these escapes.
    fn sign(self) -> u8 {
        match self {
            Escape::Percent => b'%',
            Escape::Form => b'+',
            Escape::Json => b'\\',
            Escape::Html => b'&',
        }
    }

    /// Reads the escape sequence at the start of the text, if there is one.
    fn sequence(self, text: &[u8]) -> Option<Sequence> {
        match (self, text.first()?) {
            (Escape::Percent | Escape::Form, b'%') => hex_byte(text, 1),
            (Escape::Form, b'+') => Some(Sequence { meaning: Meaning::Byte(b' '), length: 1 }),
            (Escape::Json, b'\\') => backslash_sequence(text),
            (Escape::Html, b'&') => entity(text),
            _ => None,
        }
    }
}

fn hex_number(digits: &[u8]) -> Option<u32> {
    digits.iter().try_fold(0, |number, &digit| Some(number * 16 + char::from(digit).to_digit(16)?))
}

/// Reads a sequence that ends with two hex digits, which begin at `start`.
fn hex_byte(text: &[u8], start: usize) -> Option<Sequence> {
    let byte = hex_number(text.get(start..start + 2)?)? as u8;
    Some(Sequence { meaning: Meaning::Byte(byte), length: start + 2 })
}

fn backslash_sequence(text: &[u8]) -> Option<Sequence> {
    let byte = match *text.get(1)? {
        b'u' => return utf16_sequence(text),
        b'x' => return hex_byte(text, 2),
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        other if other.is_ascii_punctuation() => other,
        _ => return None,
    };
    Some(Sequence { meaning: Meaning::Byte(byte), length: 2 })
}

/// Reads `\uXXXX`, or the two of them that make a surrogate pair.
fn utf16_sequence(text: &[u8]) -> Option<Sequence> {
    const UNIT_LENGTH: usize = 6;

    let units = text.chunks_exact(UNIT_LENGTH).map_while(|unit| Some(hex_number(unit.strip_prefix(b"\\u")?)? as u16));
    let c = char::decode_utf16(units).next()?.ok()?;
    Some(Sequence { meaning: Meaning::Char(c), length: c.len_utf16() * UNIT_LENGTH })
}

fn entity(text: &[u8]) -> Option<Sequence> {
    let end = text.iter().take(LONGEST_ENTITY).position(|&byte| byte == b';')?;
    let code = match &text[1..end] {
        [b'#', b'x' | b'X', digits @ ..] => hex_number(digits)?,
        [b'#', digits @ ..] => str::from_utf8(digits).ok()?.parse().ok()?,
        _ => html5ever::data::NAMED_ENTITIES.get(str::from_utf8(&text[1..=end]).ok()?)?.0,
    };
    Some(Sequence { meaning: Meaning::Char(char::from_u32(code)?), length: end + 1 })
}
