//! Tests of all layers together, and of every Rust snippet in the manual.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
