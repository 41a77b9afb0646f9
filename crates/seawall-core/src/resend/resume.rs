//! The attempts that finish a response's body.

use std::{
    future::poll_fn,
    mem,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Method, StatusCode, request::Parts};
use http_body::{Body as HttpBody, Frame, SizeHint};
use tokio::time::timeout;

use super::{NextAttempt, Style, attempts::Terms, race::Sender};
use crate::{
    body::Body,
    classify::{Health, Resend, Verdict},
    context::{Caller, Deadline, EndpointId, Prospect, Scope},
    error::{Error, ErrorKind},
    observe::{EventKind, GiveUp},
    replay::Replay,
    response::{Answer, Effect, Outcome},
    transfer::{self, Ask, Content, Download, Mismatch, Next, NoResume, Piece, Position},
    util::{BoxFuture, Moment, OriginId, PooledTimer},
};

/// A download that is quiet for this long is asked for again, or for a third of the call's timeout
/// if that is less, so that the new request has time before that timeout ends the body.
const PATIENCE: Duration = Duration::from_secs(10);

/// Marks a request for the rest of a body, of which the caller has this many bytes.
#[derive(Clone, Copy, Debug)]
pub struct ResumedAfter(pub u64);

impl<R: Replay> Terms<R> {
    /// Whether a break in the body of `result` would be followed by another attempt.
    #[inline]
    pub(super) fn follows_body<A: Answer>(&self, result: &mut Result<A, Error>) -> bool {
        let response = result.as_mut().ok().and_then(A::http_mut);
        response.is_some_and(|response| transfer::may_break(response))
            && self.policy.resume
            && self.is_idempotent
            // A second DELETE would find nothing, and the caller would lose the status of the first.
            && self.effect != Effect::Delete
            && R::is_complete(&self.saved)
    }

    /// Makes the result of attempt `number` an error if its body is small and breaks.
    pub(super) async fn hold<A: Answer>(
        &self,
        number: u32,
        mut result: Result<A, Error>,
    ) -> Result<A, Error> {
        if !self.follows_body(&mut result) {
            return result;
        }
        let (attempts, origin) = (Outcome::of(&result).attempts(), blamed(&result));
        if let Some(response) = result.as_mut().ok().and_then(A::http_mut) {
            // After a second break, starting again is less likely to finish than going on is.
            let is_failure = |error: &Error, is_resumable| {
                !(is_resumable && number > 1 && self.is_get())
                    && self.policy.verdict(Outcome::Error(error)).resend != Resend::Never
            };
            let held = transfer::hold(response, is_failure).await;
            held.map_err(|error| error.secondhand(true).with_attempts(attempts).at(origin))?;
        }
        result
    }

    /// The content of `result`, if its body can be resumed.
    pub(super) fn resumable<A: Answer>(&self, result: &mut Result<A, Error>) -> Option<Content> {
        (self.is_get() && self.follows_body(result)).then_some(())?;
        let content = Content::of(result.as_mut().ok()?.http_mut()?)?;
        Some(match &self.itinerary {
            Some(itinerary) => content.among_endpoints(itinerary.has_replicas()),
            None => content,
        })
    }

    fn answered_by(&self) -> EndpointId {
        self.itinerary.as_ref().map(|itinerary| itinerary.answered_by()).unwrap_or_default()
    }

    fn is_get(&self) -> bool {
        R::method(&self.saved) == Some(&Method::GET)
    }
}

/// The origin of the endpoint that gave `result`, if a layer beneath chose one.
fn blamed<A: Answer>(result: &Result<A, Error>) -> OriginId {
    OriginId::NONE.unless_blamed(Outcome::of(result))
}

/// Sends the requests that resume one download.
pub(super) struct Resumer<R: Replay, A> {
    call: Terms<R>,
    sender: Sender<R, A>,
    /// The head as the hook left it, if its changes carry over.
    head: Option<Box<Parts>>,
    patience: Duration,
    /// A body that may be a live feed is started again only until then.
    expires: Moment,
    made: u32,
    /// The attempts since the last progress, and how often the client's own timeout has fired.
    failures: u32,
    timeouts: u32,
    has_progressed: bool,
    last_status: Option<StatusCode>,
    /// The endpoints that gave the caller's head, and the body that is being read.
    first_source: EndpointId,
    source: EndpointId,
    /// The origin of `source`, for the log.
    origin: OriginId,
}

impl<R: Replay + Send + 'static, A: Answer> Resumer<R, A> {
    pub(super) fn new(call: Terms<R>, sender: Sender<R, A>, head: Option<Box<Parts>>) -> Self {
        let Deadline { started, at, .. } = Deadline::current();
        Self {
            first_source: call.answered_by(),
            source: call.answered_by(),
            origin: OriginId::NONE,
            call,
            sender,
            head,
            patience: PATIENCE.min(at.since(started) / 3),
            expires: Moment::NEVER,
            made: 1,
            failures: 0,
            timeouts: 0,
            has_progressed: false,
            last_status: None,
        }
    }

    /// Gives `result` a body that resumes itself.
    pub(super) fn attach(mut self, content: Content, result: &mut Result<A, Error>) {
        (self.made, self.origin) = (Outcome::of(result).attempts(), blamed(result));
        let Some(response) = result.as_mut().ok().and_then(A::http_mut) else { return };
        let may_stall = content.is_document();
        if !may_stall {
            self.expires = Moment::now().after(self.patience);
        }
        let download = Download::new(content, mem::take(response.body_mut()));
        let (timer, quiet_until) = Default::default();
        let reading = Reading { download, resumer: self, timer, quiet_until, may_stall };
        *response.body_mut() = Body::unread(ResumingBody::Reading(Box::new(reading)));
        response.extensions_mut().insert(NoResume);
    }

    /// Gets a response that goes on from `position`. Fails with `None` if `cause` tells the reader
    /// as much as anything that followed it.
    async fn refetch(
        &mut self,
        position: &Position,
        cause: &Error,
    ) -> Result<Piece, Option<Error>> {
        let content = &position.content;
        let (has_progressed, mut is_free) = (mem::take(&mut self.has_progressed), false);
        if has_progressed {
            (self.failures, is_free) = (0, content.has_validator());
        }
        // That timeout may be a bound on the whole body, which resuming must not lift.
        self.timeouts += u32::from(cause.kind() == ErrorKind::Inner && cause.is_timeout());
        let mut ask = position.ask(true).ok_or(None)?;
        // The endpoint that the body came from is the likeliest to have the same content, so the
        // download stays there for as long as that gets it further.
        let prospect = if has_progressed {
            self.return_to(self.source);
            None
        } else {
            self.call.prospect()
        };
        let mut planned = self.plan(position, Outcome::Error(cause), is_free, prospect);
        loop {
            let (request, delay) = planned.ok_or(None)?;
            let shutdown = &self.call.policy.observer.shutdown;
            if !delay.is_zero() {
                let _ = timeout(delay, shutdown.clone().begun()).await;
            }
            if shutdown.has_begun() {
                self.call.refund();
                return Err(None);
            }
            let request = self.prepare(request, position, ask).await?;
            let mut result = self.send(request).await;
            if self.call.is_turned_away(Outcome::of(&result)) {
                planned = self.call.restore().ok().map(|request| (request, Duration::ZERO));
                continue;
            }
            let verdict = self.call.policy.verdict(Outcome::of(&result));
            // A refusal of the range alone, such as a 416, still leaves the caller's own request.
            if verdict.health != Health::Success && Outcome::of(&result).forbids_retry() {
                return Err(None);
            }
            let origin = blamed(&result);
            let response = result.as_mut().ok().and_then(A::http_mut);
            let Some(response) = response.filter(|_| verdict.resend == Resend::Never) else {
                planned = self.plan(position, Outcome::of(&result), false, self.call.prospect());
                continue;
            };
            let is_refused = !response.status().is_success();
            let source = self.call.answered_by();
            let is_elsewhere = source != self.first_source;
            let response = mem::take(response);
            planned = match position.join(ask, response, is_elsewhere, self.patience).await {
                Ok(piece) => {
                    (self.source, self.origin) = (source, origin);
                    return Ok(piece);
                }
                Err(Mismatch::Broke(error)) => {
                    let error = error.at(origin);
                    self.plan(position, Outcome::Error(&error), false, self.call.prospect())
                }
                // The caller's own request may work where one with a range does not.
                Err(Mismatch::Unusable) if mem::replace(&mut ask, Ask::Again) != Ask::Again => {
                    self.return_to(source);
                    self.plan(position, Outcome::Error(cause), true, None)
                }
                // Another endpoint's content says nothing about that of the rest.
                Err(_) if is_elsewhere => {
                    self.call.itinerary.iter().for_each(|itinerary| itinerary.rule_out(source));
                    ask = position.ask(true).unwrap_or(ask);
                    self.plan(position, Outcome::Error(cause), false, self.call.prospect())
                }
                Err(Mismatch::Unusable) if is_refused => return Err(None),
                Err(Mismatch::Unusable | Mismatch::Changed) => {
                    return Err(content.is_document().then(changed));
                }
            };
        }
    }

    fn return_to(&self, endpoint: EndpointId) {
        self.call.itinerary.iter().for_each(|itinerary| itinerary.return_to(endpoint));
    }

    /// The request that follows `cause`, and the wait before it.
    fn plan(
        &mut self,
        position: &Position,
        cause: Outcome<'_>,
        is_free: bool,
        prospect: Option<Prospect>,
    ) -> Option<(R, Duration)> {
        let Self { call, .. } = self;
        let is_free = is_free || prospect == Some(Prospect::Sound);
        let (policy, verdict) = (&call.policy, call.policy.verdict(cause));
        if verdict.resend == Resend::Never || Moment::now() >= self.expires {
            return None;
        }
        self.failures = self.failures.saturating_add(u32::from(!is_free));
        self.last_status = cause.status();
        let planned = if self.failures.max(self.timeouts) > policy.max_resends {
            Err(GiveUp::Exhausted)
        } else if policy.observer.is_shutting_down() {
            Err(GiveUp::ShuttingDown)
        } else if is_free {
            call.buy(true).map(|request| (request, Duration::ZERO))
        } else {
            let wait = call.wait(prospect, cause, verdict, self.failures);
            wait.and_then(|(delay, is_free)| Ok((call.buy(is_free)?, delay)))
        };
        match &planned {
            Ok((request, delay)) => {
                let resume = EventKind::Resume { received: position.len(), delay: *delay, cause };
                policy.observer.emit_at(OriginId::of(request).unless_blamed(cause), resume);
            }
            &Err(reason) => {
                // If this is the body's own break, the reader gets it next, and needs no other line.
                let _ = cause.error().map(Error::mark_logged);
                let gave_up = EventKind::GaveUp { attempts: self.made, reason };
                policy.observer.emit_after(R::origin(&call.saved), gave_up, cause);
            }
        }
        planned.ok()
    }

    /// Makes `request` say `ask`, and then shows it to the hook, which may sign it.
    async fn prepare(&mut self, mut request: R, position: &Position, ask: Ask) -> Result<R, Error> {
        let mut head = http::Request::new(()).into_parts().0;
        request.swap_head(&mut head);
        let own = transfer::ASKING.map(|name| (head.headers.get(&name).cloned(), name));
        if let Some(carried) = &self.head {
            head = Parts::clone(carried);
            // What an earlier resume asked for does not carry over.
            for (value, name) in own {
                head.headers.remove(&name);
                head.headers.extend(value.map(|value| (name, value)));
            }
        }
        position.content.ask(ask, &mut head.headers);
        head.extensions.insert(ResumedAfter(position.len()));
        self.made = self.made.saturating_add(1);
        if let Some(hook) = &self.call.policy.prepare {
            let (last_status, body) = (self.last_status, R::body(&self.call.saved));
            let prepared = hook(head, NextAttempt { number: self.made, last_status, body }).await;
            head = prepared.map_err(|error| Error::new(error).with_verdict(Verdict::IGNORE))?;
            self.head = (self.call.policy.style == Style::Retry).then(|| Box::new(head.clone()));
        }
        request.swap_head(&mut head);
        Ok(request)
    }

    /// Waits for the head only so long as another attempt could follow.
    async fn send(&mut self, request: R) -> Result<A, Error> {
        let mut attempt = (self.sender)(self.made, request);
        let (call, began) = (&self.call, Moment::now());
        let attempt = poll_fn(|cx| match ready!(attempt.as_mut().poll_end(cx)) {
            Some(result) => Poll::Ready(result),
            None if call.take_detour() => {
                Poll::Ready(Err(Error::timeout(Moment::now().since(began))))
            }
            None => Poll::Pending,
        });
        if self.failures >= self.call.policy.max_resends {
            return attempt.await;
        }
        let patience = self.patience;
        timeout(patience, attempt).await.unwrap_or_else(|_| Err(Error::timeout(patience)))
    }
}

fn changed() -> Error {
    Error::new(ContentChanged).with_verdict(Verdict::IGNORE)
}

/// Its name is what the reader's error shows.
#[derive(Debug)]
struct ContentChanged;

impl std::fmt::Display for ContentChanged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the download broke, and the server no longer has the same content")
    }
}

impl std::error::Error for ContentChanged {}

/// A download, and what watches it for a stall.
struct Reading<R: Replay, A> {
    download: Download,
    resumer: Resumer<R, A>,
    timer: PooledTimer,
    /// A gap starts when the reader has to wait, so a slow reader is not a stall.
    quiet_until: Option<Moment>,
    may_stall: bool,
}

impl<R: Replay + Send + 'static, A: Answer> Reading<R, A> {
    fn poll_stalled(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.may_stall {
            return Poll::Pending;
        }
        let until =
            self.quiet_until.get_or_insert_with(|| Moment::now().after(self.resumer.patience));
        self.timer.poll_until(*until, cx)
    }

    /// Replaces a body that broke with `cause`.
    async fn replace_broken(mut self: Box<Self>, cause: Error) -> Result<Box<Self>, Error> {
        let Self { download, resumer, .. } = &mut *self;
        let cause = cause.at(resumer.origin);
        let left = resumer.expires.since(Moment::now());
        match timeout(left, resumer.refetch(&download.position, &cause)).await {
            Ok(Ok(piece)) => download.piece = piece,
            Ok(Err(Some(error))) => return Err(error.with_attempts(resumer.made)),
            _ => return Err(cause.with_attempts(resumer.made)),
        }
        self.quiet_until = None;
        Ok(self)
    }

    /// Replaces a body that is quiet, unless it goes on first. If nothing can replace it, the reader
    /// waits for it until a timeout further out ends that.
    async fn replace_quiet(mut self: Box<Self>) -> Result<Box<Self>, Error> {
        let Self { download: Download { position, piece }, resumer, quiet_until, .. } = &mut *self;
        let cause = Error::timeout(resumer.patience).at(resumer.origin);
        let replacement = {
            let mut refetch = pin!(resumer.refetch(position, &cause));
            poll_fn(|cx| match piece.poll_revived(cx) {
                Poll::Ready(()) => Poll::Ready(None),
                Poll::Pending => refetch.as_mut().poll(cx).map(Result::ok),
            })
            .await
        };
        *quiet_until = replacement.is_none().then_some(Moment::NEVER);
        if let Some(replacement) = replacement {
            mem::replace(piece, replacement).abandon(&cause);
        }
        Ok(self)
    }
}

enum ResumingBody<R: Replay, A> {
    Reading(Box<Reading<R, A>>),
    Resuming(BoxFuture<Result<Box<Reading<R, A>>, Error>>, Option<u64>),
    Ended,
}

impl<R: Replay + Send + 'static, A: Answer> HttpBody for ResumingBody<R, A> {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let this = self.get_mut();
        loop {
            let cause = match this {
                Self::Ended => return Poll::Ready(None),
                Self::Resuming(resuming, _) => {
                    // The reader may be inside another call, which these attempts are no part of.
                    let mut scope = Scope::new(Caller::OUTSIDE);
                    let resumed = ready!(scope.poll(|| resuming.as_mut().poll(cx)));
                    *this = Self::Ended;
                    *this = Self::Reading(resumed?);
                    continue;
                }
                Self::Reading(it) => {
                    match it.download.poll_next(&mut it.resumer.has_progressed, cx) {
                        Poll::Ready(Next::Frame(frame)) => {
                            it.quiet_until = None;
                            return Poll::Ready(Some(Ok(frame)));
                        }
                        Poll::Ready(Next::End) => {
                            *this = Self::Ended;
                            continue;
                        }
                        Poll::Ready(Next::Broke(error)) => Some(error),
                        Poll::Pending => {
                            ready!(it.poll_stalled(cx));
                            None
                        }
                    }
                }
            };
            if let Self::Reading(reading) = mem::replace(this, Self::Ended) {
                let remaining = reading.download.position.remaining();
                let resuming: BoxFuture<_> = match cause {
                    Some(cause) => Box::pin(reading.replace_broken(cause)),
                    None => Box::pin(reading.replace_quiet()),
                };
                *this = Self::Resuming(resuming, remaining);
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Reading(reading) => reading.download.is_end_stream(),
            Self::Resuming(..) => false,
            Self::Ended => true,
        }
    }

    fn size_hint(&self) -> SizeHint {
        let remaining = match self {
            Self::Reading(reading) => reading.download.position.remaining(),
            Self::Resuming(_, remaining) => *remaining,
            Self::Ended => Some(0),
        };
        remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
