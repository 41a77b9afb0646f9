//! Keys are SHA-256 digests, so no caller can forge a collision and no key holds a secret.

use std::hash::{Hash, Hasher};

use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Digest([u8; 32]);

impl Digest {
    pub(crate) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The first 64 bits, for uses where a collision does no harm.
    pub(crate) fn short(&self) -> u64 {
        self.0.first_chunk().copied().map_or(0, u64::from_be_bytes)
    }

    pub(crate) fn to_hex(self) -> String {
        let digits = self.0.iter().flat_map(|byte| [byte >> 4, byte & 15]);
        digits.filter_map(|digit| char::from_digit(digit.into(), 16)).collect()
    }

    pub(crate) fn from_hex(hex: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        for (index, byte) in bytes.iter_mut().enumerate() {
            *byte = u8::from_str_radix(hex.get(2 * index..2 * index + 2)?, 16).ok()?;
        }
        Some(Self(bytes))
    }
}

impl Hash for Digest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.short());
    }
}

/// Hashes a list of parts so that no two lists give the same input.
#[derive(Clone, Default)]
pub(crate) struct Digester(Sha256);

impl Digester {
    #[inline]
    pub(crate) fn part(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        match u8::try_from(part.len()) {
            Ok(len @ ..254) => self.0.update([len]),
            _ => {
                self.0.update([254]);
                self.0.update((part.len() as u64).to_be_bytes());
            }
        }
        self.0.update(part);
        self
    }

    /// Adds `part`, or a mark that differs from every part.
    #[inline]
    pub(crate) fn optional(&mut self, part: Option<impl AsRef<[u8]>>) -> &mut Self {
        match part {
            Some(part) => self.part(part),
            None => self.mark(),
        }
    }

    /// Ends a run of parts.
    #[inline]
    pub(crate) fn mark(&mut self) -> &mut Self {
        self.0.update([255]);
        self
    }

    #[inline]
    pub(crate) fn finish(&self) -> Digest {
        Digest(self.0.clone().finalize().into())
    }
}
