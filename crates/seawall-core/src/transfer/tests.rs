use std::{
    collections::VecDeque,
    future::poll_fn,
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Response, header::ACCEPT_ENCODING};
use http_body::Frame;
use http_body_util::StreamBody;

use super::{
    seen::{MAX_HASHED, Seen},
    *,
};
use crate::{body::Body, error::Error, response::RedirectTarget};

/// The heads of a file of ten bytes, of its first six, and of its last six.
const WHOLE: &str = "200\netag: a\ncontent-length: 10";
const START: &str = "206\netag: a\ncontent-range: bytes 0-5/10";
const REST: &str = "206\netag: a\ncontent-range: bytes 4-9/10";

/// A body of one frame for each word, which knows when it has ended.
struct Script(VecDeque<String>);

fn frame(word: &str) -> Result<Frame<Bytes>, Error> {
    match word {
        "reset" => Err(Error::new(io::Error::from(io::ErrorKind::ConnectionReset))),
        "garbled" => Err(Error::new("this is not gzip")),
        "trailers" => Ok(Frame::trailers(HeaderMap::new())),
        data => Ok(Frame::data(data.to_owned().into())),
    }
}

impl http_body::Body for Script {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        Poll::Ready(self.0.pop_front().as_deref().map(frame))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_empty()
    }
}

fn headers<'a>(lines: impl Iterator<Item = &'a str>) -> HeaderMap {
    let pairs = lines.map(|line| line.split_once(": ").unwrap());
    pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// `head` is a status and lines of headers.
fn response(head: &str, words: &str) -> Response<Body> {
    let script = Script(words.split_whitespace().map(str::to_owned).collect());
    let (mut response, mut lines) = (Response::new(Body::unread(script)), head.lines());
    *response.status_mut() = lines.next().unwrap().parse().unwrap();
    *response.headers_mut() = headers(lines);
    response
}

fn content(head: &str) -> Content {
    Content::of(&response(head, "unread")).unwrap()
}

fn download(head: &str, words: &str) -> Download {
    Download::new(content(head), response(head, words).into_body())
}

/// A word for each thing that the reader gets, with `$` where the download says that it has ended.
async fn read(download: &mut Download) -> String {
    let mut words = Vec::new();
    loop {
        match poll_fn(|cx| download.poll_next(&mut false, cx)).await {
            Next::Frame(frame) => words.push(match frame.into_data() {
                Ok(data) => String::from_utf8_lossy(&data).into_owned(),
                Err(_) => "trailers".into(),
            }),
            Next::End => return words.join(" "),
            Next::Broke(_) => return words.join(" ") + "!",
        }
        words.extend(download.is_end_stream().then(|| "$".into()));
    }
}

/// What the reader gets after the first four bytes, if the answer to `ask` is `head` and `words`.
async fn resume(first: &str, ask: Ask, head: &str, words: &str) -> String {
    let mut download = download(first, "0123 reset");
    assert_eq!(read(&mut download).await, "0123!");
    match download.position.join(ask, response(head, words), false, Duration::MAX).await {
        Ok(piece) => download.piece = piece,
        Err(Mismatch::Changed) => return "changed".into(),
        Err(Mismatch::Unusable) => return "unusable".into(),
        Err(Mismatch::Broke(_)) => return "broke".into(),
    }
    read(&mut download).await
}

#[test]
fn a_body_that_a_proxy_is_told_not_to_buffer_is_live() {
    let may_break = |value| may_break(&response(&format!("200\nx-accel-buffering: {value}"), "a"));
    assert_eq!(["no", "yes"].map(may_break), [false, true]);
}

#[test]
fn a_body_with_no_validator_is_resumed_only_if_all_of_it_can_be_hashed() {
    for (length, is_hashed) in [(32 << 20, true), ((32 << 20) + 1, false)] {
        let head = format!("200\ncontent-length: {length}");
        assert_eq!(Content::of(&response(&head, "a")).is_some(), is_hashed);
    }
    let mut seen = Seen::new(Some(MAX_HASHED), false);
    seen.len = MAX_HASHED - 1;
    let has_hash = [(); 2].map(|()| {
        seen.push(b"a");
        seen.hash().is_some()
    });
    assert_eq!(has_hash, [true, false]);
}

#[test]
fn a_length_a_tag_or_a_date_shows_that_a_body_is_no_feed() {
    for header in ["content-length: 5", "etag: W/a", "last-modified: yesterday"] {
        assert!(content(&format!("200\n{header}")).is_document(), "{header}");
    }
    assert!(!content("200").is_document());
}

#[test]
fn a_range_is_asked_for_uncompressed_unless_the_caller_chose_or_reads_compressed_bytes() {
    for (head, own, sent) in [
        ("200\netag: a", None, Some("identity")),
        ("200\netag: a", Some("accept-encoding: br"), Some("br")),
        ("200\netag: a\ncontent-encoding: gzip", None, None),
    ] {
        let mut request = headers(own.into_iter());
        content(head).ask(Ask::From(4), &mut request);
        assert_eq!(request.get(ACCEPT_ENCODING).map(|it| it.to_str().unwrap()), sent, "{head}");
    }
}

#[test]
fn another_encoding_type_or_status_is_other_content() {
    for (first, later) in [
        ("200\netag: a\ncontent-encoding: gzip", "200\netag: a"),
        ("200\ncontent-type: text/csv", "200\ncontent-type: text/html"),
        ("200", "203"),
    ] {
        let is_named_by = |head| content(first).is_named_by(&response(head, "a"));
        assert_eq!([first, later].map(is_named_by), [true, false], "{later}");
    }
}

#[test]
fn a_redirect_must_lead_to_the_same_path_whatever_its_host_and_query() {
    let redirected = |url: &str| {
        let mut response = response(WHOLE, "a");
        response.extensions_mut().insert(RedirectTarget(url.parse().unwrap()));
        response
    };
    let content = Content::of(&redirected("http://a/v1?sig=1")).unwrap();
    let found = ["http://b/v1?sig=2", "http://a/v2?sig=1"].map(redirected);
    assert_eq!(found.map(|later| content.is_named_by(&later)), [true, false]);
}

#[tokio::test]
async fn a_range_is_asked_for_only_from_the_middle_of_the_content() {
    for (words, may_ask_for_range, ask, remaining) in [
        ("0123 reset", true, Ask::From(4), 6),
        ("0123 reset", false, Ask::Again, 6),
        ("reset", true, Ask::Again, 10),
        ("0123456789 reset", true, Ask::Again, 0),
    ] {
        let mut download = download(WHOLE, words);
        read(&mut download).await;
        let found = (download.position.ask(may_ask_for_range), download.position.remaining());
        assert_eq!(found, (Some(ask), Some(remaining)), "{words}");
    }
}

#[tokio::test]
async fn progress_is_a_hundredth_of_the_range_that_the_caller_reads() {
    let head = "206\netag: a\ncontent-range: bytes 1000-1299/2000";
    let mut download = download(head, "12 3 45 6");
    for expected in [false, true, false, true] {
        let mut has_progressed = false;
        poll_fn(|cx| download.poll_next(&mut has_progressed, cx)).await;
        assert_eq!(has_progressed, expected, "after {} bytes", download.position.len());
    }
}

#[tokio::test]
async fn a_resumed_download_ends_with_the_last_byte_that_the_caller_asked_for() {
    for (first, head, words, expected) in [
        (WHOLE, REST, "456 789", "456 789 $"),
        (WHOLE, REST, "456789 reset", "456789"),
        (START, WHOLE, "0123456 789", "45 $"),
    ] {
        assert_eq!(resume(first, Ask::From(4), head, words).await, expected, "{words}");
    }
}

#[tokio::test]
async fn a_range_of_more_or_fewer_bytes_than_it_announced_is_an_error() {
    assert_eq!(resume(WHOLE, Ask::From(4), REST, "456 7890").await, "456!");
    assert_eq!(resume(WHOLE, Ask::From(4), REST, "456").await, "456!");
    let head = format!("{REST}\ncontent-length: 5");
    assert_eq!(resume(WHOLE, Ask::From(4), &head, "56789").await, "unusable");
}

#[tokio::test]
async fn trailers_are_passed_on_only_from_a_response_with_all_of_the_content() {
    let all_as_a_range = "206\netag: a\ncontent-range: bytes 0-9/10";
    for (head, words, expected) in [
        (WHOLE, "0123456789 trailers", "456789 trailers $"),
        (REST, "456789 trailers", "456789"),
        (all_as_a_range, "0123456789 trailers", "456789"),
    ] {
        assert_eq!(resume(WHOLE, Ask::From(4), head, words).await, expected, "{head}");
    }
}

#[tokio::test]
async fn a_response_that_is_reset_before_its_new_bytes_broke_and_one_that_is_garbled_is_unusable() {
    assert_eq!(resume(WHOLE, Ask::Again, WHOLE, "01 reset").await, "broke");
    assert_eq!(resume(WHOLE, Ask::Again, WHOLE, "01 garbled").await, "unusable");
}

#[tokio::test]
async fn another_tag_on_a_range_of_a_body_that_may_have_been_decompressed_proves_no_change() {
    for (ask, expected) in [(Ask::From(4), "unusable"), (Ask::Again, "changed")] {
        assert_eq!(resume("200\netag: a", ask, "200\netag: b", "0123").await, expected);
    }
}

/// How many frames are read ahead from a response that repeats `word` for a megabyte or more.
async fn held(head: &str, word: &'static str) -> usize {
    let (mut response, count) = (response(head, ""), Arc::new(AtomicUsize::new(0)));
    let counter = count.clone();
    let frames = stream::repeat(word).take(8192).map(move |word| {
        counter.fetch_add(1, Relaxed);
        frame(word)
    });
    *response.body_mut() = Body::unread(StreamBody::new(frames));
    hold(&mut response, |_, _| true).await.unwrap();
    count.load(Relaxed)
}

#[tokio::test(start_paused = true)]
async fn a_body_is_held_up_to_256_kib_or_64_if_it_can_be_resumed_or_until_its_trailers() {
    // A tiny frame counts as 128 bytes, and there is room for one beyond the limit.
    for (head, word, frames) in [
        ("200", "a", 2048 + 2),
        ("200\netag: a", "a", 512 + 2),
        ("200\netag: a\ncontent-length: 65536", "a", 512 + 2),
        ("200\netag: a\ncontent-length: 65537", "a", 0),
        ("200", "trailers", 1),
    ] {
        assert_eq!(held(head, word).await, frames, "{head}");
    }
}

#[tokio::test]
async fn a_held_body_can_go_on_from_an_offset_only_once_it_has_some_bytes() {
    for (words, is_resumable) in [("reset", false), ("0 reset", true)] {
        let held = hold(&mut response(WHOLE, words), |_, is_resumable| !is_resumable).await;
        assert_eq!(held.is_ok(), is_resumable, "{words}");
    }
}
