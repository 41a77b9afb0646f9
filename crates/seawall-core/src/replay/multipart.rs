//! A `multipart/form-data` body (RFC 7578) that has the same bytes each time it is opened.

use std::{
    collections::VecDeque,
    fmt, future,
    hash::{BuildHasher, RandomState},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::HeaderValue;
use http_body::{Body as HttpBody, Frame};

use super::Reopen;
use crate::{body::Body, error::Error};

/// A multipart form that can be sent again at any size. It converts into a [`Reopen`].
///
/// reqwest's own form is used up by one attempt, and each new one has another boundary.
///
/// ```no_run
/// # use seawall_core::{BoxError, Multipart, Reopen};
/// # async fn upload() -> Result<(), BoxError> {
/// let file = Reopen::file("/data/batch.jsonl").await?;
/// let form = Multipart::new().text("purpose", "batch").file("file", "batch.jsonl", file);
/// let request = Reopen::from(form).request(http::Request::post("http://example.com/files"))?;
/// # Ok(()) }
/// ```
pub struct Multipart {
    boundary: String,
    pieces: Vec<Piece>,
}

enum Piece {
    Text(Bytes),
    File(Reopen),
}

impl Multipart {
    /// A form with no fields.
    pub fn new() -> Self {
        // The standard library's keys are unpredictable, so no field can be made to hold the boundary.
        let [high, low] = [(); 2].map(|()| RandomState::new().hash_one(0));
        Self { boundary: format!("{high:016x}{low:016x}"), pieces: Vec::new() }
    }

    /// Adds a field of text.
    #[must_use]
    pub fn text(self, name: &str, value: impl Into<String>) -> Self {
        self.field(name, b"", Piece::Text(value.into().into()))
    }

    /// Adds a file. Its type is that of `content`, or else `application/octet-stream`.
    #[must_use]
    pub fn file(self, name: &str, file_name: &str, content: Reopen) -> Self {
        let kind = content.content_type.as_ref().map(HeaderValue::as_bytes);
        let more = format!("; filename=\"{}\"\r\nContent-Type: ", escape(file_name));
        let more = [more.as_bytes(), kind.unwrap_or(b"application/octet-stream")].concat();
        self.field(name, &more, Piece::File(content))
    }

    /// `more` continues the part's head after the field's name.
    fn field(mut self, name: &str, more: &[u8], content: Piece) -> Self {
        let (boundary, name) = (&self.boundary, escape(name));
        let head = format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let head = [head.as_bytes(), more, b"\r\n\r\n"].concat();
        self.pieces.extend([Piece::Text(head.into()), content, Piece::Text("\r\n".into())]);
        self
    }
}

/// Escapes what would end a quoted name, as browsers do.
fn escape(name: &str) -> String {
    name.replace('"', "%22").replace('\r', "%0D").replace('\n', "%0A")
}

impl Default for Multipart {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Multipart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Multipart").finish_non_exhaustive()
    }
}

impl From<Multipart> for Reopen {
    fn from(Multipart { boundary, mut pieces }: Multipart) -> Self {
        pieces.push(Piece::Text(format!("--{boundary}--\r\n").into()));
        let length = pieces.iter().try_fold(0_u64, |sum, piece| match piece {
            Piece::Text(text) => sum.checked_add(text.len() as u64),
            Piece::File(file) => sum.checked_add(file.length?),
        });
        let mut form = Self::new(move || {
            let bodies = pieces.iter().map(|piece| match piece {
                Piece::Text(text) => text.clone().into(),
                Piece::File(file) => file.body(Arc::default()),
            });
            future::ready(Ok(Chain(bodies.collect())))
        });
        form.length = length;
        form.content_type = format!("multipart/form-data; boundary={boundary}").parse().ok();
        form
    }
}

/// The data of several bodies, one after another.
struct Chain(VecDeque<Body>);

impl HttpBody for Chain {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        while let Some(body) = self.0.front_mut() {
            match ready!(Pin::new(body).poll_frame(cx)).transpose()?.filter(Frame::is_data) {
                Some(frame) => return Poll::Ready(Some(Ok(frame))),
                None => self.0.pop_front(),
            };
        }
        Poll::Ready(None)
    }

    fn is_end_stream(&self) -> bool {
        self.0.iter().all(Body::is_end_stream)
    }
}
