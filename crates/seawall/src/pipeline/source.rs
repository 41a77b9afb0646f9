//! Where a pipeline gets its layers: its own, or a registry's.

use std::{borrow::Cow, fmt};

use seawall_core::{__private::Shared, Head};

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

    /// The layers for a request with this head. With none, a router gives those of `standard`.
    #[inline]
    pub(super) fn layers(&self, head: Option<Head<'_>>) -> Cow<'_, Shared<Layers>> {
        match &self.source {
            Source::Fixed(layers) => Cow::Borrowed(layers),
            Source::Changing(lookup) => Cow::Owned(lookup.layers(head)),
        }
    }
}
