use std::{ops::Range, time::Duration};

use http::uri::Authority;

use crate::Behaviour;

/// One of several hosts that make up the upstream. An attempt reaches the node that its URL names.
///
/// A node behaves as its [`Scenario`](crate::Scenario) says, apart from what is set here.
///
/// ```
/// use std::time::Duration;
/// use seawall_sim::{Behaviour, Node, Pick, Scenario};
///
/// let frozen = Duration::from_secs(30)..Duration::from_secs(50);
/// let replicas = Scenario::new("one replica freezes")
///     .node(Node::new("a.test"))
///     .node(Node::new("b.test").spell(frozen, Behaviour::default().hanging(Pick::All)));
/// assert_eq!(replicas.endpoints(), ["http://a.test/", "http://b.test/"]);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Node {
    pub(crate) authority: Authority,
    pub(crate) healthy: Option<Behaviour>,
    spells: Vec<(Range<Duration>, Behaviour)>,
    pub(crate) workers: Option<usize>,
}

impl Node {
    /// The node at `authority`, which is a host with or without a port.
    ///
    /// # Panics
    /// If `authority` is not valid in a URL.
    pub fn new(authority: &str) -> Self {
        let authority =
            authority.parse().unwrap_or_else(|_| panic!("`{authority}` is not a host and port"));
        Self { authority, healthy: None, spells: Vec::new(), workers: None }
    }

    /// Sets how this node behaves when nothing else is scripted.
    pub fn healthy(self, healthy: Behaviour) -> Self {
        Self { healthy: Some(healthy), ..self }
    }

    /// Adds a spell of behaviour, which overrides the scenario's and any spell added before it.
    pub fn spell(mut self, during: Range<Duration>, behaviour: Behaviour) -> Self {
        self.spells.push((during, behaviour));
        self
    }

    /// Sets this node's number of [workers](crate::Scenario::workers).
    ///
    /// # Panics
    /// If `workers` is 0.
    pub fn workers(self, workers: usize) -> Self {
        assert!(workers > 0, "workers must be at least 1");
        Self { workers: Some(workers), ..self }
    }

    pub(crate) fn spell_at(&self, time: Duration) -> Option<&Behaviour> {
        self.spells.iter().rfind(|(during, _)| during.contains(&time)).map(|(_, spell)| spell)
    }

    pub(crate) fn behaviours(&self) -> impl Iterator<Item = &Behaviour> {
        self.healthy.iter().chain(self.spells.iter().map(|(_, spell)| spell))
    }
}
