use std::{
    task::{Context, Waker},
    time::Duration,
};

use http::header::CACHE_CONTROL;
use http_body_util::BodyExt;
use seawall_cache::{
    CacheLayer,
    aside::{AsideConfig, CacheAside},
};
use seawall_core::Body;
use shuttle::future::{block_on, yield_now};
use tower::{Layer, Service, service_fn};

use crate::{Count, check, race, request};

/// The checker does not see the table's own locks. A value is cloned just before the table is
/// written and just after it is read, so this lets other threads run there.
struct Value(usize);

impl Clone for Value {
    fn clone(&self) -> Self {
        shuttle::thread::sleep(Duration::ZERO);
        Self(self.0)
    }
}

fn aside() -> CacheAside<(), Value> {
    AsideConfig::default().build().unwrap()
}

/// Gets the value, which is the number of the load that made it. The first `failures` loads fail.
async fn get(cache: &CacheAside<(), Value>, loads: &Count, failures: usize) -> Result<usize, ()> {
    let load = || async {
        let number = loads.add();
        yield_now().await;
        if number > failures { Ok(Value(number)) } else { Err(()) }
    };
    cache.get_or_load((), load).await.map(|value| value.0)
}

#[test]
fn callers_that_miss_at_once_share_one_load() {
    check(|_| {
        let (cache, loads) = (aside(), Count::default());
        assert_eq!(race(3, |_| block_on(get(&cache, &loads, 0))), [Ok(1); 3]);
    });
}

#[test]
fn a_leader_that_leaves_strands_no_waiter() {
    check(|_| {
        let (cache, loads) = (aside(), Count::default());
        let values = race(3, |thread| {
            let mut call = Box::pin(get(&cache, &loads, 0));
            if thread == 0 {
                _ = call.as_mut().poll(&mut Context::from_waker(Waker::noop()));
                return None;
            }
            block_on(call).ok()
        });
        assert_eq!(values[1..], [Some(loads.get()); 2]);
    });
}

#[test]
fn a_failed_load_fails_only_its_own_caller() {
    check(|_| {
        let (cache, loads) = (aside(), Count::default());
        let values = race(3, |_| block_on(get(&cache, &loads, 1)));
        assert_eq!(values.iter().flatten().count(), 2);
    });
}

#[test]
fn a_load_from_before_an_invalidation_is_not_served_after_it() {
    check(|_| {
        let (cache, loads) = (aside(), Count::default());
        race(3, |thread| {
            let mut outdated = 0;
            if thread == 0 {
                outdated = loads.get();
                cache.invalidate(&());
            }
            assert!(block_on(get(&cache, &loads, 0)).unwrap() > outdated);
        });
    });
}

#[test]
fn requests_that_miss_at_once_reach_the_upstream_once() {
    check(|_| {
        let (layer, sent) = (CacheLayer::default(), Count::default());
        let count = sent.clone();
        let service = layer.layer(service_fn(move |_| {
            count.add();
            async {
                yield_now().await;
                http::Response::builder().header(CACHE_CONTROL, "max-age=60").body(Body::from("hi"))
            }
        }));
        race(3, |_| {
            let response = block_on(service.clone().call(request())).unwrap();
            assert_eq!(block_on(response.into_body().collect()).unwrap().to_bytes(), "hi");
        });
        assert_eq!(sent.get(), 1);
    });
}
