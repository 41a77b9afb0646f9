//! All the layers together: in memory on a paused clock, and on loopback sockets.

mod allocations;
mod any_order;
mod clients;
mod contract;
mod http2;
mod mistakes;
mod order;
mod reqwest_adapters;
mod resending;
mod secrets;
mod server;
mod streaming;
mod support;
mod types;
