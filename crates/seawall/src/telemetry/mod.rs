//! Spans, metrics and snapshots. None of them holds a path, a header or a key.

#[cfg(feature = "metrics")]
mod meters;
mod snapshot;
mod span;

#[cfg(feature = "metrics")]
pub(crate) use self::meters::Meters;
pub use self::snapshot::PipelineSnapshot;
pub(crate) use self::span::AttemptSpan;
