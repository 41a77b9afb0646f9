//! Whether an error is proof that a request was never sent.
//!
//! "Could not connect" and "refused here" prove that only of the request that met them. A service
//! that follows a redirect, or writes and then calls an upstream, passes on the same error after the
//! first request has had its effect. So such an error is trusted only while it has come straight
//! from a transport that we know, through nothing but our own layers.

use std::any::TypeId;

use super::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Provenance {
    /// The error may be about some other request than ours.
    Secondhand,
    /// Whoever made the error says that it is about the request that they were given.
    Claimed,
    /// The error is about our request. It names the type of the service, or of the future, that is
    /// passing it on. That is `None` inside a layer, between receiving the error and returning it.
    Firsthand(Option<TypeId>),
}

impl Error {
    /// Says whether this error may be about another request than the one that your service was
    /// given, as when the service acts and then calls an upstream.
    ///
    /// That is assumed of any error from [`new`](Self::new). A transport of your own that does
    /// nothing but send the request says `secondhand(false)`, so that a write which could not
    /// connect is sent again.
    #[must_use]
    pub fn secondhand(mut self, is_secondhand: bool) -> Self {
        self.provenance = if is_secondhand { Provenance::Secondhand } else { Provenance::Claimed };
        self
    }

    /// Says that the layer whose service is `S` did nothing with the request but refuse it or pass
    /// it on. Without this, the layers above take no error from `S` as proof that nothing was sent.
    #[must_use]
    pub fn passed_on_by<S>(mut self) -> Self {
        if !self.is_secondhand() {
            self.provenance = Provenance::Firsthand(Some(typeid::of::<S>()));
        }
        self
    }

    /// Ties a claim to the future `F` that gives the error, so that it does not hold beyond a
    /// service that wraps that future.
    pub(crate) fn given_by<F>(self) -> Self {
        if self.provenance == Provenance::Claimed { self.passed_on_by::<F>() } else { self }
    }

    pub(crate) fn is_secondhand(&self) -> bool {
        self.provenance == Provenance::Secondhand
    }

    /// Decides how far to trust an error that a service of type `S`, with futures `F`, has given.
    #[cold]
    pub(crate) fn received_from<S, F>(mut self) -> Self {
        let is_trusted = match self.provenance {
            Provenance::Claimed => true,
            Provenance::Firsthand(giver) => {
                [typeid::of::<S>(), typeid::of::<F>()].map(Some).contains(&giver)
            }
            Provenance::Secondhand => is_known_transport::<S, F>(),
        };
        self.provenance =
            if is_trusted { Provenance::Firsthand(None) } else { Provenance::Secondhand };
        self
    }
}

/// Whether `S` is hyper-util's client or tonic's channel, neither of which follows redirects.
#[allow(clippy::extra_unused_type_parameters, reason = "only some features use them")]
fn is_known_transport<S, F>() -> bool {
    #[cfg(feature = "tonic")]
    if typeid::of::<S>() == TypeId::of::<tonic::transport::Channel>() {
        return true;
    }
    #[cfg(feature = "hyper")]
    {
        use std::any::type_name;

        use hyper_util::client::legacy::{Client, ResponseFuture};
        // The client is generic, so its id is not known. Its future is not, and its name tells it
        // from a function that acts and then returns that future.
        let path = |name: &'static str| name.split_once('<').map(|(path, _)| path);
        typeid::of::<F>() == TypeId::of::<ResponseFuture>()
            && path(type_name::<S>()) == path(type_name::<Client<(), ()>>())
    }
    #[cfg(not(feature = "hyper"))]
    false
}
