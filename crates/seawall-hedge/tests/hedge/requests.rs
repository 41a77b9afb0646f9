use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use seawall_core::Overrides;

use super::*;

fn post() -> http::request::Builder {
    Request::post("/")
}

/// A PUT of four bytes, whose upload takes `millis`.
fn upload(millis: u64) -> Request<Body> {
    let frames = stream::iter(["ab", "cd"]).then(move |chunk| async move {
        sleep(ms(millis / 2)).await;
        Ok::<_, Error>(Frame::data(Bytes::from(chunk)))
    });
    Request::put("/").body(Body::new(StreamBody::new(frames))).unwrap()
}

#[tokio::test(start_paused = true)]
async fn only_a_request_that_is_safe_to_resend_is_hedged() {
    for (request, attempts) in [
        (post(), 1),
        (post().header("idempotency-key", "1"), 3),
        (post().extension(Overrides::new().retry(true)), 3),
        (Request::get("/").extension(Overrides::new().retry(false)), 1),
    ] {
        let request = request.body(Body::empty()).unwrap();
        let run = run(after(10), request, &[(1000, status::<503> as _); 3]).await;
        assert_eq!(run.starts.len(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn writes_can_be_declared_safe_and_one_can_still_opt_out() {
    for (request, attempts) in [(post(), 3), (post().extension(Overrides::new().retry(false)), 1)] {
        let (config, request) = (after(10).assume_idempotent(true), request.body(Body::empty()));
        let run = run(config, request.unwrap(), &[(1000, status::<200> as _); 3]).await;
        assert_eq!(run.starts.len(), attempts);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unsent_write_is_tried_again_and_is_not_called_unsent_once_it_has_left() {
    let unsent =
        || Err(Error::new(io::Error::from(io::ErrorKind::ConnectionRefused)).secondhand(false));
    let request = post().body(Body::empty()).unwrap();
    let run = run(after(10), request, &[(0, unsent), (1000, status::<503>)]).await;
    assert_eq!((run.status(), run.attempts()), (503, 2));
    assert_eq!(run.events, ["retry", "not_idempotent"]);
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_hedged_only_once_it_is_wholly_recorded() {
    let steps: [Step; 2] = [(1000, status::<200>), (0, status::<201>)];
    assert_eq!(run(after(100).replay_limit(4), upload(20), &steps).await.status(), 201);
    for (limit, millis) in [(3, 20), (4, 400)] {
        let run = run(after(100).replay_limit(limit), upload(millis), &steps).await;
        assert_eq!((run.status(), run.tokens), (200, Some(100)));
        assert_eq!(run.events, ["body_not_replayable"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_upload_that_fails_is_still_sent_again_if_it_fits() {
    let steps: [Step; 2] = [(0, status::<503>), (0, status::<201>)];
    assert_eq!(run(after(100), upload(400), &steps).await.status(), 201);
    let run = run(after(100).replay_limit(3), upload(400), &steps).await;
    assert_eq!((run.status(), run.tokens), (503, Some(100)));
}

#[tokio::test(start_paused = true)]
async fn a_hook_sends_each_hedge_elsewhere() {
    let config = after(10).before_hedge(|head, attempt| {
        head.uri = format!("http://replica-{attempt}.test{}", head.uri).parse().unwrap();
    });
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let upstream = service_fn(move |request: Request<Body>| {
        log.lock().unwrap().push(format!("{} {}", context::attempt(), request.uri()));
        async {
            sleep(ms(100)).await;
            status::<200>()
        }
    });
    config.build().unwrap().layer(upstream).oneshot(get()).await.unwrap();
    assert_eq!(
        *seen.lock().unwrap(),
        ["1 /", "2 http://replica-2.test/", "3 http://replica-3.test/"]
    );
}
