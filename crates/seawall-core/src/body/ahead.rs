//! Frames that were read from a body and then put back.

use std::collections::VecDeque;

use http_body::SizeHint;

use super::{hint_after, stream::Item};

pub(super) struct Ahead {
    pub(super) items: VecDeque<Item>,
    /// How many of the body's watchers have seen these frames.
    pub(super) seen_by: usize,
    /// Whether the body knew its length. One that did not must not learn it, or a server would send
    /// a `Content-Length` and leave out the trailers.
    pub(super) is_sized: bool,
    /// Accounts for the memory of the frames.
    pub(super) _room: Box<dyn Send + Sync>,
}

impl Ahead {
    /// The size of these frames and the `rest` together.
    pub(super) fn size_hint(&self, rest: &SizeHint) -> SizeHint {
        let data = self.items.iter().filter_map(|item| item.as_ref().ok()?.data_ref());
        let sum = hint_after(data.map(|data| data.len()).sum(), rest);
        if self.is_sized && !matches!(self.items.back(), Some(Err(_))) {
            return sum;
        }
        let mut hint = SizeHint::new();
        hint.set_lower(sum.lower());
        hint
    }
}
