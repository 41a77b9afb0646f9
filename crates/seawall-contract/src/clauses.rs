//! The clauses of the contract.

use std::{cell::Cell, future::poll_fn, panic::AssertUnwindSafe, task::Poll, time::Duration};

use futures_util::{
    FutureExt,
    future::{LocalBoxFuture, join, join_all},
};
use http::{Method, StatusCode};
use http_body::Body as _;
use seawall_core::{Body, Overrides};
use tokio::time::{sleep, timeout};
use tower::{Service, ServiceExt};

use crate::{
    Contract, Frames, Piece, UpstreamError,
    rig::{Exchange, HOUR, Rig, get, joined},
    upstream::{Reply, Site},
};

/// Scripts that lead layers down their slow paths: retries, hedges, fallbacks and cache fills.
fn detours() -> [Vec<Reply>; 5] {
    [
        vec![],
        vec![Reply::ok("max-age=1, stale-while-revalidate=60")],
        vec![Reply::Unavailable(0), Reply::Reset],
        vec![Reply::Slow, Reply::Slow],
        vec![Reply::Error],
    ]
}

impl Contract {
    /// Every attempt, background ones too, goes to an instance that has reported ready.
    pub fn calls_only_a_ready_service(&self) {
        for script in detours() {
            self.run("calls in turn", &script, async |rig| {
                let mut service = rig.service.clone();
                for _ in 0..3 {
                    let service = service.ready().await.expect("the service becomes ready");
                    if let Ok(response) = service.call(get("/")).await {
                        rig.read(response).await;
                    }
                    sleep(Duration::from_secs(2)).await;
                }
            });
        }
    }

    /// Clones work side by side, and a future works after its service has been dropped.
    pub fn clones_and_futures_stand_alone(&self) {
        self.run("three clones", &[], async |rig| {
            let calls = ["/a", "/a", "/b"].map(async |path| {
                let mut clone = rig.service.clone();
                let future = clone.ready().await?.call(get(path));
                drop(clone);
                Ok(rig.read(future.await?).await)
            });
            join_all(calls).await.into_iter().for_each(|exchange| rig.assert_ok(exchange));
        });
    }

    /// A clone that is ready but idle holds no permit, of the layer or of the inner service.
    pub fn idle_clones_hold_nothing(&self) {
        self.run("idle clones", &[], async |rig| {
            let mut idle = vec![rig.service.clone(); 100];
            for clone in &mut idle {
                for _ in 0..10 {
                    clone.ready().await.expect("the service becomes ready");
                }
            }
            assert_eq!(rig.upstream.in_use(), 0, "idle clones reserved the inner service: {rig}");
            rig.assert_ok(rig.send(get("/")).await);
        });
    }

    /// A call can be dropped after any number of polls, up to the end of its body: when it is
    /// alone, ahead of another call, or behind one. The other call still ends.
    pub fn survives_a_drop_at_every_await(&self) {
        for script in detours().into_iter().chain([vec![Reply::Hang], vec![Reply::NeverReady]]) {
            let can_end = !matches!(script[..], [Reply::Hang | Reply::NeverReady]);
            let places: &[_] = if can_end { &["alone", "ahead", "behind"] } else { &["alone"] };
            for &place in places {
                let is_done = Cell::new(false);
                for polls in (0..200).take_while(|_| !is_done.get()) {
                    is_done.set(true);
                    self.run(("dropped", place, polls), &script, async |rig| {
                        let mut service = rig.service.clone();
                        service.ready().await.expect("the service becomes ready");
                        let dropped = async {
                            let response = service.call(get("/"));
                            let call = async { Ok(rig.read(response.await?).await) };
                            if timeout(HOUR, drop_after(polls, call.boxed_local())).await
                                == Ok(true)
                            {
                                is_done.set(false);
                            }
                        };
                        match place {
                            "ahead" => drop(join(dropped, rig.send(get("/"))).await),
                            "behind" => drop(join(rig.send(get("/")), dropped).await),
                            _ => dropped.await,
                        }
                    });
                }
            }
        }
    }

    /// A panic in the inner service's `poll_ready`, `call`, future or body reaches the caller.
    pub fn survives_a_panic(&self) {
        for site in [Site::Ready, Site::Call, Site::Future, Site::Body] {
            self.run("a panic", &[Reply::Panic(site)], async |rig| {
                match AssertUnwindSafe(rig.send(get("/"))).catch_unwind().await {
                    Err(panic) => assert_eq!(panic.downcast_ref(), Some(&site), "{rig}"),
                    Ok(exchange) => panic!("the panic became {exchange:?}: {rig}"),
                }
            });
        }
    }

    /// A loop of calls that end at once, as refusals and cache hits do, lets other tasks run.
    pub fn lets_other_tasks_run(&self) {
        // Well over what tokio lets a task do before it must yield.
        const CALLS: usize = 300;
        let (hit, down) = ((StatusCode::OK, "max-age=60"), (StatusCode::BAD_GATEWAY, "no-store"));
        for (script, (status, cache_control)) in
            [(&[][..], hit), (&[], down), (&[Reply::Hang], hit)]
        {
            self.run(("a loop", status), script, async |rig| {
                rig.upstream.log().usual = Some(Reply::AtOnce(status, cache_control));
                // If this hangs, it keeps the layer's only permit throughout.
                let mut first = rig.send(get("/first"));
                let _ = timeout(Duration::from_millis(100), &mut first).await;
                // The first round opens circuits and fills caches.
                for _ in 0..2 {
                    let other = tokio::spawn(async {});
                    for _ in 0..CALLS {
                        let _ = timeout(Duration::from_secs(1), rig.send(get("/"))).await;
                    }
                    assert!(other.is_finished(), "no other task ran in {CALLS} calls: {rig}");
                }
            });
        }
    }

    /// The caller can downcast to the [`UpstreamError`] of calls or of a `poll_ready` that keep failing.
    pub fn keeps_the_inner_error(&self) {
        for reply in [Reply::Error, Reply::ReadyError] {
            // A layer with other endpoints to try would rightly hide a single one.
            self.run("errors", &vec![reply; 8], async |rig| {
                let error = rig.send(get("/")).await.expect_err("the error reaches the caller");
                assert_eq!(error.downcast_ref(), Some(&UpstreamError), "{error}: {rig}");
            });
        }
    }

    /// Every short response body arrives frame for frame, with a true size hint and end flag. Only a
    /// response that may be cached can have its data frames joined.
    pub fn keeps_response_frames(&self) {
        for frames in Frames::all(3) {
            for cache_control in ["no-store", "max-age=60"] {
                let reply = Reply::Ok(cache_control, frames.clone());
                self.run("a response body", &[reply.clone(), reply], async |rig| {
                    // A layer that may send the request again would make up for a body that breaks.
                    let get = |path| {
                        let (mut request, once) = (get(path), Overrides::new().retry(false));
                        if frames.pieces.contains(&Piece::Error) {
                            request.extensions_mut().insert(once);
                        }
                        request
                    };
                    let first =
                        rig.service.clone().oneshot(get("/")).await.expect("the call succeeds");
                    assert_length(&frames, first.body().size_hint().exact(), rig);
                    let (status, first) = rig.read(first).await;
                    assert_eq!(
                        (status, joined(&first)),
                        (StatusCode::OK, joined(&frames.content())),
                        "{rig}"
                    );
                    if cache_control == "no-store" {
                        assert_eq!(first, frames.content(), "{rig}");
                    }
                    let (_, second) = rig.send(get("/")).await.expect("the call succeeds");
                    assert_eq!(joined(&second), joined(&frames.content()), "{rig}");
                });
            }
        }
    }

    /// Every short request body arrives frame for frame. If it is sent again, it arrives whole,
    /// however much of it the first attempt had read.
    pub fn keeps_request_frames(&self) {
        for frames in Frames::all(3) {
            let put = || {
                let mut request = get("/").map(|_| Body::new(frames.body()));
                *request.method_mut() = Method::PUT;
                request
            };
            self.run(&frames, &[], async |rig| {
                rig.assert_ok(rig.send(put()).await);
                assert_eq!(rig.upstream.log().received, [Ok(frames.content())], "{rig}");
                assert_length(&frames, rig.upstream.log().last_length, rig);
            });
            // A broken body may fail the call in any way, but must never arrive as a complete one.
            let breaks = frames.pieces.contains(&Piece::Error);
            for read_first in [0, 1, usize::MAX] {
                self.run(&frames, &[Reply::Unavailable(read_first)], async |rig| {
                    let exchange = rig.send(put()).await;
                    assert!(breaks || exchange.is_ok(), "{exchange:?}: {rig}");
                    for received in &rig.upstream.log().received {
                        assert_eq!(
                            received.as_deref().map(joined),
                            Ok(joined(&frames.content())),
                            "{rig}"
                        );
                    }
                });
            }
        }
    }
}

/// Without its length a message goes out chunked, or as a GET, with no body at all.
fn assert_length(frames: &Frames, length: Option<u64>, rig: &Rig) {
    assert!(
        frames.length().is_none_or(|known| length == Some(known)),
        "the length was lost: {rig}"
    );
}

/// Polls `call` that many times, and drops it when it is next woken. False if it ended first.
async fn drop_after(mut polls: u32, mut call: LocalBoxFuture<'_, Exchange>) -> bool {
    poll_fn(|cx| {
        let Some(left) = polls.checked_sub(1) else { return Poll::Ready(true) };
        polls = left;
        call.poll_unpin(cx).map(|_| false)
    })
    .await
}
