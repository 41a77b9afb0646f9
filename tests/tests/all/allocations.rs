//! A warm call that succeeds allocates nothing.

use std::{convert::Infallible, future::poll_fn, task::Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use seawall::{
    Body, BulkheadLayer, CircuitBreakerLayer, Error, Pipeline, RetryLayer, TimeoutLayer,
};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::support::secs;

/// Pending once, so that the timeouts have to set their timers.
async fn upstream(_: Request<Full<Bytes>>) -> Result<Response<Full<Bytes>>, Infallible> {
    let mut is_polled = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut is_polled, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
    Ok(Response::new(Full::from("ok")))
}

/// The allocations of 100 calls, each through a clone of `service` as in axum, after 100 others.
fn allocations<S>(service: S) -> u64
where
    S: Service<Request<Full<Bytes>>, Response = Response<Body>, Error = Error> + Clone,
{
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let request = |_| {
        let request = Request::put("http://upstream.test/items?page=2").header("accept", "*/*");
        request.header("authorization", "Bearer token").body(Full::from("item")).unwrap()
    };
    let batch = || {
        let requests = Vec::from_iter((0..100).map(request));
        let calls = async {
            for request in requests {
                assert_eq!(service.clone().oneshot(request).await.unwrap().status(), 200);
            }
        };
        // Pinned here because a debug build of tokio boxes a large future.
        let calls = std::pin::pin!(calls);
        allocation_counter::measure(|| runtime.block_on(calls)).count_total
    };
    batch();
    batch()
}

#[test]
fn a_stack_of_layers_allocates_nothing() {
    let stack = ServiceBuilder::new()
        .layer(TimeoutLayer::new(secs(30)))
        .layer(RetryLayer::default())
        .layer(CircuitBreakerLayer::default())
        .layer(BulkheadLayer::new(64))
        .layer(TimeoutLayer::new(secs(10)));
    assert_eq!(allocations(stack.service_fn(upstream)), 0);
}

#[test]
fn the_standard_pipeline_allocates_nothing() {
    assert_eq!(allocations(Pipeline::standard().layer(service_fn(upstream))), 0);
}
