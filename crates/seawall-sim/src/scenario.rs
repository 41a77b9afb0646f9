use std::{ops::Range, slice, sync::LazyLock, time::Duration};

use http::Uri;
use tower_layer::Layer;
use tower_service::Service;

use crate::{
    Behaviour, Node, Preset, Request, Response, Target, Traffic, Upstream, route,
    upstream::MakeServer,
};

/// A script: when calls arrive, how the upstream behaves meanwhile, and which calls are scored.
///
/// Unless it is given other [`Traffic`], calls are GETs with distinct URLs, which arrive at random
/// (Poisson) and wait for nobody.
#[derive(Clone, Debug)]
#[must_use]
pub struct Scenario {
    name: String,
    pub(crate) duration: Duration,
    pub(crate) is_virtual: bool,

    // The callers.
    steady: Option<Traffic>,
    bursts: Vec<Traffic>,
    traffic: Vec<Traffic>,
    pub(crate) clients: usize,
    pub(crate) patience: Duration,

    // The upstream.
    /// What the nodes have in common. It is the only node if there are no others.
    common: Node,
    nodes: Vec<Node>,
    pub(crate) is_ordered: bool,
    fault: Option<Behaviour>,
    pub(crate) cancels: bool,
    pub(crate) server: Option<MakeServer>,

    // The score.
    pub(crate) window: Range<Duration>,
    pub(crate) counted_route: Option<&'static str>,
    pub(crate) capacity: Option<f64>,
    pub(crate) times_abandoned: bool,
    pub(crate) served_within: Duration,
    pub(crate) recovered_within: Duration,
    preset: Preset,
    target: Target,
}

impl Scenario {
    /// 200 calls a second for 150 s to a healthy upstream, with a fault window from 30 s to 90 s.
    pub fn new(name: impl Into<String>) -> Self {
        let secs = Duration::from_secs;
        Self {
            name: name.into(),
            duration: secs(150),
            is_virtual: true,
            steady: None,
            bursts: Vec::new(),
            traffic: Vec::new(),
            clients: 1,
            patience: secs(30),
            common: Node::new("upstream.test"),
            nodes: Vec::new(),
            is_ordered: false,
            fault: None,
            cancels: false,
            server: None,
            window: secs(30)..secs(90),
            counted_route: None,
            capacity: None,
            times_abandoned: true,
            served_within: secs(10),
            recovered_within: secs(1),
            preset: Preset::default(),
            target: Target::default(),
        }
    }

    /// Sets the mean number of GETs of `/#` a second. The default is 200, or none in a scenario
    /// that has other [traffic](Self::traffic).
    ///
    /// # Panics
    /// If `per_second` is not a number, 0 or more.
    pub fn rate(self, per_second: f64) -> Self {
        Self { steady: Some(Traffic::at_rate(per_second)), ..self }
    }

    /// Adds a stream of calls.
    pub fn traffic(mut self, traffic: Traffic) -> Self {
        self.traffic.push(traffic);
        self
    }

    /// Sets the number of clients, each with a pipeline of its own. A call comes from one picked at
    /// random, but a worker in a loop keeps to one. The default is 1.
    ///
    /// # Panics
    /// If `clients` is 0.
    pub fn clients(self, clients: usize) -> Self {
        assert!(clients > 0, "clients must be at least 1");
        Self { clients, ..self }
    }

    /// Sets how long calls keep arriving.
    pub fn duration(self, duration: Duration) -> Self {
        Self { duration, ..self }
    }

    /// Sets when the fault begins and ends. A [`Score`](crate::Score) is about the calls begun then.
    pub fn window(self, window: Range<Duration>) -> Self {
        Self { window, ..self }
    }

    /// Sets the [duration](Self::duration), and makes the [window](Self::window) the whole of it.
    pub fn lasting(self, duration: Duration) -> Self {
        self.duration(duration).window(Duration::ZERO..duration)
    }

    /// Sets how the upstream behaves when nothing else is scripted.
    pub fn healthy(self, healthy: Behaviour) -> Self {
        Self { common: self.common.healthy(healthy), ..self }
    }

    /// Sets how the upstream behaves throughout the window.
    pub fn fault(self, fault: Behaviour) -> Self {
        Self { fault: Some(fault), ..self }
    }

    /// Adds a spell of behaviour, which overrides the fault and any spell added before it.
    pub fn spell(self, during: Range<Duration>, behaviour: Behaviour) -> Self {
        Self { common: self.common.spell(during, behaviour), ..self }
    }

    /// Adds `calls` that all arrive at once.
    pub fn burst(mut self, at: Duration, calls: usize) -> Self {
        self.bursts.push(Traffic::at_once(at, calls));
        self
    }

    /// Gives each node this many workers behind an endless first-in-first-out queue. Without
    /// workers there is no limit on capacity.
    ///
    /// # Panics
    /// If `workers` is 0.
    pub fn workers(self, workers: usize) -> Self {
        Self { common: self.common.workers(workers), ..self }
    }

    /// Makes a caller who leaves free its worker or its place in the queue, as dropping an async
    /// handler does. By default its work is still done.
    pub fn cancelling_abandoned_work(self) -> Self {
        Self { cancels: true, ..self }
    }

    /// Adds a node to the upstream. Calls name the first one, so it takes a layer that changes
    /// their URL to reach the others.
    ///
    /// # Panics
    /// If another node has the same authority.
    pub fn node(mut self, node: Node) -> Self {
        let is_new = self.nodes.iter().all(|other| other.authority != node.authority);
        assert!(is_new, "there is already a node at `{}`", node.authority);
        self.nodes.push(node);
        self
    }

    /// Says that the nodes are mirrors, to be tried in the order given. By default they are replicas.
    pub fn ordered(self) -> Self {
        Self { is_ordered: true, ..self }
    }

    /// Puts a server-side layer in front of each node, which all clients share. Its errors reach
    /// them as 503, and what it refuses does not count as load.
    ///
    /// To score a server's layer with no client's beside it, just [run](Self::run) it.
    pub fn behind<L, S>(self, make: impl Fn() -> L + Send + Sync + 'static) -> Self
    where
        L: Layer<Upstream, Service = S>,
        S: Service<Request, Response = Response, Future: Send> + Clone + Send + Sync + 'static,
    {
        Self { server: Some(MakeServer::new(make)), ..self }
    }

    /// Sets when a caller gives up and drops its call. The default is 30 s.
    pub fn patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Sets how soon a 200 must come for the call to count as served. The default is 10 s.
    pub fn served_within(self, served_within: Duration) -> Self {
        Self { served_within, ..self }
    }

    /// Sets how long a call may take and still count as back to normal. The default is 1 s.
    pub fn recovered_within(self, recovered_within: Duration) -> Self {
        Self { recovered_within, ..self }
    }

    /// Counts only the calls to one route in the share served and the waits. Load and recovery
    /// still cover every route.
    pub fn counting(self, path: &'static str) -> Self {
        Self { counted_route: Some(path), ..self }
    }

    /// Gives the calls served as a share of this many a second, and not of the calls made. That
    /// suits an overload, in which no pipeline could serve them all.
    ///
    /// # Panics
    /// If `per_second` is not a number above 0.
    pub fn share_of_capacity(self, per_second: f64) -> Self {
        assert!(per_second.is_finite() && per_second > 0.0, "capacity must be a number above 0");
        Self { capacity: Some(per_second), ..self }
    }

    /// Leaves the calls whose callers gave up out of the waits. They still count as not served.
    pub fn timing_only_ended_calls(self) -> Self {
        Self { times_abandoned: false, ..self }
    }

    /// Runs on the real clock, for a layer that uses sockets or reads `std::time::Instant`. A run
    /// then takes as long as its script, and does not repeat exactly.
    pub fn in_real_time(self) -> Self {
        Self { is_virtual: false, ..self }
    }

    /// Sets what a pipeline should reach here.
    pub fn expecting(self, target: Target) -> Self {
        Self { target, ..self }
    }

    /// Sets the preset that is held to the target. The default is [`Preset::Standard`].
    pub fn meant_for(self, preset: Preset) -> Self {
        Self { preset, ..self }
    }

    /// Returns the name that the scenario was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What a pipeline should reach here.
    pub fn target(&self) -> Target {
        self.target
    }

    /// The preset that is held to the target.
    pub fn preset(&self) -> Preset {
        self.preset
    }

    /// How long calls keep arriving.
    pub fn length(&self) -> Duration {
        self.duration
    }

    /// The base URL of each node, to give to a layer that chooses among them.
    pub fn endpoints(&self) -> Vec<Uri> {
        let url = |node: &Node| route::url(node.authority.as_str(), "/", 0);
        self.all_nodes().iter().map(|node| url(node).expect("an authority makes a URL")).collect()
    }

    pub(crate) fn all_traffic(&self) -> Vec<Traffic> {
        let usual = || self.traffic.is_empty().then(|| Traffic::at_rate(200.0));
        let others = self.bursts.iter().chain(&self.traffic).cloned();
        self.steady.clone().or_else(usual).into_iter().chain(others).collect()
    }

    pub(crate) fn routes(&self) -> Vec<&'static str> {
        self.all_traffic().iter().map(|traffic| traffic.route).collect()
    }

    pub(crate) fn all_nodes(&self) -> &[Node] {
        if self.nodes.is_empty() { slice::from_ref(&self.common) } else { &self.nodes }
    }

    /// The index of the node that `url` reaches. With no nodes named, any URL reaches the upstream.
    pub(crate) fn node_named_by(&self, url: &Uri) -> Option<usize> {
        if self.nodes.is_empty() {
            return Some(0);
        }
        self.nodes.iter().position(|node| url.authority() == Some(&node.authority))
    }

    pub(crate) fn workers_of(&self, node: &Node) -> Option<usize> {
        node.workers.or(self.common.workers)
    }

    pub(crate) fn behaviour_at(&self, node: usize, time: Duration) -> &Behaviour {
        static USUAL: LazyLock<Behaviour> = LazyLock::new(Behaviour::default);
        let node = &self.all_nodes()[node];
        (node.spell_at(time).or_else(|| self.common.spell_at(time)))
            .or(self.fault.as_ref().filter(|_| self.window.contains(&time)))
            .or(node.healthy.as_ref())
            .or(self.common.healthy.as_ref())
            .unwrap_or(&USUAL)
    }

    /// Panics at a mistake in the script that would let any pipeline score perfectly.
    pub(crate) fn check(&self) {
        assert!(self.window.start < self.duration, "the window must begin before `duration` ends");
        let nodes = self.nodes.iter().chain([&self.common]);
        let behaviours = nodes.flat_map(Node::behaviours).chain(&self.fault);
        let scripted = behaviours.flat_map(|behaviour| &behaviour.routes).map(|&(path, _)| path);
        let routes = self.routes();
        for path in scripted.chain(self.counted_route) {
            assert!(routes.contains(&path), "no traffic goes to the route `{path}`");
        }
    }
}
