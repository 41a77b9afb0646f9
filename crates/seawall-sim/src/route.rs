//! Paths in which `#` stands for the number of a call.

use bytes::Bytes;
use http::{Uri, uri::InvalidUri};

/// The route of calls that name no other.
pub(crate) const DEFAULT: &str = "/#";

/// The URL of call number `number`.
pub(crate) fn url(authority: &str, route: &str, number: usize) -> Result<Uri, InvalidUri> {
    Uri::from_maybe_shared(Bytes::from(match route.split_once('#') {
        Some((before, after)) => format!("http://{authority}{before}{number}{after}"),
        None => format!("http://{authority}{route}"),
    }))
}

/// What the upstream can tell from a path. A layer may make up a path that tells it nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Resource {
    pub(crate) route: Option<&'static str>,
    pub(crate) number: Option<usize>,
}

impl Resource {
    /// Matches `path` with the first of `routes` that fits it.
    pub(crate) fn of(path: &str, routes: &[&'static str]) -> Self {
        let fit = |&route: &&'static str| {
            let number = match route.split_once('#') {
                Some((before, after)) => {
                    Some(path.strip_prefix(before)?.strip_suffix(after)?.parse().ok()?)
                }
                None if path == route => None,
                None => return None,
            };
            Some(Self { route: Some(route), number })
        };
        routes.iter().find_map(fit).unwrap_or_default()
    }
}
