//! Pipelines from config files, and what they do beside their layers.

mod config;
mod deadlines;
mod grpc;
mod logs;
mod reload;
mod requests;
mod routes;
mod shutdown;
mod snapshots;
mod support;
mod telemetry;
