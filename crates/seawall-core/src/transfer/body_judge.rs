//! Shows a judge the start of a response's body, and leaves the body as if it were unread.

use std::{collections::VecDeque, time::Duration};

use http::{HeaderMap, Response};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::timeout_at;

use super::content::has_type;
use crate::{
    body::Body,
    classify::{Verdict, grpc},
    context::Deadline,
    replay::Reservation,
    response::Outcome,
    util::Moment,
};

/// What a frame's place in the queue takes, beside its bytes.
const FRAME_OVERHEAD: usize = 128;

/// Reads up to `max_bytes` for up to `max_time`, and leaves what `judge` makes of that on the
/// response, where every layer finds it.
pub async fn judge_body(
    response: &mut Response<Body>,
    max_bytes: usize,
    max_time: Duration,
    judge: impl FnOnce(Outcome<'_>, &[u8]) -> Option<Verdict>,
) {
    // A gRPC stream may send nothing until its caller has had the head, and its status is not text.
    if grpc::is_grpc(response.headers()) {
        return;
    }
    let mut start = Start::new(response.headers(), max_bytes);
    match response.body().as_bytes() {
        Some(bytes) => start.push(bytes),
        None => read(response.body_mut(), &mut start, max_time).await,
    }
    let outcome = Outcome::Response(response);
    if let Some(verdict) = judge(outcome, &start.bytes).map(|it| outcome.judged_as(it)) {
        response.extensions_mut().insert(verdict);
    }
}

async fn read(body: &mut Body, start: &mut Start, max_time: Duration) {
    // The response came in time, so reading it must not make the call time out.
    let until = Moment::now().after(max_time).min(Deadline::current().at);
    let is_sized = body.size_hint().exact().is_some();
    let (mut items, mut size, mut room) = (VecDeque::new(), 0, Reservation::default());
    while !start.is_complete
        && let Ok(Some(item)) = timeout_at(until.into(), body.frame()).await
    {
        let data = item.as_ref().ok().and_then(|frame| frame.data_ref()).cloned();
        items.push_back(item);
        let Some(data) = data else { break };
        start.push(&data);
        size += data.len() + FRAME_OVERHEAD;
        if !room.grow_if_spare(size + start.bytes.len()) || items.len() > start.max_bytes {
            break;
        }
    }
    body.put_back(items, is_sized, room);
}

/// How a body is divided into events.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    None,
    /// Each line that is not blank is one.
    Lines,
    /// Server-sent events: a blank line ends one, if it has had a `data` field.
    Events,
}

/// The start of a body. Of a stream it is the first event, however that was cut into frames.
struct Start {
    bytes: Vec<u8>,
    max_bytes: usize,
    framing: Framing,
    /// Where the line in progress begins.
    line: usize,
    has_data: bool,
    is_complete: bool,
}

impl Start {
    fn new(headers: &HeaderMap, max_bytes: usize) -> Self {
        let framing = match () {
            () if has_type(headers, &["event-stream"]) => Framing::Events,
            () if has_type(headers, &["ndjson", "jsonl", "json-seq"]) => Framing::Lines,
            () => Framing::None,
        };
        Self::of(framing, max_bytes)
    }

    fn of(framing: Framing, max_bytes: usize) -> Self {
        Self { bytes: Vec::new(), max_bytes, framing, line: 0, has_data: false, is_complete: false }
    }

    fn push(&mut self, data: &[u8]) {
        let from = self.bytes.len();
        self.bytes.extend_from_slice(&data[..data.len().min(self.max_bytes - from)]);
        self.is_complete = self.bytes.len() == self.max_bytes;
        if self.framing != Framing::None
            && let Some(end) = (from..self.bytes.len()).find(|&at| self.ends_event(at))
        {
            self.bytes.truncate(end + 1);
            self.is_complete = true;
        }
    }

    /// Takes in the byte `at`. A line ends with CR, LF or both.
    fn ends_event(&mut self, at: usize) -> bool {
        if !matches!(self.bytes[at], b'\r' | b'\n') {
            return false;
        }
        let line = &self.bytes[std::mem::replace(&mut self.line, at + 1)..at];
        if self.framing == Framing::Lines {
            return !line.trim_ascii().is_empty();
        }
        let field = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        self.has_data |= field == b"data" || field.starts_with(b"data:");
        self.has_data && line.is_empty() && !self.bytes[..=at].ends_with(b"\r\n")
    }
}

/// Checks that the start of `body` does not depend on how it is cut into frames, and gives it.
#[cfg(any(test, fuzzing))]
#[cfg_attr(not(fuzzing), expect(unreachable_pub, reason = "only the fuzzer calls it from outside"))]
pub fn fuzz(body: &[u8], frame: usize, max_bytes: usize) -> [Vec<u8>; 3] {
    [Framing::None, Framing::Lines, Framing::Events].map(|framing| {
        let (mut whole, mut cut) = (Start::of(framing, max_bytes), Start::of(framing, max_bytes));
        whole.push(body);
        for frame in body.chunks(frame) {
            if !cut.is_complete {
                cut.push(frame);
            }
        }
        assert!(cut.bytes == whole.bytes && cut.bytes.len() <= max_bytes);
        assert!(body.starts_with(&cut.bytes));
        cut.bytes
    })
}

#[cfg(test)]
mod tests {
    use super::fuzz;

    #[test]
    fn the_first_event_ends_at_the_same_byte_however_it_is_cut() {
        for (first, rest) in [
            ("data: a\n\n", "data: b\n\n"),
            ("event: error\r\ndata: a\r\n\r", "\ndata: b\r\n\r\n"),
            ("data: a\rdata: b\r\r", "data: c"),
            (": keep-alive\n\nretry: 5\n\ndata\n\n", "data: b\n\n"),
            ("\u{feff}data: a\n\n", "x"),
            ("database: a\n\ndata: unfinished\n", ""),
        ] {
            for frame in 1..8 {
                let [.., event] = fuzz(format!("{first}{rest}").as_bytes(), frame, 100);
                assert_eq!(event, first.as_bytes(), "{first:?} in frames of {frame}");
            }
        }
    }

    #[test]
    fn a_stream_of_lines_ends_at_its_first_and_any_body_at_the_bound() {
        let [plain, line, event] = fuzz(b"\n{}\n{}\n{}\n", 2, 8);
        assert_eq!([&plain[..], &line, &event], [&b"\n{}\n{}\n{"[..], b"\n{}\n", &plain]);
    }
}
