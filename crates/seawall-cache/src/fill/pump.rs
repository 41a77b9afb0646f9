//! Stores a body while it streams to its caller.
//!
//! A task reads the body into one buffer and the caller reads from that, so a caller that is slow or
//! never reads holds up no waiter. A body that turns out not to be storable is handed back to the
//! caller where the buffer ends.

use std::{mem, pin::pin, sync::Arc, task::Waker, time::Duration};

use futures_util::future::{Either, OptionFuture, select};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use seawall_core::{
    __private::{after, sync::Mutex},
    Body, Error,
};
use tokio::{
    sync::oneshot,
    time::{Instant, sleep_until},
};

use super::{
    buffer::{freeze, grow},
    pending::PendingEntry,
    pipe::{Pipe, Reader},
};
use crate::{
    loads::{Leader, LeaderResult},
    quota::Claim,
};

/// Starts storing `source` in a buffer with `room` bytes, which `claim` covers.
pub(crate) fn start(
    source: Body,
    room: usize,
    is_sized: bool,
    claim: Claim,
    pending: PendingEntry,
) -> Body {
    let mut pipe = Pipe { claim: Some(claim), ..Pipe::default() };
    grow(&mut pipe.buffer, room, &pending.fetch.state.config);
    let pipe = Arc::new(Mutex::new(pipe));
    let (present, left) = oneshot::channel();
    let left_to_read = source.size_hint().exact();
    let patience = (!is_sized).then_some(pending.fetch.state.config.max_stream_wait);
    tokio::spawn(Pump(pipe.clone()).run(source, pending, left, patience));
    Body::new(Reader::new(pipe, left_to_read, present))
}

/// The task's end of the pipe.
struct Pump(Arc<Mutex<Pipe>>);

impl Pump {
    async fn run(
        self,
        mut source: Body,
        mut pending: PendingEntry,
        left: oneshot::Receiver<()>,
        patience: Option<Duration>,
    ) {
        let mut left = Some(left);
        let mut give_up = patience.map(|patience| after(Instant::now(), patience));
        loop {
            let item = {
                let unwanted = pin!(unwanted(&mut left, &mut pending, &mut give_up));
                match select(source.frame(), unwanted).await {
                    Either::Left((item, _)) => item,
                    Either::Right(_) => return,
                }
            };
            let is_last = source.is_end_stream();
            let Some(item) = item else { break };
            let data = item.as_ref().ok().and_then(Frame::data_ref);
            if !data.is_some_and(|data| self.push(data, &pending, is_last)) {
                match item {
                    Ok(_) => pending.fetch.finish(LeaderResult::Unshared),
                    Err(_) => pending.abandon(),
                }
                return self.update(|pipe| pipe.rest = Some((Some(item), source)));
            }
            if is_last {
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        self.finish(pending);
    }

    /// Adds `data` to the buffer, if there is room.
    fn push(&self, data: &[u8], pending: &PendingEntry, is_last: bool) -> bool {
        let limit = pending.fetch.state.config.body_limit();
        let mut pipe = self.0.lock();
        let (len, room) = (pipe.buffer.len() + data.len(), pipe.buffer.capacity());
        if len > room {
            let wanted = len.max(room + room / 2).min(limit);
            if len > limit
                || !pending.fetch.state.store.budget.has_room(wanted - room)
                || !pipe.claim.as_mut().is_some_and(|claim| claim.grow(wanted - room))
            {
                return false;
            }
            grow(&mut pipe.buffer, wanted, &pending.fetch.state.config);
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

    fn finish(&self, pending: PendingEntry) {
        let mut pipe = self.0.lock();
        let whole = match mem::take(&mut pipe.buffer) {
            buffer if buffer.is_empty() => mem::take(&mut pipe.whole),
            buffer => freeze(buffer),
        };
        drop(pipe);
        let whole = pending.fetch.state.store.budget.bodies.track(whole);
        pending.commit(whole.clone());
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

/// Resolves when neither the caller nor any waiter wants the body. At `give_up`, tells the waiters to
/// make their own calls.
async fn unwanted(
    left: &mut Option<oneshot::Receiver<()>>,
    pending: &mut PendingEntry,
    give_up: &mut Option<Instant>,
) {
    loop {
        let unawaited = pending.fetch.leader.as_ref().map(Leader::unawaited);
        let all_gone = async {
            OptionFuture::from(left.as_mut()).await;
            *left = None;
            OptionFuture::from(unawaited).await;
        };
        let Some(time) = *give_up else { return all_gone.await };
        if let Either::Left(_) = select(pin!(all_gone), pin!(sleep_until(time))).await {
            return;
        }
        *give_up = None;
        pending.fetch.finish(LeaderResult::Unshared);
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
