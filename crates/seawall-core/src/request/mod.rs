//! What the layers read from a request.

mod call;
mod channel;
mod key;
mod memo;
mod origin;
mod overrides;
mod route;

pub use ipnet::IpNet;

pub use self::{
    call::{Call, Head, Plain},
    channel::ChannelId,
    key::{Inbound, Key, KeyHash},
    overrides::{Overrides, Priority, TransportTimeout},
    route::Route,
};
