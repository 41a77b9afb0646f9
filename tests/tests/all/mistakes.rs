//! The contract catches the mistakes that it is there for.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use http::{Request, Response};
use http_body_util::BodyExt;
use seawall::{Body, BoxError};
use seawall_contract::{Contract, Upstream};
use tokio::sync::Semaphore;
use tower::{Service, ServiceExt, layer::layer_fn, limit::ConcurrencyLimitLayer, service_fn};

type Call = Request<Body>;

/// The contract for a layer that is the function `call`, with one permit to use.
fn contract<F>(call: fn(Upstream, Call, Arc<Semaphore>) -> F) -> Contract
where
    F: Future<Output = Result<Response<Body>, BoxError>> + Send + 'static,
{
    Contract::new(move || {
        layer_fn(move |inner: Upstream| {
            let permits = Arc::new(Semaphore::new(1));
            service_fn(move |request| call(inner.clone(), request, permits.clone())).boxed_clone()
        })
    })
}

#[test]
#[should_panic = "an unready service was called"]
fn calling_a_clone_that_was_not_readied() {
    contract(|mut inner, request, _| inner.call(request)).calls_only_a_ready_service();
}

#[test]
#[should_panic = "a call hung"]
fn taking_a_permit_in_poll_ready() {
    Contract::new(|| ConcurrencyLimitLayer::new(1)).idle_clones_hold_nothing();
}

#[test]
#[should_panic = "a call hung"]
fn freeing_a_permit_only_when_the_call_ends() {
    let leaky = contract(|inner, request, permits| async move {
        permits.acquire().await?.forget();
        inner.oneshot(request).inspect(|_| permits.add_permits(1)).await
    });
    leaky.survives_a_drop_at_every_await();
}

#[test]
#[should_panic = "was kept"]
fn leaving_the_call_to_run_for_ever() {
    let spawning =
        contract(|inner, request, _| async { tokio::spawn(inner.oneshot(request).boxed()).await? });
    spawning.survives_a_drop_at_every_await();
}

#[test]
#[should_panic = "the panic became"]
fn hiding_a_panic() {
    let hiding = contract(|inner, request, _| {
        AssertUnwindSafe(inner.oneshot(request))
            .catch_unwind()
            .map(|ended| ended.map_err(|_| "failed")?)
    });
    hiding.survives_a_panic();
}

#[test]
#[should_panic = "UpstreamError"]
fn turning_the_error_into_text() {
    let quoting = contract(|inner, request, _| {
        inner.map_err(|error| error.to_string().into()).oneshot(request)
    });
    quoting.keeps_the_inner_error();
}

#[test]
#[should_panic = "the length was lost"]
fn losing_the_length_of_a_response() {
    let wrapping = contract(|inner, request, _| {
        let wrap = |body: Body| {
            Body::new(http_body_util::StreamBody::new(http_body_util::BodyStream::new(body)))
        };
        inner.map_response(move |response| response.map(wrap)).oneshot(request)
    });
    wrapping.keeps_response_frames();
}

#[test]
#[should_panic = "Trailers"]
fn losing_the_trailers_of_a_request() {
    let buffering = contract(|inner, request, _| async {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes().into());
        inner.oneshot(request).boxed().await
    });
    buffering.keeps_request_frames();
}
