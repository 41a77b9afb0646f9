//! How a layer that chooses among endpoints and one that resends work together.

use std::{any::Any, fmt, sync::Arc, time::Duration};

/// The endpoints that one call has been to. The layer that chooses among them hands this to the
/// layer above that resends, which puts it in the extensions of each later attempt.
pub trait Itinerary: Any + fmt::Debug + Send + Sync {
    /// Says where the attempt after a failure would go, and books it there.
    fn prospect(&self) -> Prospect;

    /// Whether the latest attempt was turned away or has gone silent, and another endpoint is booked
    /// in its place. Asking clears that.
    fn take_detour(&self) -> bool;

    /// The endpoint that gave the latest response.
    fn answered_by(&self) -> EndpointId;

    /// Whether the endpoints are copies of one server, so that they mean the same by an `ETag`.
    fn has_replicas(&self) -> bool;

    /// Starts again, as if no endpoint had been tried, with `endpoint` first.
    fn return_to(&self, endpoint: EndpointId);

    /// Keeps the call away from `endpoint` for good.
    fn rule_out(&self, endpoint: EndpointId);
}

/// An [`Itinerary`] as layers share it.
pub type SharedItinerary = Arc<dyn Itinerary>;

/// Tells an endpoint from the others of its set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EndpointId(pub u64);

/// Where the attempt after a failure would go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Prospect {
    /// To an endpoint that the call has not tried, and whose latest calls all succeeded. Such an
    /// attempt is free: one that fails ends that run, so there can only be few.
    Sound,
    /// To an endpoint that the call has not tried, but that has failed lately.
    Doubtful,
    /// To one that the call has tried. If that is not the latest, it has asked for this much more time.
    Spent(Option<Duration>),
}
