//! The peers in scenarios with several endpoints.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    ops::Range,
    rc::Rc,
    task::{Poll, ready},
    time::Duration,
};

use http::Uri;
use seawall_sim::{BoxError, Client, Request, Upstream};
use tower::{
    Service, ServiceExt,
    balance::p2c::Balance,
    discover::ServiceList,
    layer::layer_fn,
    load::{CompleteOnResponse, PeakEwmaDiscover},
    service_fn,
    util::rng::Rng,
};

use crate::row::{Entry, Row};

/// What peak EWMA assumes of an endpoint that has not answered yet.
const DEFAULT_RTT: Duration = Duration::from_millis(30);

/// How fast peak EWMA forgets.
const DECAY: Duration = Duration::from_secs(10);

/// Runs each of the balancers that Seawall is compared with.
pub(crate) fn add_to(row: &mut Row, seeds: &Range<u64>) {
    row.peers.push(entry("round robin", row, seeds, round_robin));
    row.peers.push(entry("tower's peak EWMA", row, seeds, peak_ewma));
}

/// Runs the scenario with a new `balancer` for each client.
fn entry<C: Client>(
    name: &'static str,
    row: &Row,
    seeds: &Range<u64>,
    balancer: fn(Vec<Uri>, Upstream) -> C,
) -> Entry {
    let make = || layer_fn(|upstream| balancer(row.scenario.endpoints(), upstream));
    Entry::new(name, &row.scenario.runs(seeds.clone(), make))
}

fn send_to(endpoint: &Uri, mut request: Request) -> Request {
    let mut url = request.uri().clone().into_parts();
    url.authority = endpoint.authority().cloned();
    *request.uri_mut() = Uri::from_parts(url).expect("only the authority has changed");
    request
}

fn round_robin(endpoints: Vec<Uri>, upstream: Upstream) -> impl Client {
    // Clients that all began with the same endpoint would move in step.
    let turn = Rc::new(Cell::new(fastrand::usize(..endpoints.len())));
    let endpoints = Rc::new(endpoints);
    upstream.map_request(move |request| {
        turn.set((turn.get() + 1) % endpoints.len());
        send_to(&endpoints[turn.get()], request)
    })
}

/// tower's `Balance`, which takes the less loaded of two endpoints picked at random.
fn peak_ewma(endpoints: Vec<Uri>, upstream: Upstream) -> impl Client {
    let service = |endpoint| upstream.clone().map_request(move |call| send_to(&endpoint, call));
    let services = ServiceList::new::<Request>(Vec::from_iter(endpoints.into_iter().map(service)));
    let loaded = PeakEwmaDiscover::new::<Request>(
        services,
        DEFAULT_RTT,
        DECAY,
        CompleteOnResponse::default(),
    );
    // `Balance` is not `Clone`. Its endpoints are always ready, so callers can share it unbuffered.
    let balance = Rc::new(RefCell::new(Balance::from_rng(loaded, RunRng)));
    service_fn(move |request: Request| {
        let balance = balance.clone();
        async move {
            poll_fn(|cx| {
                ready!(balance.borrow_mut().poll_ready(cx))?;
                Poll::Ready(Ok::<_, BoxError>(()))
            })
            .await?;
            let response = balance.borrow_mut().call(request);
            response.await
        }
    })
}

/// The generator that each run seeds, so that the balancer's picks repeat.
struct RunRng;

impl Rng for RunRng {
    fn next_u64(&mut self) -> u64 {
        fastrand::u64(..)
    }
}
