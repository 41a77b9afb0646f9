//! The load generator.

use std::{collections::VecDeque, future::poll_fn, panic::resume_unwind, pin::pin, thread};

use fastrand::Rng;
use http::StatusCode;
use http_body::Body;
use tokio::{
    runtime,
    task::{JoinHandle, LocalSet, spawn_local},
    time::{Duration, Instant, sleep_until},
};
use tower_layer::Layer;
use tower_service::Service;

use crate::{Call, Request, Run, Scenario, Score, Upstream, upstream};

/// How many seeds [`Scenario::score`] takes the mean of.
pub const SEEDS: u64 = 5;

/// A service that callers can use: it is `Clone`, and answers with any body or any error.
pub trait Client: Clone + 'static {
    /// Makes one call and reads the body to its end. Gives the status, or `None` after an error.
    fn fetch(self, request: Request) -> impl Future<Output = Option<StatusCode>>;
}

impl<S, B> Client for S
where
    S: Service<Request, Response = http::Response<B>> + Clone + 'static,
    B: Body,
{
    async fn fetch(mut self, request: Request) -> Option<StatusCode> {
        poll_fn(|cx| self.poll_ready(cx)).await.ok()?;
        let response = self.call(request).await.ok()?;
        let status = response.status();
        let mut body = pin!(response.into_body());
        while let Some(frame) = poll_fn(|cx| body.as_mut().poll_frame(cx)).await {
            frame.ok()?;
        }
        Some(status)
    }
}

impl Scenario {
    /// Plays the scenario once, through the layer that `make` gives.
    ///
    /// The run has its own thread and a paused runtime, in which `make` is called, so this works
    /// in any test, async or not. `seed` decides the arrivals and the upstream's luck, and seeds
    /// that thread's `fastrand`, from which Seawall's layers draw their jitter.
    ///
    /// # Panics
    /// If the layer does.
    pub fn run<L>(&self, seed: u64, make: impl FnOnce() -> L + Send) -> Run
    where
        L: Layer<Upstream, Service: Client>,
    {
        thread::scope(|scope| scope.spawn(|| self.run_here(seed, make)).join())
            .unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// The mean score over [`SEEDS`] runs. `make` must give a new layer each time: a clone would
    /// share its state with the other runs.
    pub fn score<L>(&self, make: impl Fn() -> L + Sync) -> Score
    where
        L: Layer<Upstream, Service: Client>,
    {
        Score::mean(self.runs(0..SEEDS, make).iter().map(Run::score))
    }

    /// One [run](Self::run) for each of `seeds`, several at a time.
    pub fn runs<L>(
        &self,
        seeds: impl IntoIterator<Item = u64>,
        make: impl Fn() -> L + Sync,
    ) -> Vec<Run>
    where
        L: Layer<Upstream, Service: Client>,
    {
        let (make, seeds) = (&make, Vec::from_iter(seeds));
        let batch = |seeds: &[u64]| {
            thread::scope(|scope| {
                let start = |&seed| scope.spawn(move || self.run_here(seed, make));
                let threads: Vec<_> = seeds.iter().map(start).collect();
                threads.into_iter().map(|thread| thread.join()).collect::<Vec<_>>()
            })
        };
        let runs = seeds.chunks(SEEDS as usize).flat_map(batch);
        runs.map(|run| run.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    }

    fn run_here<L>(&self, seed: u64, make: impl FnOnce() -> L) -> Run
    where
        L: Layer<Upstream, Service: Client>,
    {
        let mut dice = Rng::with_seed(seed);
        fastrand::seed(dice.u64(..));
        let arrivals = self.arrivals(&mut dice.fork());
        let mut runtime = runtime::Builder::new_current_thread();
        if self.is_virtual {
            runtime.enable_time().start_paused(true);
        } else {
            runtime.enable_all();
        }
        let runtime = runtime.build().expect("the run's runtime could not start");
        LocalSet::new().block_on(&runtime, async {
            let upstream = Upstream::new(self.clone(), arrivals.len(), dice);
            let client = make().layer(upstream.clone());
            let mut callers = Callers::new(self.patience);
            for (number, &start) in arrivals.iter().enumerate() {
                callers.wait_until(start).await;
                callers.begin(start, client.clone().fetch(upstream::request(number)));
            }
            callers.settle(Duration::MAX).await;
            Run::new(self.clone(), callers.ended, upstream.take_attempts())
        })
    }
}

/// The calls in the order they began. Only the oldest can be the next to run out of patience,
/// which spares each call a timer of its own.
struct Callers {
    began: Instant,
    patience: Duration,
    waiting: VecDeque<(Duration, JoinHandle<Call>)>,
    ended: Vec<Call>,
}

impl Callers {
    fn new(patience: Duration) -> Self {
        // A year of virtual time stands in for a patience that would overflow the clock.
        let patience = patience.min(Duration::from_secs(365 * 86_400));
        Self { began: Instant::now(), patience, waiting: VecDeque::new(), ended: Vec::new() }
    }

    fn begin(&mut self, start: Duration, call: impl Future<Output = Option<StatusCode>> + 'static) {
        let began = self.began + start;
        let task = spawn_local(async move {
            let status = call.await;
            Call { start, took: began.elapsed(), status }
        });
        self.waiting.push_back((start, task));
    }

    async fn wait_until(&mut self, time: Duration) {
        self.settle(time).await;
        if self.began.elapsed() < time {
            sleep_until(self.began + time).await;
        }
    }

    /// Collects the oldest calls that have ended, or whose callers give up by `time`.
    async fn settle(&mut self, time: Duration) {
        let patience = self.patience;
        while let Some((start, mut task)) = self
            .waiting
            .pop_front_if(|(start, task)| task.is_finished() || *start + patience <= time)
        {
            let joined = if task.is_finished() {
                Ok((&mut task).await)
            } else {
                tokio::time::timeout_at(self.began + start + patience, &mut task).await
            };
            self.ended.push(match joined {
                Ok(call) => call.unwrap_or_else(|error| resume_unwind(error.into_panic())),
                Err(_) => {
                    task.abort();
                    Call { start, took: patience, status: None }
                }
            });
        }
    }
}
