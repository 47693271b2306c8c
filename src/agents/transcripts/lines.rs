//! JSON lines of any length, in bounded memory, forwards and backwards.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    os::unix::fs::FileExt,
};

/// In a line longer than this, each long string loses its middle.
const WHOLE: usize = 1 << 20;
/// What is kept of each end of such a string.
const STRING_END: usize = 32 << 10;
/// A line that is still longer than this is left unread.
const LONGEST: usize = 8 << 20;

/// The value of `Shortener::escape` straight after a backslash, when the escape's length is not yet known.
const AFTER_BACKSLASH: u8 = u8::MAX;

/// Copies JSON text, and leaves out the middle of each long string.
#[derive(Default)]
struct Shortener {
    /// Where the string that is being read starts in the output.
    string: Option<usize>,
    /// The bytes that the present escape still has.
    escape: u8,
    /// Where the string's kept start ends, and the last place since from which its end could be kept.
    head_end: Option<usize>,
    tail_start: usize,
}

impl Shortener {
    fn feed(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        for &byte in bytes {
            match (self.string, self.escape, byte) {
                _ if out.len() > LONGEST => return,
                (None, _, b'"') => *self = Shortener { string: Some(out.len()), ..Shortener::default() },
                (None, ..) => {}
                (_, AFTER_BACKSLASH, b'u') => self.escape = 4,
                (_, AFTER_BACKSLASH, _) => self.escape = 0,
                (_, 1.., _) => self.escape -= 1,
                (_, _, b'"') => self.string = None,
                // A string must not be cut at a continuation byte of UTF-8.
                (_, _, 0x80..0xc0) => {}
                (Some(start), _, _) => {
                    self.shorten(start, out);
                    self.escape = if byte == b'\\' { AFTER_BACKSLASH } else { 0 };
                }
            }
            out.push(byte);
        }
    }

    /// Drops the middle of the string so far, between two characters. If that parts a surrogate pair, `json::read`
    /// replaces the lone half.
    fn shorten(&mut self, start: usize, out: &mut Vec<u8>) {
        match self.head_end {
            None if out.len() - start >= STRING_END => {
                out.extend(b"\\n");
                self.head_end = Some(out.len());
                self.tail_start = out.len();
            }
            Some(head_end) if out.len() - self.tail_start >= STRING_END => {
                out.drain(head_end..self.tail_start);
                self.tail_start = out.len();
            }
            _ => {}
        }
    }
}

/// Reads one line, without its end. Returns the bytes consumed, and whether the line was ended.
pub fn read_line(from: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<(u64, bool)> {
    let mut consumed = 0;
    let mut shortener: Option<Shortener> = None;
    line.clear();
    loop {
        let buffer = from.fill_buf()?;
        let end = memchr::memchr(b'\n', buffer);
        let part = &buffer[..end.unwrap_or(buffer.len())];
        if shortener.is_none() && line.len() + part.len() > WHOLE {
            let read_so_far = std::mem::take(line);
            shortener.insert(Shortener::default()).feed(&read_so_far, line);
        }
        match &mut shortener {
            Some(shortener) => shortener.feed(part, line),
            None => line.extend_from_slice(part),
        }
        let used = end.map_or(part.len(), |end| end + 1);
        from.consume(used);
        consumed += used as u64;
        if end.is_some() || used == 0 {
            return Ok((consumed, end.is_some()));
        }
    }
}

/// Shortens the long strings of one record, which may have line breaks of its own.
pub fn shortened(record: Vec<u8>) -> Vec<u8> {
    if record.len() <= WHOLE {
        return record;
    }
    let mut short = Vec::new();
    Shortener::default().feed(&record, &mut short);
    short
}

/// Gives each line and its offset, the last first, while `each` asks for more.
pub fn read_backwards(file: &File, mut each: impl FnMut(u64, &[u8]) -> bool) -> io::Result<()> {
    let mut end = file.metadata()?.len();
    let mut buffer = Vec::new();
    let mut long_line = Vec::new();
    // Whether `end` is inside a line that is longer than a window.
    let mut is_inside = false;
    while end > 0 {
        let start = end.saturating_sub(WHOLE as u64);
        buffer.resize((end - start) as usize, 0);
        file.read_exact_at(&mut buffer, start)?;

        let starts = memchr::memrchr_iter(b'\n', &buffer).map(|place| place + 1).chain((start == 0).then_some(0));
        let mut line_end = buffer.len();
        let mut found = false;
        for line_start in starts {
            found = true;
            let offset = start + line_start as u64;
            let line = if is_inside {
                is_inside = false;
                let mut reader = BufReader::with_capacity(1 << 16, file);
                reader.seek(SeekFrom::Start(offset))?;
                read_line(&mut reader, &mut long_line)?;
                &long_line
            } else {
                &buffer[line_start..line_end]
            };
            if !line.is_empty() && !each(offset, line) {
                return Ok(());
            }
            line_end = line_start.saturating_sub(1);
        }
        is_inside = !found;
        end = if found { start + line_end as u64 } else { start };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_huge_string_keeps_its_ends_wherever_it_is_cut() {
        for shift in 0..7 {
            let middle = "字\\\"\\u4e2d\\\\".repeat(200_000);
            let text = format!("{{\"a\":\"start{}{middle}end\",\"b\":\"next\"}}\n{{}}", "x".repeat(shift));
            let mut from = BufReader::new(text.as_bytes());
            let mut line = Vec::new();
            assert_eq!(read_line(&mut from, &mut line).unwrap(), (text.len() as u64 - 2, true));
            let value: serde_json::Value = serde_json::from_slice(&line).unwrap();
            let kept = value["a"].as_str().unwrap();
            assert!(line.len() < 4 * STRING_END && kept.starts_with("start") && kept.ends_with("end"));
            assert_eq!(value["b"], "next");
            assert_eq!(read_line(&mut from, &mut line).unwrap(), (2, false));
        }
    }

    #[test]
    fn backwards_gives_the_lines_that_forwards_does() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..6 {
            let sizes = [0, 3, 40, WHOLE / 2, WHOLE - 3, WHOLE - 2, WHOLE * 2];
            let lines = (0..6).map(|n| format!("\"{n}{}\"", "x".repeat(sizes[random.usize(..sizes.len())])));
            let text = lines.collect::<Vec<_>>().join("\n") + if random.bool() { "\n" } else { "" };
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            let mut seen = Vec::new();
            read_backwards(&file, |offset, line| {
                seen.insert(0, (offset as usize, line[1], line[line.len() - 1]));
                true
            })
            .unwrap();
            let starts = [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1));
            assert_eq!(seen, starts.zip(b'0'..b'6').map(|(start, digit)| (start, digit, b'"')).collect::<Vec<_>>());
        }
    }
}
