//! Bodies that follow a script, and a reader that checks what a body says about itself.

use std::{
    collections::VecDeque,
    io,
    pin::{Pin, pin},
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

/// One step of a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    /// A data frame.
    Data(Bytes),
    /// One `Poll::Pending`.
    Pending,
    /// A trailers frame.
    Trailers(HeaderMap),
    /// A connection reset.
    Error,
}

/// The script of a body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frames {
    /// What the body does, in order.
    pub pieces: Vec<Piece>,
    /// Whether it gives an exact size hint.
    pub knows_size: bool,
    /// Whether it says that it has ended before it is polled again.
    pub knows_end: bool,
}

impl Frames {
    /// A body of unknown size that waits before each of `chunks`.
    pub fn streaming(chunks: &[&'static str]) -> Self {
        let pieces = chunks.iter().flat_map(|&chunk| [Piece::Pending, Piece::Data(chunk.into())]);
        Self { pieces: pieces.collect(), knows_size: false, knows_end: false }
    }

    /// Every body of up to `steps` data frames and waits, with every ending and kind of hint.
    pub fn all(steps: u32) -> Vec<Self> {
        let trailers = HeaderMap::from_iter([(http::header::ETAG, HeaderValue::from_static("t"))]);
        let mut all = Vec::new();
        for len in 0..=steps {
            for code in 0..3_u32.pow(len) {
                let step = |index: u32| match code / 3_u32.pow(index) % 3 {
                    0 => Piece::Data(format!("<{index}>").into()),
                    1 => Piece::Data(Bytes::new()),
                    _ => Piece::Pending,
                };
                for ending in [None, Some(Piece::Trailers(trailers.clone())), Some(Piece::Error)] {
                    let pieces = Vec::from_iter((0..len).map(step).chain(ending));
                    all.extend([0, 1, 2, 3].map(|hints| Self {
                        pieces: pieces.clone(),
                        knows_size: hints & 1 != 0,
                        knows_end: hints & 2 != 0,
                    }));
                }
            }
        }
        all
    }

    /// A body that follows this script.
    pub fn body(&self) -> Scripted {
        self.body_holding(())
    }

    /// A body that follows this script, and keeps `guard` until it is dropped.
    pub fn body_holding(&self, guard: impl Send + Sync + 'static) -> Scripted {
        let Self { knows_size, knows_end, .. } = *self;
        Scripted {
            left: self.pieces.clone().into(),
            knows_size,
            knows_end,
            _guard: Box::new(guard),
        }
    }

    /// The exact length that the body announces, unless it is going to break.
    pub fn length(&self) -> Option<u64> {
        self.body().size_hint().exact().filter(|_| !self.pieces.contains(&Piece::Error))
    }

    /// What [`read`] must give for this body.
    pub fn content(&self) -> Vec<Piece> {
        self.pieces.iter().filter(|piece| piece.is_content()).cloned().collect()
    }
}

impl Piece {
    fn is_content(&self) -> bool {
        match self {
            Self::Data(data) => !data.is_empty(),
            Self::Pending => false,
            Self::Trailers(_) | Self::Error => true,
        }
    }

    fn len(&self) -> u64 {
        if let Self::Data(data) = self { data.len() as u64 } else { 0 }
    }
}

/// A body that follows a script of [`Frames`].
pub struct Scripted {
    left: VecDeque<Piece>,
    knows_size: bool,
    knows_end: bool,
    _guard: Box<dyn Send + Sync>,
}

impl Body for Scripted {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        Poll::Ready(match self.left.pop_front() {
            Some(Piece::Data(data)) => Some(Ok(Frame::data(data))),
            Some(Piece::Trailers(trailers)) => Some(Ok(Frame::trailers(trailers))),
            Some(Piece::Error) => Some(Err(io::ErrorKind::ConnectionReset.into())),
            Some(Piece::Pending) => {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            None => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        self.knows_end && self.left.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        // A body that will break promises more than it delivers.
        let missing = u64::from(self.left.contains(&Piece::Error));
        let size = self.left.iter().map(Piece::len).sum::<u64>() + missing;
        if self.knows_size { SizeHint::with_exact(size) } else { SizeHint::new() }
    }
}

impl std::fmt::Debug for Scripted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scripted").field("left", &self.left).finish_non_exhaustive()
    }
}

/// Reads `body` to its end or its first error, and leaves out empty data frames.
///
/// Fails with a description if a size hint or the end flag was untrue at any point.
pub async fn read(body: impl Body<Data = Bytes>) -> Result<Vec<Piece>, String> {
    let mut body = pin!(body);
    let (mut pieces, mut claims) = (Vec::new(), Vec::new());
    while pieces.last() != Some(&Piece::Error) {
        claims.push((pieces.len(), body.size_hint(), body.is_end_stream()));
        let piece = match body.frame().await.map(|frame| frame.map(Frame::into_data)) {
            Some(Ok(Ok(data))) => Piece::Data(data),
            Some(Ok(Err(frame))) => Piece::Trailers(frame.into_trailers().unwrap_or_default()),
            Some(Err(_)) => Piece::Error,
            None => break,
        };
        pieces.extend(Some(piece).filter(Piece::is_content));
    }
    let broke = pieces.last() == Some(&Piece::Error);
    for (position, hint, ended) in claims {
        let rest = &pieces[position..];
        let size: u64 = rest.iter().map(Piece::len).sum();
        if ended && !rest.is_empty() {
            return Err(format!("the body claimed to have ended before {rest:?}"));
        }
        if hint.upper().is_some_and(|upper| upper < size) || (!broke && hint.lower() > size) {
            return Err(format!("the body gave {hint:?} before {rest:?}"));
        }
    }
    Ok(pieces)
}
