//! Decides which of the requests that miss together calls the upstream, and which wait.

use http::{Response, StatusCode};
use seawall_core::{__private::after, Body, CacheEvent, Error, Report, Source, Verdict};
use tokio::{task::coop::consume_budget, time::timeout_at};

use super::{request::Read, upstream::Upstream};
use crate::{
    key::Digest,
    loads::LeaderResult,
    rules::{CACHE_STATUS, Failure, Fitness, cache_status},
    single_flight::{MAX_WAITS, Role, Waited, Waiter},
};

impl Read {
    pub(crate) async fn run(mut self, upstream: impl Upstream) -> Result<Response<Body>, Error> {
        if self.asked.only_if_cached {
            consume_budget().await;
            self.state.emit(CacheEvent::Miss);
            return Ok(not_cached());
        }
        let patience = self.state.config.takeover_after;
        let (mut found, mut leader, mut waits) = (self.find(), None, 0);
        let forward = self.reason(found.as_ref());
        while leader.is_none() && waits < MAX_WAITS {
            let Some(load) = self.load_key(found.as_ref()) else { break };
            let state = &self.state;
            let waited = match state.loads.in_progress.join(load, patience, self.time_left()) {
                Role::Lead(leader) => Waited::Lead(leader),
                Role::Wait(waiter) if !state.loads.was_unshared(&load) => self.wait(waiter).await,
                Role::Wait(_) => break,
            };
            // A new leader looks too, since another may have finished just before it joined.
            found = self.find();
            if let Some(found) =
                found.as_ref().filter(|found| self.fitness(found) == Fitness::Fresh)
            {
                self.state.emit(CacheEvent::Collapsed);
                return Ok(self.answer(found, forward.status(None, Some("collapsed"))));
            }
            match waited {
                Waited::Lead(own) => leader = Some(own),
                Waited::StartAgain | Waited::Finished(LeaderResult::LookAgain) => waits += 1,
                Waited::Finished(LeaderResult::CallAlone | LeaderResult::Unshared) => break,
                Waited::Finished(LeaderResult::Failed(failure)) => {
                    match self.stand_in(found.as_ref(), failure, None) {
                        Some(stale) => return Ok(stale),
                        None => break,
                    }
                }
            }
        }

        match leader {
            Some(leader) => leader.run(|leader| self.fetch(upstream, found, Some(leader))).await,
            None => self.fetch(upstream, found, None).await,
        }
    }

    /// Waits for the leader, and counts that against the timeout beneath, which is not yet running.
    async fn wait(&mut self, waiter: Waiter<Digest, LeaderResult>) -> Waited<Digest, LeaderResult> {
        let config = &self.state.config;
        let wait = waiter.wait(config.takeover_after);
        let Some(limit) = config.timeout_beneath.and(self.timeout()) else { return wait.await };
        let end = *self.deadline.insert(after(self.started, limit));
        let timed_out = LeaderResult::Failed(Failure::Unreachable);
        timeout_at(end, wait).await.unwrap_or(Waited::Finished(timed_out))
    }
}

/// The answer to `only-if-cached` when nothing is.
fn not_cached() -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = StatusCode::GATEWAY_TIMEOUT;
    response.headers_mut().insert(CACHE_STATUS, cache_status::not_cached());
    response.extensions_mut().insert(Report::new(0, Source::Cache));
    response.extensions_mut().insert(Verdict::IGNORE);
    response
}
