use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use seawall_core::{Report, Source};

use super::*;

fn throttled<const SECONDS: u32>() -> Reply {
    Ok(Response::builder().status(429).header("retry-after", SECONDS).body(Body::empty()).unwrap())
}

/// A 503 whose body ends, or never does.
fn streamed<const ENDS: bool>() -> Reply {
    let first = stream::iter([Ok::<_, Error>(Frame::data(Bytes::from("down")))]);
    let frames = first.chain(stream::pending()).take(if ENDS { 1 } else { 2 });
    Ok(Response::builder().status(503).body(Body::new(StreamBody::new(frames))).unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_failure_starts_the_next_attempt_after_a_pause_that_doubles() {
    let steps: [Step; 3] = [(0, status::<503>), (0, status::<502>), (0, status::<200>)];
    for _ in 0..50 {
        let run = run(after(DAY), get(), &steps).await;
        assert_eq!((run.status(), run.attempts(), run.tokens), (200, 3, Some(98)));
        assert!((50..=150).contains(&run.starts[1]));
        assert!((100..=300).contains(&(run.starts[2] - run.starts[1])));
        assert_eq!(run.events, ["retry"; 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_would_recur_is_not_hedged() {
    let run = run(after(100), get(), &[(10, || Err(Error::new("bad")))]).await;
    assert_eq!((run.attempts(), run.took, run.events.len()), (1, 10, 0));
}

#[tokio::test(start_paused = true)]
async fn when_all_fail_the_caller_gets_the_first_attempts_failure() {
    for first in [250, 5000] {
        let steps: [Step; 3] = [(first, status::<500>), (900, status::<502>), (900, status::<503>)];
        let run = run(after(100), get(), &steps).await;
        assert_eq!((run.status(), run.attempts(), run.took), (500, 3, first.max(1100).into()));
        assert_eq!(run.events, ["hedge", "hedge", "exhausted"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_hedge_that_fails_or_is_refused_does_not_end_a_good_attempt() {
    let replies: [fn() -> Reply; 3] = [refusal, status::<503>, || Err(Error::new("bad"))];
    for reply in replies {
        let run = run(after(100), get(), &[(300, status::<200>), (0, reply), (0, reply)]).await;
        assert_eq!((run.status(), run.took), (200, 300));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_costs_nothing_and_yields_to_what_the_upstream_said() {
    let refused = run(after(100), get(), &[(0, refusal)]).await;
    assert_eq!((refused.attempts(), refused.took, refused.tokens), (0, 0, Some(100)));

    let run = run(after(100), get(), &[(300, status::<503>), (0, refusal), (0, refusal)]).await;
    assert_eq!((run.status(), run.attempts(), run.tokens), (503, 1, Some(100)));
    assert_eq!(run.events, ["hedge", "refused", "retry", "refused"]);
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_back_every_further_attempt() {
    let obeyed = run(after(100), get(), &[(0, throttled::<30>), (0, status::<200>)]).await;
    assert_eq!(obeyed.starts, [0, 30_000]);

    let steps: [Step; 3] = [(110, throttled::<5>), (0, status::<503>), (0, status::<200>)];
    assert_eq!(run(after(100), get(), &steps).await.starts, [0, 100, 5110]);

    let too_long = run(after(100), get(), &[(0, throttled::<31>)]).await;
    assert_eq!((too_long.status(), too_long.took), (429, 0));
    assert_eq!(too_long.events, ["retry_after_too_long"]);
}

#[tokio::test(start_paused = true)]
async fn a_token_for_an_attempt_that_was_not_needed_is_returned() {
    let run = run(after(100), get(), &[(300, status::<200>), (0, throttled::<5>)]).await;
    assert_eq!((run.status(), run.tokens), (200, Some(99)));
}

#[tokio::test(start_paused = true)]
async fn attempts_made_further_in_count() {
    fn retried<const ATTEMPTS: u32>() -> Reply {
        let report = Report::new(ATTEMPTS, Source::Upstream);
        Ok(Response::builder().status(503).extension(report).body(Body::empty()).unwrap())
    }
    let spent = run(after(100), get(), &[(0, retried::<3>)]).await;
    assert_eq!((spent.attempts(), spent.events), (3, vec!["exhausted".into()]));
    let one_left = run(after(100), get(), &[(0, retried::<2>), (0, status::<200>)]).await;
    assert_eq!((one_left.status(), one_left.attempts()), (200, 3));
}

#[tokio::test(start_paused = true)]
async fn a_kept_failure_has_its_body_and_one_that_never_ends_is_let_go() {
    let config = || after(DAY).hedges(1);
    let kept = run(config(), get(), &[(0, streamed::<true>), (0, status::<502>)]).await;
    assert_eq!(kept.reply.unwrap().into_body().collect().await.unwrap().to_bytes(), "down");
    let lost = run(config(), get(), &[(0, streamed::<false>), (0, status::<502>)]).await;
    assert_eq!(lost.status(), 502);
    let only =
        run(config(), Request::post("/").body(Body::empty()).unwrap(), &[(0, streamed::<false>)])
            .await;
    assert_eq!((only.status(), only.took), (503, 0));
}
