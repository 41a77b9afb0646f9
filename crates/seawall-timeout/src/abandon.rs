//! Runs work where its caller can walk away from it.
//!
//! A spawned task is not enough: one that blocks its thread can hold up the very worker that should
//! fire the timer. So each poll of the work borrows one of tokio's blocking threads. Between polls it
//! holds none, which also lets paused time move on.

use std::{
    mem,
    ops::ControlFlow::{self, Break, Continue},
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    thread,
};

use seawall_core::{
    __private::{
        Shared, after,
        sync::{
            Mutex,
            atomic::{
                AtomicBool,
                Ordering::{AcqRel, Acquire, Relaxed},
            },
        },
    },
    Answer, Error, EventKind, Late, Outcome,
    context::{Captured, Detached},
};
use tokio::{sync::Notify, task::spawn_blocking, time::Instant};
use tracing::Span;

use crate::policy::Policy;

/// Work that is woken while it is being polled keeps its thread, for up to this many polls.
const POLLS_IN_A_ROW: usize = 16;

type Work<A> = Pin<Box<dyn Future<Output = Result<A, Error>> + Send>>;
type Ending<A> = thread::Result<Result<A, Error>>;

/// The caller's end of the work. Dropping it abandons the work.
pub(crate) struct Remote<A: Answer>(Arc<Handover<A>>);

struct Handover<A> {
    policy: Shared<Policy>,
    stage: Mutex<Stage<A>>,
    /// Tells the driver to poll again, or that the stage changed.
    signal: Notify,
    /// Whether the work has been woken since it was last polled.
    is_woken: AtomicBool,
}

enum Stage<A> {
    Awaited(Waker),
    Ended(Ending<A>),
    /// Counted as abandoned, and to be dropped at this time.
    Abandoned(Instant),
    Over,
}

struct Job<A: Answer> {
    work: Work<A>,
    context: Captured,
    span: Span,
    _detached: Detached,
}

impl<A: Answer> Remote<A> {
    pub(crate) fn spawn(policy: &Shared<Policy>, work: Work<A>) -> Self {
        let job = Job {
            work,
            context: Captured::current(),
            span: Span::current(),
            _detached: Detached::start(),
        };
        let stage = Mutex::new(Stage::Awaited(Waker::noop().clone()));
        let handover = Arc::new(Handover {
            policy: policy.clone(),
            stage,
            signal: Notify::new(),
            is_woken: AtomicBool::new(true),
        });
        tokio::spawn(drive(job, Driver(handover.clone())));
        Self(handover)
    }
}

impl<A: Answer> Future for Remote<A> {
    type Output = Result<A, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<A, Error>> {
        let mut stage = self.0.stage.lock();
        match mem::replace(&mut *stage, Stage::Over) {
            Stage::Ended(ending) => {
                drop(stage);
                Poll::Ready(ending.unwrap_or_else(|panic| resume_unwind(panic)))
            }
            Stage::Awaited(_) => {
                *stage = Stage::Awaited(cx.waker().clone());
                Poll::Pending
            }
            Stage::Abandoned(_) | Stage::Over => {
                Poll::Ready(Err(Error::new("the runtime has shut down")))
            }
        }
    }
}

impl<A: Answer> Drop for Remote<A> {
    fn drop(&mut self) {
        let Policy { config, abandoned, .. } = &*self.0.policy;
        let mut stage = self.0.stage.lock();
        let ending = match mem::replace(&mut *stage, Stage::Over) {
            Stage::Ended(ending) => Some(ending),
            Stage::Awaited(_) => {
                self.0.signal.notify_one();
                let one_more = |count| (count < config.max_abandoned).then(|| count + 1);
                if abandoned.fetch_update(Relaxed, Relaxed, one_more).is_ok() {
                    *stage = Stage::Abandoned(after(Instant::now(), config.max_overrun));
                    return;
                }
                None
            }
            Stage::Abandoned(_) | Stage::Over => return,
        };
        drop(stage);
        self.0.report(ending);
    }
}

impl<A: Answer> Handover<A> {
    fn report(&self, ending: Option<Ending<A>>) {
        self.policy.observer.emit(EventKind::Late(match &ending {
            Some(Ok(result)) => Late::Finished(Outcome::of(result)),
            Some(Err(panic)) => Late::Panicked(&**panic),
            None => Late::Dropped,
        }));
    }

    /// Hands over how the work ended; `None` if it was dropped. Only the first call counts.
    fn end(&self, ending: Option<Ending<A>>) {
        let mut stage = self.stage.lock();
        match mem::replace(&mut *stage, Stage::Over) {
            Stage::Awaited(waker) => {
                *stage = ending.map_or(Stage::Over, Stage::Ended);
                drop(stage);
                waker.wake();
            }
            Stage::Abandoned(_) => {
                drop(stage);
                self.policy.abandoned.fetch_sub(1, Relaxed);
                self.report(ending);
            }
            other => *stage = other,
        }
    }
}

impl<A: Answer> Wake for Handover<A> {
    fn wake(self: Arc<Self>) {
        self.is_woken.swap(true, AcqRel);
        self.signal.notify_one();
    }
}

/// Ends the handover however the driving task ends.
struct Driver<A: Answer>(Arc<Handover<A>>);

impl<A: Answer> Drop for Driver<A> {
    fn drop(&mut self) {
        self.0.end(None);
    }
}

async fn drive<A: Answer>(mut job: Job<A>, driver: Driver<A>) {
    let handover = &driver.0;
    loop {
        if handover.is_woken.load(Acquire) {
            let lent = handover.clone();
            match spawn_blocking(move || job.run(&lent)).await {
                Ok(Break(ending)) => return handover.end(Some(ending)),
                Ok(Continue(pending)) => job = pending,
                Err(_shutting_down) => return,
            }
        }
        let give_up_at = match *handover.stage.lock() {
            Stage::Abandoned(at) => Some(at),
            Stage::Awaited(_) => None,
            Stage::Ended(_) | Stage::Over => break,
        };
        match give_up_at {
            None => handover.signal.notified().await,
            Some(at) if Instant::now() >= at => break,
            Some(at) => drop(tokio::time::timeout_at(at, handover.signal.notified()).await),
        }
    }
    drop(job);
}

impl<A: Answer> Job<A> {
    /// Gives how the work ended, or the job back if it is pending.
    fn run(mut self, handover: &Arc<Handover<A>>) -> ControlFlow<Ending<A>, Self> {
        let waker = Waker::from(handover.clone());
        for polls in 0..POLLS_IN_A_ROW {
            // Only the driver knows when work that nobody awaits must stop.
            let is_left = polls > 0 && !matches!(*handover.stage.lock(), Stage::Awaited(_));
            if is_left || !handover.is_woken.swap(false, AcqRel) {
                break;
            }
            let poll =
                || self.context.enter(|| self.work.as_mut().poll(&mut Context::from_waker(&waker)));
            match self.span.in_scope(|| catch_unwind(AssertUnwindSafe(poll))) {
                Ok(Poll::Pending) => {}
                Ok(Poll::Ready(result)) => return Break(Ok(result)),
                Err(panic) => return Break(Err(panic)),
            }
        }
        Continue(self)
    }
}
