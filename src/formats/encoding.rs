use std::{borrow::Cow, str::FromStr};

use encoding_rs::{GB18030, UTF_8, UTF_16BE, UTF_16LE};

use crate::model::setting::text_setting;

/// How far into a page a `<meta charset>` is looked for.
const META_WITHIN: usize = 8 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encoding(&'static encoding_rs::Encoding);

text_setting!(Encoding, "an encoding such as \"utf-8\", \"utf-16\", \"gb18030\" or \"windows-1252\"");

impl FromStr for Encoding {
    type Err = String;

    fn from_str(label: &str) -> Result<Self, String> {
        let known = |label: &str| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
        let found = known(label).or_else(|| known(&label.replace('-', "")));
        found
            .map(Encoding)
            .ok_or_else(|| format!("`{label}` is not an encoding; try \"utf-8\", \"gb18030\" or \"windows-1252\""))
    }
}

pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    /// Some bytes made no sense, and U+FFFD stands for them.
    pub damaged: bool,
}

/// By byte order mark, else as `given`, else as the bytes suggest.
pub fn decode_file(bytes: &[u8], given: Option<Encoding>) -> Decoded<'_> {
    let (text, _, damaged) = given.map_or_else(|| guess(bytes), |given| given.0).decode(bytes);
    Decoded { text, damaged }
}

/// By byte order mark, else as `given`, else by the header, `<meta charset>`, or the bytes.
pub fn decode_page<'a>(bytes: &'a [u8], content_type: Option<&str>, given: Option<Encoding>) -> Cow<'a, str> {
    let in_page = std::cell::LazyCell::new(|| meta_charset(bytes));
    let declared = given.or_else(|| charset_in(content_type?)).or_else(|| *in_page);
    // Many servers say Latin-1 by default. Real Latin-1 is all but never valid UTF-8.
    let mislabelled = |declared: &Encoding| {
        given.is_none() && declared.0.is_single_byte() && (str::from_utf8(bytes).is_ok() || in_page.is_some())
    };
    decode_file(bytes, declared.filter(|declared| !mislabelled(declared)).or_else(|| *in_page)).text
}

fn meta_charset(bytes: &[u8]) -> Option<Encoding> {
    let head = &bytes[..bytes.len().min(META_WITHIN)];
    let starts = memchr::memchr_iter(b'<', head).filter_map(|start| head[start..].split_at_checked(5));
    let mut tags = starts
        .filter(|(name, _)| name.eq_ignore_ascii_case(b"<meta"))
        .filter_map(|(_, rest)| rest.split(|&byte| byte == b'>').next());
    // A tag that could be read as ASCII was not written in UTF-16, whatever it says.
    tags.find_map(|tag| charset_in(&String::from_utf8_lossy(tag))).filter(|found| found.0.is_ascii_compatible())
}

fn charset_in(text: &str) -> Option<Encoding> {
    let text = text.to_ascii_lowercase();
    let label = text.split_once("charset")?.1.trim_start_matches([' ', '=', '"', '\'']);
    label.split([' ', '"', '\'', ';', '/']).next()?.parse().ok()
}

fn guess(bytes: &[u8]) -> &'static encoding_rs::Encoding {
    // Text in UTF-16 has ASCII in it, whose other byte is zero.
    let start = Some(&bytes[..bytes.len().min(512)]).filter(|start| start.contains(&0)).unwrap_or_default();
    let zeros = |parity: usize| start.iter().skip(parity).step_by(2).filter(|&&byte| byte == 0).count();
    let (even, odd, some) = (zeros(0), zeros(1), bytes.len().min(512) / 16);
    if odd > some.max(even * 4) {
        return UTF_16LE;
    }
    if even > some.max(odd * 4) {
        return UTF_16BE;
    }
    match str::from_utf8(bytes) {
        // An error without a length is a last character that is still being written.
        Err(error) if error.error_len().is_some() && !is_mostly_utf8(bytes) && looks_chinese(bytes) => GB18030,
        _ => UTF_8,
    }
}

fn is_mostly_utf8(bytes: &[u8]) -> bool {
    let (good, bad) = bytes.utf8_chunks().fold((0, 0), |(good, bad), chunk| {
        (good + chunk.valid().bytes().filter(|byte| !byte.is_ascii()).count(), bad + chunk.invalid().len())
    });
    good > bad * 4
}

/// Almost any bytes are valid GB18030, `Müller` in Latin-1 too. But everyday Chinese characters have
/// two high bytes, and accented letters stand alone among ASCII.
fn looks_chinese(bytes: &[u8]) -> bool {
    let (mut everyday, mut other, mut rest) = (0, 0, bytes);
    while let Some(start) = rest.iter().position(|byte| !byte.is_ascii()) {
        let (length, count) = match rest[start..] {
            [0xa1..=0xf7, 0xa1..=0xfe, ..] => (2, &mut everyday),
            [0x81..=0xfe, b'0'..=b'9', 0x81..=0xfe, b'0'..=b'9', ..] => (4, &mut everyday),
            [0x81..=0xfe, 0x40..=0xfe, ..] => (2, &mut other),
            _ => (1, &mut other),
        };
        *count += 1;
        rest = &rest[start + length..];
    }
    everyday > other * 2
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
            files.extend(
                [&text, &marked]
                    .into_iter()
                    .flat_map(|text| [utf16(u16::to_le_bytes, text), utf16(u16::to_be_bytes, text)]),
            );
            // A few pairs of GB18030 characters are valid UTF-8 too, which nothing can tell apart.
            files.extend(str::from_utf8(&gb18030).is_err().then_some(gb18030.clone()));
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
