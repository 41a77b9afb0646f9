//! Follows a request body as it is sent, so that a timeout can tell an upload from a silence.

use std::{
    any::{Any, TypeId},
    mem,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Extensions, Request};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::{
    Full,
    combinators::{BoxBody, UnsyncBoxBody},
};

use super::{Reopened, ReplayBody};
use crate::{
    body::Body,
    error::{BoxError, Error},
    request::Call,
    util::{Moment, sync::Mutex},
};

/// Bytes whose progress cannot be seen get a timeout's duration once more for each this many.
const UNSEEN_UNIT: u64 = 1 << 20;
/// When a body ends, this much of it may be in the socket's buffers with no sign of that.
const UNSEEN_TAIL: u64 = 2 * UNSEEN_UNIT;
/// A transport that takes this long to ask for more had no room.
const BLOCKED: Duration = Duration::from_millis(10);
/// The buffers may take this many times as long to drain as the transport has been blocked.
const MOST_DRAIN: f64 = 4.0;

/// The progress of a request body that is large or streams.
#[derive(Clone, Debug)]
pub struct Upload(Arc<Progress>);

#[derive(Debug)]
struct Progress(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// When the transport last took a frame, or began to wait for one.
    moved_at: Moment,
    sent: u64,
    /// The bytes that the transport has, and may still be sending.
    unseen: u64,
    /// Whether the transport has asked for a frame since it took the last one.
    has_asked: bool,
    /// How many attempts are waiting for the caller to give more.
    starved: usize,
    /// How long the transport has had no room, in all.
    blocked: Duration,
    /// The bytes that it has taken since it last had no room. The most there ever were is the size
    /// of its buffers.
    burst: u64,
    buffers: u64,
}

/// Follows a body of a type that only its [`ReplayBody`] can take apart.
#[derive(Clone, Copy)]
struct Follower(fn(&mut dyn Any) -> Option<Upload>);

/// A timeout takes requests with any body, so it tells their types apart like this. The compiler
/// settles which applies.
macro_rules! known_bodies {
    ($($(#[$attr:meta])* $type:ty: |$body:ident| $follow:expr;)*) => {
        #[inline]
        fn is_known<B: 'static>() -> bool {
            [$($(#[$attr])* TypeId::of::<$type>()),*].contains(&TypeId::of::<B>())
        }

        impl Upload {
            /// Follows the body of `request`, unless that is small and in memory.
            #[inline]
            pub fn follow<R: Call + 'static>(request: &mut R) -> Option<Self> {
                $(
                    $(#[$attr])*
                    if let Some(request) = (request as &mut dyn Any).downcast_mut::<Request<$type>>() {
                        let $body = request.body_mut();
                        return $follow.inspect(|it| it.follow_reopened(request.extensions_mut()));
                    }
                )*
                let &Follower(follow) = request.head()?.extensions.get()?;
                follow(request)
            }
        }
    };
}

known_bodies! {
    Body: |body| match body.as_bytes() {
        Some(bytes) => Self::in_memory(bytes.len()),
        None => Self::streaming(body, Body::unread),
    };
    #[cfg(feature = "reqwest")]
    reqwest::Body: |body| match body.as_bytes() {
        Some(bytes) => Self::in_memory(bytes.len()),
        None => Self::streaming(body, reqwest::Body::wrap),
    };
    #[cfg(feature = "axum")]
    axum::body::Body: |body| Self::streaming(body, axum::body::Body::new);
    #[cfg(feature = "tonic")]
    tonic::body::Body: |body| Self::streaming(body, tonic::body::Body::new);
    BoxBody<Bytes, BoxError>: |body| Self::streaming(body, BoxBody::new);
    BoxBody<Bytes, Error>: |body| Self::streaming(body, BoxBody::new);
    UnsyncBoxBody<Bytes, BoxError>: |body| Self::streaming(body, UnsyncBoxBody::new);
    UnsyncBoxBody<Bytes, Error>: |body| Self::streaming(body, UnsyncBoxBody::new);
    Full<Bytes>: |body| Self::in_memory(body.size_hint().lower() as usize);
    Bytes: |body| Self::in_memory(body.len());
    Vec<u8>: |body| Self::in_memory(body.len());
    String: |body| Self::in_memory(body.len());
}

impl Upload {
    /// Lets [`follow`](Self::follow) see a body of the user's own type.
    #[inline]
    pub fn enable<B: ReplayBody>(request: &mut Request<B>) {
        if !is_known::<B>() && !request.body().is_empty() {
            request.extensions_mut().insert(Follower(|request| {
                let request = request.downcast_mut::<Request<B>>()?;
                let mut content = Request::new(request.body_mut().take());
                let upload = Self::follow(&mut content);
                *request.body_mut() = B::rebuild(content.into_body());
                upload.inspect(|it| it.follow_reopened(request.extensions_mut()))
            }));
        }
    }

    /// Follows the bodies of later attempts too, if they are opened afresh.
    fn follow_reopened(&self, extensions: &mut Extensions) {
        let progress = self.0.clone();
        Reopened::wrap(extensions, move |body| Body::unread(Followed::new(body, &progress)));
    }

    #[inline]
    fn in_memory(len: usize) -> Option<Self> {
        (len as u64 >= UNSEEN_UNIT).then(|| Self::new(len as u64))
    }

    /// Reads nothing ahead, since on a server that would answer `Expect: 100-continue`.
    #[inline]
    fn streaming<B: HttpBody + Default>(body: &mut B, wrap: fn(Followed<B>) -> B) -> Option<Self> {
        let upload = (!body.is_end_stream()).then(|| Self::new(0))?;
        *body = wrap(Followed::new(mem::take(body), &upload.0));
        Some(upload)
    }

    #[inline(never)]
    fn new(unseen: u64) -> Self {
        let state = State { moved_at: Moment::now(), unseen, ..State::default() };
        Self(Arc::new(Progress(Mutex::new(state))))
    }

    /// When the silence will have lasted too long, if nothing more happens, and whether it is the
    /// caller's. The upstream may be silent for `duration`, and the caller for `pause`.
    pub fn silent_until(&self, duration: Duration, pause: Duration) -> (Moment, bool) {
        let state = self.0.0.lock();
        if state.starved > 0 {
            return (state.moved_at.after(pause), true);
        }
        let drained = state.sent.saturating_sub(state.buffers).max(1);
        let drain = state.blocked.mul_f64((state.buffers as f64 / drained as f64).min(MOST_DRAIN));
        let periods = u32::try_from(1 + state.unseen / UNSEEN_UNIT).unwrap_or(u32::MAX);
        (state.moved_at.after(duration.saturating_mul(periods)).after(drain), false)
    }
}

impl State {
    fn ask(&mut self, now: Moment) {
        if mem::replace(&mut self.has_asked, true) {
            return;
        }
        let waited = now.since(mem::replace(&mut self.moved_at, now));
        if self.sent > 0 && waited >= BLOCKED {
            self.blocked += waited;
            self.buffers = self.buffers.max(mem::take(&mut self.burst));
        }
    }

    fn take(&mut self, len: u64, is_last: bool, now: Moment) {
        (self.moved_at, self.has_asked) = (now, false);
        (self.sent, self.burst) = (self.sent.saturating_add(len), self.burst.saturating_add(len));
        // A transport may ask for the end of the body before it has sent any of the last frame.
        let last = if len == 0 { self.unseen } else { len };
        self.unseen = if is_last { last.max(self.sent.min(UNSEEN_TAIL)) } else { last };
    }
}

/// One attempt's reading of the body. Attempts that overlap each open a body, and each must be woken.
struct Reader {
    progress: Arc<Progress>,
    /// The transport's waker, while it waits for the caller to give more.
    transport: Mutex<Option<Waker>>,
}

impl Reader {
    /// Begins a wait for the caller, or ends it if there is no waker. Gives the former one.
    fn set_waiting(&self, waker: Option<Waker>, note: impl FnOnce(&mut State)) -> Option<Waker> {
        let (mut transport, mut state) = (self.transport.lock(), self.progress.0.lock());
        state.starved += usize::from(waker.is_some());
        state.starved -= usize::from(transport.is_some());
        note(&mut state);
        mem::replace(&mut *transport, waker)
    }
}

/// Once the caller has more to give, the wait is no longer its fault, whoever comes to read it.
impl Wake for Reader {
    fn wake(self: Arc<Self>) {
        self.set_waiting(None, |_| {}).into_iter().for_each(Waker::wake);
    }
}

struct Followed<B> {
    body: B,
    reader: Arc<Reader>,
}

impl<B> Followed<B> {
    fn new(body: B, progress: &Arc<Progress>) -> Self {
        let reader = Reader { progress: progress.clone(), transport: Mutex::new(None) };
        Self { body, reader: Arc::new(reader) }
    }
}

/// Nor is it the caller's fault once nobody wants the rest.
impl<B> Drop for Followed<B> {
    fn drop(&mut self) {
        if self.reader.set_waiting(None, |_| {}).is_some() {
            self.reader.progress.0.lock().moved_at = Moment::now();
        }
    }
}

impl<B: HttpBody<Data = Bytes> + Unpin> HttpBody for Followed<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let (Self { body, reader }, now) = (self.get_mut(), Moment::now());
        reader.set_waiting(Some(cx.waker().clone()), |state| state.ask(now));

        let waker = Waker::from(reader.clone());
        let item = ready!(Pin::new(&mut *body).poll_frame(&mut Context::from_waker(&waker)));
        let data = item.as_ref().and_then(|frame| frame.as_ref().ok()?.data_ref());
        let is_last = data.is_none() || body.is_end_stream();
        let len = data.map_or(0, Bytes::len) as u64;
        reader.set_waiting(None, |state| state.take(len, is_last, now));
        Poll::Ready(item)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

#[cfg(test)]
mod tests;
