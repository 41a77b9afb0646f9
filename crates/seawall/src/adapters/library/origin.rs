//! An origin for a client that adds its host to a request only beneath the pipeline, as kube does.
//!
//! Without one, all such clients would share a circuit, a budget and a bulkhead.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::{
    Uri,
    uri::{Authority, Scheme},
};

const SCHEME: &str = "library";

/// An origin such as `library://client-1`, which only the layers see.
#[derive(Clone, Debug)]
pub(super) struct StandInOrigin(Option<(Scheme, Authority)>);

impl StandInOrigin {
    pub(super) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let host = format!("client-{}", NEXT.fetch_add(1, Relaxed));
        Self(SCHEME.parse().ok().zip(host.parse().ok()))
    }

    /// Puts this in front of a URI that is only a path.
    pub(super) fn add_to(&self, uri: &mut Uri) {
        if uri.authority().is_none() && uri.path().starts_with('/') {
            let mut parts = uri.clone().into_parts();
            (parts.scheme, parts.authority) = self.0.clone().unzip();
            if let Ok(whole) = Uri::from_parts(parts) {
                *uri = whole;
            }
        }
    }

    pub(super) fn remove_from(uri: &mut Uri) {
        if uri.scheme_str() == Some(SCHEME)
            && let Some(path) = uri.path_and_query()
        {
            *uri = path.clone().into();
        }
    }
}
