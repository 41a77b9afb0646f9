use seawall_retry::Backoff;

use super::*;

fn throttled(retry_after: &'static str) -> impl Fn(usize) -> Reply + Clone {
    move |_| {
        Ok(Response::builder()
            .status(429)
            .header("retry-after", retry_after)
            .body("later".into())?)
    }
}

#[tokio::test(start_paused = true)]
async fn attempts_follow_the_backoff_and_each_retry_is_an_event() {
    let linear =
        RetryConfig::default().backoff(Backoff::Linear).delay(ms(2000)).max_delay(ms(5000));
    let rig = Rig::new(linear);
    rig.get(|_| status(500)).await.unwrap();
    assert_eq!(rig.times(), [0, 2000, 6000, 11_000]);
    assert_eq!(*rig.retried.lock().unwrap(), [(1, ms(2000)), (2, ms(4000)), (3, ms(5000))]);
}

#[tokio::test(start_paused = true)]
async fn a_custom_backoff_is_capped_and_zero_does_not_move_the_clock() {
    let rig = Rig::new(
        RetryConfig::default()
            .backoff_with(|retry| [ms(0), ms(120), Duration::MAX][retry as usize - 1]),
    );
    rig.get(|_| status(500)).await.unwrap();
    assert_eq!(rig.times(), [0, 0, 120, 30_120]);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_retries_keep_waiting() {
    let rig = Rig::new(RetryConfig::default().retries(u32::MAX).budget(None));
    let response = rig.get(|call| status(if call <= 2049 { 503 } else { 200 })).await.unwrap();
    assert_eq!(Outcome::Response(&response).attempts(), 2050);
    assert!(rig.times().is_sorted_by(|a, b| a < b));
}

#[tokio::test(start_paused = true)]
async fn two_calls_draw_different_waits() {
    let rig =
        Rig { layer: RetryConfig::default().delay(ms(5000)).build().unwrap(), ..Rig::default() };
    let _ = tokio::join!(rig.get(|_| status(503)), rig.get(|_| status(503)));
    let mut times = rig.times();
    times.dedup();
    assert!(times.len() > 4, "{times:?}");
}

#[tokio::test(start_paused = true)]
async fn retry_after_is_obeyed_and_nonsense_falls_back_to_the_backoff() {
    for (value, wait) in
        [("2", 2000), ("30", 30_000), ("0.5", 500), ("0", 100), ("1m0s", 100), ("-3", 100)]
    {
        let rig = Rig::new(RetryConfig::default().retries(1));
        rig.get(throttled(value)).await.unwrap();
        assert_eq!(rig.times(), [0, wait], "{value}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_above_the_cap_returns_the_answer_at_once() {
    for value in ["31", "99999999999999999999999", "Fri, 31 Dec 9999 23:59:59 GMT"] {
        let rig = Rig::default();
        assert_eq!(text(rig.get(throttled(value)).await.unwrap()).await, "later");
        assert_eq!((rig.start.elapsed(), rig.gave_up()), (ms(0), vec![GiveUp::RetryAfterTooLong]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_cannot_fit_the_deadline_returns_the_answer_at_once() {
    let rig = Rig::default();
    assert_eq!(
        text(with_deadline(ms(5000), rig.get(throttled("20"))).await.unwrap()).await,
        "later"
    );
    assert_eq!((rig.start.elapsed(), rig.gave_up()), (ms(0), vec![GiveUp::Deadline]));

    for (left, times) in [(300, vec![0, 100]), (301, vec![0, 100, 300])] {
        let rig = Rig::default();
        with_deadline(ms(left), rig.get(|_| status(503))).await.unwrap();
        assert_eq!(rig.times(), times);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_hook_starts_no_attempt_after_the_deadline() {
    let rig = Rig::new(RetryConfig::default().before_retry(async |head, _| {
        sleep(ms(900)).await;
        Ok(head)
    }));
    assert_eq!(with_deadline(ms(1000), rig.get(|_| status(503))).await.unwrap().status(), 503);
    assert_eq!(rig.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_makes_no_further_attempt() {
    let rig = Rig::default();
    tokio::time::timeout(ms(150), rig.get(|_| status(503))).await.unwrap_err();
    sleep(ms(60_000)).await;
    assert_eq!(rig.times(), [0, 100]);
}

#[tokio::test(start_paused = true)]
async fn the_inner_service_knows_which_attempt_it_serves() {
    let rig = Rig::default();
    let upstream = rig.upstream(|call, _| async move {
        sleep(ms(1)).await;
        assert_eq!(seawall_core::context::attempt() as usize, call);
        status(503)
    });
    rig.layer.layer(upstream).call(request(Method::GET)).await.unwrap();
    assert_eq!(rig.calls(), 4);
}

#[tokio::test(start_paused = true)]
async fn a_judge_that_names_no_wait_keeps_the_one_that_the_server_asked_for() {
    let throttled = seawall_core::Verdict::THROTTLED;
    for (verdict, wait) in [(throttled, 20_000), (throttled.after(Some(ms(500))), 500)] {
        let judge = move |outcome: Outcome<'_>| (outcome.status()? == 409).then_some(verdict);
        let rig = Rig::new(RetryConfig::default().retries(1).judge(judge));
        let busy =
            |_| Ok(Response::builder().status(409).header("retry-after", 20).body("".into())?);
        rig.get(busy).await.unwrap();
        assert_eq!(rig.times(), [0, wait]);
    }
}
