use std::{
    any::Any,
    cell::RefCell,
    pin::{Pin, pin},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Wake, Waker},
};

use tokio::{
    runtime::{self, Builder, Handle, RuntimeFlavor},
    task::{self, coop::unconstrained},
    time::{Sleep, sleep_until},
};

use super::Moment;

/// Spare timers kept by each thread.
const SPARES: usize = 256;

thread_local! {
    static SPARE: RefCell<Spares> = const {
        RefCell::new(Spares { timers: Vec::new(), runtime: None, task: None })
    };
}

/// A timer that allocates nothing once its thread is warm.
///
/// Registering a timer with tokio takes a lock that all threads share. So a used timer stays
/// registered, without its waker, and the next call takes it over. That is not done where time can
/// be paused, since a leftover timer would make the paused clock jump.
#[derive(Debug, Default)]
pub struct PooledTimer(Option<Box<Timer>>);

#[derive(Debug)]
struct Timer {
    sleep: Pin<Box<Option<Sleep>>>,
    at: Moment,
    runtime: Runtime,
    waker: Arc<WakerSlot>,
}

/// What tokio wakes. It passes that on to the call that has the timer now, if any.
///
/// The mutex is std's and not [`super::sync`]'s, since a spare timer outlives a model checker's run.
#[derive(Debug, Default)]
struct WakerSlot(Mutex<Option<Waker>>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Runtime {
    id: runtime::Id,
    can_pause: bool,
}

struct Spares {
    #[expect(clippy::vec_box, reason = "the boxes are what is reused")]
    timers: Vec<Box<Timer>>,
    /// The runtime of those timers.
    runtime: Option<Runtime>,
    /// A task known to be on that runtime, which saves asking again.
    task: Option<task::Id>,
}

impl PooledTimer {
    /// Is ready once `at` has come. It reads the clock only after the timer has fired.
    pub fn poll_until(&mut self, at: Moment, cx: &mut Context<'_>) -> Poll<()> {
        let timer = self.0.get_or_insert_with(|| {
            let spare = SPARE.try_with(|spares| spares.borrow_mut().take());
            spare.unwrap_or_else(|_| Timer::new(Runtime::current()))
        });
        timer.waker.register(cx.waker());
        // A timer that was set for an earlier time fires early, and is then set again.
        while timer.at > at || timer.has_fired() {
            if Moment::now() >= at {
                return Poll::Ready(());
            }
            timer.arm(at);
            timer.waker.register(cx.waker());
        }
        Poll::Pending
    }
}

impl WakerSlot {
    #[inline]
    fn listener(&self) -> MutexGuard<'_, Option<Waker>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    fn register(&self, waker: &Waker) {
        let mut listener = self.listener();
        if !listener.as_ref().is_some_and(|known| known.will_wake(waker)) {
            let former = listener.replace(waker.clone());
            drop((listener, former));
        }
    }

    #[inline]
    fn take(&self) -> Option<Waker> {
        self.listener().take()
    }
}

impl Wake for WakerSlot {
    fn wake(self: Arc<Self>) {
        self.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for PooledTimer {
    #[inline]
    fn drop(&mut self) {
        if let Some(timer) = self.0.take() {
            timer.give_back();
        }
    }
}

impl Timer {
    fn new(runtime: Runtime) -> Box<Self> {
        Box::new(Self { sleep: Box::pin(None), at: Moment::NEVER, runtime, waker: Arc::default() })
    }

    #[inline]
    fn has_fired(&self) -> bool {
        (*self.sleep).as_ref().is_some_and(Sleep::is_elapsed)
    }

    #[cold]
    fn arm(&mut self, at: Moment) {
        // A body can be read on another runtime than the one that it came from.
        (self.at, self.runtime) = (at, Runtime::current());
        self.sleep.set(Some(sleep_until(at.into())));
        if let Some(sleep) = self.sleep.as_mut().as_pin_mut() {
            // Work that uses up the task's budget on every poll must still time out.
            let _ = pin!(unconstrained(sleep))
                .poll(&mut Context::from_waker(&self.waker.clone().into()));
        }
    }

    fn give_back(mut self: Box<Self>) {
        drop(self.waker.take());
        if self.runtime.can_pause {
            self.sleep.set(None);
            self.at = Moment::NEVER;
        }
        let _ = SPARE.try_with(|spares| {
            let mut spares = spares.borrow_mut();
            if spares.runtime == Some(self.runtime) && spares.timers.len() < SPARES {
                spares.timers.push(self);
            }
        });
    }
}

impl Spares {
    fn take(&mut self) -> Box<Timer> {
        let task = task::try_id();
        let runtime = match self.runtime {
            Some(runtime) if task.is_some() && task == self.task => runtime,
            _ => Runtime::current(),
        };
        self.task = task;
        if self.runtime.replace(runtime) != Some(runtime) {
            self.timers.clear();
        }
        self.timers.pop().unwrap_or_else(|| Timer::new(runtime))
    }
}

impl Runtime {
    fn current() -> Self {
        let handle = Handle::current();
        let can_pause = handle.runtime_flavor() != RuntimeFlavor::MultiThread && *HAS_TEST_UTIL;
        Self { id: handle.id(), can_pause }
    }
}

/// Whether tokio was built with the feature that lets time be paused. If it was, its builder has a
/// `start_paused` of its own, which method resolution prefers to the one here.
static HAS_TEST_UTIL: LazyLock<bool> = LazyLock::new(|| {
    #[allow(dead_code, reason = "unused when tokio has the feature")]
    trait Missing {
        fn start_paused(&mut self, _: bool) -> &'static () {
            &()
        }
    }
    impl Missing for Builder {}

    let mut builder = Builder::new_current_thread();
    let returned: &dyn Any = builder.start_paused(false);
    returned.is::<Builder>()
});
