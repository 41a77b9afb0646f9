//! Which of a resource's responses belongs to a request.

use std::borrow::Cow;

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, HOST, RANGE},
};
use seawall_core::{Head, Key};

use super::{
    digest::{Digest, Digester},
    known_headers::KnownHeaders,
    resource::{Resource, original_uri},
    scope::{CacheScope, Scope},
};
use crate::{
    config::CacheConfig,
    rules::{Selector, credentials::is_credential, fields},
};

/// Headers that say how to transfer or trace a response, not whose or which it is.
fn is_neutral(name: &str) -> bool {
    matches!(
        name,
        "b3" | "cache-control"
            | "connection"
            | "content-length"
            | "date"
            | "host"
            | "if-modified-since"
            | "if-none-match"
            | "if-range"
            | "keep-alive"
            | "pragma"
            | "priority"
            | "range"
            | "sentry-trace"
            | "te"
            | "traceparent"
            | "tracestate"
            | "x-amzn-trace-id"
            | "x-b3-parentspanid"
            | "x-b3-sampled"
            | "x-b3-spanid"
            | "x-b3-traceid"
            | "x-cloud-trace-context"
            | "x-correlation-id"
            | "x-request-id"
    )
}

/// Adds the forwarding headers that the request has.
#[inline]
fn add_forwarding(digester: &mut Digester, headers: &HeaderMap, known: KnownHeaders) {
    for name in known.forwarding() {
        digester.part(name);
        for line in headers.get_all(name).iter().map(HeaderValue::as_bytes) {
            if name == "forwarded" {
                pairs_about_url(line).fold(&mut *digester, Digester::part);
            } else {
                digester.part(line);
            }
        }
        digester.mark();
    }
}

/// The pairs of a `Forwarded` line, without the addresses of the hops (RFC 7239).
fn pairs_about_url(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let is_hop =
        |name: &[u8]| name.eq_ignore_ascii_case(b"for") || name.eq_ignore_ascii_case(b"by");
    let pairs = line.split(|byte| b",;".contains(byte)).map(<[u8]>::trim_ascii);
    pairs.filter(move |pair| !fields::cut(pair, b'=').is_some_and(|(name, _)| is_hop(name)))
}

/// How settings turn requests into keys.
pub(crate) struct KeyPolicy {
    /// Keeps apart the entries of caches, and of settings, that tell callers apart differently.
    salt: [u8; 8],
    /// Whether keys are to mean the same in other processes, which takes a slower hash.
    pub(crate) portable: bool,
    key: Option<Key>,
    ignored: Vec<HeaderName>,
    ignores_all: bool,
}

/// A request's resource, and everything that tells its caller apart whatever the response says.
pub(crate) struct RequestKey {
    pub(crate) resource: Digest,
    /// Whether the same caller gets the same digests in another process.
    pub(crate) portable: bool,
    digester: Digester,
}

impl KeyPolicy {
    pub(crate) fn new(config: &CacheConfig, pipeline: Option<&str>, portable: bool) -> Self {
        let key = config.key.to_string();
        let mut salt = Digester::portable();
        salt.optional(pipeline).optional(config.hooks.name()).part([config.private.into()]);
        config.ignore_headers.iter().fold(salt.part(&key), Digester::part);
        Self {
            salt: salt.finish().short().to_be_bytes(),
            portable,
            key: (key != Key::none().to_string()).then(|| config.key.clone()),
            ignored: config.ignore_headers.iter().filter_map(|name| name.parse().ok()).collect(),
            ignores_all: config.ignore_headers.iter().any(|name| name == "*"),
        }
    }

    /// The part of a request's keys that is known before any response is. `None` if there is no
    /// telling who is calling.
    #[inline]
    pub(crate) fn request_key(&self, head: Head<'_>, known: KnownHeaders) -> Option<RequestKey> {
        let scope = head.extensions.get::<CacheScope>().map(|scope| &scope.0);
        let mut digester = if self.portable { Digester::portable() } else { Digester::local() };
        digester.part(self.salt);
        match scope {
            None => digester.mark(),
            Some(Scope::Unique(number)) => digester.part(number.to_be_bytes()),
            Some(Scope::Named(name)) => digester.part(name.bytes()),
            Some(Scope::Unknown) => return None,
        };
        if let Some(key) = &self.key {
            key.with_text(head, |text| _ = digester.part(text))?;
        }
        let rewritten =
            head.uri.path_and_query().filter(|_| !std::ptr::eq(original_uri(head), head.uri));
        digester
            .optional(head.uri.scheme_str())
            .optional(head.uri.authority().map(|authority| authority.as_str()))
            .optional(rewritten.map(|target| target.as_str()));
        head.headers.get_all(HOST).iter().fold(&mut digester, Digester::part).mark();
        add_forwarding(&mut digester, head.headers, known);
        let portable = self.portable && !matches!(scope, Some(Scope::Unique(_)));
        Some(RequestKey { resource: Resource::of(head).digest(), portable, digester })
    }

    /// The key, within the request's resource, of the response that `selector` chooses.
    #[inline]
    pub(crate) fn variant(
        &self,
        key: &RequestKey,
        selector: &Selector,
        headers: &HeaderMap,
    ) -> Digest {
        let mut digester = key.digester.clone();
        for name in &selector.vary {
            add_varied(digester.part(name), name, headers);
        }
        self.finish(&mut digester, selector, headers)
    }

    /// A second key, the same for all requests that differ only in their range and that would get
    /// `language`. `None` if `selector` chooses by neither.
    pub(crate) fn alias(
        &self,
        key: &RequestKey,
        selector: &Selector,
        headers: &HeaderMap,
        language: Option<&[u8]>,
    ) -> Option<Digest> {
        let is_loose =
            |name: &HeaderName| name == RANGE || (name == ACCEPT_LANGUAGE && language.is_some());
        let mut digester = selector.vary.iter().any(is_loose).then(|| key.digester.clone())?;
        // No header has this name.
        digester.part(":alias");
        for name in &selector.vary {
            digester.part(name);
            if !is_loose(name) {
                add_varied(&mut digester, name, headers);
            } else if name == ACCEPT_LANGUAGE {
                digester.mark().optional(language.map(<[u8]>::to_ascii_lowercase));
            }
        }
        Some(self.finish(&mut digester, selector, headers))
    }

    #[inline]
    fn finish(&self, digester: &mut Digester, selector: &Selector, headers: &HeaderMap) -> Digest {
        if selector.personal {
            let mut telling = Vec::with_capacity(headers.len());
            telling.extend(headers.iter().filter(|(name, value)| self.may_identify(name, value)));
            telling.sort_by_key(|&(name, _)| name.as_str());
            digester.mark();
            for (name, value) in telling {
                digester.part(name).part(value);
            }
        }
        digester.finish()
    }

    fn may_identify(&self, name: &HeaderName, value: &HeaderValue) -> bool {
        !self.ignored.contains(name)
            && if self.ignores_all {
                is_credential(name, value)
            } else {
                value.is_sensitive() || !is_neutral(name.as_str())
            }
    }
}

/// Adds a header that `Vary` names, in a form that is the same for all its spellings
/// (RFC 9111, section 4.1).
fn add_varied(digester: &mut Digester, name: &HeaderName, headers: &HeaderMap) {
    let lines = headers.get_all(name);
    digester.part([lines.iter().next().is_some().into()]);
    let members = lines.iter().flat_map(|line| fields::split(line.as_bytes()));
    if name == ACCEPT_ENCODING || name == ACCEPT_LANGUAGE {
        let mut members: Vec<_> =
            members.filter(|member| !member.is_empty()).map(compact).collect();
        members.sort_unstable();
        members.iter().fold(&mut *digester, Digester::part);
    } else if lines.iter().any(|line| is_credential(name, line)) {
        lines.iter().fold(&mut *digester, Digester::part);
    } else {
        members.fold(&mut *digester, Digester::part);
    }
    digester.mark();
}

/// `member` in lower case and without white space, as it mostly is already.
fn compact(member: &[u8]) -> Cow<'_, [u8]> {
    if !member.iter().any(|byte| byte.is_ascii_whitespace() || byte.is_ascii_uppercase()) {
        return member.into();
    }
    member.iter().filter(|byte| !byte.is_ascii_whitespace()).map(u8::to_ascii_lowercase).collect()
}
