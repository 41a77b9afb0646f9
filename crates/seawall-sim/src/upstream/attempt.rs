//! One attempt at one node, from its arrival to its answer.

use std::{
    collections::BTreeMap,
    future::pending,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use fastrand::Rng;
use http::{StatusCode, header::RETRY_AFTER};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep_until},
};

use super::{
    meter::Meter,
    response,
    workers::{InProgress, Workers},
};
use crate::{
    BoxError, RequestBody, Response, Scenario,
    behaviour::{Plan, Reply},
    body::drain,
    lock,
    route::Resource,
};

/// The state of the upstream in one run.
pub(super) struct World {
    pub(super) scenario: Scenario,
    pub(super) routes: Vec<&'static str>,
    pub(super) began: Instant,
    pub(super) attempts: Vec<Duration>,
    pub(super) luck: Luck,
    nodes: Vec<NodeState>,
}

struct NodeState {
    workers: Workers,
    in_progress: InProgress,
    /// A meter for each route that has its own behaviour, and one under `None` for the rest.
    meters: BTreeMap<Option<&'static str>, Meter>,
}

/// Each call has its own dice, so its first attempt meets the same luck under any pipeline.
pub(super) struct Luck {
    source: Rng,
    of_call: Vec<Rng>,
    /// For attempts whose path does not say which call they belong to.
    spare: Rng,
}

impl Luck {
    /// Makes dice for every call up to `number`.
    pub(super) fn deal(&mut self, number: usize) {
        if self.of_call.len() <= number {
            self.of_call.resize_with(number + 1, || self.source.fork());
        }
    }

    fn dice(&mut self, number: Option<usize>) -> &mut Rng {
        number.and_then(|number| self.of_call.get_mut(number)).unwrap_or(&mut self.spare)
    }
}

impl World {
    pub(super) fn new(scenario: Scenario, mut dice: Rng) -> Self {
        let nodes = scenario.all_nodes().iter().map(|node| NodeState {
            workers: Workers::new(scenario.workers_of(node), scenario.cancels),
            in_progress: InProgress::default(),
            meters: BTreeMap::new(),
        });
        Self {
            nodes: nodes.collect(),
            routes: scenario.routes(),
            began: Instant::now(),
            attempts: Vec::new(),
            luck: Luck { spare: dice.fork(), source: dice, of_call: Vec::new() },
            scenario,
        }
    }
}

/// An attempt that counts as in progress at its node until it is dropped.
pub(super) struct Attempt {
    world: Arc<Mutex<World>>,
    node: usize,
    resource: Resource,
    needs_worker: bool,
    queue: Option<Arc<Semaphore>>,
    /// When its work ends, if that goes on without the caller.
    lingers: Option<Duration>,
}

impl Attempt {
    pub(super) fn arrive(shared: &Arc<Mutex<World>>, node: usize, path: &str) -> Self {
        let world = &mut *lock(shared);
        let now = world.began.elapsed();
        let resource = Resource::of(path, &world.routes);
        let (_, behaviour) = world.scenario.behaviour_at(node, now).for_route(resource.route);
        let (state, needs_worker) = (&mut world.nodes[node], behaviour.needs_worker);
        world.attempts.push(now);
        state.in_progress.enter();
        let queue = state.workers.queue().filter(|_| needs_worker);
        Self { world: shared.clone(), node, resource, needs_worker, queue, lingers: None }
    }

    pub(super) async fn answer(mut self, body: RequestBody) -> Result<Response, BoxError> {
        drain(body).await?;
        let worker = match self.queue.take() {
            Some(queue) => queue.acquire_owned().await.ok(),
            None => None,
        };
        let (mut plan, due) = self.plan();
        sleep_until(due).await;
        drop(worker);
        self.lingers = None;
        if let Some((_, status)) = plan.shedding.filter(|&(most, _)| self.in_progress() > most) {
            plan.reply = Reply::Status(status);
        }
        match plan.reply {
            Reply::Silence => pending().await,
            Reply::Reset => Err(io::Error::from(io::ErrorKind::ConnectionReset).into()),
            Reply::Status(status) => Ok(match plan.stream.filter(|_| status == StatusCode::OK) {
                Some(stream) => Response::new(seawall::Body::new(stream)),
                None => response(status),
            }),
            Reply::Throttled { retry_after } => {
                let mut response = response(StatusCode::TOO_MANY_REQUESTS);
                response.headers_mut().insert(RETRY_AFTER, retry_after.into());
                Ok(response)
            }
        }
    }

    /// Decides the answer and when it is due, by the behaviour at the time that work starts.
    fn plan(&mut self) -> (Plan, Instant) {
        let World { scenario, began, attempts, luck, nodes, .. } = &mut *lock(&self.world);
        let (node, now) = (&mut nodes[self.node], began.elapsed());
        let Resource { route, number } = self.resource;
        let start = if self.needs_worker { node.workers.next_start(now) } else { now };
        let (scope, behaviour) = scenario.behaviour_at(self.node, start).for_route(route);
        let url = number.unwrap_or(attempts.len());
        let mut plan = behaviour.plan(url, node.in_progress.count(now), luck.dice(number));
        if let Some(limit) = behaviour.rate_limit
            && let Err(retry_after) = node.meters.entry(scope).or_default().admit(limit, start)
        {
            plan.reply = Reply::Throttled { retry_after };
        }
        let end = start + plan.work;
        if self.needs_worker {
            node.workers.book_until(end);
        }
        self.lingers = (!scenario.cancels).then_some(end);
        // tokio rounds up to a millisecond, which would add half of one to every mean.
        (plan, *began + Duration::from_millis((end.as_secs_f64() * 1000.0).round() as u64))
    }

    fn in_progress(&self) -> usize {
        let World { nodes, began, .. } = &mut *lock(&self.world);
        nodes[self.node].in_progress.count(began.elapsed())
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        lock(&self.world).nodes[self.node].in_progress.leave(self.lingers);
    }
}
