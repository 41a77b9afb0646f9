use seawall_core::{BoxError, ErrorKind, Health, Outcome, Plain, Resend, Verdict};
use seawall_fallback::FallbackLayer;
use tower::{Layer, ServiceBuilder, ServiceExt};

use super::*;

#[tokio::test]
async fn a_fixed_response_has_its_settings_and_is_not_for_caching() {
    let config = FallbackConfig::default().status(203).body("[]").content_type("application/json");
    let service = config.build().unwrap().layer(upstream(|| status(500)));
    let response = service.oneshot(Request::default()).await.unwrap();
    assert_eq!(response.status(), 203);
    assert_eq!(response.headers()["content-type"], "application/json");
    assert_eq!(response.headers()["cache-control"], "no-store");
    assert_eq!(text(response).await, "[]");
}

#[tokio::test]
async fn a_value_needs_nothing_of_the_request() {
    struct Unrepeatable;
    let service = ServiceBuilder::new()
        .layer(FallbackLayer::value(Response::new(String::from("spare"))))
        .service_fn(|_| async { status(503) });
    assert_eq!(text(service.oneshot(Request::new(Unrepeatable)).await.unwrap()).await, "spare");
}

#[tokio::test]
async fn a_fixed_response_keeps_no_copy_of_the_request() {
    let service = ServiceBuilder::new()
        .layer(FallbackConfig::default().build().unwrap())
        .service_fn(|request: Request<()>| async move {
            assert_eq!(Arc::strong_count(request.extensions().get::<Arc<()>>().unwrap()), 1);
            status(200)
        });
    let request = Request::get("/").extension(Arc::new(())).body(()).unwrap();
    service.oneshot(request).await.unwrap();
}

#[tokio::test]
async fn a_function_sees_the_request_and_the_failure() {
    let service = ServiceBuilder::new()
        .layer(FallbackLayer::from_fn(|request, failure| async move {
            assert!(failure.headers().is_some() && failure.error().is_none());
            let seen = format!("{} {:?} {}", request.uri(), failure.status(), failure.can_resend());
            let body = request.into_body().collect().await?.to_bytes();
            Ok(Response::new(format!("{seen} {body:?}")))
        }))
        .service(upstream(|| status(503)));
    let response = tokio::spawn(async move { service.oneshot(post("one")).await }).await.unwrap();
    assert_eq!(text(response.unwrap()).await, r#"/orders Some(503) false b"one""#);
}

#[tokio::test]
async fn a_function_can_pass_the_error_on_intact() {
    let layer = FallbackLayer::from_fn(|_, failure| async {
        Err::<Response<Body>, _>(failure.into_error().unwrap().into())
    });
    let service = layer.layer(upstream(|| Err(Error::new(std::fmt::Error))));
    let error = service.oneshot(post("")).await.unwrap_err();
    assert!(error.downcast_ref::<std::fmt::Error>().is_some());
}

#[tokio::test]
async fn a_function_that_cannot_connect_is_no_proof_that_a_write_was_unsent() {
    let layer = FallbackLayer::from_fn(|_, _| async {
        let refused = std::io::Error::from(std::io::ErrorKind::ConnectionRefused);
        Err::<Response<Body>, _>(Error::new(refused).secondhand(false).into())
    });
    let error = layer.layer(upstream(|| status(500))).oneshot(post("")).await.unwrap_err();
    assert_eq!(Outcome::Error(&error).verdict(), Verdict::TRANSIENT);
}

#[tokio::test]
async fn plain_calls_take_a_value_a_function_or_a_service() {
    let down = service_fn(|_: Plain<u32>| async { Err::<Plain<u32>, BoxError>("down".into()) });
    let call = || Plain { value: 20, idempotent: true };

    let service = FallbackLayer::value(Plain::new(7)).layer(down);
    assert_eq!(service.oneshot(call()).await.unwrap().value, 7);

    let service = FallbackLayer::from_plain_fn(|id, _| async move { Ok(id) }).layer(down);
    assert_eq!(service.oneshot(call()).await.unwrap().value, 20);

    let backup =
        service_fn(|id: Plain<u32>| async move { Ok::<_, Error>(Plain::new(id.value + 1)) });
    let service = FallbackLayer::new(backup).layer(down);
    assert_eq!(service.clone().oneshot(call()).await.unwrap().value, 21);
    assert!(service.oneshot(Plain::new(20)).await.is_err());
}

#[tokio::test]
async fn a_function_can_tell_a_refusal_and_that_the_write_was_never_sent() {
    let layer = FallbackLayer::from_fn(|_, failure| async move {
        assert_eq!(failure.error().map(Error::kind), Some(ErrorKind::CircuitOpen));
        assert!(failure.can_resend() && failure.headers().is_none());
        Ok(Response::new(Body::empty()))
    });
    layer.layer(upstream(|| Err(ErrorKind::CircuitOpen.into()))).oneshot(post("")).await.unwrap();
}

#[tokio::test]
async fn a_substitutes_response_is_no_proof_that_a_write_was_unsent() {
    let layer = FallbackLayer::from_fn(|_, _| async {
        let unsent = Verdict::new(Health::Failure, Resend::Always);
        Ok(Response::builder().extension(unsent).body(Body::empty())?)
    });
    let response = layer.layer(upstream(|| status(500))).oneshot(post("")).await.unwrap();
    assert_eq!(response.extensions().get(), Some(&Verdict::TRANSIENT));
}
