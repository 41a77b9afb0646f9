use std::task::{Context, Waker};

use seawall_bulkhead::{BulkheadConfig, BulkheadLayer};
use seawall_core::{Error, Hooks, Key, Overrides, Priority, Settings};
use shuttle::future::{block_on, yield_now};
use tower::{Layer, Service, service_fn};

use crate::{Count, Request, Response, check, race, request, response};

#[derive(Clone)]
struct Rig {
    layer: BulkheadLayer,
    limit: usize,
    inside: Count,
}

/// A call that has reached the upstream.
struct Inside(Count);

impl Drop for Inside {
    fn drop(&mut self) {
        self.0.subtract();
    }
}

impl Rig {
    fn new(limit: usize, queue: usize) -> Self {
        let layer = BulkheadConfig::default().limit(limit).queue(queue).build().unwrap();
        Self { layer, limit, inside: Count::default() }
    }

    fn call(&self, request: Request) -> impl Future<Output = Result<Response, Error>> + use<> {
        let Self { layer, limit, inside } = self.clone();
        let upstream = service_fn(move |_| {
            assert!(inside.add() <= limit, "the limit was passed");
            let inside = Inside(inside.clone());
            async move {
                yield_now().await;
                drop(inside);
                response(200)
            }
        });
        layer.layer(upstream).call(request)
    }

    fn assert_empty(&self) {
        let snapshot = self.layer.snapshot();
        assert_eq!((snapshot.running, snapshot.queued), (0, 0));
    }
}

#[test]
fn the_limit_holds_and_every_waiter_is_woken() {
    check(|_| {
        for (limit, callers) in [(1, 2), (2, 4)] {
            let rig = Rig::new(limit, 8);
            race(callers, |_| block_on(rig.call(request())).unwrap());
            rig.assert_empty();
        }
    });
}

#[test]
fn a_key_whose_state_is_being_given_away_cannot_pass_its_limit() {
    check(|_| {
        let config = BulkheadConfig::default().limit(1).queue(0).key(Key::origin()).max_keys(1);
        let rig = Rig { layer: config.build().unwrap(), ..Rig::new(2, 0) };
        let to = |uri| http::Request::get(uri).body(Default::default()).unwrap();
        block_on(rig.call(to("http://a.test"))).unwrap();
        // The permits are taken by the time that `call` returns, and kept until the race is over.
        let calls =
            race(2, |thread| Box::pin(rig.call(to(["http://a.test", "http://b.test"][thread]))));
        assert_eq!(rig.inside.get(), 2, "one key took the other's permit");
        drop(calls);
        rig.assert_empty();
    });
}

#[test]
fn a_waiter_dropped_as_it_is_granted_passes_the_permit_on() {
    check(|_| {
        let rig = Rig::new(1, 8);
        race(3, |thread| {
            let mut call = Box::pin(rig.call(request()));
            match thread {
                0 => _ = call.as_mut().poll(&mut Context::from_waker(Waker::noop())),
                _ => _ = block_on(call).unwrap(),
            }
        });
        rig.assert_empty();
    });
}

#[test]
fn a_displaced_waiter_is_told_and_takes_no_permit() {
    check(|_| {
        let rig = Rig::new(1, 1);
        let served = race(3, |thread| {
            let mut request = request();
            let priority = if thread == 0 { Priority::High } else { Priority::Low };
            request.extensions_mut().insert(Overrides::default().priority(priority));
            block_on(rig.call(request)).is_ok()
        });
        assert!(served[0]);
        rig.assert_empty();
    });
}

#[test]
fn a_reload_that_raises_the_limit_reaches_a_call_that_is_joining_the_queue() {
    check(|_| {
        let rig = Rig { limit: 2, ..Rig::new(1, 8) };
        let first = rig.call(request());
        race(2, |thread| match thread {
            0 => _ = block_on(rig.call(request())).unwrap(),
            _ => {
                _ = BulkheadConfig::default().limit(2).assemble(&Hooks::default(), Some(&rig.layer))
            }
        });
        drop(first);
        rig.assert_empty();
    });
}
