//! What is stored in place of a secret, so that the secret can be put back.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{
    escape::Escape,
    search::{Encoding, Occurrence},
};

/// Names a secret, and says how a text spelled it. It is stored, so fields are only added.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Reference {
    /// Where the configuration gets the secret. This stays the same when the secret is rotated.
    pub name: String,
    encoding: Encoding,
    /// The innermost comes first.
    pub escapes: Vec<Escape>,
    part: Option<Part>,
}

/// Some bytes of a secret's spelling. They fit the text around them only for as long as the secret stays the same.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Part {
    start: usize,
    end: usize,
    checksum: u16,
}

impl Reference {
    pub fn to(name: &str, value: &str, found: &Occurrence<'_>) -> Reference {
        let encoding = found.spelling.encoding;
        let stands_alone = found.is_whole() && !matches!(encoding, Encoding::InsideBase64 { .. });
        let part = Part { start: found.part.start, end: found.part.end, checksum: checksum(value) };
        let part = (!stands_alone).then_some(part);
        Reference { name: name.to_owned(), encoding, escapes: found.escapes.clone(), part }
    }

    /// Spells the secret's present value as the text had it. Returns `None` if that cannot be done any more.
    pub fn spell(&self, value: &str) -> Option<String> {
        let mut text = self.encoding.apply(value);
        if let Some(part) = &self.part {
            if part.checksum != checksum(value) {
                return None;
            }
            text = text.get(part.start..part.end)?.to_owned();
        }
        Some(self.escapes.iter().fold(text, |text, escape| escape.apply(&text)))
    }
}

/// Two bytes show that a secret has changed, and are too few to confirm a guess of it.
fn checksum(value: &str) -> u16 {
    let hash = Sha256::digest(value);
    u16::from_be_bytes([hash[0], hash[1]])
}
