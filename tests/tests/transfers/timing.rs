//! When a response is handed over and when a stall is found, on paused time.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::{Body as _, Frame};
use http_body_util::{BodyExt, StreamBody};
use seawall::{Body, Error, Pipeline};
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};

use crate::{millis, quick, read};

const FOR_EVER: Duration = Duration::MAX;
const SIZED: [(&str, &str); 2] = [("content-length", "4"), ("etag", "\"a\"")];

/// A body that waits before each piece. An empty piece is a reset, and two others name errors.
fn body<const N: usize>(pieces: [(Duration, &'static str); N]) -> Body {
    Body::new(StreamBody::new(stream::iter(pieces).then(async |(wait, piece)| {
        sleep(wait).await;
        match piece {
            "" => Err(io::Error::from(io::ErrorKind::ConnectionReset)),
            "timeout" => Err(io::ErrorKind::TimedOut.into()),
            "garbled" => Err(io::Error::other("this is not gzip")),
            _ => Ok(Frame::data(Bytes::from(piece))),
        }
    })))
}

fn response(headers: &[(&str, &str)], body: Body) -> Response<Body> {
    let add = |builder: http::response::Builder, &(name, value)| builder.header(name, value);
    headers.iter().fold(Response::builder(), add).body(body).unwrap()
}

fn stalling(headers: &[(&str, &str)], quiet: Duration) -> Response<Body> {
    response(headers, body([(millis(0), "ab"), (quiet, "cd")]))
}

/// The bytes of a [`SIZED`] file from `start`.
fn rest(start: usize, body: Body) -> Response<Body> {
    let mut rest = response(&[SIZED[1], ("content-range", &format!("bytes {start}-3/4"))], body);
    *rest.status_mut() = http::StatusCode::PARTIAL_CONTENT;
    rest
}

/// Sends half of a [`SIZED`] file, and ends with `error` once it is no longer held.
fn breaking(error: &'static str) -> Response<Body> {
    response(&SIZED, body([(millis(0), "ab"), (millis(1000), error)]))
}

/// Makes a GET that `answer` answers, if at all, given the number of the request. Also gives their count.
async fn get<A: Into<Option<Response<Body>>>>(
    pipeline: &Pipeline,
    answer: impl Fn(usize) -> A + Clone + Send + 'static,
) -> (Response<Body>, Arc<AtomicUsize>) {
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let upstream = service_fn(move |_: Request<Body>| {
        let answer = answer(count.fetch_add(1, Relaxed) + 1).into();
        async {
            let Some(answer) = answer else { return std::future::pending().await };
            Ok::<_, Error>(answer)
        }
    });
    let request = Request::get("http://a.test/").body(Body::empty()).unwrap();
    (pipeline.layer(upstream).oneshot(request).await.unwrap(), requests)
}

#[tokio::test(start_paused = true)]
async fn the_likelier_a_body_is_a_stream_the_sooner_its_first_bytes_come() {
    for (header, held) in [
        (("content-type", "text/event-stream"), 0),
        (("content-type", "application/x-ndjson"), 0),
        (("content-type", "application/grpc"), 0),
        (("content-length", "300000"), 0),
        (("content-type", "text/plain"), 50),
        (("content-type", "application/json"), 100),
        (("content-length", "4"), 250),
    ] {
        let began = Instant::now();
        let (mut response, _) =
            get(&Pipeline::standard(), move |_| stalling(&[header], FOR_EVER)).await;
        assert_eq!(response.frame().await.unwrap().unwrap().into_data().unwrap(), "ab");
        assert_eq!(began.elapsed(), millis(held), "{header:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn holding_a_response_never_makes_its_call_time_out() {
    let pipeline = quick().timeout(millis(20)).attempt_timeout(None).build().unwrap();
    let (response, _) = get(&pipeline, |_| stalling(&[], millis(30))).await;
    assert_eq!(read(response.into_body()).await.0, b"abcd");
}

#[tokio::test(start_paused = true)]
async fn a_stalled_download_is_resumed_after_ten_seconds() {
    let (response, requests) = get(&Pipeline::standard(), |number| match number {
        1 => stalling(&SIZED, FOR_EVER),
        _ => rest(2, "cd".into()),
    })
    .await;
    let began = Instant::now();
    assert_eq!(response.collect().await.unwrap().to_bytes(), "abcd");
    assert_eq!((began.elapsed(), requests.load(Relaxed)), (millis(10_000), 2));
}

#[tokio::test(start_paused = true)]
async fn a_stall_that_cannot_be_resumed_has_the_calls_own_limit() {
    // With no length or validator the body may be a quiet feed, and is not asked for again.
    for (headers, expected) in [(&[][..], 1), (&SIZED, 2)] {
        for (quiet, survives) in [(25_000, true), (35_000, false)] {
            let (response, requests) = get(&Pipeline::standard(), move |number| match number {
                1 => stalling(headers, millis(quiet)),
                _ => response(&[("etag", "\"b\"")], "wxyz".into()),
            })
            .await;
            let (bytes, error) = read(response.into_body()).await;
            assert_eq!((bytes == b"abcd", error.is_none()), (survives, survives), "{headers:?}");
            assert_eq!(requests.load(Relaxed), expected, "{headers:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_is_not_a_stall() {
    let (mut response, requests) =
        get(&Pipeline::standard(), |_| stalling(&SIZED, millis(1000))).await;
    response.frame().await;
    sleep(millis(60_000)).await;
    assert_eq!(response.collect().await.unwrap().to_bytes(), "cd");
    assert_eq!(requests.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_feed_that_breaks_late_is_not_started_again() {
    let feed =
        |_| response(&[], body([(millis(0), "ab"), (millis(9000), "cd"), (millis(9000), "")]));
    let (response, requests) = get(&Pipeline::standard(), feed).await;
    assert!(response.collect().await.is_err());
    assert_eq!(requests.load(Relaxed), 1);
}

#[tokio::test(start_paused = true)]
async fn a_resume_that_gets_no_answer_is_sent_again_after_ten_seconds() {
    let (response, _) = get(&Pipeline::standard(), |number| match number {
        1 => Some(breaking("")),
        2 => None,
        _ => Some(rest(2, "cd".into())),
    })
    .await;
    let began = Instant::now();
    assert_eq!(response.collect().await.unwrap().to_bytes(), "abcd");
    assert!((10..12).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_resumed_body_knows_how_much_of_it_is_left() {
    let answer = |number| if number == 1 { breaking("") } else { rest(2, "cd".into()) };
    let mut body = get(&Pipeline::standard(), answer).await.0.into_body();
    for left in [2, 0] {
        body.frame().await.unwrap().unwrap();
        assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(left), left == 0));
    }
}

#[tokio::test(start_paused = true)]
async fn progress_renews_the_retries_after_a_reset_but_not_after_the_clients_own_timeout() {
    let pipeline = quick().edit_retry(|retry| retry.retries(1)).build().unwrap();
    for (error, expected) in [("", "aaaa"), ("timeout", "aa"), ("garbled", "a")] {
        let (response, _) = get(&pipeline, move |number| {
            let body = body([(millis(0), "a"), (millis(1000), error)]);
            if number == 1 { response(&SIZED, body) } else { rest(number - 1, body) }
        })
        .await;
        assert_eq!(read(response.into_body()).await.0, expected.as_bytes(), "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_reader_hears_of_the_break_if_a_resume_is_refused_and_otherwise_of_a_change() {
    // A 206 that names no range is of no use.
    for (status, says) in [(404, "connection reset"), (206, "no longer has the same content")] {
        let (response, _) = get(&Pipeline::standard(), move |number| match number {
            1 => breaking(""),
            _ => Response::builder().status(status).body(Body::empty()).unwrap(),
        })
        .await;
        let cause = response.collect().await.unwrap_err().into_inner().unwrap().to_string();
        assert!(cause.contains(says), "{status}: {cause}");
    }
}
