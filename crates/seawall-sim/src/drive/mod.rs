//! The load generator.

mod closed_loop;
mod open_loop;

use std::{future::poll_fn, panic::resume_unwind, rc::Rc, thread};

use fastrand::Rng;
use http::StatusCode;
use http_body::Body;
use tokio::{
    runtime,
    task::LocalSet,
    time::{Duration, Instant},
};
use tower_layer::Layer;
use tower_service::Service;

use self::closed_loop::{ClosedLoop, List};
use crate::{Request, Run, Scenario, Score, Traffic, Upstream, body::drain, traffic::Pattern};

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
        drain(response.into_body()).await.ok()?;
        Some(status)
    }
}

impl Scenario {
    /// Plays the scenario once, through the layer that `make` gives. It is called once for each
    /// [client](Self::clients).
    ///
    /// The run has its own thread and a paused runtime, in which `make` is called, so this works
    /// in any test, async or not. `seed` decides the arrivals and the upstream's luck, and seeds
    /// that thread's `fastrand`, from which Seawall's layers draw their jitter.
    ///
    /// # Panics
    /// If the layer does.
    pub fn run<L>(&self, seed: u64, make: impl FnMut() -> L + Send) -> Run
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

    fn run_here<L>(&self, seed: u64, mut make: impl FnMut() -> L) -> Run
    where
        L: Layer<Upstream, Service: Client>,
    {
        self.check();
        let mut dice = Rng::with_seed(seed);
        fastrand::seed(dice.u64(..));
        let mut runtime = runtime::Builder::new_current_thread();
        if self.is_virtual {
            runtime.enable_time().start_paused(true);
        } else {
            runtime.enable_all();
        }
        let runtime = runtime.build().expect("the run's runtime could not start");
        LocalSet::new().block_on(&runtime, async {
            let arrival_dice = dice.fork();
            let traffic = self.all_traffic();
            let arrivals = open_loop::schedule(&traffic, self.duration, self.clients, arrival_dice);
            let upstream = Upstream::new(self, dice);
            let callers = Rc::new(Callers {
                clients: (0..self.clients).map(|_| make().layer(upstream.clone())).collect(),
                scenario: self.clone(),
                began: Instant::now(),
                upstream,
            });
            let loops = start_loops(&callers, &traffic, arrivals.len());
            let mut calls = open_loop::play(&callers, &arrivals).await;
            let mut undone = Vec::new();
            for (route, closed_loop) in loops {
                undone.push((route, closed_loop.finish(&mut calls).await));
            }
            Run::new(self.clone(), calls, undone, callers.upstream.take_attempts())
        })
    }
}

/// Starts each closed loop. They share out the call numbers from `first` in turn, so that an item
/// has the same number however fast the other loops go.
fn start_loops<C: Client>(
    callers: &Rc<Callers<C>>,
    traffic: &[Traffic],
    first: usize,
) -> Vec<(&'static str, ClosedLoop)> {
    let loops = Vec::from_iter(traffic.iter().filter_map(|traffic| match traffic.pattern {
        Pattern::Loop { workers, items } => Some((traffic, workers, items)),
        _ => None,
    }));
    let start = |(turn, &(traffic, workers, left)): (usize, &(&Traffic, _, _))| {
        let list = List { numbers: (first + turn..).step_by(loops.len()), left };
        (traffic.route, ClosedLoop::start(callers, traffic, workers, list))
    };
    loops.iter().enumerate().map(start).collect()
}

/// What all the callers of one run share.
struct Callers<C> {
    scenario: Scenario,
    began: Instant,
    clients: Vec<C>,
    upstream: Upstream,
}

impl<C: Client> Callers<C> {
    /// Makes call `number` of `traffic`. Callers are dealt to the clients in turn.
    fn call(
        &self,
        caller: usize,
        traffic: &Traffic,
        number: usize,
    ) -> impl Future<Output = Option<StatusCode>> + use<C> {
        self.upstream.expect_call(number);
        let request = traffic.build(self.scenario.all_nodes()[0].authority.as_str(), number);
        self.clients[caller % self.clients.len()].clone().fetch(request)
    }

    fn patience(&self) -> Duration {
        // A year of virtual time stands in for a patience that would overflow the clock.
        self.scenario.patience.min(Duration::from_secs(365 * 86_400))
    }
}
