//! Where a pipeline gets its layers: its own, or a registry's.

use std::ops::Deref;

use seawall_core::{Head, Shared};

use super::{Layers, Pipeline};
#[cfg(feature = "config")]
use crate::registry::{Link, Loaded};

#[derive(Clone, Debug)]
pub(super) enum Source {
    Fixed(Shared<Layers>),
    #[cfg(feature = "config")]
    Linked(Shared<Link>),
}

/// The layers for one call.
pub(crate) enum Current<'a> {
    Fixed(&'a Shared<Layers>),
    #[cfg(feature = "config")]
    Loaded(Loaded),
}

impl Pipeline {
    #[cfg(feature = "config")]
    pub(crate) fn linked(link: Link) -> Self {
        Self { source: Source::Linked(Shared::new(link)), scope: None }
    }

    /// Whether it has a cache, or could get one by a reload.
    #[cfg(feature = "reqwest")]
    pub(crate) fn may_cache(&self) -> bool {
        !matches!(&self.source, Source::Fixed(layers) if layers.cache.is_none())
    }

    /// The layers for a request with this head. With none, a router gives those of `standard`.
    #[inline]
    #[cfg_attr(not(feature = "config"), expect(unused_variables, reason = "only routers read it"))]
    pub(crate) fn layers(&self, head: Option<Head<'_>>) -> Current<'_> {
        match &self.source {
            Source::Fixed(layers) => Current::Fixed(layers),
            #[cfg(feature = "config")]
            Source::Linked(link) => Current::Loaded(link.load(head)),
        }
    }
}

impl Deref for Current<'_> {
    type Target = Shared<Layers>;

    #[inline]
    fn deref(&self) -> &Shared<Layers> {
        match self {
            Self::Fixed(layers) => layers,
            #[cfg(feature = "config")]
            Self::Loaded(layers) => layers,
        }
    }
}
