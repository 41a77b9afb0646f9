//! Spans, metrics and the `after` hooks. Spans and metrics hold no path, header or key.

#[cfg(feature = "metrics")]
mod meters;
mod report;
mod span;

#[cfg(feature = "metrics")]
pub(crate) use self::meters::Meters;
pub use self::report::Finished;
pub(crate) use self::{
    report::{After, Meter, ReportLayer},
    span::AttemptSpan,
};
