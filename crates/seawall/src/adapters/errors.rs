//! Gives a library its own errors back, so that code which matches on them still works.

use std::error::Error as StdError;

use seawall_core::{BoxError, Error, ErrorKind};

/// The inner service's error, or ours in a box if the failure is a layer's own.
pub(crate) fn inner_or_ours(error: Error) -> BoxError {
    match error.kind() {
        ErrorKind::Inner => error.into_inner().unwrap_or_else(BoxError::from),
        _ => error.into(),
    }
}

/// The inner service's error, if that is an `E`.
pub(crate) fn recover<E: StdError + 'static>(error: Error) -> Result<E, Error> {
    if !error.source().is_some_and(<dyn StdError>::is::<E>) {
        return Err(error);
    }
    error.into_inner()?.downcast().map(|inner| *inner).map_err(Error::new)
}
