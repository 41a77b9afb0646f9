use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::Frame;
use seawall_core::{Body, Error};

use crate::injector::reset;

/// A body that fails after `left` more bytes, or at its end if that comes first.
pub(crate) struct Broken {
    pub(crate) body: Body,
    pub(crate) left: usize,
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
