//! Who waits, for how long, and who goes next.

use std::time::Duration;

use seawall_bulkhead::QueueOrder;
use seawall_core::{ErrorKind, Priority::*, context::DeadlineScope};
use tokio::time::{Instant, advance};

use crate::rig::{Stage::*, *};

/// Ends `running`, and gives the order in which the others then run.
async fn order_of(running: Pending, waiting: Vec<Pending>) -> Vec<usize> {
    let mut waiting: Vec<_> = waiting.into_iter().map(Some).collect();
    let mut order = Vec::new();
    running.succeed().await;
    for index in (0..waiting.len()).cycle().take(waiting.len().pow(2)) {
        if let Some(call) = &mut waiting[index]
            && call.stage().await == Running
        {
            order.push(index);
            waiting[index] = None;
        }
    }
    order
}

#[tokio::test(start_paused = true)]
async fn calls_run_then_queue_then_are_refused() {
    for (limit, queue, calls, expected) in [
        (3, 0, 4, [3, 0, 1]),
        (3, 1, 5, [3, 1, 1]),
        (5, 3, 8, [5, 3, 0]),
        (1, 6, 5, [1, 4, 0]),
        (1, usize::MAX, 3, [1, 2, 0]),
        (usize::MAX, usize::MAX, 3, [3, 0, 0]),
    ] {
        let mut counts = [0; 3];
        for call in &mut Rig::new(fixed(limit, queue)).start_many(calls) {
            counts[call.stage().await as usize] += 1;
        }
        assert_eq!(counts, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_leaves_frees_its_place_or_its_permit() {
    let rig = Rig::new(fixed(6, 3));
    let mut calls = rig.start_many(9);
    calls.remove(7);
    assert_eq!(rig.counts(), (6, 2));
    calls.remove(0);
    assert_eq!(rig.counts(), (6, 1));
    drop(calls);
    assert_eq!(rig.counts(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn waiters_that_leave_at_the_instant_of_the_grant_pass_it_on() {
    let rig = Rig::new(fixed(1, 1000));
    for call in rig.start_many(1001) {
        assert_eq!(rig.counts().0, 1);
        drop(call);
    }
    assert_eq!(rig.start().stage().await, Running);
}

#[tokio::test(start_paused = true)]
async fn a_wait_ends_on_time_and_leaves_nothing_behind() {
    for wait in [Duration::ZERO, secs(0.25)] {
        let (rig, began) = (Rig::new(fixed(1, 1000).max_wait(wait)), Instant::now());
        let _running = rig.start();
        for call in rig.start_many(1000) {
            assert_eq!(call.future.await.unwrap_err().kind(), ErrorKind::BulkheadFull);
        }
        assert_eq!((began.elapsed(), rig.counts()), (wait, (1, 0)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_grant_wins_a_tie_with_the_end_of_the_wait() {
    let rig = Rig::new(fixed(1, 1));
    let (running, mut waiting) = (rig.start(), rig.start());
    advance(secs(1.5)).await;
    drop(running);
    assert_eq!(waiting.stage().await, Running);
}

#[tokio::test(start_paused = true)]
async fn no_call_waits_or_is_sent_past_its_deadline() {
    for is_granted in [false, true] {
        let rig = Rig::new(fixed(1, 1).max_wait(Duration::MAX));
        let running = rig.start();
        let (mut limit, mut call) = DeadlineScope::start(secs(1.0), || rig.start());
        let running = (!is_granted).then_some(running);
        advance(secs(1.0)).await;
        let result = std::future::poll_fn(|cx| limit.enter(|| call.future.as_mut().poll(cx))).await;
        assert_eq!(result.unwrap_err().kind(), ErrorKind::BulkheadFull);
        assert_eq!(rig.counts(), (running.iter().count(), 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_oldest_or_the_newest_goes_next() {
    for (order, expected) in [(QueueOrder::Fifo, [0, 1, 2]), (QueueOrder::Lifo, [2, 1, 0])] {
        let rig = Rig::new(fixed(1, 3).order(order));
        assert_eq!(order_of(rig.start(), rig.start_many(3)).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn priority_comes_first_and_then_first_attempts() {
    let rig = Rig::new(fixed(1, 9));
    let running = rig.start();
    let waiting = [(Low, 1), (Normal, 2), (Normal, 1), (High, 2)].map(|(priority, attempt)| {
        let mut pending = None;
        let slot = std::cell::RefCell::new(&mut pending);
        let retried = tower::service_fn(|()| {
            **slot.borrow_mut() = Some(rig.start_as(priority));
            std::future::pending::<Result<http::Response<String>, seawall_core::Error>>()
        });
        drop(seawall_core::Deferred::new(&retried).attempt(attempt, ()));
        pending.unwrap()
    });
    assert_eq!(order_of(running, waiting.into()).await, [3, 2, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_sheds_its_least_for_a_greater_call_only() {
    let rig = Rig::new(fixed(1, 2));
    let [_running, mut normal, low] = [Low, Normal, Low].map(|priority| rig.start_as(priority));
    assert_eq!(rig.start_as(Low).stage().await, Refused);
    let (low, began) = (tokio::spawn(low.future), Instant::now());
    tokio::task::yield_now().await;
    let mut high = rig.start_as(High);
    assert_eq!(low.await.unwrap().unwrap_err().kind(), ErrorKind::BulkheadFull);
    assert_eq!(began.elapsed(), Duration::ZERO);
    assert_eq!([normal.stage().await, high.stage().await], [Queued; 2]);
}
