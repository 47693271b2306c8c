//! Turns bytes into text. A byte order mark always decides, and after it the `encoding` that is configured.

use std::{borrow::Cow, str::FromStr};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::UTF_8;

use super::error::FormatError;
use crate::model::setting::text_setting;

/// How many bytes of a page are searched for a `<meta charset>`.
const META_SEARCH_BYTES: usize = 8 << 10;
/// How much the detector reads beyond the first byte that is not UTF-8. It is too slow for all of a large file.
const DETECTION_BYTES: usize = 256 << 10;
/// Text in another encoding next to never has this many bytes beyond ASCII that are all valid UTF-8.
const PROOF_OF_UTF_8_BYTES: usize = 12;
/// The top-level domain that the detector is given as a hint. Without it, short GBK texts are mostly misread.
const DETECTION_HINT: &[u8] = b"cn";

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
    /// A byte that is invalid in the encoding has become U+FFFD.
    pub text: Cow<'a, str>,
    /// True if the bytes were taken for UTF-8 because nothing named their encoding, and are not UTF-8.
    pub(super) is_misread: bool,
}

impl<'a> Decoded<'a> {
    /// Returns the text, if a verdict may rest on it.
    pub fn checked(self) -> Result<Cow<'a, str>, FormatError> {
        if self.is_misread || has_utf_16_zeros(&self.text) {
            return Err(FormatError::NotUtf8);
        }
        Ok(self.text)
    }
}

/// Decodes what a program wrote, such as a log, JSON or a command's output. By default that is UTF-8.
pub fn decode_output(bytes: &[u8], configured: Option<Encoding>) -> Decoded<'_> {
    let (text, used, has_invalid_bytes) = configured.map_or(UTF_8, |encoding| encoding.0).decode(bytes);
    let is_misread = has_invalid_bytes && configured.is_none() && used == UTF_8 && first_invalid_utf_8(bytes).is_some();
    Decoded { text, is_misread }
}

/// Decodes a file that people save from a spreadsheet or an editor. By default its encoding is detected.
pub fn decode_file(bytes: &[u8], configured: Option<Encoding>) -> Decoded<'_> {
    decode_output(bytes, configured.or_else(|| detect(bytes)))
}

/// Decodes a web page. One that declares no encoding has it detected, as in a browser.
pub fn decode_page<'a>(bytes: &'a [u8], content_type: Option<&str>, configured: Option<Encoding>) -> Cow<'a, str> {
    // A tag can name only an encoding in which ASCII is ASCII, so such a page need not be searched for one.
    let in_tag = || if bytes.is_ascii() { None } else { meta_charset(bytes) };
    let declared = configured.or_else(|| content_type.and_then(charset_in)).or_else(in_tag);
    decode_file(bytes, declared).text
}

/// Decodes an HTTP body that is no web page, such as JSON or a log.
pub fn decode_body<'a>(
    bytes: &'a [u8],
    content_type: Option<&str>,
    configured: Option<Encoding>,
) -> Result<Cow<'a, str>, FormatError> {
    decode_output(bytes, configured.or_else(|| content_type.and_then(charset_in))).checked()
}

/// Returns the encoding of bytes that are not UTF-8. UTF-8 with a stray byte has none, and is left to be refused.
fn detect(bytes: &[u8]) -> Option<Encoding> {
    let (valid, _) = bytes.split_at(first_invalid_utf_8(bytes)?);
    if valid.iter().filter(|byte| !byte.is_ascii()).count() >= PROOF_OF_UTF_8_BYTES {
        return None;
    }
    let end = bytes.len().min(valid.len() + DETECTION_BYTES);
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&bytes[..end], false);
    Some(Encoding(detector.guess(Some(DETECTION_HINT), Utf8Detection::Deny)))
}

/// Returns where the bytes stop being UTF-8. A last character that is still being written does not count.
fn first_invalid_utf_8(bytes: &[u8]) -> Option<usize> {
    let error = str::from_utf8(bytes).err()?;
    error.error_len().map(|_| error.valid_up_to())
}

/// Whether the text starts with a zero beside each letter. UTF-16 without a byte order mark is valid UTF-8 of that
/// kind, in which no word would ever be found.
pub(super) fn has_utf_16_zeros(text: &str) -> bool {
    matches!(text.as_bytes(), [1..=255, 0, 1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..])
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

#[cfg(test)]
mod tests {
    use encoding_rs::GBK;

    use super::*;
    use crate::testing::check;

    #[test]
    fn a_last_character_that_is_cut_is_no_error() {
        let log = "备份完成 ✓ é 😀";
        check(0..=log.len(), |cut| {
            let text = decode_output(&log.as_bytes()[..cut], None).checked().unwrap();
            assert!(text.starts_with(&log[..log.floor_char_boundary(cut)]));
        });
    }

    #[test]
    fn a_page_is_decoded_by_header_or_meta() {
        let page = r#"<meta http-equiv="Content-Type" content="text/html; charset=gb2312"><p>已删除"#;
        for header in [None, Some("text/html"), Some("text/html; charset=GBK")] {
            assert_eq!(decode_page(&GBK.encode(page).0, header, None), page);
        }
        assert_eq!(decode_page(page.as_bytes(), Some("text/html; charset=utf-8"), None), page);
    }
}
