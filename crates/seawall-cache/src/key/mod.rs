//! Turns a request into the digests under which its responses are stored.
//!
//! There are two levels. A *resource* is a URL, whoever asks for it. A *variant* is one of its
//! responses, chosen by who is calling and by the headers that the response varies on.

mod digest;
mod known_headers;
pub(crate) mod resource;
mod scope;
mod variant;

pub use self::scope::CacheScope;
pub(crate) use self::{
    digest::{Digest, Digester},
    known_headers::KnownHeaders,
    resource::Resource,
    variant::{KeyPolicy, RequestKey},
};
