use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{Response, header::CONTENT_LENGTH};
use http_body::Frame;
use seawall_core::{Body, Error};

use crate::injector::reset;

/// Has the body of `response` fail after `bytes`.
pub(crate) fn break_after(bytes: usize, response: Response<Body>) -> Response<Body> {
    // Whoever has as many bytes as were declared reads no further, and would see no fault.
    let declared = response.headers().get(CONTENT_LENGTH);
    let declared = declared.and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
    let left = declared.map_or(bytes, |length| bytes.min(length.saturating_sub(1)));
    response.map(|body| Body::new(Broken { body, left }))
}

/// A body that fails after `left` more bytes, or at its end if that comes first.
struct Broken {
    body: Body,
    left: usize,
}

impl http_body::Body for Broken {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = match self.left {
            0 => None,
            _ => ready!(Pin::new(&mut self.body).poll_frame(cx)?),
        };
        let data = frame.and_then(|frame| frame.into_data().ok()).map(|mut data| {
            data.truncate(self.left);
            self.left -= data.len();
            Frame::data(data)
        });
        Poll::Ready(Some(data.ok_or_else(reset)))
    }
}
