//! All the layers together: in memory on a paused clock, and on loopback sockets.

mod allocations;
mod any_order;
mod cache_callers;
mod cache_waiters;
mod clients;
mod collisions;
mod contract;
mod fallbacks;
mod http2;
mod idle_settings;
mod isolation;
mod large_futures;
mod mistakes;
mod nesting;
mod order;
mod peers;
mod reqwest_adapters;
mod resending;
mod secrets;
mod server;
mod streaming;
mod support;
mod timers;
mod transport;
mod types;
mod writes;
