//! Recognises the redirects that a client beneath the cache has followed.

use http::{Extensions, Uri};
use seawall_core::{RedirectTarget, Redirected};

/// The URL that a response is from, if a client that follows redirects has said so.
pub(crate) fn final_url(response: &Extensions) -> Option<&Uri> {
    let url = response.get().map(|RedirectTarget(url)| url);
    // Each version of tower-http has a type of its own for this.
    #[cfg(feature = "hyper")]
    let url = url
        .or_else(|| response.get().map(|tower_http::follow_redirect::RequestUri(url)| url))
        .or_else(|| response.get().map(|tower_http_06::follow_redirect::RequestUri(url)| url));
    url
}

/// Marks a response as [`Redirected`] if it is from another URL than `asked`.
pub(crate) fn mark(response: &mut Extensions, asked: &Uri) {
    if final_url(response).is_some_and(|url| url != asked) {
        response.insert(Redirected);
    }
}
