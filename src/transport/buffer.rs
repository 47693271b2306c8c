//! Collects a response's body or a program's output within a limit on memory.

use crate::model::setting::ByteSize;

/// The data does not fit within the limit.
pub(super) struct LimitExceeded;

/// Appends a chunk unless the buffer would then pass `max_size`. It never reserves more than that either.
pub(super) fn append_within(buffer: &mut Vec<u8>, chunk: &[u8], max_size: ByteSize) -> Result<(), LimitExceeded> {
    let max_bytes = usize::try_from(max_size.0).unwrap_or(usize::MAX);
    let needed = buffer.len() + chunk.len();
    if needed > max_bytes {
        return Err(LimitExceeded);
    }

    if needed > buffer.capacity() {
        let capacity = needed.saturating_mul(2).min(max_bytes);
        buffer.reserve_exact(capacity - buffer.len());
    }
    buffer.extend_from_slice(chunk);
    Ok(())
}

/// Appends a chunk, and drops from the front of the buffer whatever passes `max_bytes`.
pub(super) fn append_keeping_end(buffer: &mut Vec<u8>, chunk: &[u8], max_bytes: usize) {
    buffer.extend_from_slice(chunk);
    let excess = buffer.len().saturating_sub(max_bytes);
    buffer.drain(..excess);
}
