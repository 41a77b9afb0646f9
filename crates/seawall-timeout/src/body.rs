//! Times the response body.

use std::{
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Response, header::CONTENT_TYPE};
use http_body::Frame;
use seawall_core::{
    Body, Error, Shared, TimeoutPhase,
    body::{End, Watcher},
    deadline::{CancellationToken, after},
    grpc,
};
use tokio::{
    task::coop::unconstrained,
    time::{Instant, Sleep, sleep_until},
};

use crate::{BodyTimeout, layer::Policy};

pub(crate) fn watch(
    response: &mut Response<Body>,
    policy: &Shared<Policy>,
    duration: Duration,
    deadline: Instant,
    token: Option<CancellationToken>,
) {
    if let Some(token) = token {
        response.body_mut().watch(CancelUnfinished(token));
    }
    let config = &policy.config;
    let stall = config.stall.unwrap_or(duration);
    let (limit, deadline) = match config.body {
        BodyTimeout::Off => return,
        BodyTimeout::Whole => (duration, Some(deadline)),
        BodyTimeout::Stall if may_go_quiet(response.headers()) => {
            (stall.max(config.stream_stall), None)
        }
        BodyTimeout::Stall => (stall, None),
    };
    response.body_mut().watch(Timer {
        policy: policy.clone(),
        limit,
        deadline,
        sleep: None,
        waiting: false,
    });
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
    limit: Duration,
    /// When the whole body must have ended. Without it, `limit` bounds each gap.
    deadline: Option<Instant>,
    sleep: Option<Pin<Box<Sleep>>>,
    /// A gap starts when the reader has to wait, so a slow reader is not a stall.
    waiting: bool,
}

impl Timer {
    fn time_out(&self) -> Error {
        let phase = if self.deadline.is_some() { TimeoutPhase::Body } else { TimeoutPhase::Stall };
        self.policy.observer.time_out(self.limit, phase)
    }
}

impl Watcher for Timer {
    fn frame(&mut self, _: &Frame<Bytes>) -> Result<(), Error> {
        self.waiting = false;
        match self.deadline {
            Some(deadline) if Instant::now() > deadline => Err(self.time_out()),
            _ => Ok(()),
        }
    }

    fn poll_interrupt(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        let end = || self.deadline.unwrap_or_else(|| after(Instant::now(), self.limit));
        let sleep = match &mut self.sleep {
            Some(sleep) if self.waiting => sleep,
            Some(sleep) => {
                sleep.as_mut().reset(end());
                sleep
            }
            none => none.insert(Box::pin(sleep_until(end()))),
        };
        self.waiting = true;
        let polled = pin!(unconstrained(sleep.as_mut())).poll(cx);
        polled.map(|()| self.time_out())
    }

    fn end(self: Box<Self>, _: End<'_>) {}
}
