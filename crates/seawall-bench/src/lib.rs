//! Seawall measured beside its peers.
