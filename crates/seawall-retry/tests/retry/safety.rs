//! What is retried, and what the caller gets.

use io::ErrorKind::*;
use seawall_core::{Health, Overrides, Resend, Verdict};

use super::*;

async fn calls_for(
    request: Request<Body>,
    reply: impl Fn() -> Reply + Clone + Send + 'static,
) -> usize {
    let rig = Rig::default();
    let _ = rig.send(request, move |_| reply()).await;
    rig.calls()
}

#[tokio::test(start_paused = true)]
async fn only_statuses_that_may_pass_are_retried() {
    for code in 200..600 {
        let expected =
            if matches!(code, 408 | 429 | 500 | 502..=504 | 520..=524 | 529) { 4 } else { 1 };
        assert_eq!(calls_for(request(Method::GET), move || status(code)).await, expected, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_happened_is_sent_once() {
    let timeout = || Err(Error::from(ErrorKind::Timeout).into());
    for failure in [|| status(503), || status(429), || io_error(ConnectionReset), timeout] {
        for (method, expected) in
            [(Method::POST, 1), (Method::PATCH, 1), (Method::PUT, 4), (Method::DELETE, 4)]
        {
            assert_eq!(calls_for(request(method), failure).await, expected);
        }
    }
    let rig = Rig::default();
    rig.send(request(Method::POST), |_| status(503)).await.unwrap();
    assert_eq!(rig.gave_up(), [GiveUp::NotIdempotent]);
}

#[tokio::test(start_paused = true)]
async fn a_write_is_resent_with_a_key_a_proof_or_the_users_word() {
    let keyed =
        |key| Request::post("/").header("Idempotency-Key", key).body(Body::empty()).unwrap();
    assert_eq!(calls_for(keyed("7"), || status(503)).await, 4);
    assert_eq!(calls_for(keyed(""), || status(503)).await, 1);
    assert_eq!(calls_for(request(Method::POST), unsent).await, 4);
    assert_eq!(calls_for(request(Method::POST), || io_error(ConnectionRefused)).await, 1);

    for (method, retry, expected) in [(Method::POST, true, 4), (Method::GET, false, 1)] {
        let mut request = request(method);
        request.extensions_mut().insert(Overrides::new().retry(retry));
        assert_eq!(calls_for(request, || status(503)).await, expected);
    }
    let rig = Rig::new(RetryConfig::default().assume_idempotent(true));
    rig.send(request(Method::POST), |_| status(503)).await.unwrap();
    assert_eq!(rig.calls(), 4);
}

#[tokio::test(start_paused = true)]
async fn the_verdict_is_the_same_however_deep_the_cause() {
    for depth in [0, 1, 3] {
        for (kind, expected) in [(ConnectionReset, 4), (InvalidData, 1)] {
            let buried = move || {
                Err((0..depth)
                    .fold(io::Error::from(kind), |cause, _| io::Error::other(cause))
                    .into())
            };
            assert_eq!(calls_for(request(Method::GET), buried).await, expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn giving_up_returns_the_last_real_result_without_a_wait() {
    let rig = Rig::default();
    let response = rig.get(|call| status(if call < 4 { 503 } else { 502 })).await.unwrap();
    assert_eq!(Outcome::Response(&response).attempts(), 4);
    assert_eq!(text(response).await, "said 502");
    assert_eq!((rig.start.elapsed(), rig.gave_up()), (ms(700), vec![GiveUp::Exhausted]));

    let error = Rig::default().get(|_| io_error(BrokenPipe)).await.unwrap_err();
    assert_eq!(
        (error.attempts(), error.downcast_ref::<io::Error>().unwrap().kind()),
        (4, BrokenPipe)
    );
}

#[tokio::test(start_paused = true)]
async fn a_refusal_spends_nothing_and_hides_no_real_answer() {
    let open = || Err(Error::from(ErrorKind::CircuitOpen).into());
    let rig = Rig::default();
    let error = rig.get(move |_| open()).await.unwrap_err();
    assert_eq!((error.kind(), error.attempts(), rig.calls()), (ErrorKind::CircuitOpen, 0, 1));

    let rig = Rig::default();
    let response = rig.get(move |call| if call == 1 { status(503) } else { open() }).await.unwrap();
    assert_eq!(Outcome::Response(&response).attempts(), 1);
    assert_eq!(text(response).await, "said 503");
    assert_eq!((rig.layer.tokens(), rig.gave_up()), (Some(100), vec![GiveUp::Refused]));
}

#[tokio::test(start_paused = true)]
async fn nested_retries_multiply_only_when_asked() {
    for failure in [|| status(503), || io_error(ConnectionReset)] {
        for (multiply, expected) in [(false, 4), (true, 16)] {
            let rig = Rig::new(RetryConfig::default().multiply_nested(multiply));
            let inner =
                RetryLayer::default().layer(rig.upstream(move |_, _| async move { failure() }));
            let result = rig.layer.layer(inner).oneshot(request(Method::GET)).await;
            assert_eq!((rig.calls(), Outcome::of(&result).attempts()), (expected, expected as u32));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_statuses_to_retry_can_be_listed() {
    for (code, expected) in [(409, 4), (503, 4), (500, 1)] {
        let rig = Rig::new(RetryConfig::default().statuses(vec![409, 503]));
        rig.get(move |_| status(code)).await.unwrap();
        assert_eq!(rig.calls(), expected, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hook_refreshes_a_token_for_all_later_attempts() {
    let unauthorised = Verdict::new(Health::Ignore, Resend::Always);
    let config = RetryConfig::default()
        .judge(move |outcome| (outcome.status()? == 401).then_some(unauthorised))
        .before_retry(async |mut head, next| {
            assert_eq!(next.body.unwrap(), "order");
            if next.last_status.unwrap() == 401 {
                head.headers.insert("authorization", next.number.into());
            }
            Ok(head)
        });
    let rig = Rig::new(config);
    let put = Request::put("/").header("authorization", "old").body("order".into()).unwrap();
    let response = rig.send(put, |call| status([401, 503, 200][call - 1])).await.unwrap();
    assert_eq!((response.status().as_u16(), Outcome::Response(&response).attempts()), (200, 3));
    let seen = rig.seen.lock().unwrap();
    assert_eq!(
        seen.iter().map(|(_, head)| &head.headers["authorization"]).collect::<Vec<_>>(),
        ["old", "2", "2"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_fails_ends_the_call() {
    let rig = Rig::new(
        RetryConfig::default()
            .budget(tokens(100))
            .before_retry(async |_, _| Err(std::fmt::Error.into())),
    );
    let error = rig.get(|_| status(503)).await.unwrap_err();
    assert!(error.downcast_ref::<std::fmt::Error>().is_some());
    assert_eq!((rig.calls(), rig.layer.tokens()), (1, Some(100)));
}

#[tokio::test(start_paused = true)]
async fn every_attempt_has_the_same_head() {
    let rig = Rig::default();
    let mut secret = http::HeaderValue::from_bytes(b"\xffkey").unwrap();
    secret.set_sensitive(true);
    let put = Request::put("http://a.test/x?y").version(http::Version::HTTP_2).extension(7_u8);
    let put = put
        .header("a", "1")
        .header("b", "")
        .header("x-!#$%&'*+.^_`|~9", "a:b;\tc")
        .header("a", "2")
        .header("c", secret);
    rig.send(put.body(Body::empty()).unwrap(), |_| status(503)).await.unwrap();
    let seen = rig.seen.lock().unwrap();
    let (first, last) = (&seen[0].1, &seen[3].1);
    assert_eq!(format!("{first:?}"), format!("{last:?}"));
    assert_eq!((&first.headers, last.extensions.get()), (&last.headers, Some(&7_u8)));
}

#[test]
fn bad_settings_are_refused_by_name() {
    let config = RetryConfig::default;
    for multiplier in [0.0, 0.99, -1.0, f64::NAN, f64::INFINITY] {
        assert_eq!(config().multiplier(multiplier).build().unwrap_err().path(), "multiplier");
    }
    assert_eq!(config().delay(ms(30_001)).build().unwrap_err().path(), "delay");
    assert_eq!(config().statuses([503, 600]).budget(false).build().unwrap_err().path(), "statuses");
    let budget = seawall_retry::BudgetConfig::default().tokens(0);
    assert_eq!(config().budget(budget).build().unwrap_err().path(), "budget.tokens");
    assert!(
        config()
            .retries(u32::MAX)
            .multiplier(1.0)
            .delay(Duration::MAX)
            .max_delay(Duration::MAX)
            .build()
            .is_ok()
    );
}

#[tokio::test(start_paused = true)]
async fn a_request_that_will_be_sent_once_is_not_resent_even_if_it_never_left() {
    for (retries, retry) in [(0, true), (3, false)] {
        let rig = Rig::new(RetryConfig::default().retries(retries));
        let mut request = request(Method::GET);
        request.extensions_mut().insert(seawall_core::Overrides::new().retry(retry));
        rig.send(request, |_| unsent()).await.unwrap_err();
        assert_eq!((rig.calls(), rig.gave_up()), (1, vec![]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_first_attempt_earns_no_token() {
    let rig = Rig::new(RetryConfig::default().budget(tokens(1)));
    rig.get(|_| status(503)).await.unwrap();
    rig.get(|_| Err(Error::from(ErrorKind::CircuitOpen).into())).await.unwrap_err();
    rig.get(|_| status(503)).await.unwrap();
    assert_eq!((rig.calls(), rig.gave_up()), (4, vec![GiveUp::Budget; 2]));
}
