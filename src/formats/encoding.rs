//! Works out the encoding of a file or a web page, and decodes it.

use std::{borrow::Cow, cell::LazyCell, str::FromStr};

use encoding_rs::{GB18030, UTF_8, UTF_16BE, UTF_16LE};

use crate::model::setting::text_setting;

/// How many bytes of a page are searched for a `<meta charset>`.
const META_SEARCH_BYTES: usize = 8 << 10;
/// How many bytes of a file are sampled to recognise UTF-16.
const UTF_16_SAMPLE_BYTES: usize = 512;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

text_setting!(Encoding, "an encoding such as \"utf-8\", \"utf-16\", \"gb18030\" or \"windows-1252\"");

impl FromStr for Encoding {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        let look_up = |label: &str| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        match look_up(label).or_else(|| look_up(&label.replace('-', ""))) {
            Some(encoding) => Ok(Encoding(encoding)),
            None => Err(format!("`{label}` is not an encoding; try \"utf-8\", \"gb18030\" or \"windows-1252\"")),
        }
    }
}

pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    /// True if some bytes were invalid in the encoding, and were replaced by U+FFFD.
    pub damaged: bool,
}

impl Decoded<'_> {
    pub(super) fn as_input(&self) -> Input<'_> {
        // DOS programs end a file with Ctrl-Z.
        Input { text: self.text.trim_end_matches('\x1a'), damaged: self.damaged }
    }
}

/// Decoded text, as a parser takes it.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub text: &'a str,
    /// See [`Decoded::damaged`].
    pub damaged: bool,
}

impl<'a> Input<'a> {
    pub fn intact(text: &'a str) -> Self {
        Input { text, damaged: false }
    }

    /// Whether `part` of the text had invalid bytes. In intact text, U+FFFD is an ordinary character.
    pub fn has_damage_in(&self, part: &str) -> bool {
        self.damaged && part.contains(char::REPLACEMENT_CHARACTER)
    }
}

/// Decodes a file by its byte order mark, else as `configured`, else as its bytes suggest.
pub fn decode_file(bytes: &[u8], configured: Option<Encoding>) -> Decoded<'_> {
    let encoding = match configured {
        Some(Encoding(encoding)) => encoding,
        None => guess(bytes),
    };
    let (text, _, damaged) = encoding.decode(bytes);
    Decoded { text, damaged }
}

/// Decodes a page by its byte order mark, else as `configured`, else as it declares, else as its bytes suggest.
pub fn decode_page<'a>(bytes: &'a [u8], content_type: Option<&str>, configured: Option<Encoding>) -> Cow<'a, str> {
    let encoding = configured.or_else(|| declared_encoding(bytes, content_type));
    decode_file(bytes, encoding).text
}

/// Returns the encoding in the `Content-Type` header if it is believable, or else the one in `<meta charset>`.
fn declared_encoding(bytes: &[u8], content_type: Option<&str>) -> Option<Encoding> {
    let in_meta = LazyCell::new(|| meta_charset(bytes));
    let Some(in_header) = content_type.and_then(charset_in) else { return *in_meta };

    // Many servers say Latin-1 by default, and real Latin-1 is almost never valid UTF-8.
    let is_mislabelled = in_header.0.is_single_byte() && (str::from_utf8(bytes).is_ok() || in_meta.is_some());
    if is_mislabelled { *in_meta } else { Some(in_header) }
}

fn meta_charset(bytes: &[u8]) -> Option<Encoding> {
    let head = &bytes[..bytes.len().min(META_SEARCH_BYTES)];
    for start in memchr::memchr_iter(b'<', head) {
        let Some((name, rest)) = head[start..].split_at_checked("<meta".len()) else { continue };
        if !name.eq_ignore_ascii_case(b"<meta") {
            continue;
        }

        let end = memchr::memchr(b'>', rest).unwrap_or(rest.len());
        if let Some(encoding) = charset_in(&String::from_utf8_lossy(&rest[..end])) {
            // A tag that could be read as ASCII was not written in UTF-16, whatever it says.
            return encoding.0.is_ascii_compatible().then_some(encoding);
        }
    }
    None
}

/// Reads the `charset=…` in a header's value or in a tag's attributes.
fn charset_in(text: &str) -> Option<Encoding> {
    let text = text.to_ascii_lowercase();
    let (_, rest) = text.split_once("charset")?;
    let rest = rest.trim_start_matches([' ', '=', '"', '\'']);
    let label = rest.split([' ', '"', '\'', ';', '/']).next()?;
    label.parse().ok()
}

fn guess(bytes: &[u8]) -> &'static encoding_rs::Encoding {
    if let Some(utf_16) = guess_utf_16(bytes) {
        return utf_16;
    }

    // An error without a length is only a last character that is still being written.
    let is_invalid_utf8 = str::from_utf8(bytes).is_err_and(|error| error.error_len().is_some());
    if is_invalid_utf8 && !is_mostly_utf8(bytes) && looks_chinese(bytes) { GB18030 } else { UTF_8 }
}

/// Recognises UTF-16 by the ASCII characters in it, each of which has one zero byte.
fn guess_utf_16(bytes: &[u8]) -> Option<&'static encoding_rs::Encoding> {
    let sample = &bytes[..bytes.len().min(UTF_16_SAMPLE_BYTES)];
    if !sample.contains(&0) {
        return None;
    }

    let count_zeros = |first: usize| sample.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    let even_zeros = count_zeros(0);
    let odd_zeros = count_zeros(1);
    let threshold = sample.len() / 16;

    if odd_zeros > threshold.max(even_zeros * 4) {
        Some(UTF_16LE)
    } else if even_zeros > threshold.max(odd_zeros * 4) {
        Some(UTF_16BE)
    } else {
        None
    }
}

fn is_mostly_utf8(bytes: &[u8]) -> bool {
    let mut valid_non_ascii = 0;
    let mut invalid = 0;
    for chunk in bytes.utf8_chunks() {
        valid_non_ascii += chunk.valid().bytes().filter(|byte| !byte.is_ascii()).count();
        invalid += chunk.invalid().len();
    }
    valid_non_ascii > invalid * 4
}

/// Whether the bytes are likely to be Chinese in GB18030.
///
/// Almost any bytes are valid GB18030, even `Müller` in Latin-1. But common Chinese characters have two
/// high bytes, while accented letters stand alone among ASCII.
fn looks_chinese(bytes: &[u8]) -> bool {
    let mut common = 0;
    let mut other = 0;
    let mut rest = bytes;
    while let Some(start) = rest.iter().position(|byte| !byte.is_ascii()) {
        let (length, is_common) = match rest[start..] {
            [0xa1..=0xf7, 0xa1..=0xfe, ..] => (2, true),
            [0x81..=0xfe, b'0'..=b'9', 0x81..=0xfe, b'0'..=b'9', ..] => (4, true),
            [0x81..=0xfe, 0x40..=0xfe, ..] => (2, false),
            _ => (1, false),
        };
        if is_common {
            common += 1;
        } else {
            other += 1;
        }
        rest = &rest[start + length..];
    }
    common > other * 2
}

#[cfg(test)]
mod tests {
    use encoding_rs::{GBK, WINDOWS_1252};

    use super::*;
    use crate::testing::check;

    #[test]
    fn finds_the_encoding_of_a_table() {
        check("id,name\n(1,[备份任务数据每日报告发布文章]{2,8}\n){1,4}", |text| {
            let utf16 = |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<u8>>();
            let marked = format!("\u{feff}{text}");
            let gb18030 = GB18030.encode(&text).0.into_owned();
            let mut files = vec![text.clone().into_bytes(), marked.clone().into_bytes()];
            for text in [&text, &marked] {
                files.push(utf16(u16::to_le_bytes, text));
                files.push(utf16(u16::to_be_bytes, text));
            }
            // A few pairs of GB18030 characters are valid UTF-8 too, which nothing can tell apart.
            if str::from_utf8(&gb18030).is_err() {
                files.push(gb18030);
            }

            for bytes in files {
                assert_eq!(decode_file(&bytes, None).text, text);
            }
        });
    }

    #[test]
    fn latin_1_is_not_mistaken_for_chinese() {
        let bytes = WINDOWS_1252.encode("id\nMüller\nJosé Peña\n").0;
        assert!(decode_file(&bytes, None).damaged);
        assert_eq!(decode_file(&bytes, "latin-1".parse().ok()).text, "id\nMüller\nJosé Peña\n");
    }

    #[test]
    fn a_page_is_decoded_by_header_or_meta() {
        let page = r#"<meta http-equiv="Content-Type" content="text/html; charset=gb2312"><p>已删除"#;
        for header in [None, Some("text/html"), Some("text/html; charset=GBK"), Some("text/html; charset=ISO-8859-1")] {
            assert_eq!(decode_page(&GBK.encode(page).0, header, None), page);
        }
        assert_eq!(decode_page("已删除".as_bytes(), Some("text/html; charset=ISO-8859-1"), None), "已删除");
    }
}
