use std::task::{Context, Poll};

use futures_util::{FutureExt, TryFutureExt};
use http::{Method, Request, Response};
use seawall_core::{
    Body, CacheEvent, Call, Dispatch, Error, Inner, IntoAnswer, ReplayBody, context::Cutoff,
};
use tower_service::Service;

use crate::{
    CacheLayer, ResponseFuture,
    miss::Read,
    present::Present,
    rules::{directives::Directives, freshness::Fitness},
    status::{self, Forward},
    store::Found,
    upstream::Wrapped,
    write::Write,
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
        let Self { layer, inner } = self;
        let config = &layer.core.config;
        let present = Present::of(request.headers());
        let asked = match config.request_directives && present.directives {
            true => Directives::of(request.headers()),
            false => Directives::default(),
        };
        let wants_cache =
            !asked.no_store && !request.overrides().is_some_and(|overrides| overrides.bypass_cache);

        if !request.method().is_safe() {
            let write = Write::new(layer.clone(), (&request).into(), wants_cache);
            let call = Cutoff::watch(|| Dispatch::new(inner, request));
            return ResponseFuture::forwarded(
                call.map(|(result, cutoff)| write.finish(result, cutoff)),
            );
        }
        let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
        // Only the upstream can act on a body.
        let is_plain = wants_cache && is_read && !present.for_upstream && is_empty(&mut request);
        let Some(caller) =
            is_plain.then(|| layer.core.keying.caller((&request).into(), present)).flatten()
        else {
            let forward = if is_read { Forward::Bypass } else { Forward::Method };
            let mark = move |response| forward.mark(response, false);
            return ResponseFuture::forwarded(Dispatch::new(inner, request).map_ok(mark));
        };

        let now = tokio::time::Instant::now();
        let read = |request: Request<B>, caller| Read {
            layer: layer.clone(),
            request: request.map(drop),
            caller,
            asked,
            started: now,
            deadline: None,
        };

        let similar = || {
            layer.find_similar(&caller, request.headers()).filter(|Found { entry, .. }| {
                entry.terms.fitness(entry.age(now), &asked, config) == Fitness::Fresh
            })
        };
        if let Some(found) = layer.find(&caller, request.headers()).or_else(similar) {
            let entry = &found.entry;
            let age = entry.age(now);
            let fitness = entry.terms.fitness(age, &asked, config);
            if fitness == Fitness::Fresh {
                layer.emit(CacheEvent::Hit);
                if present.narrowing {
                    return ResponseFuture::hit(entry.answer(
                        (&request).into(),
                        now,
                        status::hit(),
                    ));
                }
                let mut response = entry.whole(request.method());
                // The request is done with, and the room of its extensions spares two allocations.
                request.extensions_mut().clear();
                *response.extensions_mut() = std::mem::take(request.extensions_mut());
                entry.stamp(&mut response, now, status::hit());
                return ResponseFuture::hit(response);
            }
            if fitness != Fitness::Validate {
                layer.emit(CacheEvent::Stale);
                let status = status::stale_hit(age.saturating_sub(entry.terms.lifetime(config)));
                let response = entry.answer((&request).into(), now, status);
                if fitness == Fitness::Refresh && !asked.only_if_cached {
                    read(request, caller).refresh(Wrapped::new(inner), found);
                }
                return ResponseFuture::hit(response);
            }
        }
        ResponseFuture::forwarded(read(request, caller).run(Wrapped::new(inner)))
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
