//! Reads and writes the lines of the stdio transport. Of a line that is too long, no more than the limit is kept.

use std::{io, mem, sync::LazyLock};

use regex::bytes::Regex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::message::Id;
use crate::model::setting::ByteSize;

const READ_BUFFER_BYTES: usize = 64 << 10;

/// Matches the start of a message up to its id, if only the version and the method come before that.
static LEADING_ID: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r#"(?-u)^\s*\{(?:\s*"(?:jsonrpc|method)"\s*:\s*"[^"]*"\s*,)*\s*"id"\s*:\s*(-?\d+|"[^"\\]*")\s*,"#;
    Regex::new(pattern).expect("a valid pattern")
});

#[derive(Debug, PartialEq, Eq)]
pub enum Line {
    Whole(Vec<u8>),
    /// The line has passed the limit. It comes with its message's id, if its start shows that.
    TooLong(Option<Id>),
}

pub struct Lines<R> {
    reader: BufReader<R>,
    max_size: ByteSize,
    /// Whether the rest of a line that was too long is still to come.
    is_skipping: bool,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R, max_size: ByteSize) -> Self {
        Lines { reader: BufReader::with_capacity(READ_BUFFER_BYTES, reader), max_size, is_skipping: false }
    }

    /// Returns the next line that is not blank, or `None` once the input has ended or failed.
    ///
    /// A line that is too long is reported at once, because it may never end.
    pub async fn next(&mut self) -> Option<Line> {
        loop {
            let limit = if self.is_skipping { READ_BUFFER_BYTES as u64 } else { self.max_size.0.saturating_add(1) };
            let mut line = Vec::new();
            if (&mut self.reader).take(limit).read_until(b'\n', &mut line).await.ok()? == 0 {
                return None;
            }

            let has_ended = line.pop_if(|last| *last == b'\n').is_some();
            let was_skipping = mem::replace(&mut self.is_skipping, !has_ended);
            if was_skipping {
                continue;
            }
            if line.len() as u64 > self.max_size.0 {
                return Some(Line::TooLong(leading_id(&line)));
            }
            line.truncate(line.trim_ascii_end().len());
            if !line.is_empty() {
                return Some(Line::Whole(line));
            }
        }
    }
}

fn leading_id(start: &[u8]) -> Option<Id> {
    let found = LEADING_ID.captures(start)?;
    Id::read(str::from_utf8(&found[1]).ok()?)
}

pub async fn write_line(output: &mut (impl AsyncWrite + Unpin), mut text: String) -> io::Result<()> {
    text.push('\n');
    output.write_all(text.as_bytes()).await?;
    output.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reading_goes_on_after_a_line_that_is_too_long() {
        let filler = "x".repeat(200_000);
        let at_limit = "y".repeat(40);
        let input =
            format!("a\r\n\n{{\"jsonrpc\":\"2.0\",\"id\":7,\"result\":\"{filler}\"}}\n{at_limit}\n{at_limit}y\nb");
        let mut lines = Lines::new(input.as_bytes(), ByteSize(40));
        assert_eq!(lines.next().await, Some(Line::Whole("a".into())));
        assert_eq!(lines.next().await, Some(Line::TooLong(Id::read("7"))));
        assert_eq!(lines.next().await, Some(Line::Whole(at_limit.into())));
        assert_eq!(lines.next().await, Some(Line::TooLong(None)));
        assert_eq!(lines.next().await, Some(Line::Whole("b".into())));
        assert_eq!(lines.next().await, None);
    }
}
