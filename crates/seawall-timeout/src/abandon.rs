//! Runs work where its caller can walk away from it.
//!
//! A spawned task is not enough: one that blocks its thread can hold up the very worker that should
//! fire the timer. So each poll of the work borrows one of tokio's blocking threads. Between polls it
//! holds none, which also lets paused time move on.

use std::{
    mem,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread,
};

use seawall_core::{
    Answer, Error, EventKind, Late, Outcome, Shared,
    deadline::{self, Carried},
    outlive::Detached,
    sync::{
        Mutex,
        atomic::{
            AtomicBool,
            Ordering::{AcqRel, Acquire, Relaxed},
        },
    },
};
use tokio::{sync::Notify, task::spawn_blocking, time::Instant};
use tracing::Span;

use crate::layer::Policy;

/// Work that is woken while it is being polled keeps its thread, for up to this many polls.
const POLLS_IN_A_ROW: usize = 16;

type Work<A> = Pin<Box<dyn Future<Output = Result<A, Error>> + Send>>;
type Ending<A> = thread::Result<Result<A, Error>>;

/// The caller's end of the work. Dropping it abandons the work.
pub(crate) struct Remote<A: Answer>(Arc<Link<A>>);

struct Link<A> {
    policy: Shared<Policy>,
    phase: Mutex<Phase<A>>,
    /// Tells the driver to poll again, or that the phase changed.
    signal: Notify,
    /// Whether the work has been woken since it was last polled.
    is_woken: AtomicBool,
}

enum Phase<A> {
    Awaited(Waker),
    Ended(Ending<A>),
    /// Counted as abandoned, and to be dropped at this time.
    Abandoned(Instant),
    Over,
}

struct Job<A: Answer> {
    work: Work<A>,
    carried: Carried,
    span: Span,
    _detached: Detached,
}

impl<A: Answer> Remote<A> {
    pub(crate) fn spawn(policy: &Shared<Policy>, work: Work<A>) -> Self {
        let job = Job {
            work,
            carried: Carried::capture(),
            span: Span::current(),
            _detached: Detached::start(),
        };
        let phase = Mutex::new(Phase::Awaited(Waker::noop().clone()));
        let link = Arc::new(Link {
            policy: policy.clone(),
            phase,
            signal: Notify::new(),
            is_woken: AtomicBool::new(true),
        });
        tokio::spawn(drive(job, Driver(link.clone())));
        Self(link)
    }
}

impl<A: Answer> Future for Remote<A> {
    type Output = Result<A, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<A, Error>> {
        let mut phase = self.0.phase.lock();
        match mem::replace(&mut *phase, Phase::Over) {
            Phase::Ended(ending) => {
                drop(phase);
                Poll::Ready(ending.unwrap_or_else(|panic| resume_unwind(panic)))
            }
            Phase::Awaited(_) => {
                *phase = Phase::Awaited(cx.waker().clone());
                Poll::Pending
            }
            Phase::Abandoned(_) | Phase::Over => {
                Poll::Ready(Err(Error::new("the runtime has shut down")))
            }
        }
    }
}

impl<A: Answer> Drop for Remote<A> {
    fn drop(&mut self) {
        let Policy { config, abandoned, .. } = &*self.0.policy;
        let mut phase = self.0.phase.lock();
        let ending = match mem::replace(&mut *phase, Phase::Over) {
            Phase::Ended(ending) => Some(ending),
            Phase::Awaited(_) => {
                self.0.signal.notify_one();
                let one_more = |count| (count < config.max_abandoned).then(|| count + 1);
                if abandoned.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
                    *phase = Phase::Abandoned(deadline::after(Instant::now(), config.max_overrun));
                    return;
                }
                None
            }
            Phase::Abandoned(_) | Phase::Over => return,
        };
        drop(phase);
        self.0.report(ending);
    }
}

impl<A: Answer> Link<A> {
    fn report(&self, ending: Option<Ending<A>>) {
        self.policy.observer.emit(EventKind::Late(match &ending {
            Some(Ok(result)) => Late::Finished(Outcome::of(result)),
            Some(Err(panic)) => Late::Panicked(&**panic),
            None => Late::Dropped,
        }));
    }

    /// Hands over how the work ended; `None` if it was dropped. Only the first call counts.
    fn end(&self, ending: Option<Ending<A>>) {
        let mut phase = self.phase.lock();
        match mem::replace(&mut *phase, Phase::Over) {
            Phase::Awaited(waker) => {
                *phase = ending.map_or(Phase::Over, Phase::Ended);
                drop(phase);
                waker.wake();
            }
            Phase::Abandoned(_) => {
                drop(phase);
                self.policy.abandoned.fetch_sub(1, Relaxed);
                self.report(ending);
            }
            other => *phase = other,
        }
    }
}

impl<A: Answer> Wake for Link<A> {
    fn wake(self: Arc<Self>) {
        self.is_woken.swap(true, AcqRel);
        self.signal.notify_one();
    }
}

/// Ends the link however the driving task ends.
struct Driver<A: Answer>(Arc<Link<A>>);

impl<A: Answer> Drop for Driver<A> {
    fn drop(&mut self) {
        self.0.end(None);
    }
}

async fn drive<A: Answer>(mut job: Job<A>, driver: Driver<A>) {
    let link = &driver.0;
    loop {
        if link.is_woken.load(Acquire) {
            let lent = link.clone();
            match spawn_blocking(move || job.run(&lent)).await {
                Ok(Ok(ending)) => return link.end(Some(ending)),
                Ok(Err(pending)) => job = pending,
                Err(_shutting_down) => return,
            }
        }
        let give_up_at = match *link.phase.lock() {
            Phase::Abandoned(at) => Some(at),
            Phase::Awaited(_) => None,
            Phase::Ended(_) | Phase::Over => break,
        };
        match give_up_at {
            None => link.signal.notified().await,
            Some(at) if Instant::now() >= at => break,
            Some(at) => drop(tokio::time::timeout_at(at, link.signal.notified()).await),
        }
    }
    drop(job);
}

impl<A: Answer> Job<A> {
    /// Gives how the work ended, or the job back if it is pending.
    fn run(mut self, link: &Arc<Link<A>>) -> Result<Ending<A>, Self> {
        let waker = Waker::from(link.clone());
        for polls in 0..POLLS_IN_A_ROW {
            // Only the driver knows when work that nobody awaits must stop.
            let is_left = polls > 0 && !matches!(*link.phase.lock(), Phase::Awaited(_));
            if is_left || !link.is_woken.swap(false, AcqRel) {
                break;
            }
            let poll =
                || self.carried.enter(|| self.work.as_mut().poll(&mut Context::from_waker(&waker)));
            match self.span.in_scope(|| catch_unwind(AssertUnwindSafe(poll))) {
                Ok(Poll::Pending) => {}
                Ok(Poll::Ready(result)) => return Ok(Ok(result)),
                Err(panic) => return Ok(Err(panic)),
            }
        }
        Err(self)
    }
}
