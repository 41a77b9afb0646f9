//! Where a pipeline gets its layers: its own, or a registry's.

use std::{borrow::Cow, fmt};

use seawall_core::{__private::Shared, Head, context::CancellationToken};

use super::{Pipeline, layers::Layers};

#[derive(Clone, Debug)]
pub(super) enum Source {
    Fixed(Shared<Layers>),
    #[cfg_attr(not(feature = "config"), expect(dead_code, reason = "only registries make this"))]
    Changing(Shared<Box<dyn Lookup>>),
}

/// Finds the layers that are now in force for a request.
pub(crate) trait Lookup: fmt::Debug + Send + Sync {
    fn layers(&self, head: Option<Head<'_>>) -> Shared<Layers>;

    /// The layers of every pipeline that a request could get now.
    fn reachable(&self) -> Vec<Shared<Layers>>;

    /// The token that shuts down every pipeline, if this is a router.
    fn router_shutdown(&self) -> Option<&CancellationToken>;
}

impl Pipeline {
    #[cfg(feature = "config")]
    pub(crate) fn following(lookup: impl Lookup + 'static) -> Self {
        Self { source: Source::Changing(Shared::new(Box::new(lookup))), scope: None }
    }

    /// Whether it has a cache, or could get one by a reload.
    #[cfg(feature = "reqwest")]
    pub(crate) fn may_cache(&self) -> bool {
        !matches!(&self.source, Source::Fixed(layers) if layers.cache.is_none())
    }

    /// Tells the pipeline to start no more retries, hedges, resumes or waits. Call it when the program
    /// is told to stop, so that calls end promptly. It cannot be undone, and holds across reloads.
    ///
    /// A call that is waiting to retry ends with its last failure. One that is held by a circuit or is
    /// in a queue fails with [`ShuttingDown`](crate::ErrorKind::ShuttingDown). Attempts in flight
    /// finish, and a new call gets one attempt if it need not wait for it.
    ///
    /// A registry's router shuts down the whole registry. For layers that are used without a pipeline,
    /// give each one's settings a token with `shutdown_on`.
    pub fn shutdown(&self) {
        match &self.source {
            Source::Changing(lookup) if let Some(all) = lookup.router_shutdown() => all.cancel(),
            _ => self.layers(None).shutdown.cancel(),
        }
    }

    /// The pipeline's layers, or for a router those of every pipeline that it routes to.
    pub(super) fn reachable(&self) -> Vec<Shared<Layers>> {
        match &self.source {
            Source::Fixed(layers) => vec![layers.clone()],
            Source::Changing(lookup) => lookup.reachable(),
        }
    }

    /// The layers for a request with this head. With none, a router gives those of `standard`.
    #[inline]
    pub(super) fn layers(&self, head: Option<Head<'_>>) -> Cow<'_, Shared<Layers>> {
        match &self.source {
            Source::Fixed(layers) => Cow::Borrowed(layers),
            Source::Changing(lookup) => Cow::Owned(lookup.layers(head)),
        }
    }
}
