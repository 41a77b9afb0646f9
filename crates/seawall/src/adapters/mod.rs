//! Puts a pipeline in front of servers, clients and plain functions.

pub(crate) mod boxed;
mod errors;
pub(crate) mod library;
pub(crate) mod plain;
mod relay;
#[cfg(feature = "reqwest")]
pub mod reqwest;
pub(crate) mod server;
#[cfg(feature = "tonic")]
pub(crate) mod tonic;
