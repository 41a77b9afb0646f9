//! Resilience for HTTP services, as tower layers.
