use std::sync::Arc;

use seawall_core::{__private::sync::atomic::AtomicUsize, Observer};

use crate::TimeoutConfig;

/// What all clones of a layer share.
#[derive(Debug)]
pub(crate) struct Policy {
    pub(crate) config: TimeoutConfig,
    pub(crate) observer: Observer,
    pub(crate) has_body_settings: bool,
    /// How many abandoned calls are still running. A reload keeps this count.
    pub(crate) abandoned: Arc<AtomicUsize>,
}
