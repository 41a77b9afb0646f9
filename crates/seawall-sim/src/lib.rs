//! Runs a pipeline through outages in virtual time.
