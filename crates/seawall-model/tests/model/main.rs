//! Runs the layers' own code under many interleavings of its locks and atomics. See docs/proofs.md.
//!
//! The models count with std's types, which the checker does not see, so that counting adds no
//! order between threads. Time is paused, so a lost wake-up is a deadlock and not a timeout.

#![cfg(shuttle)]

mod breaker;
mod budget;
mod bulkhead;
mod cache;
mod keyed;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use seawall_core::Body;
use shuttle::{
    Config, Runner,
    scheduler::{PctScheduler, RandomScheduler, Scheduler},
    thread,
};
use tokio::runtime::{Builder, Runtime};

type Request = http::Request<Body>;
type Response = http::Response<Body>;

/// How many schedules each of the two schedulers tries.
const SCHEDULES: usize = 5_000;
const SEED: u64 = 1;

/// The paused clock.
struct Clock(Runtime);

impl Clock {
    fn advance(&self, time: Duration) {
        self.0.block_on(tokio::time::advance(time));
    }
}

/// Runs `model` under schedules that switch threads often, and under those that switch seldom.
fn check(model: fn(&Clock)) {
    run(RandomScheduler::new_from_seed(SEED, SCHEDULES), model);
    run(PctScheduler::new_from_seed(SEED, 3, SCHEDULES), model);
}

fn run(scheduler: impl Scheduler + 'static, model: fn(&Clock)) {
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let _entered = runtime.enter();
    let clock = Clock(runtime);
    let mut config = Config::new();
    config.stack_size = 1 << 20;
    config.silence_warnings = true;
    Runner::new(scheduler, config).run(move || model(&clock));
}

/// Runs `work` on `threads` threads at once, and gives what each returned.
fn race<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    thread::scope(|scope| {
        let threads: Vec<_> = (0..threads).map(|index| scope.spawn(move || work(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn request() -> Request {
    Request::new(Body::empty())
}

fn response(status: u16) -> Result<Response, Infallible> {
    Ok(http::Response::builder().status(status).body(Body::empty()).unwrap())
}

#[derive(Clone, Default)]
struct Count(Arc<AtomicUsize>);

impl Count {
    /// Adds one, and gives the sum.
    fn add(&self) -> usize {
        self.0.fetch_add(1, Relaxed) + 1
    }

    fn subtract(&self) {
        self.0.fetch_sub(1, Relaxed);
    }

    fn get(&self) -> usize {
        self.0.load(Relaxed)
    }
}
