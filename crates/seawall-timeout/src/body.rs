//! Times the response body.

use std::{
    mem,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Response, header::CONTENT_TYPE};
use http_body::Frame;
use seawall_core::{
    __private::{Moment, PooledTimer, Shared, grpc},
    Body, Error, TimeoutPhase,
    body::{End, Watcher},
    context::CancellationToken,
};

use crate::{BodyTimeout, policy::Policy};

pub(crate) fn watch(
    response: &mut Response<Body>,
    policy: &Shared<Policy>,
    duration: Duration,
    deadline: Moment,
    token: Option<CancellationToken>,
) {
    if let Some(token) = token {
        response.body_mut().watch(CancelUnfinished(token));
    }
    let config = &policy.config;
    let stall = config.stall.unwrap_or(duration);
    let (after, phase) = match config.body {
        BodyTimeout::Off => return,
        BodyTimeout::Whole => (duration, TimeoutPhase::Body),
        BodyTimeout::Stall if may_go_quiet(response.headers()) => {
            (stall.max(config.stream_stall), TimeoutPhase::Stall)
        }
        BodyTimeout::Stall => (stall, TimeoutPhase::Stall),
    };
    let (policy, timer) = (policy.clone(), PooledTimer::default());
    response.body_mut().watch(Timer { policy, after, phase, deadline, timer, waiting: false });
}

/// A healthy stream of these kinds says nothing until it has news.
fn may_go_quiet(headers: &HeaderMap) -> bool {
    const EVENTS: &[u8] = b"text/event-stream";
    let start = headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().get(..EVENTS.len()));
    start.is_some_and(|start| start.eq_ignore_ascii_case(EVENTS)) || grpc::is_grpc(headers)
}

struct CancelUnfinished(CancellationToken);

impl Watcher for CancelUnfinished {
    fn end(self: Box<Self>, end: End<'_>) {
        if !matches!(end, End::Complete) {
            self.0.cancel();
        }
    }
}

struct Timer {
    policy: Shared<Policy>,
    after: Duration,
    /// Whether `after` bounds the whole body, or each gap in it.
    phase: TimeoutPhase,
    deadline: Moment,
    timer: PooledTimer,
    /// A gap starts when the reader has to wait, so a slow reader is not a stall.
    waiting: bool,
}

impl Timer {
    fn time_out(&self) -> Error {
        self.policy.observer.time_out(self.after, self.phase)
    }
}

impl Watcher for Timer {
    fn frame(&mut self, _: &Frame<Bytes>) -> Result<(), Error> {
        self.waiting = false;
        match self.phase {
            TimeoutPhase::Body if Moment::now() > self.deadline => Err(self.time_out()),
            _ => Ok(()),
        }
    }

    fn poll_interrupt(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        if !mem::replace(&mut self.waiting, true) && self.phase == TimeoutPhase::Stall {
            self.deadline = Moment::now().after(self.after);
        }
        self.timer.poll_until(self.deadline, cx).map(|()| self.time_out())
    }

    fn end(self: Box<Self>, _: End<'_>) {}
}
