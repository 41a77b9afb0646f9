use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody, channel::Channel};
use seawall_cache::CacheConfig;
use seawall_core::{Body, BoxError};
use tokio::time::{Instant, advance, sleep};
use tower::ServiceExt;

use crate::rig::*;

type Item = Result<Frame<Bytes>, BoxError>;

fn data(bytes: impl Into<Bytes>) -> Item {
    Ok(Frame::data(bytes.into()))
}

/// A body of unknown length that takes 10 ms over each item.
fn paced(items: impl IntoIterator<Item = Item, IntoIter: Send + 'static>) -> Body {
    Body::new(StreamBody::new(stream::iter(items).then(async |item| {
        sleep(10 * MS).await;
        item
    })))
}

fn streaming(config: CacheConfig, headers: Headers<'static>, body: fn() -> Body) -> Rig {
    Rig::new(config, move |_, _| async move { reply(200, headers, body()) })
}

async fn open(rig: &Rig) -> Body {
    rig.service().oneshot(request("GET", "/", &[])).await.unwrap().into_body()
}

#[tokio::test(start_paused = true)]
async fn a_body_streams_through_while_it_is_stored() {
    let (mut sender, body) = Channel::<Bytes>::new(1);
    let rig = Rig::scripted(CacheConfig::default(), [reply(200, &[FRESH], Body::new(body))]);
    let mut body = open(&rig).await;
    for chunk in ["a", "bc"] {
        sender.send_data(chunk.into()).await.unwrap();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), chunk);
        assert!(!body.is_end_stream());
    }
    drop(sender);
    assert!(body.frame().await.is_none());
    let got = rig.get(&[]).await;
    assert_eq!(
        (got.is_hit(), &got.body[..], got.header("content-length")),
        (true, &b"abc"[..], Some("3"))
    );
    assert_eq!(rig.layer.snapshot().transit_bytes, 0);
}

#[tokio::test(start_paused = true)]
async fn the_size_limit_is_exact_and_a_larger_body_arrives_whole() {
    for (len, is_stored) in [(100_000, true), (100_001, false), (1_000_000, false)] {
        for is_streamed in [false, true] {
            let content: Bytes = (0..len).map(|at| (at % 251) as u8).collect();
            let sent = content.clone();
            let rig = Rig::new(CacheConfig::default().max_entry_size(100_000), move |_, _| {
                let chunks: Vec<_> = sent.chunks(7001).map(|chunk| data(chunk.to_vec())).collect();
                std::future::ready(reply(
                    200,
                    &[FRESH],
                    if is_streamed { paced(chunks) } else { sent.clone().into() },
                ))
            });
            for is_hit in [false, is_stored] {
                let got = rig.get(&[]).await;
                assert!(got.is_hit() == is_hit && got.body == content, "{len} {is_streamed}");
            }
            assert_eq!(rig.layer.snapshot().transit_bytes, 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_falls_short_or_has_trailers_is_passed_on_and_not_stored() {
    let broken =
        streaming(CacheConfig::default(), &[FRESH], || paced([data("a"), Err("reset".into())]));
    let mut body = open(&broken).await;
    sleep(secs(1)).await;
    assert!(body.frame().await.unwrap().is_ok() && body.frame().await.unwrap().is_err());

    let short =
        streaming(CacheConfig::default(), &[FRESH, ("content-length", "2")], || paced([data("a")]));
    assert_eq!(short.get(&[]).await.body, "a");

    let trailed = streaming(CacheConfig::default(), &[FRESH], || {
        paced([data("a"), Ok(Frame::trailers(Default::default()))])
    });
    assert!(open(&trailed).await.collect().await.unwrap().trailers().is_some());

    let panicking = streaming(CacheConfig::default(), &[FRESH], || {
        paced((0..1).map(|_| panic!("a broken body")))
    });
    assert!(open(&panicking).await.collect().await.is_err());

    for rig in [broken, short, trailed, panicking] {
        let snapshot = rig.layer.snapshot();
        assert_eq!((snapshot.stored_bytes, snapshot.flights), (0, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_breaks_leaves_the_stale_response() {
    let replies = [reply(200, &[FRESH], "old"), reply(200, &[FRESH], paced([Err("reset".into())]))];
    let rig = Rig::scripted(CacheConfig::default(), replies);
    rig.get(&[]).await;
    advance(secs(60)).await;
    rig.send(request("GET", "/", &[])).await.unwrap_err();
    assert_eq!(rig.get(&[]).await.body, "old");
}

#[tokio::test(start_paused = true)]
async fn a_body_that_is_dropped_halfway_is_dropped_upstream() {
    let rig = streaming(CacheConfig::default(), &[FRESH], || paced([data("a"), data("b")]));
    open(&rig).await.frame().await;
    sleep(secs(1)).await;
    let snapshot = rig.layer.snapshot();
    assert_eq!((snapshot.stored_bytes, snapshot.transit_bytes, snapshot.flights), (0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn waiters_are_served_though_the_leader_never_reads_its_body() {
    for is_dropped in [false, true] {
        let rig = streaming(CacheConfig::default(), &[FRESH], || paced([data("a"), data("b")]));
        let leader = open(&rig).await;
        let leave = async {
            sleep(MS).await;
            (!is_dropped).then_some(leader)
        };
        let (waiter, _) = tokio::join!(rig.get(&[]), leave);
        assert_eq!((&waiter.body[..], rig.calls()), (&b"ab"[..], 1));
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_body_holds_others_up_once_and_briefly_and_an_event_stream_never() {
    let cases: [(Headers<'static>, u64); 2] =
        [(&[FRESH], 1), (&[FRESH, ("content-type", "text/event-stream")], 0)];
    for (headers, wait) in cases {
        let rig = streaming(CacheConfig::default(), headers, || paced((0..).map(|_| data("x"))));
        let start = Instant::now();
        let _open = [open(&rig).await, open(&rig).await, open(&rig).await];
        assert_eq!((start.elapsed(), rig.calls()), (secs(wait), 3));
    }
}

#[tokio::test(start_paused = true)]
async fn entries_and_fills_together_stay_within_the_capacity() {
    const CAPACITY: usize = 1 << 20;
    let config = CacheConfig::default().capacity(CAPACITY);
    let rig = streaming(config, &[FRESH], || paced((0..4).map(|_| data(vec![0; 4096]))));
    let callers = join_all((0..64).map(async |caller| {
        for item in 0..20 {
            assert_eq!(rig.at("GET", &format!("/{caller}/{item}")).await.body.len(), 16_384);
            let snapshot = rig.layer.snapshot();
            assert!(snapshot.stored_bytes + snapshot.transit_bytes <= CAPACITY);
        }
    }));
    callers.await;
    assert!(rig.layer.snapshot().stored_bytes > CAPACITY / 2);
}

#[tokio::test(start_paused = true)]
async fn a_streaming_upload_is_sent_once_and_unchanged() {
    let rig = Rig::new(CacheConfig::default(), async |request, _| {
        reply(200, &[FRESH], request.into_body())
    });
    for method in ["POST", "GET"] {
        let upload = request(method, "/", &[]).map(|_| paced([data("a"), data("b")]));
        assert_eq!(rig.send(upload).await.unwrap().body, "ab");
    }
    assert_eq!((rig.calls(), rig.layer.snapshot().stored_bytes), (2, 0));
}
