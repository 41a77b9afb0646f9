use std::{
    future::{pending, poll_fn},
    pin::pin,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use seawall_core::deadline::{self, Limit, cancellation, time_left};
use tokio::time::{Instant, advance, sleep};

use crate::ms;

async fn within<T>(millis: u64, grace: Duration, work: impl Future<Output = T>) -> Option<T> {
    let (mut limit, mut work) = (Limit::new(Instant::now() + ms(millis)), pin!(work));
    poll_fn(|cx| limit.poll(grace, cx, |cx| work.as_mut().poll(cx))).await
}

#[tokio::test(start_paused = true)]
async fn work_has_until_the_end_of_the_grace_and_wins_a_tie() {
    for (work, is_done) in [(120, true), (121, false)] {
        let start = Instant::now();
        assert_eq!(within(100, ms(20), sleep(ms(work))).await.is_some(), is_done);
        assert_eq!(start.elapsed(), ms(120));
    }
}

#[tokio::test(start_paused = true)]
async fn the_earlier_of_nested_limits_ends_the_work_with_or_without_a_waker_between() {
    for (outer, inner, ended) in [(100, 50, Some(None)), (50, 100, None)] {
        let work = || within(inner, ms(0), pending::<()>());
        let start = Instant::now();
        assert_eq!(within(outer, ms(0), work()).await, ended);
        let mut set = FuturesUnordered::from_iter([work()]);
        assert_eq!(within(outer, ms(0), set.next()).await.flatten(), ended);
        assert_eq!(start.elapsed(), ms(100));
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_sees_the_shorter_deadline_and_leaves_nothing_published() {
    let (_, left) = Limit::start(ms(50), || Limit::start(ms(100), time_left).1);
    assert_eq!((left, time_left()), (Some(ms(50)), None));
    advance(ms(10)).await;
    assert_eq!(deadline::now(), Instant::now());
}

#[tokio::test(start_paused = true)]
async fn the_token_is_cancelled_at_the_deadline_so_that_work_can_use_its_grace() {
    let start = Instant::now();
    assert!(within(100, ms(20), async { cancellation().cancelled().await }).await.is_some());
    assert_eq!(start.elapsed(), ms(100));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_limit_cancels_its_own_token_unless_that_was_taken() {
    let (mut outer, outer_token) = Limit::start(ms(100), cancellation);
    let (inner, inner_token) = outer.enter(|| Limit::start(ms(50), cancellation));
    drop(inner);
    assert!(inner_token.is_cancelled() && !outer.enter(cancellation).is_cancelled());
    assert!(outer.take_token().is_some());
    drop(outer);
    assert!(!outer_token.is_cancelled());
}

#[tokio::test(start_paused = true)]
async fn a_limit_counts_the_attempts_inside_it_and_none_beside_it() {
    let [mut outer, mut inner] = [(); 2].map(|()| Limit::new(Instant::now() + ms(100)));
    poll_fn(|cx| {
        outer.poll(ms(0), cx, |cx| {
            deadline::as_attempt(3, || ());
            inner.poll(ms(0), cx, |_| std::task::Poll::<()>::Pending)
        })
    })
    .await;
    assert_eq!((outer.attempts(), inner.attempts()), (3, 1));
}
