//! What callers and the upstream agree on, and what they saw.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Mutex, MutexGuard, PoisonError},
};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName,
    header::{AUTHORIZATION, COOKIE},
};

pub(crate) const CREDENTIALS: [HeaderName; 3] =
    [AUTHORIZATION, COOKIE, HeaderName::from_static("x-api-key")];

/// The body of a request for this path from this caller, and of its response: up to 64 KiB that no
/// other path or caller has. Only what is public is the same for all callers. What is large has 300 KB
/// more, so that a break is followed by a resume.
pub(crate) fn content(path: &str, headers: &HeaderMap) -> Bytes {
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    if !path.contains("/public/") {
        CREDENTIALS.map(|name| headers.get(name)).hash(&mut hasher);
    }
    let mut dice = fastrand::Rng::with_seed(hasher.finish());
    let mut content =
        vec![0; (16 << dice.usize(..=12)) + if path.contains("/large/") { 300_000 } else { 0 }];
    dice.fill(&mut content);
    content.into()
}

#[derive(Default)]
pub(crate) struct Ledger(Mutex<Entries>);

#[derive(Default)]
pub(crate) struct Entries {
    pub(crate) counts: BTreeMap<&'static str, u64>,
    /// For each promise that was broken: how often, and the first case.
    pub(crate) broken: BTreeMap<&'static str, (u64, String)>,
    pub(crate) posts: HashSet<String>,
}

impl Ledger {
    pub(crate) fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn count(&self, what: &'static str) {
        *self.entries().counts.entry(what).or_default() += 1;
    }

    pub(crate) fn total(&self, what: &str) -> u64 {
        self.entries().counts.get(what).copied().unwrap_or(0)
    }

    /// Records `fault`, with the case in point, unless `holds`.
    pub(crate) fn check(&self, holds: bool, fault: &'static str, case: &str) {
        if !holds {
            self.entries().broken.entry(fault).or_insert_with(|| (0, case.to_owned())).0 += 1;
        }
    }
}
