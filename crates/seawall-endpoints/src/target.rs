//! An endpoint once it has been checked, and what it does to a request.

use std::{borrow::Cow, fmt, mem};

use http::{
    HeaderMap, HeaderName, HeaderValue, Request, Uri,
    header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING},
    uri::{Authority, PathAndQuery, Scheme},
};
use seawall_core::{ConfigError, Head, Inbound, Key, KeyHash, OriginId, config::require};

use crate::{Endpoint, credentials};

const URL_RULE: &str =
    r#"must be a URL such as "http://10.0.0.1:8080" or "https://example.com/base""#;

pub(crate) struct Target {
    /// The origin in its usual spelling, for logs and snapshots.
    pub(crate) origin: String,
    pub(crate) key: KeyHash,
    scheme: Scheme,
    authority: Authority,
    /// This is empty, or starts with a slash and does not end with one.
    pub(crate) base: String,
    pub(crate) headers: HeaderMap,
    pub(crate) credentials: Option<bool>,
}

impl Target {
    /// No error quotes the URL or a header's value, since either may hold a secret.
    pub(crate) fn new(endpoint: &Endpoint) -> Result<Self, ConfigError> {
        let text = endpoint.url.trim();
        let rule = "must have no user or password; put credentials in the endpoint's `headers`";
        require(!text.split('/').nth(2).is_some_and(|it| it.contains('@')), "", rule)?;
        require(!text.contains(['?', '#']), "", "must have no query or fragment")?;
        let (origin, uri, base) = parse(text).ok_or_else(|| ConfigError::new("", URL_RULE))?;
        let (Some(scheme), Some(authority)) = (uri.scheme().cloned(), uri.authority().cloned())
        else {
            return Err(ConfigError::new("", URL_RULE));
        };
        require([Scheme::HTTP, Scheme::HTTPS].contains(&scheme), "", URL_RULE)?;
        let (key, credentials) = (KeyHash::of(&origin), endpoint.credentials);
        let headers = headers(&endpoint.headers).map_err(|error| error.within("headers"))?;
        Ok(Self { origin, key, scheme, authority, base, headers, credentials })
    }

    /// The origin, as events and errors name it.
    pub(crate) fn origin_id(&self) -> OriginId {
        OriginId::of_uri(&self.uri(&Uri::default(), 0, true).unwrap_or_default())
    }

    /// Addresses `request` to this endpoint, and gives the URI that it had. The first `skip` bytes
    /// of its path are another endpoint's base.
    pub(crate) fn address<B>(
        &self,
        request: &mut Request<B>,
        skip: usize,
        keeps_credentials: bool,
    ) -> Result<Uri, http::Error> {
        let uri = self.uri(request.uri(), skip, keeps_credentials)?;
        // The origin is ours now, even if a remote client named the same one.
        request.extensions_mut().remove::<Inbound>();
        let headers = request.headers_mut();
        if !keeps_credentials {
            credentials::strip_headers(headers);
        }
        if let Some(host) = headers.get_mut(HOST) {
            *host = self.authority.as_str().parse()?;
        }
        for (name, value) in &self.headers {
            headers.try_insert(name, value.clone())?;
        }
        Ok(mem::replace(request.uri_mut(), uri))
    }

    /// The URI at this endpoint of a request for `asked`.
    #[inline]
    pub(crate) fn uri(
        &self,
        asked: &Uri,
        skip: usize,
        keeps_credentials: bool,
    ) -> Result<Uri, http::Error> {
        let asked = asked.path_and_query();
        let whole = asked.map_or("/", PathAndQuery::as_str);
        let rest = whole.get(skip..).unwrap_or_default();
        let rest = if keeps_credentials { Cow::from(rest) } else { credentials::strip_query(rest) };
        let target = match asked {
            Some(asked) if whole == "*" || (self.base.is_empty() && rest == whole) => asked.clone(),
            _ if self.base.is_empty() && !rest.starts_with('/') => format!("/{rest}").try_into()?,
            _ => [&self.base, &*rest].concat().try_into()?,
        };
        let mut parts = http::uri::Parts::default();
        (parts.scheme, parts.authority) = (Some(self.scheme.clone()), Some(self.authority.clone()));
        parts.path_and_query = Some(target);
        Ok(Uri::from_parts(parts)?)
    }
}

/// The origin of a URL in its usual spelling, a URI at that origin, and the URL's base path.
fn parse(url: &str) -> Option<(String, Uri, String)> {
    Key::origin().hash_text(url).ok()?;
    let request = Request::get(url).body(()).ok().filter(|_| url.is_ascii())?;
    let origin = Key::origin().with_text(Head::from(&request), str::to_owned)?;
    let base = request.uri().path().trim_end_matches('/').to_owned();
    let usual = origin.parse().ok()?;
    // The usual spelling has no final dot, but a resolver needs that to skip its search domains.
    let uri = if request.uri().host()?.ends_with('.') { request.uri().clone() } else { usual };
    Some((origin, uri, base))
}

fn headers(written: &[(String, String)]) -> Result<HeaderMap, ConfigError> {
    let mut headers = HeaderMap::new();
    for (name, value) in written {
        let not_a_name = |_| ConfigError::new("", "has a key that is not a header name");
        let name: HeaderName = name.trim().parse().map_err(not_a_name)?;
        let error = |rule| ConfigError::new(name.as_str(), rule);
        let mut value: HeaderValue =
            value.trim().parse().map_err(|_| error("must be one line of text"))?;
        value.set_sensitive(true);
        if [CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
            return Err(error("belongs to each request"));
        }
        if headers.try_insert(&name, value).map_err(|_| error("is one too many"))?.is_some() {
            return Err(error("is given twice"));
        }
    }
    Ok(headers)
}

/// Leaves out the base path, which some services use as a key.
impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Target").field(&self.origin).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uri(endpoint: &str, asked: &str) -> Uri {
        Target::new(&endpoint.into()).unwrap().uri(&asked.parse().unwrap(), 0, true).unwrap()
    }

    #[test]
    fn an_unusual_host_or_port_is_not_taken_for_another() {
        for origin in ["http://a.example.", "http://a.example.:81", "http://a.example:0"] {
            assert_eq!(uri(origin, "/p").to_string(), format!("{origin}/p"));
        }
    }

    #[test]
    fn a_request_for_the_whole_server_gets_no_base() {
        assert_eq!(uri("http://a/base", "*").path(), "*");
    }
}
