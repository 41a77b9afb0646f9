//! Tells a stream that has no news from a body that has stalled.

use http::{Response, header::CONTENT_TYPE};
use http_body::Body as _;
use seawall_core::{__private::grpc, Body};

/// Where in a body a healthy upstream may say nothing for a long time.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MayGoQuiet {
    Nowhere,
    Anywhere,
    /// Before and between JSON values, as in a Kubernetes watch.
    BetweenValues,
    /// After a line, as in a log that is being followed.
    AfterLine,
}

impl MayGoQuiet {
    /// With `may_guess`, a type that is also used for downloads counts if it has no length.
    pub(crate) fn of(response: &Response<Body>, may_guess: bool) -> Self {
        let kind = response.headers().get(CONTENT_TYPE).map_or(&[][..], |it| it.as_bytes());
        let has = |part: &str| {
            kind.windows(part.len()).any(|window| window.eq_ignore_ascii_case(part.as_bytes()))
        };
        match () {
            () if grpc::is_grpc(response.headers()) || has("text/event-stream") => Self::Anywhere,
            () if !may_guess || response.body().size_hint().exact().is_some() => Self::Nowhere,
            () if has("stream=") || has("multipart/x-mixed-replace") => Self::Anywhere,
            () if has("json") => Self::BetweenValues,
            () if has("text/plain") => Self::AfterLine,
            () => Self::Nowhere,
        }
    }

    /// Whether it may do so after the byte `last`, or at the start if there is none.
    pub(crate) fn after(self, last: Option<u8>) -> bool {
        match self {
            Self::Nowhere => false,
            Self::Anywhere => true,
            Self::BetweenValues => matches!(last, None | Some(b'\n' | b'}')),
            Self::AfterLine => last == Some(b'\n'),
        }
    }
}
