//! Decides when a call's time is up.

use std::{
    task::{Context, Poll, ready},
    time::Duration,
};

use seawall_core::{
    __private::{Moment, Upload, grpc},
    Call, Error, ErrorKind, OriginId,
    context::{self, DeadlineScope},
};

use crate::{BodyTimeout, TimeoutConfig};

pub(crate) struct Clock {
    pub(crate) scope: DeadlineScope,
    pub(crate) duration: Duration,
    /// When a soft timeout reports its call as overdue. `NEVER` once it has.
    overdue_at: Option<Moment>,
    pub(crate) upload: Option<Box<Sending>>,
    /// The upstream that a timeout names.
    pub(crate) origin: OriginId,
}

/// A request body whose progress keeps the call alive.
pub(crate) struct Sending {
    upload: Upload,
    /// How long the caller may give nothing, if that is longer than the upstream may be silent.
    pause: Duration,
}

pub(crate) enum Alarm {
    Overdue,
    Expired,
}

/// Lays a timeout at the caller's door, if the call was waiting for its request body.
pub(crate) fn blame(timeout: Error, awaits_caller: bool) -> Error {
    if awaits_caller { timeout.with_kind(ErrorKind::RequestTimeout) } else { timeout }
}

impl Sending {
    /// When a silence of `duration` will have passed, and whether it is the caller's.
    pub(crate) fn silent_until(&self, duration: Duration) -> (Moment, bool) {
        self.upload.silent_until(duration, self.pause.max(duration))
    }
}

impl Clock {
    /// Ends the call after `duration`.
    #[inline]
    pub(crate) fn hard(duration: Duration, config: &TimeoutConfig) -> Self {
        let mut scope = DeadlineScope::after(duration);
        if config.body == BodyTimeout::Whole {
            scope.cover_body();
        }
        Self { scope, duration, overdue_at: None, upload: None, origin: OriginId::NONE }
    }

    /// Reports the call as overdue after `duration`, and never ends it.
    #[inline]
    pub(crate) fn soft(duration: Duration) -> Self {
        let overdue_at = Some(context::arrival().after(duration));
        Self {
            scope: DeadlineScope::unbounded(),
            duration,
            overdue_at,
            upload: None,
            origin: OriginId::NONE,
        }
    }

    #[inline]
    pub(crate) fn is_soft(&self) -> bool {
        self.overdue_at.is_some()
    }

    /// Has the time start again whenever the body of `request` makes progress.
    #[inline]
    pub(crate) fn follow<R: Call + 'static>(&mut self, request: &mut R, config: &TimeoutConfig) {
        if let Some(upload) = Upload::follow(request) {
            self.attach(upload, request, config);
        }
    }

    #[inline(never)]
    fn attach(&mut self, upload: Upload, request: &impl Call, config: &TimeoutConfig) {
        let is_grpc = request.head().is_some_and(|head| grpc::is_grpc(head.headers));
        let pause = if is_grpc { config.stream_stall } else { Duration::ZERO };
        self.upload = Some(Box::new(Sending { upload, pause }));
        self.catch_up();
    }

    /// Takes in the progress that the upload has made.
    #[inline]
    pub(crate) fn catch_up(&mut self) {
        if let Some(upload) = &self.upload {
            self.move_to(upload.silent_until(self.duration));
        }
    }

    #[inline(never)]
    fn move_to(&mut self, (at, awaits_caller): (Moment, bool)) {
        match &mut self.overdue_at {
            // An attempt that waits for its caller is not late.
            Some(due) if awaits_caller => *due = Moment::now().after(self.duration).max(*due),
            Some(due) => *due = at.max(*due),
            None => self.scope.extend(at, awaits_caller),
        }
    }

    #[inline]
    pub(crate) fn poll(&mut self, grace: Duration, cx: &mut Context<'_>) -> Poll<Alarm> {
        self.catch_up();
        let Some(due) = &mut self.overdue_at else {
            return self.scope.poll_expired(grace, cx).map(|()| Alarm::Expired);
        };
        ready!(self.scope.poll_until(*due, cx));
        *due = Moment::NEVER;
        Poll::Ready(Alarm::Overdue)
    }
}
