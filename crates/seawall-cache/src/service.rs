use std::task::{Context, Poll};

use futures_util::{FutureExt, TryFutureExt};
use http::{Method, Request, Response};
use seawall_core::{
    Body, CacheEvent, Call, Dispatch, Error, Inner, IntoAnswer, ReplayBody, context::Cutoff,
};
use tower_service::Service;

use crate::{
    future::ResponseFuture,
    invalidate::Write,
    key::KnownHeaders,
    layer::CacheLayer,
    read::{InnerUpstream, Read},
    rules::{Directives, Fitness, Forward, cache_status},
    store::Found,
};

seawall_core::layer! {
    CacheLayer =>
    /// A service behind a [`CacheLayer`].
    Cache
}

impl<S, B> Service<Request<B>> for Cache<S>
where
    S: Inner<Request<B>, Response: IntoAnswer<Answer = Response<Body>>, Future: Send>
        + Send
        + 'static,
    B: ReplayBody,
{
    type Response = Response<Body>;
    type Error = Error;
    type Future = ResponseFuture;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: Request<B>) -> ResponseFuture {
        let Self { layer: CacheLayer(state), inner } = self;
        let config = &state.config;
        if let Err(error) = state.observer.require_key(&config.key, &request) {
            return ResponseFuture::forwarded::<Self>(Dispatch::<S, Request<B>>::failed(error));
        }
        let known = KnownHeaders::of(request.headers());
        let asked = match config.request_directives && known.directives {
            true => Directives::of(request.headers()),
            false => Directives::default(),
        };
        let wants_cache =
            !asked.no_store && !request.overrides().is_some_and(|overrides| overrides.bypass_cache);

        if !request.method().is_safe() {
            let write = Write::new(state.clone(), (&request).into(), wants_cache);
            let call = Cutoff::watch(|| Dispatch::new(inner, request));
            let call = call.map(|(result, cutoff)| write.finish(result, cutoff));
            return ResponseFuture::forwarded::<Self>(call);
        }
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        // Only the upstream can act on a body.
        let is_plain = wants_cache && is_read && !known.for_upstream && is_empty(&mut request);
        let Some(key) =
            is_plain.then(|| state.keys.request_key((&request).into(), known)).flatten()
        else {
            let forward = if is_read { Forward::Bypass } else { Forward::Method };
            let mark = move |response| forward.mark(response, false);
            return ResponseFuture::forwarded::<Self>(Dispatch::new(inner, request).map_ok(mark));
        };

        let now = tokio::time::Instant::now();
        let read = |request: Request<B>, key| Read {
            state: state.clone(),
            request: request.map(drop),
            key,
            asked,
            started: now,
            deadline: None,
        };

        let similar = || {
            state.find_similar(&key, request.headers()).filter(|Found { entry, .. }| {
                entry.freshness.fitness(entry.age(now), &asked, config) == Fitness::Fresh
            })
        };
        if let Some(found) = state.find(&key, request.headers()).or_else(similar) {
            let entry = &found.entry;
            let age = entry.age(now);
            let fitness = entry.freshness.fitness(age, &asked, config);
            if fitness == Fitness::Fresh {
                state.emit(CacheEvent::Hit);
                if known.narrowing {
                    let response = entry.answer((&request).into(), now, cache_status::hit());
                    return ResponseFuture::hit(response);
                }
                let mut response = entry.whole(request.method());
                // Reusing the request's map of extensions for the response spares two allocations.
                request.extensions_mut().clear();
                *response.extensions_mut() = std::mem::take(request.extensions_mut());
                entry.stamp(&mut response, now, cache_status::hit());
                return ResponseFuture::hit(response);
            }
            if fitness != Fitness::Validate {
                state.emit(CacheEvent::Stale);
                let status =
                    cache_status::stale_hit(age.saturating_sub(entry.freshness.lifetime(config)));
                let response = entry.answer((&request).into(), now, status);
                if fitness == Fitness::Refresh && !asked.only_if_cached {
                    read(request, key).refresh(InnerUpstream::new(inner), found);
                }
                return ResponseFuture::hit(response);
            }
        }
        ResponseFuture::forwarded::<Self>(read(request, key).run(InnerUpstream::new(inner)))
    }
}

#[inline]
fn is_empty<B: ReplayBody>(request: &mut Request<B>) -> bool {
    if request.body().is_empty() {
        return true;
    }
    let body = request.body_mut().take();
    let is_empty = body.as_bytes().is_some_and(|bytes| bytes.is_empty());
    *request.body_mut() = B::rebuild(body);
    is_empty
}
