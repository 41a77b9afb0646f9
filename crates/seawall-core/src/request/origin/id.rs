//! Finds the origin that events about a request may name.

use http::{Uri, uri::Authority};

use super::Origin;
use crate::{
    request::{Call, Inbound, KeyHash},
    util::OriginId,
};

/// No host name is longer than this with its port.
const MAX_AUTHORITY: usize = 260;

impl OriginId {
    /// The origin that `request` is sent to. An authority that a remote client chose is none.
    #[inline]
    pub fn of(request: &impl Call) -> Self {
        let Some(head) = request.head() else { return Self::NONE };
        match head.uri.authority() {
            Some(to) if head.extensions.get().is_none_or(|Inbound(from)| from != to) => {
                Self::of_parts(head.uri, to)
            }
            _ => Self::NONE,
        }
    }

    /// The origin of `uri`, without its userinfo, path and query.
    #[inline]
    pub fn of_uri(uri: &Uri) -> Self {
        uri.authority().map_or(Self::NONE, |authority| Self::of_parts(uri, authority))
    }

    /// This hashes the origin as it is spelled, which is quicker than finding its usual spelling.
    #[inline]
    fn of_parts(uri: &Uri, authority: &Authority) -> Self {
        let (scheme, authority) = (uri.scheme_str().unwrap_or_default(), authority.as_str());
        let hash = KeyHash::NONE.with(scheme.as_bytes()).with(authority.as_bytes());
        Self::remember(hash.0, || Origin::new(scheme, authority).name())
    }
}

impl Origin<'_> {
    /// The text for logs. In `http://user:pass/word@host` a password passes for the port, so an
    /// origin that is not well formed has none.
    #[cold]
    pub(crate) fn name(&self) -> Option<String> {
        let name = (self.authority.len() <= MAX_AUTHORITY).then(|| self.to_string())?;
        Origin::parse(&name).is_some().then_some(name)
    }
}
