//! Joins the bodies of several responses into exactly the content of the first.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::{
    Ask, Content,
    content::{Proof, length},
    content_range::ContentRange,
    seen::{MAX_HASHED, Seen},
};
use crate::{body::Body, classify::Verdict, error::Error};

/// This many new bytes are progress, or a hundredth of the content if that is less. Without a
/// minimum, a server could keep a download going for days at one byte a request.
const PROGRESS: u64 = 1024;

/// A body that the caller is reading.
pub(crate) struct Download {
    pub(crate) position: Position,
    pub(crate) piece: Piece,
}

/// Which content the caller is reading, and how far.
pub(crate) struct Position {
    pub(crate) content: Content,
    seen: Seen,
    /// How many bytes had been read at the last progress.
    credited: u64,
}

/// The body of one response, from the byte that the caller needs next.
pub(crate) struct Piece {
    body: Body,
    /// A result that has been taken from `body` but not yet passed on.
    next: Option<Option<Result<Frame<Bytes>, Error>>>,
    /// The offset at which the response says that it ends. The first response is not checked.
    end: Option<u64>,
    /// The offset at which the download is complete, if a response after the first showed that.
    goal: Option<u64>,
    /// Whether the response has all of the content, so that its trailers apply.
    is_whole: bool,
}

/// What a download has for its reader.
pub(crate) enum Next {
    Frame(Frame<Bytes>),
    End,
    Broke(Error),
}

/// Why a response does not continue a download.
pub(crate) enum Mismatch {
    /// It has other content.
    Changed,
    /// It is not the range that was asked for, or nothing shows that it is.
    Unusable,
    /// It broke before it reached the first new byte.
    Broke(Error),
}

impl Download {
    pub(crate) fn new(content: Content, body: Body) -> Self {
        let has_validator = content.has_validator();
        let most_hashed = match content.elsewhere {
            Some(Proof::Whole) if has_validator => Some(u64::MAX),
            _ => (!(has_validator && content.is_sized)).then_some(MAX_HASHED),
        };
        let keeps_tail = !content.is_sized || content.elsewhere == Some(Proof::Tail);
        let seen = Seen::new(most_hashed, has_validator && keeps_tail);
        let piece = Piece { body, next: None, end: None, goal: None, is_whole: true };
        Self { position: Position { content, seen, credited: 0 }, piece }
    }

    /// Gives the next frame, and sets `has_progressed` if enough new bytes have come.
    #[inline]
    pub(crate) fn poll_next(
        &mut self,
        has_progressed: &mut bool,
        cx: &mut Context<'_>,
    ) -> Poll<Next> {
        let Self { position, piece } = self;
        let offset = position.offset();
        if piece.goal == Some(offset) && piece.end != piece.goal {
            return Poll::Ready(Next::End);
        }
        let item = match piece.next.take() {
            Some(item) => item,
            None => ready!(Pin::new(&mut piece.body).poll_frame(cx)),
        };
        Poll::Ready(match item.map(|item| item.map(Frame::into_data)) {
            Some(Ok(Ok(data))) if piece.end.is_some_and(|end| data.len() as u64 > end - offset) => {
                let error = Error::new("a resumed download sent more bytes than it announced");
                Next::Broke(error.with_verdict(Verdict::FAILURE))
            }
            Some(Ok(Ok(mut data))) => {
                data.truncate(piece.goal.map_or(usize::MAX, |goal| as_len(goal - offset)));
                if position.advance(&data) {
                    *has_progressed = true;
                    piece.body.excuse_breaking(position.content.has_validator());
                }
                Next::Frame(Frame::data(data))
            }
            Some(Err(_)) if piece.goal == Some(offset) => Next::End,
            Some(Err(error)) => Next::Broke(error),
            _ if piece.goal.is_some_and(|goal| offset < goal) => {
                Next::Broke(Error::new(io::Error::from(io::ErrorKind::UnexpectedEof)))
            }
            Some(Ok(Err(trailers))) if piece.is_whole => {
                piece.next = Some(None);
                Next::Frame(trailers)
            }
            _ => Next::End,
        })
    }

    pub(crate) fn is_end_stream(&self) -> bool {
        let (piece, offset) = (&self.piece, self.position.offset());
        let has_ended =
            piece.next.as_ref().map_or_else(|| piece.body.is_end_stream(), Option::is_none);
        piece
            .goal
            .map_or(has_ended, |goal| offset == goal && (has_ended || piece.end != piece.goal))
    }
}

impl Piece {
    /// Ends a body that another has replaced, so that its silence counts against its upstream.
    pub(crate) fn abandon(self, cause: &Error) {
        self.body.abandon(cause);
    }

    /// Is ready once a body that had gone quiet has more or has ended, but not if it breaks.
    pub(crate) fn poll_revived(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self.next.is_none() {
            self.next = Some(ready!(Pin::new(&mut self.body).poll_frame(cx)));
        }
        if matches!(self.next, Some(Some(Err(_)))) { Poll::Pending } else { Poll::Ready(()) }
    }
}

impl Position {
    /// How many bytes the caller has read.
    pub(crate) fn len(&self) -> u64 {
        self.seen.len
    }

    /// The offset in the file of the byte that the caller needs next.
    #[inline]
    fn offset(&self) -> u64 {
        self.content.start.saturating_add(self.seen.len)
    }

    /// How many bytes the caller has still to read, if that is known.
    pub(crate) fn remaining(&self) -> Option<u64> {
        let end = self.content.end.filter(|_| self.content.is_sized)?;
        Some(end.saturating_sub(self.offset()))
    }

    /// Notes bytes that go to the caller, and says whether they amount to progress.
    #[inline]
    fn advance(&mut self, data: &[u8]) -> bool {
        self.seen.push(data);
        let share = self.content.end.map_or(PROGRESS, |end| (end - self.content.start) / 100);
        let is_progress = self.seen.len - self.credited >= share.clamp(1, PROGRESS);
        if is_progress {
            self.credited = self.seen.len;
        }
        is_progress
    }

    /// How to ask for the rest, or `None` if no answer could be checked.
    pub(crate) fn ask(&self, may_ask_for_range: bool) -> Option<Ask> {
        let Self { content, seen, .. } = self;
        if !content.has_validator() {
            return seen.hash().map(|_| Ask::Again);
        }
        // A body of unknown length may have been decompressed. The range then starts a little early,
        // and the bytes that come twice show whether its offsets are the caller's.
        let start = self.offset() - seen.tail().len() as u64;
        let has_range = start > content.start && content.end.is_none_or(|end| self.offset() < end);
        Some(if may_ask_for_range && has_range { Ask::From(start) } else { Ask::Again })
    }

    /// Checks the answer to `ask`, and reads it up to the first new byte with no gap above `patience`.
    /// `is_elsewhere` says that it is from another endpoint than the first response.
    pub(crate) async fn join(
        &self,
        ask: Ask,
        response: Response<Body>,
        is_elsewhere: bool,
        patience: Duration,
    ) -> Result<Piece, Mismatch> {
        let (start, end, goal) = self.place(ask, &response)?;
        let is_whole = start == self.content.start && response.status() == self.content.status;
        let is_compared = is_whole && self.seen.hash().is_some();
        if is_elsewhere && self.content.elsewhere == Some(Proof::Whole) && !is_compared {
            return Err(Mismatch::Unusable);
        }
        let mut piece = Piece { body: response.into_body(), next: None, end, goal, is_whole };
        let has_tail = !self.seen.tail().is_empty();
        let mut repeated = Seen::new(is_compared.then_some(u64::MAX), has_tail);
        while let missing @ 1.. = self.offset() - start - repeated.len {
            let frame = match timeout(patience, piece.body.frame()).await {
                Ok(Some(Ok(frame))) => frame,
                Ok(Some(Err(error))) if error.is_unclassified() => return Err(Mismatch::Unusable),
                Ok(Some(Err(error))) => return Err(Mismatch::Broke(error)),
                Ok(None) => return Err(Mismatch::Unusable),
                Err(_) => return Err(Mismatch::Broke(Error::timeout(patience))),
            };
            let mut data = frame.into_data().unwrap_or_default();
            repeated.push(&data.split_to(as_len(missing).min(data.len())));
            piece.next = (!data.is_empty()).then(|| Some(Ok(Frame::data(data))));
            tokio::task::coop::consume_budget().await;
        }
        match repeated.hash() {
            Some(hash) if Some(hash) != self.seen.hash() => Err(Mismatch::Changed),
            _ if !repeated.tail().ends_with(self.seen.tail()) => Err(Mismatch::Unusable),
            _ => Ok(piece),
        }
    }

    /// The offsets at which a response starts and ends, and at which the download is complete.
    fn place(
        &self,
        ask: Ask,
        response: &Response<Body>,
    ) -> Result<(u64, Option<u64>, Option<u64>), Mismatch> {
        let (content, length) = (&self.content, length(response));
        // Asking for a range of a compressed file can bring the uncompressed one, which has its own name.
        let is_exact = content.is_sized || ask == Ask::Again;
        let changed = if is_exact { Mismatch::Changed } else { Mismatch::Unusable };
        let (start, end, total) = match (response.status(), ContentRange::of(response.headers())) {
            (StatusCode::OK, _) => (0, length.or(content.total), length),
            (StatusCode::PARTIAL_CONTENT, Some(ContentRange { start, end, total }))
                if length.is_none_or(|length| length == end - start) =>
            {
                (start, Some(end), total)
            }
            _ => return Err(Mismatch::Unusable),
        };
        if !content.is_named_by(response) {
            return Err(changed);
        }
        let is_part = response.status() == StatusCode::PARTIAL_CONTENT;
        // Some servers send a range as a 200. Where no bytes are compared, only the length shows
        // that a 200 starts at the beginning.
        let is_full_length = length.is_some() && length == content.total;
        if ask != Ask::Again && !is_part && content.is_sized && !is_full_length {
            return Err(Mismatch::Unusable);
        }
        if content.total.zip(total).is_some_and(|(a, b)| a != b) {
            return Err(changed);
        }
        let goal = content.end.or(total);
        let is_usable = start <= self.offset()
            && [end, goal].into_iter().flatten().all(|end| self.offset() <= end)
            && (goal.is_some() || !is_part);
        if is_usable { Ok((start, end, goal)) } else { Err(Mismatch::Unusable) }
    }
}

fn as_len(count: u64) -> usize {
    usize::try_from(count).unwrap_or(usize::MAX)
}
