use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU32, Ordering::Relaxed},
};

use seawall_core::{ErrorKind, EventKind, Key, context::CancellationToken};
use seawall_rate_limit::{Claim, Decision, RateStore, Taking};

use super::*;

/// Gives its decisions in turn, and then fails.
struct Scripted {
    decisions: Mutex<std::vec::IntoIter<Decision>>,
    claims: Mutex<Vec<String>>,
}

fn scripted(decisions: Vec<Decision>) -> Arc<Scripted> {
    Arc::new(Scripted { decisions: decisions.into_iter().into(), claims: Mutex::default() })
}

impl RateStore for Scripted {
    fn take<'a>(&'a self, Claim { limit, key, interval, burst, .. }: Claim<'a>) -> Taking<'a> {
        self.claims.lock().unwrap().push(format!("{limit} {key:?} {interval:?} {burst}"));
        Box::pin(async { self.decisions.lock().unwrap().next().ok_or("down".into()) })
    }
}

#[tokio::test(start_paused = true)]
async fn the_store_decides_and_is_told_the_limit_and_the_key() {
    let store = scripted(vec![Decision::Wait(ms(70)), Decision::Admit]);
    let mut pipeline = Hooks::default();
    pipeline.set_name("shop");
    let config = limit(4, 1000).burst(2).key(Key::origin()).store(store.clone());
    let layer = config.assemble(&pipeline, None);
    assert_eq!(call(&layer).await, Err(ms(70)));
    send(&layer, Request::get("http://a.test/").body(()).unwrap()).await.unwrap();
    let expected =
        ["shop/rate_limit None 250ms 2", r#"shop/rate_limit Some("http://a.test") 250ms 2"#];
    assert_eq!(*store.claims.lock().unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_asks_again_until_its_time_is_up() {
    let wait = Decision::Wait(ms(400));
    let store = scripted(vec![wait, wait, wait, Decision::Admit, wait, wait, wait, wait]);
    let layer = limit(100, 1000).max_wait(ms(1000)).store(store).build().unwrap();
    assert_eq!(call(&layer).await, Ok(ms(800)));
    assert_eq!(call(&layer).await, Err(ms(400)));
}

#[tokio::test(start_paused = true)]
async fn a_failing_store_leaves_the_local_limit_with_what_was_spent() {
    let reports = Arc::new(AtomicU32::new(0));
    let count = reports.clone();
    let store = scripted(vec![Decision::Admit; 2]);
    let config = limit(5, 1000).store(store.clone()).on_event(move |event| {
        count.fetch_add(matches!(event.kind, EventKind::StoreFailed).into(), Relaxed);
    });
    let layer = config.build().unwrap();
    assert_eq!((drain(&layer).await, reports.load(Relaxed)), (5, 1));
    assert_eq!(store.claims.lock().unwrap().len(), 5, "a local refusal needs no store");
    sleep(ms(1000)).await;
    assert_eq!((drain(&layer).await, reports.load(Relaxed)), (5, 2));
}

#[tokio::test(start_paused = true)]
async fn a_store_that_panics_has_only_failed() {
    struct Panics {
        at_once: bool,
    }

    impl RateStore for Panics {
        fn take<'a>(&'a self, _: Claim<'a>) -> Taking<'a> {
            assert!(!self.at_once, "a careless store");
            Box::pin(async { panic!("a careless store") })
        }
    }

    for at_once in [true, false] {
        let (events, seen) = std::sync::mpsc::channel();
        let config = limit(3, 1000).on_event(move |event| _ = events.send(event.kind.labels().0));
        assert_eq!(drain(&config.store(Panics { at_once }).build().unwrap()).await, 3);
        assert_eq!(seen.try_recv(), Ok("store_failed"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_leaves_the_store_a_moment_to_answer() {
    struct Slow(Duration);
    impl RateStore for Slow {
        fn take<'a>(&'a self, _: Claim<'a>) -> Taking<'a> {
            Box::pin(async {
                sleep(self.0).await;
                Ok(Decision::Admit)
            })
        }
    }
    let token = CancellationToken::new();
    token.cancel();
    for (delay, expected) in [(100, (None, 100)), (5000, (Some(ErrorKind::ShuttingDown), 250))] {
        let layer = limit(5, 1000).store(Slow(ms(delay))).shutdown_on(token.clone());
        let ok = service_fn(|_| async { Ok::<_, Error>(Response::new(Body::empty())) });
        let began = Instant::now();
        let result = layer.build().unwrap().layer(ok).call(Request::new(())).await;
        assert_eq!((result.err().map(|it| it.kind()), began.elapsed().as_millis()), expected);
    }
}
