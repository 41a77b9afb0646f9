use std::{
    cell::RefCell,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use tokio::{
    runtime::{self, Handle, RuntimeFlavor},
    task::coop::unconstrained,
    time::{Instant, Sleep, sleep_until},
};

/// Spare timers kept by each thread.
const SPARES: usize = 256;

thread_local! {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    static SPARE: RefCell<Vec<Box<Timer>>> = const { RefCell::new(Vec::new()) };
}

/// A timer that allocates nothing once its thread is warm, and may ring early.
///
/// Registering with tokio takes a lock that all threads share, so on a multi-threaded runtime a
/// used timer stays registered for the next call. Only the other kind of runtime can pause time,
/// where a leftover timer would make the clock jump; there, nothing stays registered.
#[derive(Debug, Default)]
pub(crate) struct Alarm(Option<Box<Timer>>);

#[derive(Debug)]
struct Timer {
    sleep: Pin<Box<Option<Sleep>>>,
    /// The multi-threaded runtime that `sleep` belongs to.
    runtime: Option<runtime::Id>,
}

impl Alarm {
    /// Whether the alarm has rung since it was last set. Reads no clock.
    #[inline]
    pub(crate) fn has_rung(&self) -> bool {
        self.0.as_ref().is_some_and(|timer| (*timer.sleep).as_ref().is_some_and(Sleep::is_elapsed))
    }

    /// Wakes the task at `at` or before. Ready if the alarm has rung.
    pub(crate) fn poll(&mut self, at: Instant, cx: &mut Context<'_>) -> Poll<()> {
        let timer = self.0.get_or_insert_with(Timer::take);
        match timer.sleep.as_mut().as_pin_mut() {
            None => timer.sleep.set(Some(sleep_until(at))),
            Some(sleep) if sleep.deadline() > at || sleep.is_elapsed() => sleep.reset(at),
            Some(_) => {}
        }
        timer.poll(cx)
    }
}

impl Timer {
    fn take() -> Box<Self> {
        let handle = Handle::current();
        let runtime = (handle.runtime_flavor() == RuntimeFlavor::MultiThread).then(|| handle.id());
        let spare = SPARE.try_with(|spare| spare.borrow_mut().pop()).ok().flatten();
        let mut timer = spare.unwrap_or_else(|| Box::new(Self { sleep: Box::pin(None), runtime }));
        if timer.runtime != runtime {
            timer.sleep.set(None);
            timer.runtime = runtime;
        }
        timer
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        match self.sleep.as_mut().as_pin_mut() {
            // Polling a timer that a runtime's shutdown has fired would panic.
            Some(sleep) if sleep.is_elapsed() => Poll::Ready(()),
            // Work that uses up the task's budget on every poll must still time out.
            Some(sleep) => pin!(unconstrained(sleep)).poll(cx),
            None => Poll::Pending,
        }
    }
}

impl Drop for Alarm {
    #[inline]
    fn drop(&mut self) {
        if let Some(timer) = self.0.take() {
            give_back(timer);
        }
    }
}

fn give_back(mut timer: Box<Timer>) {
    // Polling with no waker lets go of the task.
    if timer.runtime.is_none() || timer.poll(&mut Context::from_waker(Waker::noop())).is_ready() {
        timer.sleep.set(None);
    }
    let _ = SPARE.try_with(|spare| {
        let mut spare = spare.borrow_mut();
        if spare.len() < SPARES {
            spare.push(timer);
        }
    });
}
