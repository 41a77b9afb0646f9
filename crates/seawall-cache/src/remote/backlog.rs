//! A bounded list of invalidations that a tier has yet to be told of.

use std::collections::VecDeque;

use crate::tier::Invalidation;

/// How many invalidations are kept. More become one that covers everything.
const MAX_KEPT: usize = 4096;

/// Adds `invalidation` to `backlog`, unless it is there already.
pub(super) fn push(backlog: &mut VecDeque<Invalidation>, invalidation: &Invalidation) {
    let everything = Invalidation::everything();
    if backlog.len() >= MAX_KEPT {
        *backlog = [everything].into();
    } else if !backlog.iter().any(|kept| kept == invalidation || *kept == everything) {
        backlog.push_back(invalidation.clone());
    }
}
