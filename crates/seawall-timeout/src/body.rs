//! Times the response body.

use std::{
    mem,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::Response;
use http_body::Frame;
use seawall_core::{
    __private::{Moment, PooledTimer, Shared},
    Body, Error, OriginId, Outcome, TimeoutPhase,
    body::{End, Watcher},
    context::CancellationToken,
};

use crate::{
    BodyTimeout,
    clock::{Clock, Sending, blame},
    policy::Policy,
    quiet::MayGoQuiet,
};

pub(crate) fn watch(
    response: &mut Response<Body>,
    policy: &Shared<Policy>,
    clock: &mut Clock,
    token: Option<CancellationToken>,
) {
    if let Some(token) = token {
        response.body_mut().watch(CancelUnfinished(token));
    }
    let config = &policy.config;
    let (after, phase) = match config.body {
        BodyTimeout::Off => return,
        BodyTimeout::Stall if clock.is_soft() && !policy.has_body_settings => return,
        BodyTimeout::Stall => (config.stall.unwrap_or(clock.duration), TimeoutPhase::Stall),
        BodyTimeout::Whole => (clock.duration, TimeoutPhase::Body),
    };
    let timer = Timer {
        policy: policy.clone(),
        origin: clock.origin.unless_blamed(Outcome::Response(response)),
        after,
        phase,
        quiet: MayGoQuiet::of(response, config.stall.is_none()),
        last: None,
        upload: clock.upload.take(),
        deadline: clock.scope.end(),
        timer: PooledTimer::default(),
        waiting: false,
    };
    response.body_mut().watch(timer);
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
    origin: OriginId,
    after: Duration,
    /// Whether `after` bounds the whole body, or each gap in it.
    phase: TimeoutPhase,
    quiet: MayGoQuiet,
    /// The last byte so far.
    last: Option<u8>,
    /// An upstream may send its head early, and its body only once it has read the request's.
    upload: Option<Box<Sending>>,
    deadline: Moment,
    timer: PooledTimer,
    /// A gap starts when the reader has to wait, so a slow reader is not a stall.
    waiting: bool,
}

impl Timer {
    fn allowed(&self) -> Duration {
        let is_at_rest = self.phase == TimeoutPhase::Stall && self.quiet.after(self.last);
        if is_at_rest { self.after.max(self.policy.config.stream_stall) } else { self.after }
    }

    fn time_out(&self) -> Error {
        self.policy.observer.time_out_at(self.origin, self.allowed(), self.phase)
    }
}

impl Watcher for Timer {
    fn frame(&mut self, frame: &Frame<Bytes>) -> Result<(), Error> {
        self.waiting = false;
        self.last = frame.data_ref().and_then(|data| data.last().copied()).or(self.last);
        match self.phase {
            TimeoutPhase::Body if Moment::now() > self.deadline => Err(self.time_out()),
            _ => Ok(()),
        }
    }

    fn poll_interrupt(&mut self, cx: &mut Context<'_>) -> Poll<Error> {
        if !mem::replace(&mut self.waiting, true) && self.phase == TimeoutPhase::Stall {
            self.deadline = Moment::now().after(self.allowed());
        }
        let (until, awaits_caller) = self
            .upload
            .as_ref()
            .map_or((Moment::ZERO, false), |it| it.silent_until(self.allowed()));
        self.deadline = self.deadline.max(until);
        self.timer.poll_until(self.deadline, cx).map(|()| {
            // In a stream that may rest, the caller need not be the next to speak.
            blame(self.time_out(), awaits_caller && !self.quiet.after(self.last))
        })
    }

    fn end(self: Box<Self>, _: End<'_>) {}
}
