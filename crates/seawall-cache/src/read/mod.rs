//! A `GET` or a `HEAD` that has no fresh response in memory.
//!
//! In `miss`, the request waits for another's call or decides to make its own. `fetch` makes that
//! call, and `refresh` makes it in the background.

mod fetch;
mod miss;
mod refresh;
mod request;
mod upstream;

pub(crate) use self::{request::Read, upstream::InnerUpstream};
