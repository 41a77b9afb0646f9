//! Recognises the redirects that a client beneath the cache has followed.

use http::{Extensions, Uri};
pub(crate) use seawall_core::__private::final_url;
use seawall_core::Redirected;

/// Marks a response as [`Redirected`] if it is from another URL than `asked`.
pub(crate) fn mark(response: &mut Extensions, asked: &Uri) {
    if final_url(response).is_some_and(|url| url != asked) {
        response.insert(Redirected);
    }
}
