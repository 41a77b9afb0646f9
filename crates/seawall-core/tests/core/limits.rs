use std::{
    future::pending,
    sync::Arc,
    task::{Context, Wake, Waker},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use seawall_core::{
    __private::PooledTimer,
    context::{DeadlineScope, cancellation, time_left},
};
use tokio::{
    runtime::Builder,
    time::{Instant, sleep},
};

use crate::ms;

/// A waker whose clones can be counted.
struct Task;

impl Wake for Task {
    fn wake(self: Arc<Self>) {}
}

async fn within<T>(millis: u64, grace: Duration, work: impl Future<Output = T>) -> Option<T> {
    DeadlineScope::after(ms(millis)).run(grace, work).await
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
    let (_, left) = DeadlineScope::start(ms(50), || DeadlineScope::start(ms(100), time_left).1);
    assert_eq!((left, time_left()), (Some(ms(50)), None));
}

#[tokio::test(start_paused = true)]
async fn the_token_is_cancelled_at_the_deadline_so_that_work_can_use_its_grace() {
    let start = Instant::now();
    assert!(within(100, ms(20), async { cancellation().cancelled().await }).await.is_some());
    assert_eq!(start.elapsed(), ms(100));
}

#[tokio::test(start_paused = true)]
async fn dropping_a_limit_cancels_its_own_token_unless_that_was_taken() {
    let (mut outer, outer_token) = DeadlineScope::start(ms(100), cancellation);
    let (inner, inner_token) = outer.enter(|| DeadlineScope::start(ms(50), cancellation));
    drop(inner);
    assert!(inner_token.is_cancelled() && !outer.enter(cancellation).is_cancelled());
    assert!(outer.take_token().is_some());
    drop(outer);
    assert!(!outer_token.is_cancelled());
}

// Timers are reused only on a runtime whose time cannot be paused.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_timer_that_is_kept_for_the_next_call_keeps_no_waker() {
    let (first, second) = (Arc::new(Task), Arc::new(Task));
    let counts = || [&first, &second].map(Arc::strong_count);
    let mut limit = DeadlineScope::until(Instant::now() + ms(60_000));
    for (task, expected) in [(&first, [2, 1]), (&first, [2, 1]), (&second, [1, 2])] {
        assert!(
            limit
                .poll_expired(ms(0), &mut Context::from_waker(&Waker::from(task.clone())))
                .is_pending()
        );
        assert_eq!(counts(), expected);
    }
    drop(limit);
    assert_eq!(counts(), [1, 1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_reused_timer_ends_its_new_call_and_never_too_soon() {
    let caller = |seed: u64| async move {
        for turn in seed..seed + 30 {
            // Leaves a timer that is set for much later, or that is about to ring.
            within([60_000, 1, 2][turn as usize % 3], ms(0), tokio::task::yield_now()).await;
            let (start, millis) = (Instant::now(), turn % 4);
            assert_eq!(within(millis, ms(0), pending::<()>()).await, None);
            assert!(start.elapsed() >= ms(millis));
        }
    };
    let callers = (0..64).map(|seed| tokio::spawn(caller(seed)));
    let ended = tokio::time::timeout(ms(30_000), futures_util::future::try_join_all(callers));
    ended.await.expect("no wake-up is lost").unwrap();
}

#[test]
fn a_timer_that_moved_to_another_runtime_is_not_reused_on_the_first() {
    let first = Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    let second = Builder::new_multi_thread().worker_threads(1).enable_time().build().unwrap();
    let mut timer = PooledTimer::default();
    for (runtime, millis) in [(&first, 60_000), (&second, 300)] {
        let _entered = runtime.enter();
        let at = (Instant::now() + ms(millis)).into();
        let _ = timer.poll_until(at, &mut Context::from_waker(Waker::noop()));
    }
    drop(timer);
    // With its only worker blocked, the second runtime rings no timer.
    let (unblock, blocked) = std::sync::mpsc::channel::<()>();
    second.spawn(async move { blocked.recv() });
    let ended = first.block_on(async {
        tokio::select! {
            biased;
            () = sleep(ms(20_000)) => false,
            _ = within(400, ms(0), pending::<()>()) => true,
        }
    });
    drop(unblock);
    assert!(ended);
}
