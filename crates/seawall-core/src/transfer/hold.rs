//! Reads a small body before the caller gets its response.

use std::{collections::VecDeque, future::poll_fn, pin::Pin, task::Poll, time::Duration};

use bytes::Bytes;
use http::Response;
use http_body::Body as _;

use super::content::{NoResume, has_type, length, strong_validator};
use crate::{
    body::Body,
    context::Deadline,
    error::Error,
    replay::Reservation,
    util::{Moment, PooledTimer},
};

/// The largest body that is held.
const MAX_BYTES: usize = 256 << 10;
/// The same for a body that can be resumed at an offset, which wastes less than starting again.
const MAX_BYTES_RESUMABLE: usize = 64 << 10;
/// A frame counts as at least this many bytes, which covers its place in the queue.
const MIN_FRAME: usize = 128;

/// How long a response is held. The likelier it is to be a stream, the shorter that is.
const TIME_WITH_LENGTH: Duration = Duration::from_millis(250);
const TIME_FOR_JSON: Duration = Duration::from_millis(100);
const TIME_FOR_OTHERS: Duration = Duration::from_millis(50);

/// Reads the body until it ends or proves large or slow, and leaves it as if it were unread.
///
/// If it breaks, `is_failure` gets the error and whether the body could go on from an offset, and
/// says whether the attempt has failed. Otherwise the error is left in the body.
pub(crate) async fn hold(
    response: &mut Response<Body>,
    is_failure: impl FnOnce(&Error, bool) -> bool,
) -> Result<(), Error> {
    let length = length(response);
    let is_resumable =
        response.extensions().get::<NoResume>().is_none() && strong_validator(response).is_some();
    let limit = if is_resumable { MAX_BYTES_RESUMABLE } else { MAX_BYTES };
    let time = match length {
        Some(length) if length > limit as u64 => return Ok(()),
        Some(_) => TIME_WITH_LENGTH,
        None if has_type(response.headers(), &["json"]) => TIME_FOR_JSON,
        None => TIME_FOR_OTHERS,
    };
    let body = response.body_mut();
    let is_sized = body.size_hint().exact().is_some();
    let (mut frames, mut size, mut room) = (VecDeque::new(), 0, Reservation::default());
    let (mut timer, mut until) = (PooledTimer::default(), None);
    let broke = poll_fn(|cx| {
        while let Poll::Ready(item) = Pin::new(&mut *body).poll_frame(cx) {
            let frame = match item {
                Some(Ok(frame)) => frame,
                end => return Poll::Ready(end.and_then(Result::err)),
            };
            size += frame.data_ref().map_or(0, Bytes::len).max(MIN_FRAME);
            let is_last = frame.is_trailers();
            frames.push_back(Ok(frame));
            if !room.grow_if_spare(size) || is_last || size > limit + MIN_FRAME {
                return Poll::Ready(None);
            }
        }
        // The response came in time, so holding it must not make the call time out.
        let now = Moment::now();
        let until = *until.get_or_insert_with(|| now.after(time).min(Deadline::current().at));
        if now >= until { Poll::Ready(None) } else { timer.poll_until(until, cx).map(|()| None) }
    });
    match broke.await {
        Some(error) if is_failure(&error, is_resumable && size > 0) => return Err(error),
        broke => frames.extend(broke.map(Err)),
    }
    body.put_back(frames, is_sized, room);
    Ok(())
}
