//! Cooperative and abandoning timeouts.
