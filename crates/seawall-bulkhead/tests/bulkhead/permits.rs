//! When a permit is taken, and when it comes back.

use std::{
    convert::Infallible,
    io,
    panic::AssertUnwindSafe,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use seawall_bulkhead::{BulkheadConfig, BulkheadLayer, Release};
use seawall_core::{Body, Deferred, Hooks, Key, Settings, context::Detached};
use tower::{Layer, Service, ServiceExt, service_fn};

use crate::rig::{Stage::*, *};

fn streaming(last: io::Result<Frame<Bytes>>) -> Response {
    Response::new(Body::new(StreamBody::new(stream::iter([Ok(Frame::data("a".into())), last]))))
}

fn whole() -> Response {
    streaming(Ok(Frame::data("b".into())))
}

#[tokio::test(start_paused = true)]
async fn however_a_call_ends_exactly_its_permit_comes_back() {
    let rig = Rig::new(fixed(2, 0));
    let _other = rig.start();
    rig.start().succeed().await;
    rig.start().reply(Err("failed".into())).await.unwrap_err();
    drop(rig.start());
    assert_eq!(rig.start().stage().await, Running);
    let panicking = { rig.start() }.future;
    AssertUnwindSafe(panicking).catch_unwind().await.unwrap_err();
    assert_eq!(rig.counts(), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn the_permit_stays_until_the_body_ends_fails_or_is_dropped() {
    let rig = Rig::new(fixed(1, 0));
    let broken = streaming(Err(io::ErrorKind::ConnectionReset.into()));
    for (response, is_read) in [(whole(), true), (broken, true), (whole(), false)] {
        let mut body = rig.start().reply(Ok(response)).await.unwrap().into_body();
        body.frame().await;
        assert_eq!(rig.start().stage().await, Refused);
        if is_read {
            let _ = (&mut body).collect().await;
        } else {
            drop(body);
        }
        assert_eq!(rig.counts(), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn the_permit_can_come_back_at_the_head() {
    let rig = Rig::new(fixed(1, 0).release(Release::Head));
    let _unread = rig.start().reply(Ok(whole())).await.unwrap();
    assert_eq!(rig.counts(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn work_that_outlives_its_caller_keeps_the_permit() {
    let rig = Rig::new(fixed(1, 0));
    let work = Arc::new(Mutex::new(Vec::new()));
    let service = rig.layer.layer(service_fn(|_| {
        // As a retry does, this calls a service that detaches its work, and later calls it again.
        let mut inner = Deferred::new(&service_fn(|()| {
            work.lock().unwrap().push(Detached::start());
            async { Ok::<_, Infallible>(whole()) }
        }));
        drop(inner.call(()));
        async move { inner.call(()).await }
    }));
    let end_one = || drop(work.lock().unwrap().remove(0));

    drop(service.clone().call(http::Request::new(())));
    assert_eq!(rig.counts(), (1, 0));
    end_one();

    drop(service.clone().oneshot(http::Request::new(())).await.unwrap());
    end_one();
    assert_eq!(rig.counts(), (1, 0));
    end_one();

    let response = service.oneshot(http::Request::new(())).await.unwrap();
    work.lock().unwrap().clear();
    assert_eq!(rig.counts(), (1, 0));
    drop(response);
    assert_eq!(rig.counts(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn ready_clones_hold_nothing() {
    let rig = Rig::new(fixed(1, 0));
    let upstream = service_fn(|_: http::Request<()>| async { Ok::<_, Infallible>(whole()) });
    let mut clones = vec![rig.layer.layer(upstream); 10];
    for clone in &mut clones {
        clone.ready().await.unwrap();
    }
    assert_eq!(rig.start().stage().await, Running);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_limit_which_a_churn_of_keys_does_not_reset() {
    let rig = Rig::new(fixed(1, 0).key(Key::origin()).max_keys(8));
    let to = |host: usize| rig.send(http::Request::get(format!("https://{host}.test")));
    let _busy = to(0);
    for host in 1..2000 {
        to(host).succeed().await;
    }
    assert_eq!((to(0).stage().await, rig.layer.snapshot().keys), (Refused, 8));
}

#[tokio::test(start_paused = true)]
async fn a_lowered_limit_binds_the_permits_already_out() {
    let mut rig = Rig::new(fixed(10, 1));
    let mut running = rig.start_many(8);
    rig.layer = fixed(2, 1).assemble(&Hooks::default(), Some(&rig.layer));
    let mut next = rig.start();
    for call in running.drain(1..) {
        assert_eq!(next.stage().await, Queued);
        call.succeed().await;
    }
    assert_eq!(next.stage().await, Running);
}

#[tokio::test(start_paused = true)]
async fn a_raised_limit_admits_those_already_waiting() {
    let mut rig = Rig::new(fixed(1, 5));
    let mut calls = rig.start_many(4);
    rig.layer = fixed(3, 5).assemble(&Hooks::default(), Some(&rig.layer));
    assert_eq!((calls[2].stage().await, rig.counts()), (Running, (3, 1)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_threads_never_pass_the_limit_or_lose_a_permit() {
    static INSIDE: AtomicUsize = AtomicUsize::new(0);
    let rig = Rig::new(fixed(3, 100).max_wait(Duration::MAX));
    let service = rig.layer.layer(service_fn(|_| async {
        assert!(INSIDE.fetch_add(1, SeqCst) < 3);
        std::thread::yield_now();
        INSIDE.fetch_sub(1, SeqCst);
        tokio::task::yield_now().await;
        Ok::<_, Infallible>(Response::default())
    }));
    let tasks = (0..16).map(|_| service.clone()).map(|mut service| {
        tokio::spawn(async move {
            for _ in 0..300 {
                service.call(http::Request::new(())).now_or_never();
                service.call(http::Request::new(())).await.unwrap();
            }
        })
    });
    futures_util::future::try_join_all(tasks).await.unwrap();
    assert_eq!(rig.counts(), (0, 0));
}

#[test]
fn a_bad_setting_is_refused_by_name() {
    let base = BulkheadConfig::default;
    for (config, name) in [
        (base().limit(0), "limit"),
        (base().headroom(0), "headroom"),
        (base().max_limit(0), "max_limit"),
        (base().min_limit(0), "min_limit"),
        (base().max_backlog(Duration::ZERO), "max_backlog"),
        (base().max_keys(0), "max_keys"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
}

#[test]
#[should_panic(expected = "bulkhead.limit: must be at least 1")]
fn a_limit_of_zero_panics_by_name() {
    BulkheadLayer::new(0);
}

#[tokio::test(start_paused = true)]
async fn no_host_waits_for_another_when_every_key_is_busy() {
    let rig = Rig::new(fixed(1, 0).key(Key::origin()).max_keys(8));
    let to = |host: usize| rig.send(http::Request::get(format!("https://{host}.test")));
    let _busy: Vec<_> = (0..100).map(to).collect();
    assert_eq!(rig.counts(), (100, 0));
    assert_eq!(to(99).stage().await, Refused);
}

#[tokio::test(start_paused = true)]
async fn the_queues_of_all_keys_have_a_bound_and_the_longest_leave_room_for_others() {
    let rig = Rig::new(fixed(1, 10_000).key(Key::origin()));
    let to = |host: usize| rig.send(http::Request::get(format!("https://{host}.test")));
    let flood: Vec<_> = (0..80_000).map(|call| to(call % 8)).collect();
    assert!((50_000..=65_536).contains(&rig.counts().1), "{:?}", rig.counts());
    let _running = to(8);
    assert_eq!(to(8).stage().await, Queued);
    drop(flood);
    let _burst: Vec<_> = (0..10_000).map(|_| to(8)).collect();
    assert_eq!(rig.counts(), (1, 10_000));
}
