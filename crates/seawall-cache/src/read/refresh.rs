//! Refreshes a stale response in the background (RFC 5861, section 3).

use std::time::Duration;

use http::{
    Method, StatusCode,
    header::{IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_RANGE, RANGE},
};
use http_body_util::BodyExt;
use seawall_core::Body;
use tokio::time::timeout;

use super::{request::Read, upstream::Upstream};
use crate::{rules::Directives, single_flight::Role, store::Found};

/// How long a refresh may take to get the head of its response.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(60);

impl Read {
    /// Refreshes `found` in the background, unless that is under way or too much else is.
    pub(crate) fn refresh(mut self, upstream: impl Upstream, found: Found) {
        *self.request.method_mut() = Method::GET;
        for name in [IF_MODIFIED_SINCE, IF_NONE_MATCH] {
            self.request.headers_mut().remove(name);
        }
        if found.entry.status != StatusCode::PARTIAL_CONTENT {
            for name in [IF_RANGE, RANGE] {
                self.request.headers_mut().remove(name);
            }
        }
        self.asked = Directives::default();
        let (state, patience) = (&self.state, self.state.config.takeover_after);
        if let Some(load) = self.load_key(Some(&found))
            && let Some(claim) = state.loads.refreshes.claim(1)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
            && let Role::Lead(leader) =
                state.loads.in_progress.join(load, patience, self.time_left())
        {
            let limit = self.state.config.body_limit();
            runtime.spawn(timeout(REFRESH_TIMEOUT, async move {
                let _claim = claim;
                if let Ok(response) = self.fetch(upstream, Some(found), Some(leader)).await {
                    drain(response.into_body(), limit).await;
                }
            }));
        }
    }
}

/// Reads a body that nobody wants, so that it gets stored.
async fn drain(mut body: Body, mut limit: usize) {
    while let Some(Ok(frame)) = body.frame().await {
        let Some(left) = limit.checked_sub(frame.data_ref().map_or(0, |data| data.len())) else {
            return;
        };
        limit = left;
    }
}
