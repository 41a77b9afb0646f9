//! Keys are digests, so no caller can forge a collision and no key holds a secret.

use std::{
    cell::Cell,
    hash::{BuildHasher, Hash, Hasher, RandomState},
    sync::LazyLock,
};

use sha2::{Digest as _, Sha256};
use siphasher::sip128::{Hasher128, SipHasher13};

/// How many portable digests each thread remembers.
const REMEMBERED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(align(8))]
pub(crate) struct Digest([u8; 32]);

impl Digest {
    /// The SHA-256 digest of what `parts` adds. Every hit needs one, so each thread remembers recent
    /// ones by their local digest, which takes a fifth of the time to work out.
    #[inline]
    pub(crate) fn recall(parts: impl Fn(&mut Digester) -> &mut Digester) -> Self {
        type Pair = Cell<Option<(Digest, Digest)>>;
        thread_local!(static RECENT: Box<[Pair]> = vec![Pair::default(); REMEMBERED].into());
        let local = parts(&mut Digester::local()).finish();
        let place = local.short() as usize % REMEMBERED;
        if let Ok(Some((known, portable))) = RECENT.try_with(|recent| recent[place].get())
            && known == local
        {
            return portable;
        }
        let portable = parts(&mut Digester::portable()).finish();
        let _ = RECENT.try_with(|recent| recent[place].set(Some((local, portable))));
        portable
    }

    pub(crate) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// The first 64 bits, for uses where a collision does no harm.
    #[inline]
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
#[derive(Clone)]
pub(crate) enum Digester {
    Portable(Sha256),
    Local(SipHasher13),
}

impl Digester {
    /// SHA-256, whose digests mean the same in every process.
    pub(crate) fn portable() -> Self {
        Self::Portable(Sha256::new())
    }

    /// 128 bits of SipHash under a random key. Neither that nor the digests leave the process.
    #[inline]
    pub(crate) fn local() -> Self {
        static KEY: LazyLock<[u64; 2]> =
            LazyLock::new(|| [0, 1].map(|half| RandomState::new().hash_one(half)));
        let [first, second] = *KEY;
        Self::Local(SipHasher13::new_with_keys(first, second))
    }

    #[inline]
    pub(crate) fn part(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        let part = part.as_ref();
        match u8::try_from(part.len()) {
            Ok(len @ ..254) => self.byte(len),
            _ => self.byte(254).bytes(&(part.len() as u64).to_be_bytes()),
        }
        .bytes(part)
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
        self.byte(255)
    }

    #[inline]
    pub(crate) fn finish(&self) -> Digest {
        match self {
            Self::Portable(sha) => Digest(sha.clone().finalize().into()),
            Self::Local(sip) => {
                let mut bytes = [0; 32];
                bytes[..16].copy_from_slice(&sip.finish128().as_u128().to_le_bytes());
                Digest(bytes)
            }
        }
    }

    #[inline]
    fn byte(&mut self, byte: u8) -> &mut Self {
        match self {
            Self::Portable(sha) => sha.update([byte]),
            Self::Local(sip) => sip.write_u8(byte),
        }
        self
    }

    #[inline]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        match self {
            Self::Portable(sha) => sha.update(bytes),
            Self::Local(sip) => sip.write(bytes),
        }
        self
    }
}
