//! What is remembered of the bytes that the caller has read, to compare another response with.

use std::hash::Hasher;

use twox_hash::XxHash64;

/// Hashing usually stops after this many bytes, so that it costs a large download next to nothing.
pub(super) const MAX_HASHED: u64 = 32 << 20;
/// How many of the latest bytes are kept.
const TAIL: usize = 64;

#[derive(Default)]
pub(super) struct Seen {
    pub(super) len: u64,
    /// This and `tail` are kept only where the headers alone do not identify the bytes.
    hasher: Option<XxHash64>,
    most_hashed: u64,
    tail: Option<Vec<u8>>,
}

impl Seen {
    pub(super) fn new(most_hashed: Option<u64>, keeps_tail: bool) -> Self {
        Self {
            len: 0,
            hasher: most_hashed.map(|_| XxHash64::default()),
            most_hashed: most_hashed.unwrap_or_default(),
            tail: keeps_tail.then(Vec::new),
        }
    }

    #[inline]
    pub(super) fn push(&mut self, data: &[u8]) {
        self.len += data.len() as u64;
        match &mut self.hasher {
            Some(hasher) if self.len <= self.most_hashed => hasher.write(data),
            hasher => *hasher = None,
        }
        if let Some(tail) = &mut self.tail {
            tail.extend_from_slice(&data[data.len().saturating_sub(TAIL)..]);
            tail.drain(..tail.len().saturating_sub(TAIL));
        }
    }

    /// The hash of all the bytes, if that is kept.
    pub(super) fn hash(&self) -> Option<u64> {
        self.hasher.as_ref().map(Hasher::finish)
    }

    /// The latest bytes, if they are kept.
    pub(super) fn tail(&self) -> &[u8] {
        self.tail.as_deref().unwrap_or_default()
    }
}
