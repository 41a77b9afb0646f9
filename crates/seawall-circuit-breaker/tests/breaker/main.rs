//! The circuit breaker, through its public API, in paused time.

mod bodies;
mod evidence;
mod holding;
mod opening;
mod operating;
mod probing;
mod rig;
