//! A server that misbehaves to order, and counts what it gets.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, extract::State, http::StatusCode};
use tokio::time::{Instant, sleep};

pub(crate) type Behaviour = fn(Load) -> Reply;

/// The upstream's state as a request arrives.
pub(crate) struct Load {
    /// The request's number, from 1.
    pub(crate) number: u32,
    /// The requests in progress, this one included.
    pub(crate) in_progress: u32,
    /// The time since the first request.
    pub(crate) elapsed: Duration,
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) after: Duration,
}

#[derive(Default)]
pub(crate) struct Upstream {
    pub(crate) requests: AtomicU32,
    pub(crate) most_at_once: AtomicU32,
    in_progress: AtomicU32,
    start: OnceLock<Instant>,
}

/// Counts a request out, even if its caller hangs up.
struct InProgress(Arc<Upstream>);

impl Drop for InProgress {
    fn drop(&mut self) {
        self.0.in_progress.fetch_sub(1, Relaxed);
    }
}

impl Upstream {
    pub(crate) fn router(self: Arc<Self>, behaviour: Behaviour) -> Router {
        let handler = async move |State(upstream): State<Arc<Self>>| {
            let Reply { status, after } = behaviour(upstream.admit());
            let _in_progress = InProgress(upstream);
            sleep(after).await;
            let status = StatusCode::from_u16(status).unwrap_or_default();
            (status, if status.is_success() { "ok" } else { "upstream error" })
        };
        Router::new().fallback(handler).with_state(self)
    }

    fn admit(&self) -> Load {
        let in_progress = self.in_progress.fetch_add(1, Relaxed) + 1;
        self.most_at_once.fetch_max(in_progress, Relaxed);
        let elapsed = self.start.get_or_init(Instant::now).elapsed();
        Load { number: self.requests.fetch_add(1, Relaxed) + 1, in_progress, elapsed }
    }
}
