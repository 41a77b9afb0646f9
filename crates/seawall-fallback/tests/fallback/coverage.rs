use http::StatusCode;
use seawall_core::{ErrorKind, Report, Source, Verdict};
use tower::{Layer, ServiceExt};

use super::*;

async fn is_covered(
    config: FallbackConfig,
    reply: impl Fn() -> Reply + Clone + Send + Sync + 'static,
) -> bool {
    let result = config.build().unwrap().layer(upstream(reply)).oneshot(Request::default()).await;
    result.is_ok_and(|response| Report::of(response.extensions()).source == Source::Fallback)
}

#[tokio::test]
async fn failing_statuses_are_covered_and_client_errors_are_not() {
    for code in 200..600 {
        let covered = is_covered(FallbackConfig::default(), move || status(code)).await;
        assert_eq!(covered, matches!(code, 408 | 429 | 500..), "{code}");
    }
}

#[tokio::test]
async fn errors_and_refusals_are_covered_unless_a_guard_blames_the_request() {
    use ErrorKind::*;
    for kind in [Inner, Timeout, CircuitOpen, BulkheadFull, RateLimited, Rejected, RequestTooLarge]
    {
        let expected = !matches!(kind, Rejected | RequestTooLarge);
        let as_error = move || Err(kind.into());
        let as_response = move || Ok(Error::from(kind).to_response(Error::from(kind).status()));
        assert_eq!(is_covered(FallbackConfig::default(), as_error).await, expected, "{kind:?}");
        assert_eq!(is_covered(FallbackConfig::default(), as_response).await, expected, "{kind:?}");
    }
}

#[tokio::test]
async fn a_user_can_widen_and_narrow_what_is_covered() {
    let config = FallbackConfig::default().covers(|outcome| match outcome.status()?.as_u16() {
        404 => Some(true),
        500 => Some(false),
        _ => None,
    });
    for (code, expected) in [(404, true), (500, false), (503, true), (200, false)] {
        assert_eq!(is_covered(config.clone(), move || status(code)).await, expected, "{code}");
    }
    let lenient = FallbackConfig::default().judge(|_| Some(Verdict::SUCCESS));
    assert!(!is_covered(lenient, || status(503)).await);
}

#[tokio::test]
async fn only_a_covered_failure_is_reported_and_only_once() {
    let (config, events) = observed();
    assert!(!is_covered(config.clone(), || status(404)).await);
    assert!(is_covered(config.status(503), || status(502)).await);
    assert_eq!(events(), [StatusCode::BAD_GATEWAY.to_string()]);
}

#[tokio::test]
async fn the_report_keeps_the_attempt_count() {
    for attempts in [0, 4] {
        let failing = upstream(move || Err(Error::new("down").with_attempts(attempts)));
        let service = FallbackConfig::default().build().unwrap().layer(failing);
        let response = service.oneshot(Request::default()).await.unwrap();
        assert_eq!(Report::of(response.extensions()), Report::new(attempts, Source::Fallback));
    }
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let config = FallbackConfig::default;
    for (config, name) in [
        (config().status(199), "status"),
        (config().status(600), "status"),
        (config().status(204).body("text"), "body"),
        (config().content_type("a\nb"), "content_type"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
    assert!(config().status(599).replay_limit(usize::MAX).build().is_ok());
    assert!(config().status(204).replay_limit(0).build().is_ok());
}

#[tokio::test]
async fn a_fixed_answer_covers_a_write_only_if_it_is_a_failure_or_the_user_asks() {
    let config = FallbackConfig::default;
    for (config, expected) in
        [(config(), 500), (config().status(503), 503), (config().cover_writes(true), 200)]
    {
        let service = config.build().unwrap().layer(upstream(|| status(500)));
        assert_eq!(service.oneshot(post("")).await.unwrap().status(), expected);
    }
    assert_eq!(config().status(503).cover_writes(true).build().unwrap_err().path(), "cover_writes");
}
