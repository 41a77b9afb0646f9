//! Tests of all layers together.
