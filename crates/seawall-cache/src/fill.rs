//! Stores a body while it streams to its caller.
//!
//! A task reads the body into one buffer and the caller reads from that, so a caller that is slow or
//! never reads holds up no waiter. A body that turns out not to be storable is handed back to the
//! caller where the buffer ends.

use std::{
    mem,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use futures_util::future::{Either, OptionFuture, select};
use http_body::{Body as HttpBody, Frame, SizeHint};
use http_body_util::BodyExt;
use seawall_core::{
    __private::{after, sync::Mutex},
    Body, Error,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until},
};

use crate::{CacheConfig, draft::Draft, miss::Landing, quota::Claim};

/// The most that the caller copies out of the buffer at a time.
const CHUNK: usize = 32 * 1024;

type Item = Result<Frame<Bytes>, Error>;

#[derive(Default)]
struct Pipe {
    buffer: Vec<u8>,
    claim: Option<Claim>,
    /// The buffer, once it is complete.
    whole: Bytes,
    /// What follows the buffer, once the task is done: an item that it read, and the unread rest.
    rest: Option<(Option<Item>, Body)>,
    reader: Option<Waker>,
}

/// Starts storing `source` in a buffer with `room` bytes, which `claim` covers.
pub(crate) fn start(source: Body, room: usize, is_sized: bool, claim: Claim, draft: Draft) -> Body {
    let mut pipe = Pipe { claim: Some(claim), ..Pipe::default() };
    grow(&mut pipe.buffer, room, draft.config());
    let pipe = Arc::new(Mutex::new(pipe));
    let (present, left) = oneshot::channel();
    let left_to_read = source.size_hint().exact();
    let patience = (!is_sized).then_some(draft.config().max_stream_wait);
    tokio::spawn(Pump(pipe.clone()).run(source, draft, left, patience));
    Body::new(Reader { pipe, read: 0, left_to_read, rest: None, _present: present })
}

struct Pump(Arc<Mutex<Pipe>>);

impl Pump {
    async fn run(
        self,
        mut source: Body,
        mut draft: Draft,
        left: oneshot::Receiver<()>,
        patience: Option<Duration>,
    ) {
        let mut left = Some(left);
        let mut give_up = patience.map(|patience| after(Instant::now(), patience));
        loop {
            let item = {
                let unwanted = pin!(unwanted(&mut left, &mut draft, &mut give_up));
                match select(source.frame(), unwanted).await {
                    Either::Left((item, _)) => item,
                    Either::Right(_) => return,
                }
            };
            let is_last = source.is_end_stream();
            let Some(item) = item else { break };
            let data = item.as_ref().ok().and_then(Frame::data_ref);
            if !data.is_some_and(|data| self.push(data, &draft, is_last)) {
                match item {
                    Ok(_) => draft.release(Landing::Unshared),
                    Err(_) => draft.abandon(),
                }
                return self.update(|pipe| pipe.rest = Some((Some(item), source)));
            }
            if is_last {
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        self.finish(draft);
    }

    /// Adds `data` to the buffer, if there is room.
    fn push(&self, data: &[u8], draft: &Draft, is_last: bool) -> bool {
        let limit = draft.config().body_limit();
        let mut pipe = self.0.lock();
        let (len, room) = (pipe.buffer.len() + data.len(), pipe.buffer.capacity());
        if len > room {
            let wanted = len.max(room + room / 2).min(limit);
            if len > limit
                || !draft.has_room(wanted - room)
                || !pipe.claim.as_mut().is_some_and(|claim| claim.grow(wanted - room))
            {
                return false;
            }
            grow(&mut pipe.buffer, wanted, draft.config());
        }
        pipe.buffer.extend_from_slice(data);
        if is_last {
            // A caller that has the last byte must find the entry when it asks again.
            pipe.whole = freeze(mem::take(&mut pipe.buffer));
            return true;
        }
        let reader = pipe.reader.take();
        drop(pipe);
        reader.into_iter().for_each(Waker::wake);
        true
    }

    fn finish(&self, draft: Draft) {
        let mut pipe = self.0.lock();
        let whole = match mem::take(&mut pipe.buffer) {
            buffer if buffer.is_empty() => mem::take(&mut pipe.whole),
            buffer => freeze(buffer),
        };
        drop(pipe);
        let whole = draft.track(whole);
        draft.commit(whole.clone());
        self.update(|pipe| {
            (pipe.whole, pipe.claim, pipe.rest) = (whole, None, Some((None, Body::empty())));
        });
    }

    fn update(&self, change: impl FnOnce(&mut Pipe)) {
        let mut pipe = self.0.lock();
        change(&mut pipe);
        let reader = pipe.reader.take();
        drop(pipe);
        reader.into_iter().for_each(Waker::wake);
    }
}

/// Gives `buffer` room for `room` bytes in all.
///
/// Once glibc has freed a large block it serves blocks of up to 32 MiB from its heaps, where the
/// holes that bodies leave add half the capacity again. A block above that size is mapped on its own,
/// stays so when it is resized, and goes back to the system when it is freed.
fn grow(buffer: &mut Vec<u8>, room: usize, config: &CacheConfig) {
    const ALWAYS_MAPPED: usize = 33 << 20;
    // A process may have only so many mappings.
    let large = (config.capacity.0 / 4096).max(128 << 10)..ALWAYS_MAPPED;
    let mut mapped = Vec::new();
    if cfg!(all(target_os = "linux", target_env = "gnu"))
        && large.contains(&room)
        && buffer.capacity() < large.start
        && mapped.try_reserve_exact(ALWAYS_MAPPED).is_ok()
    {
        mapped.shrink_to(room);
        mapped.extend_from_slice(buffer);
        *buffer = mapped;
    }
    buffer.reserve_exact(room - buffer.len());
}

/// `buffer` with no spare room. Cutting most of it off would leave a hole that no other fill fits.
fn freeze(buffer: Vec<u8>) -> Bytes {
    if buffer.len() < buffer.capacity() / 2 {
        Bytes::copy_from_slice(&buffer)
    } else {
        buffer.into_boxed_slice().into()
    }
}

/// Resolves when neither the caller nor any waiter wants the body. Sends the waiters on their way
/// at `give_up`.
async fn unwanted(
    left: &mut Option<oneshot::Receiver<()>>,
    draft: &mut Draft,
    give_up: &mut Option<Instant>,
) {
    loop {
        let deserted = draft.deserted();
        let all_gone = async {
            OptionFuture::from(left.as_mut()).await;
            *left = None;
            OptionFuture::from(deserted).await;
        };
        let Some(time) = *give_up else { return all_gone.await };
        if let Either::Left(_) = select(pin!(all_gone), pin!(sleep_until(time))).await {
            return;
        }
        *give_up = None;
        draft.release(Landing::Unshared);
    }
}

impl Drop for Pump {
    fn drop(&mut self) {
        // The body panicked, or the runtime is shutting down.
        self.update(|pipe| {
            let broken = || (Some(Err(Error::new("the response body was cut off"))), Body::empty());
            pipe.rest.get_or_insert_with(broken);
        });
    }
}

struct Reader {
    pipe: Arc<Mutex<Pipe>>,
    read: usize,
    left_to_read: Option<u64>,
    rest: Option<Body>,
    _present: oneshot::Sender<()>,
}

impl Reader {
    fn poll_item(&mut self, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        if let Some(rest) = &mut self.rest {
            return Pin::new(rest).poll_frame(cx);
        }
        let waker = cx.waker().clone();
        let mut pipe = self.pipe.lock();
        let data = match pipe.buffer.get(self.read..) {
            Some(unread @ [_, ..]) => Bytes::copy_from_slice(&unread[..unread.len().min(CHUNK)]),
            _ if pipe.rest.is_none() => {
                let earlier = pipe.reader.replace(waker);
                drop((pipe, earlier));
                return Poll::Pending;
            }
            _ => pipe.whole.slice(self.read.min(pipe.whole.len())..),
        };
        if !data.is_empty() {
            self.read += data.len();
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        let done = mem::take(&mut *pipe);
        drop(pipe);
        let (item, rest) = done.rest.unwrap_or_default();
        self.rest = Some(rest);
        Poll::Ready(item)
    }
}

impl HttpBody for Reader {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Item>> {
        let polled = self.poll_item(cx);
        if let (Poll::Ready(Some(Ok(frame))), Some(left)) = (&polled, &mut self.left_to_read) {
            *left = left.saturating_sub(frame.data_ref().map_or(0, Bytes::len) as u64);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.rest.as_ref().map(Body::is_end_stream).unwrap_or_else(|| {
            let pipe = self.pipe.lock();
            matches!(pipe.rest, Some((None, _))) && self.read == pipe.whole.len()
        })
    }

    fn size_hint(&self) -> SizeHint {
        self.left_to_read.map(SizeHint::with_exact).unwrap_or_default()
    }
}
