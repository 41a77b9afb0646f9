//! Which of a resource's responses belongs to a request.

use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, HOST, RANGE},
};
use seawall_core::{Head, Key};

use crate::{
    CacheConfig, CacheScope,
    digest::{Digest, Digester},
    identity::is_credential,
    resource::{Resource, original_uri},
    rules::fields,
    scope::Scope,
};

/// The request headers that a stored response is chosen by.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Selector {
    /// Those that `Vary` names, sorted.
    pub(crate) vary: Vec<HeaderName>,
    /// Also every header that could say who is calling.
    pub(crate) personal: bool,
}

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

/// Adds the forwarding headers that the request has, in a fixed order.
#[inline]
fn add_forwarding(digester: &mut Digester, headers: &HeaderMap) {
    let names = headers.keys().map(HeaderName::as_str);
    let places = names.filter_map(|name| FORWARDING.iter().position(|&known| known == name));
    let mut present = places.fold(0_u32, |present, place| present | 1 << place);
    while present != 0 {
        let name = FORWARDING[present.trailing_zeros() as usize];
        present &= present - 1;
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
pub(crate) struct Keying {
    /// Keeps apart the entries of caches, and of settings, that tell callers apart differently.
    salt: [u8; 8],
    key: Option<Key>,
    ignored: Vec<HeaderName>,
    ignores_all: bool,
}

/// A request's resource, and everything that tells its caller apart whatever the response says.
pub(crate) struct Caller {
    pub(crate) resource: Digest,
    /// Whether the same caller gets the same digests in another process.
    pub(crate) portable: bool,
    digester: Digester,
}

impl Keying {
    pub(crate) fn new(config: &CacheConfig, pipeline: Option<&str>) -> Self {
        let key = config.key.to_string();
        let mut salt = Digester::default();
        salt.optional(pipeline).optional(config.hooks.name()).part([config.private.into()]);
        config.ignore_headers.iter().fold(salt.part(&key), Digester::part);
        Self {
            salt: salt.finish().short().to_be_bytes(),
            key: (key != Key::none().to_string()).then(|| config.key.clone()),
            ignored: config.ignore_headers.iter().filter_map(|name| name.parse().ok()).collect(),
            ignores_all: config.ignore_headers.iter().any(|name| name == "*"),
        }
    }

    /// `None` if there is no telling who is calling.
    #[inline]
    pub(crate) fn caller(&self, head: Head<'_>) -> Option<Caller> {
        let scope = head.extensions.get::<CacheScope>().map(|scope| &scope.0);
        let mut digester = Digester::default();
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
        add_forwarding(&mut digester, head.headers);
        let portable = !matches!(scope, Some(Scope::Unique(_)));
        Some(Caller { resource: Resource::of(head).digest(), portable, digester })
    }

    /// The key, within the caller's resource, of the response that `selector` chooses.
    #[inline]
    pub(crate) fn variant(
        &self,
        caller: &Caller,
        selector: &Selector,
        headers: &HeaderMap,
    ) -> Digest {
        let mut digester = caller.digester.clone();
        for name in &selector.vary {
            add_varied(digester.part(name), name, headers);
        }
        self.finish(digester, selector, headers)
    }

    /// A second key, the same for all requests that differ only in their range and that would get
    /// `language`. `None` if `selector` chooses by neither.
    pub(crate) fn alias(
        &self,
        caller: &Caller,
        selector: &Selector,
        headers: &HeaderMap,
        language: Option<&[u8]>,
    ) -> Option<Digest> {
        let is_loose =
            |name: &HeaderName| name == RANGE || (name == ACCEPT_LANGUAGE && language.is_some());
        let mut digester = selector.vary.iter().any(is_loose).then(|| caller.digester.clone())?;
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
        Some(self.finish(digester, selector, headers))
    }

    #[inline]
    fn finish(&self, mut digester: Digester, selector: &Selector, headers: &HeaderMap) -> Digest {
        if selector.personal {
            let mut telling: Vec<_> =
                headers.iter().filter(|(name, value)| self.may_identify(name, value)).collect();
            telling.sort_by_key(|(name, _)| name.as_str());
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
    digester.part([headers.contains_key(name).into()]);
    if name == ACCEPT_ENCODING || name == ACCEPT_LANGUAGE {
        let compact = |member: &[u8]| -> Vec<u8> {
            member
                .iter()
                .filter(|byte| !byte.is_ascii_whitespace())
                .map(u8::to_ascii_lowercase)
                .collect()
        };
        let mut members: Vec<_> = fields::list(headers, name).map(compact).collect();
        members.sort_unstable();
        members.iter().fold(&mut *digester, Digester::part);
    } else if lines.iter().any(|line| is_credential(name, line)) {
        lines.iter().fold(&mut *digester, Digester::part);
    } else {
        let members = lines.iter().flat_map(|line| fields::split(line.as_bytes()));
        members.fold(&mut *digester, Digester::part);
    }
    digester.mark();
}
