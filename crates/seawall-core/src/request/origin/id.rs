//! Finds the origin that events about a request may name.

use http::{Extensions, Request, Uri};

use super::Origin;
use crate::{
    request::{Call, Key, KeyHash},
    util::OriginId,
};

/// No host name is longer than this with its port.
const MAX_AUTHORITY: usize = 260;

impl OriginId {
    /// The origin that `request` is sent to. An authority that a remote client chose is none.
    #[inline]
    pub fn of(request: &impl Call) -> Self {
        let Some(head) = request.head() else { return Self::NONE };
        if is_routed(head.uri, head.extensions) {
            return Self::NONE;
        }
        // Finding the hash may not bring back a name that other origins have displaced.
        let name = || Key::origin().with_text(head, |text| Origin::parse(text)?.name())?;
        match Key::origin().hash(request) {
            KeyHash::NONE => Self::NONE,
            hash => Self::remember(hash.0, name),
        }
    }

    /// The origin of `uri`, without its userinfo, path and query.
    pub fn of_uri(uri: &Uri) -> Self {
        let mut request = Request::new(());
        *request.uri_mut() = uri.clone();
        Self::of(&request)
    }
}

/// Whether an axum router received the request with this authority, which a remote client then chose.
///
/// Unlike an [`Inbound`](crate::Inbound) one, such an authority is still a key, so that a forward
/// proxy keeps its hosts apart. It only has no name.
#[inline]
#[cfg_attr(not(feature = "axum"), expect(unused_variables, reason = "there is no router"))]
pub(in crate::request) fn is_routed(uri: &Uri, extensions: &Extensions) -> bool {
    #[cfg(feature = "axum")]
    if let Some(to) = uri.authority()
        && let Some(axum::extract::OriginalUri(received)) = extensions.get()
    {
        return received.authority() == Some(to);
    }
    false
}

impl Key {
    /// The origin that `hash` stands for, if this is [`origin`](Self::origin). Any other kind of key
    /// stays hidden.
    #[inline]
    pub fn origin_of(&self, hash: KeyHash) -> OriginId {
        if self.is_origin() { OriginId(hash.0) } else { OriginId::NONE }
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
