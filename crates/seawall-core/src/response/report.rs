use std::fmt;

use http::{Extensions, Uri};

/// Marks a response that a client reached by following redirects. It belongs to another URL than the
/// one asked for, so a cache must not store it.
#[derive(Clone, Copy, Debug)]
pub struct Redirected;

/// Marks the response to a write that reqwest says came from the URL asked for. reqwest follows
/// redirects with tower-http, whose own mark is on every response.
#[derive(Clone, Copy, Debug)]
pub struct NotRedirected;

/// Where the redirects of a [`Redirected`] response led. A write invalidates that URL too.
#[derive(Clone)]
pub struct RedirectTarget(pub Uri);

/// Leaves out the URL, whose query may hold a credential.
impl fmt::Debug for RedirectTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedirectTarget").finish_non_exhaustive()
    }
}

/// The URL that a response is from, if a client that follows redirects has said so.
pub fn final_url(response: &Extensions) -> Option<&Uri> {
    let url = response.get().map(|RedirectTarget(url)| url);
    // Each version of tower-http has a type of its own for this.
    #[cfg(feature = "hyper")]
    let url = url
        .or_else(|| response.get().map(|tower_http::follow_redirect::RequestUri(url)| url))
        .or_else(|| response.get().map(|tower_http_06::follow_redirect::RequestUri(url)| url));
    url
}

/// Has tower-http's marks name `url` as the one that the response is from.
pub fn set_final_url(_response: &mut Extensions, _url: &Uri) {
    #[cfg(feature = "hyper")]
    {
        if let Some(tower_http::follow_redirect::RequestUri(url)) = _response.get_mut() {
            url.clone_from(_url);
        }
        if let Some(tower_http_06::follow_redirect::RequestUri(url)) = _response.get_mut() {
            url.clone_from(_url);
        }
    }
}

/// How a response came about. Read it with `Report::of(response.extensions())`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// How many attempts were made; 0 if the cache answered without one.
    pub attempts: u32,
    /// Whether the upstream, the cache or a fallback answered.
    pub source: Source,
}

/// Who answered a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The inner service answered.
    Upstream,
    /// The cache answered from a stored response.
    Cache,
    /// A fallback answered in place of a failure.
    Fallback,
}

impl Report {
    /// The report on the response with these extensions.
    pub fn of(extensions: &Extensions) -> Self {
        extensions.get().copied().unwrap_or(Self::new(1, Source::Upstream))
    }

    /// A report to insert in a response's extensions. One attempt at the upstream needs none.
    pub fn new(attempts: u32, source: Source) -> Self {
        Self { attempts, source }
    }
}
