use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fmt, io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use fastrand::Rng;
use http::{HeaderValue, StatusCode, Uri, header::RETRY_AFTER};
use http_body_util::Full;
use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tower_service::Service;

use crate::{BoxError, Request, Response, Scenario, behaviour::Reply};

/// The scripted service that a run puts inside the layer under test. It is always ready.
#[derive(Clone)]
pub struct Upstream(Arc<Mutex<State>>);

struct State {
    scenario: Scenario,
    began: Instant,
    /// Each call has its own dice, so its first attempt meets the same luck under any pipeline.
    dice: Vec<Rng>,
    /// For requests that the layer made up.
    spare_dice: Rng,
    /// When each busy worker is next free.
    busy: BinaryHeap<Reverse<Duration>>,
    /// The tokens missing from a full bucket, and when that was worked out.
    spent: (f64, Duration),
    attempts: Vec<Duration>,
}

/// The request for call number `call`.
pub(crate) fn request(call: usize) -> Request {
    let mut request = Request::default();
    let uri = Bytes::from(format!("http://upstream.test/{call}"));
    *request.uri_mut() = Uri::from_maybe_shared(uri).expect("a number is a valid path");
    request
}

fn call_of(request: &Request) -> Option<usize> {
    request.uri().path().rsplit_once('/')?.1.parse().ok()
}

impl Upstream {
    pub(crate) fn new(scenario: Scenario, calls: usize, mut dice: Rng) -> Self {
        Self(Arc::new(Mutex::new(State {
            scenario,
            began: Instant::now(),
            spare_dice: dice.fork(),
            dice: (0..calls).map(|_| dice.fork()).collect(),
            busy: BinaryHeap::new(),
            spent: (0.0, Duration::ZERO),
            attempts: Vec::with_capacity(calls),
        })))
    }

    /// When each attempt so far arrived.
    pub(crate) fn take_attempts(&self) -> Vec<Duration> {
        std::mem::take(&mut self.state().attempts)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    /// The reply to an attempt that arrives now, and when it is sent. The queue is first in, first
    /// out and nothing leaves it, so both are known on arrival.
    fn attempt(&mut self, call: Option<usize>) -> (Reply, Duration) {
        let now = self.began.elapsed();
        self.attempts.push(now);
        let start = match self.scenario.workers {
            Some(workers) if self.busy.len() == workers => {
                self.busy.pop().map_or(now, |Reverse(free)| free.max(now))
            }
            _ => now,
        };
        let behaviour = self.scenario.behaviour_at(start);
        let dice = call.and_then(|call| self.dice.get_mut(call)).unwrap_or(&mut self.spare_dice);
        let (mut reply, work) = behaviour.decide(call.unwrap_or(self.attempts.len()), dice);
        if behaviour.throttle.is_some_and(|per_second| !self.take_token(per_second, start)) {
            reply = Reply::Throttled;
        }
        if self.scenario.workers.is_some() {
            self.busy.push(Reverse(start + work));
        }
        (reply, start + work)
    }

    fn take_token(&mut self, per_second: f64, now: Duration) -> bool {
        let (spent, since) = self.spent;
        let spent = (spent - now.saturating_sub(since).as_secs_f64() * per_second).max(0.0) + 1.0;
        let is_covered = spent <= per_second.ceil();
        if is_covered {
            self.spent = (spent, now);
        }
        is_covered
    }
}

impl Service<Request> for Upstream {
    type Response = Response;
    type Error = BoxError;
    type Future = ResponseFuture;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> ResponseFuture {
        let mut state = self.state();
        let (reply, at) = state.attempt(call_of(&request));
        // tokio rounds up to a millisecond, which would add half of one to every mean.
        let at = Duration::from_millis((at.as_secs_f64() * 1000.0).round() as u64);
        ResponseFuture { reply, sleep: sleep_until(state.began + at) }
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upstream").finish_non_exhaustive()
    }
}

pin_project! {
    /// One attempt at the [`Upstream`].
    #[derive(Debug)]
    pub struct ResponseFuture {
        reply: Reply,
        #[pin]
        sleep: Sleep,
    }
}

impl Future for ResponseFuture {
    type Output = Result<Response, BoxError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        ready!(this.sleep.poll(cx));
        Poll::Ready(match *this.reply {
            Reply::Silence => return Poll::Pending,
            Reply::Reset => Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
            Reply::Status(status) => Ok(response(status)),
            Reply::Throttled => {
                let mut response = response(StatusCode::TOO_MANY_REQUESTS);
                response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
                Ok(response)
            }
        })
    }
}

pub(crate) fn response(status: StatusCode) -> Response {
    let mut response = Response::new(Full::new(Bytes::from_static(b"answer")));
    *response.status_mut() = status;
    response
}
