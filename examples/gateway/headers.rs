//! What a proxy must change in a message's head (RFC 9110, section 7.6). The rest passes untouched.

use std::{mem, net::SocketAddr};

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, StatusCode, Uri, Version,
    header::{
        CONNECTION, COOKIE, HOST, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING,
        UPGRADE, VIA,
    },
    request::Parts,
};
use seawall::Overrides;

const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

const HOP_BY_HOP: [HeaderName; 9] = [
    CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-authentication-info"),
    HeaderName::from_static("proxy-connection"),
    PROXY_AUTHENTICATE,
    PROXY_AUTHORIZATION,
    TE,
    TRANSFER_ENCODING,
    UPGRADE,
];

/// The `Host` that the caller sent, since the pipeline replaces it with the endpoint's.
#[derive(Clone)]
struct CallersHost(HeaderValue);

/// Readies a caller's request for the pipeline, which sees HTTP/1.1 and HTTP/2 callers alike.
pub(crate) fn admit<B>(request: &mut Request<B>, peer: SocketAddr) -> Result<(), StatusCode> {
    if request.method() == Method::CONNECT {
        return Err(StatusCode::NOT_IMPLEMENTED);
    }
    let path = request.uri().path();
    let is_path = path.starts_with('/') || path == "*";
    if !is_path || has_dot_segment(path) || request.headers().get_all(HOST).iter().count() > 1 {
        return Err(StatusCode::BAD_REQUEST);
    }

    let is_http1 = request.version() == Version::HTTP_11;
    let headers = request.headers_mut();
    let takes_trailers = lists(headers, TE, "trailers");
    let wants_upgrade = is_http1 && lists(headers, CONNECTION, "upgrade");
    // An upgrade to HTTP/2 would take later requests past the pipeline.
    let upgrade =
        (wants_upgrade && !lists(headers, UPGRADE, "h2c")).then(|| headers.get(UPGRADE).cloned());
    strip_hop_by_hop(headers);
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    // Above the cache, which must see all that the upstream could tell callers apart by.
    join(headers, FORWARDED_FOR, ", ", Some(&peer.ip().to_canonical().to_string()));
    // HTTP/2 may split the cookie header, which HTTP/1.1 does not allow.
    if headers.get_all(COOKIE).iter().nth(1).is_some() {
        join(headers, COOKIE, "; ", None);
    }
    if let Some(protocol) = upgrade.flatten() {
        headers.insert(UPGRADE, protocol);
        request.extensions_mut().insert(Overrides::new().bypass_cache());
    }

    if let Some(authority) = request.uri().authority() {
        let host = authority.as_str().parse().map_err(|_| StatusCode::BAD_REQUEST)?;
        request.headers_mut().insert(HOST, host);
        let target = mem::take(request.uri_mut()).into_parts().path_and_query;
        *request.uri_mut() = target.map(Uri::from).unwrap_or_default();
    }
    if let Some(host) = request.headers().get(HOST).cloned() {
        request.extensions_mut().insert(CallersHost(host));
    }
    Ok(())
}

/// The upstream would resolve such a path to one that has another route, or is outside the base.
fn has_dot_segment(path: &str) -> bool {
    const DOTS: [&str; 6] = [".", "..", "%2e", ".%2e", "%2e.", "%2e%2e"];
    path.split('/').any(|segment| DOTS.iter().any(|dots| dots.eq_ignore_ascii_case(segment)))
}

/// Names this hop, and the host that the caller asked for.
pub(crate) fn forward(Parts { uri, headers, extensions, .. }: &mut Parts) {
    // The client writes the URL's own host, in the way of whichever protocol it speaks.
    if headers.get(HOST).map(HeaderValue::as_bytes)
        == uri.authority().map(|it| it.as_str().as_bytes())
    {
        headers.remove(HOST);
    }
    match extensions.remove() {
        Some(CallersHost(host)) => headers.insert(FORWARDED_HOST, host),
        None => headers.remove(FORWARDED_HOST),
    };
    headers.append(VIA, HeaderValue::from_static("1.1 seawall"));
}

pub(crate) fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let named =
        members(headers, CONNECTION).filter(|name| !name.eq_ignore_ascii_case(b"keep-alive"));
    let named: Vec<_> = named.filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
    for name in HOP_BY_HOP.iter().chain(&named) {
        headers.remove(name);
    }
}

fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    lines.flat_map(|line| line.as_bytes().split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
}

fn lists(headers: &HeaderMap, name: HeaderName, member: &str) -> bool {
    members(headers, name).any(|listed| listed.eq_ignore_ascii_case(member.as_bytes()))
}

/// Makes one line of a header's lines and `last`.
fn join(headers: &mut HeaderMap, name: HeaderName, separator: &str, last: Option<&str>) {
    let lines = headers.get_all(&name).iter().map(HeaderValue::as_bytes);
    let joined =
        lines.chain(last.map(str::as_bytes)).collect::<Vec<_>>().join(separator.as_bytes());
    if let Ok(value) = HeaderValue::try_from(joined) {
        headers.insert(name, value);
    }
}
