//! One attempt: the choice of its endpoint, and the watch for a reason to leave that.

use std::{
    any::Any,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{Request, Uri};
use pin_project_lite::pin_project;
use seawall_core::{
    __private::{
        Moment, PooledTimer, Route, Shared, Upload, final_url, grpc, is_in_doubt, secrets,
        set_final_url,
    },
    Answer, AnswerOf, Call, Dispatch, Error, Health, Inner, Key, KeyHash, Outcome, ReplayBody,
    Verdict,
    context::{self, Above, Caller, Notes, SharedItinerary},
};
use tower_service::Service;

use crate::{
    chooser::Chooser,
    flight::{Flight, HELD_UP},
    health::Facts,
    trip::{AttemptEnd, Detour, Trip},
};

/// An attempt that waits or is silent looks for a better endpoint every [`HELD_UP`] for each this
/// many in the list, since it may have to look at them all.
const LOOK_SPAN: usize = 32;

/// Sends each request to one endpoint. The layer above it decides whether another attempt follows.
#[derive(Clone)]
pub(crate) struct Choosing<S> {
    pub(crate) chooser: Shared<Chooser>,
    pub(crate) inner: S,
}

impl<S: Inner<Request<B>>, B: ReplayBody> Service<Request<B>> for Choosing<S> {
    type Response = AnswerOf<S, Request<B>>;
    type Error = Error;
    type Future = AttemptFuture<S, B>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        match Attempt::new(&self.chooser, &mut request) {
            Ok(attempt) => {
                let call = Dispatch::beneath(Above::Endpoints, &mut self.inner, request);
                AttemptFuture { call, attempt: Some(attempt) }
            }
            Err(error) => {
                let error = self.chooser.observer.sign(error.with_verdict(Verdict::IGNORE));
                AttemptFuture { call: Dispatch::failed(error.with_attempts(0)), attempt: None }
            }
        }
    }
}

struct Attempt {
    flight: Flight,
    caller: Caller,
    /// This is made only when the layer above may need it, which few calls come to.
    trip: Option<Arc<Trip>>,
    /// Whether this is a write that is safe to repeat only at the endpoint which has seen its key.
    is_keyed: bool,
    /// The caller's own URI, and how the endpoint's was made from it.
    asked: Uri,
    skip: usize,
    keeps_credentials: bool,
    /// How long a silence may last. This is `None` if that is unknown, or once it has run out.
    patience: Option<Duration>,
    /// Whether a silence is a reason to send a second copy. With an upload it may not be a silence.
    may_be_doubled: bool,
    /// When to look again for a better endpoint, once the attempt has been found silent.
    next_look: Option<Moment>,
    timer: PooledTimer,
}

impl Attempt {
    #[inline]
    fn new<B: ReplayBody>(
        chooser: &Shared<Chooser>,
        request: &mut Request<B>,
    ) -> Result<Self, Error> {
        let trip = request.extensions_mut().remove::<SharedItinerary>();
        let trip = trip.and_then(|it| (it as Arc<dyn Any + Send + Sync>).downcast::<Trip>().ok());
        let trip = trip.filter(|trip| Arc::ptr_eq(&trip.chooser.live, &chooser.live));
        let (caller, is_ordered) = (Caller::current(), chooser.config.is_ordered());
        let is_idempotent = request.is_idempotent();
        // One provider does not know the idempotency keys that another has seen.
        let is_declared_safe = || request.overrides().is_some_and(|it| it.retry == Some(true));
        let is_keyed =
            is_ordered && is_idempotent && !request.method().is_idempotent() && !is_declared_safe();
        let may_be_doubled = request.method().is_safe()
            || request.body().is_empty()
            || grpc::is_grpc(request.headers());
        let facts = Facts {
            route: Route::of(request).fingerprint(),
            caller: secrets::callers(request.headers()).fold(KeyHash::NONE, KeyHash::with),
            is_idempotent,
            can_move_on: is_idempotent
                && may_be_doubled
                && !is_keyed
                && caller.above != Above::SendsOnce,
        };
        let (list, now) = (chooser.live.list.load(), Moment::now());
        let pick = match &trip {
            Some(trip) => trip.next(&list),
            None => chooser.first(&list, facts, now),
        };
        let pick = pick.ok_or_else(|| Error::new("no endpoint is left for this call"))?;
        let target = &pick.member.target;
        let named = || Key::origin().hash(request);
        let skip = list.base_len(named, request.uri().path());
        let keeps_credentials = target.credentials.unwrap_or(!is_ordered) || named() == target.key;
        let asked = target.address(request, skip, keeps_credentials).map_err(Error::new)?;
        trip.iter().for_each(|trip| trip.visit(&pick.member));

        let upload = if may_be_doubled { None } else { Upload::follow(request) };
        let mut attempt = Self {
            patience: chooser.patience(&pick, facts),
            flight: Flight::new(chooser, pick, facts, upload, now),
            caller,
            trip,
            is_keyed,
            asked,
            skip,
            keeps_credentials,
            may_be_doubled,
            next_look: None,
            timer: PooledTimer::default(),
        };
        if attempt.caller.above == Above::Hedges {
            attempt.trip();
        }
        Ok(attempt)
    }

    /// The call's trip, of which the layer above then knows.
    fn trip(&mut self) -> Arc<Trip> {
        let Self { flight, caller, is_keyed, .. } = self;
        let trip = self.trip.get_or_insert_with(|| {
            let trip = Trip::new(&flight.chooser, flight.facts, *is_keyed);
            trip.visit(&flight.member);
            caller.tell(|notes| notes.itinerary = Some(trip.clone()));
            trip
        });
        trip.clone()
    }

    fn book_detour(&mut self, detour: Detour) -> bool {
        self.trip().book_detour(&self.flight.member, detour)
    }

    fn look_interval(&self) -> Duration {
        HELD_UP * self.flight.chooser.live.list.load().members.len().div_ceil(LOOK_SPAN) as u32
    }

    /// Is ready when an attempt that is waiting beneath should go to another endpoint.
    fn poll_waiting(&mut self, is_held_up: bool, cx: &mut Context<'_>) -> Poll<()> {
        self.flight.withdraw(is_held_up);
        if !is_held_up {
            return Poll::Pending;
        }
        // Some waits are woken very often, and a look can take a lock for each endpoint.
        loop {
            if let Some(at) = self.next_look {
                ready!(self.timer.poll_until(at, cx));
            }
            self.next_look = Some(Moment::now().after(self.look_interval()));
            if self.book_detour(Detour::Waiting) {
                return Poll::Ready(());
            }
        }
    }

    /// Is ready, once, when the endpoint has been silent for too long and another is sound.
    #[inline]
    fn poll_silent(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (Some(sent_at), Some(patience)) = (self.flight.sent_at(), self.patience) else {
            return Poll::Pending;
        };
        loop {
            ready!(self.timer.poll_until(self.next_look.unwrap_or(sent_at.after(patience)), cx));
            if let Some(until) = self.flight.uploading_until(patience) {
                self.next_look = Some(until);
                continue;
            }
            self.flight.count_as_silent();
            let is_booked = self.may_be_doubled && self.book_detour(Detour::Silent);
            if is_booked || !self.may_be_doubled {
                self.patience = None;
                return if is_booked { Poll::Ready(()) } else { Poll::Pending };
            }
            self.next_look = Some(Moment::now().after(self.look_interval()));
        }
    }

    /// Takes in that a timeout beneath has found the attempt overdue, so that another may follow it.
    #[cold]
    fn overdue(&mut self) {
        self.trip();
        // While there is patience left, this layer's own measure of the route says to wait on.
        if self.patience.is_none() {
            self.flight.count_as_silent();
            if !self.may_be_doubled {
                self.book_detour(Detour::Silent);
            }
        }
    }

    /// Counts the attempt as sent, if it was waiting beneath and no longer is.
    #[inline]
    fn end_wait(&mut self) {
        if self.flight.sent_at().is_none() {
            self.flight.restart();
            self.next_look = None;
        }
    }

    /// `is_recalled` says that the attempt was refused because another endpoint is booked for it.
    #[inline]
    fn finish<A: Answer>(
        mut self,
        result: &mut Result<A, Error>,
        is_held_up: bool,
        is_recalled: bool,
    ) {
        let streams = result.as_mut().is_ok_and(|answer| answer.streaming().is_some());
        let outcome = Outcome::of(result);
        let verdict = self.flight.chooser.observer.verdict(outcome);
        let is_success = verdict.health == Health::Success;
        let is_refusal = outcome.error().is_some_and(|error| error.attempts() == 0);
        if is_refusal {
            self.flight.withdraw(is_held_up);
        } else {
            self.end_wait();
            self.flight.finish(outcome, verdict, streams && is_success);
        }
        let is_over =
            is_success && !streams && outcome.status().is_some_and(|it| it.as_u16() < 400);
        if !is_over || self.trip.is_some() {
            let is_detour =
                is_refusal && is_held_up && (is_recalled || self.book_detour(Detour::Refused));
            // A write that was served has had its effect, though its body may yet break.
            let is_in_doubt = is_success || is_in_doubt(outcome, verdict);
            let end = AttemptEnd { is_answered: result.is_ok(), is_in_doubt, is_detour };
            self.trip().end(&self.flight.member, end);
        }
        if !is_success {
            self.flight.member.target.origin_id().blame(result);
        } else if streams {
            // The body may yet break or stall. This finds the origin without building a URI.
            Key::origin().origin_of(self.flight.member.target.key).blame(result);
        }
        let Some(response) = result.as_mut().ok().and_then(A::http_mut) else { return };
        // To the layers above, an answer from the endpoint's URL is one from the URL that they asked for.
        let sent = || self.flight.member.target.uri(&self.asked, self.skip, self.keeps_credentials);
        if final_url(response.extensions()).is_some_and(|url| sent().is_ok_and(|sent| sent == *url))
        {
            set_final_url(response.extensions_mut(), &self.asked);
        }
        if streams && is_success {
            response.body_mut().watch(self.flight);
        }
    }
}

pin_project! {
    pub(crate) struct AttemptFuture<S: Inner<Request<B>>, B> {
        #[pin]
        call: Dispatch<S, Request<B>>,
        attempt: Option<Attempt>,
    }
}

impl<S: Inner<Request<B>>, B> Future for AttemptFuture<S, B> {
    type Output = Result<AnswerOf<S, Request<B>>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let mut polled = this.call.as_mut().poll(cx);
        let Some(attempt) = this.attempt else { return polled };
        let notes = this.call.as_mut().take_notes();
        let flag = |read: fn(&Notes) -> bool| notes.as_deref().is_some_and(read);
        let (is_held_up, mut is_recalled) = (flag(|it| it.is_held_up), false);
        if polled.is_pending() {
            context::note_awaited(|| attempt.flight.member.target.origin_id());
        }
        if polled.is_pending() && flag(|it| it.is_waiting) {
            ready!(attempt.poll_waiting(is_held_up, cx));
            (polled, is_recalled) = (context::recall(|| this.call.as_mut().poll(cx)), true);
        }
        let Poll::Ready(mut result) = polled else {
            attempt.end_wait();
            let is_overdue = flag(|it| it.is_overdue);
            if is_overdue {
                attempt.overdue();
            }
            if attempt.poll_silent(cx).is_ready() || is_overdue {
                this.call.tell_overdue();
            }
            return Poll::Pending;
        };
        if let Some(attempt) = this.attempt.take() {
            attempt.finish(&mut result, is_held_up, is_recalled);
        }
        Poll::Ready(result.map_err(Error::passed_on_by::<Choosing<S>>))
    }
}
