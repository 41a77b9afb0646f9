//! Bounds on the size of bodies.

use http_body::Body as _;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use seawall_core::{Body, BoxError, Error, ErrorKind, Observer, OriginId};

#[derive(Clone, Debug)]
pub(super) struct SizeLimit {
    pub(super) bytes: usize,
    pub(super) kind: ErrorKind,
    pub(super) observer: Observer,
    /// The upstream that the body comes from, if it is a response's.
    pub(super) origin: OriginId,
}

impl SizeLimit {
    /// Refuses a body that is known to be too large.
    pub(super) fn check(&self, length: u64) -> Result<(), Error> {
        if length > self.bytes as u64 { Err(self.refuse()) } else { Ok(()) }
    }

    fn refuse(&self) -> Error {
        self.observer.announce(self.origin, self.observer.refusal(self.kind, None))
    }

    /// Has a body that may be too large call `on_excess` and fail once it is.
    pub(super) fn apply(
        &self,
        body: Body,
        on_excess: impl Fn() + Send + 'static,
    ) -> Result<Body, Error> {
        let size = body.size_hint();
        self.check(size.lower())?;
        if size.upper().is_some_and(|upper| upper <= self.bytes as u64) {
            return Ok(body);
        }
        let limit = self.clone();
        Ok(Body::new(Limited::new(body, self.bytes).map_err(move |error: BoxError| {
            if !error.is::<LengthLimitError>() {
                return Error::new(error);
            }
            on_excess();
            limit.refuse()
        })))
    }
}
