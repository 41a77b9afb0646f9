//! Pipelines from config files, and what they do beside their layers.

mod config;
mod deadlines;
mod grpc;
mod reload;
mod requests;
mod routes;
mod support;
mod telemetry;
