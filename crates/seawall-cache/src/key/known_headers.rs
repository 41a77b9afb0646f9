//! The request headers that the cache acts on. Most requests have none, and one pass over a request's
//! names finds that out sooner than a lookup for each.

use http::{
    HeaderMap,
    header::{
        CACHE_CONTROL, IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, PRAGMA,
        RANGE, UPGRADE,
    },
};

/// Headers in which a proxy says which URL was asked for. A server takes them for a part of the URL,
/// and so does not name them in `Vary`.
const FORWARDING: [&str; 14] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-path",
    "x-forwarded-port",
    "x-forwarded-prefix",
    "x-forwarded-proto",
    "x-forwarded-scheme",
    "x-forwarded-ssl",
    "x-forwarded-uri",
    "x-host",
    "x-original-host",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];

/// Which of them a request has.
#[derive(Clone, Copy, Default)]
pub(crate) struct KnownHeaders {
    /// `Cache-Control` or `Pragma`.
    pub(crate) directives: bool,
    /// An upgrade, or a condition on the resource's current state.
    pub(crate) for_upstream: bool,
    /// A range or a validator, with which less than the whole response may do.
    pub(crate) narrowing: bool,
    /// A bit for each of `FORWARDING`.
    forwarding: u32,
}

impl KnownHeaders {
    #[inline]
    pub(crate) fn of(request: &HeaderMap) -> Self {
        let mut known = Self::default();
        for name in request.keys() {
            match *name {
                CACHE_CONTROL | PRAGMA => known.directives = true,
                UPGRADE | IF_MATCH | IF_UNMODIFIED_SINCE => known.for_upstream = true,
                RANGE | IF_NONE_MATCH | IF_MODIFIED_SINCE => known.narrowing = true,
                _ => {
                    let place = FORWARDING.iter().position(|&listed| listed == name.as_str());
                    known.forwarding |= place.map_or(0, |place| 1 << place);
                }
            }
        }
        known
    }

    /// The names of the forwarding headers, in a fixed order.
    #[inline]
    pub(crate) fn forwarding(self) -> impl Iterator<Item = &'static str> {
        let mut left = self.forwarding;
        std::iter::from_fn(move || {
            let name = FORWARDING.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            Some(*name)
        })
    }
}
