//! Runs any tower layer through an upstream's bad day, in virtual time.
//!
//! A [`Scenario`] scripts the [`Traffic`] and the upstream's [`Behaviour`]. Running it drives the
//! real layer on a paused tokio clock, so minutes pass in a moment and a seed gives the same
//! [`Run`] every time.
//!
//! ```
//! use std::time::Duration;
//! use seawall_sim::{Behaviour, NoPipeline, Pick, Scenario};
//! use tower::timeout::TimeoutLayer;
//!
//! let scenario = Scenario::new("a tenth hang")
//!     .rate(20.0)
//!     .fault(Behaviour::default().hanging(Pick::Share(0.1)));
//!
//! let bare = scenario.run(7, NoPipeline::new).score();
//! let bounded = scenario.run(7, || TimeoutLayer::new(Duration::from_secs(1))).score();
//! assert_eq!(bounded.served, bare.served);
//! assert!(bounded.wait < bare.wait / 10);
//! ```
//!
//! Two kinds of traffic can run together. Here, quick reads do not suffer beside a job's slow writes:
//!
//! ```
//! use std::time::Duration;
//! use seawall_sim::{Behaviour, Scenario, Traffic};
//!
//! let secs = Duration::from_secs;
//! let export = Scenario::new("nightly export")
//!     .lasting(secs(60))
//!     .traffic(Traffic::at_rate(20.0).get("/users/#"))
//!     .traffic(Traffic::batch(8, 100).post("/reports/#"))
//!     .healthy(Behaviour::default().route("/reports/#", Behaviour::answering_in(secs(3))))
//!     .counting("/users/#")
//!     .served_within(secs(1));
//! assert_eq!(export.run(7, seawall::Pipeline::standard).score().served, 1.0);
//! ```
//!
//! | To script | Use |
//! |---|---|
//! | Calls that wait for nobody | `Scenario::rate`, `burst`; `Traffic::at_rate`, `evenly`, `at_once` |
//! | Workers in a loop | `Traffic::closed_loop`, or `batch` for a list with an end |
//! | Routes and methods | `Traffic::get`, `post`, `request`; `Behaviour::route`. In a path, `#` is the call's number |
//! | When calls come | `Scenario::duration`, `lasting`; `Traffic::during` |
//! | The callers | `Scenario::clients`, each with its own pipeline; `patience` |
//! | When things go wrong | `Scenario::healthy`, `fault` and its `window`, `spell` |
//! | What goes wrong | `Behaviour::failing`, `resetting`, `hanging`, `slow`, `throttled`, `quota` |
//! | For which attempts | `Pick::All`, `Share`, `EveryNthUrl` |
//! | Times with no spread | `Behaviour::exact` |
//! | Bodies that take time | `Traffic::uploading`, `Behaviour::streaming` |
//! | Limited capacity | `Scenario::workers`, `cancelling_abandoned_work`; `Behaviour::without_worker` |
//! | Answers that depend on load | `Behaviour::slowing_with_load`, `failing_above` |
//! | Several hosts | `Scenario::node` with a `Node`; give `endpoints` to your pipeline, or use `Preset::build_for` |
//! | A server's layer | Run it as any other, or put it `behind` the clients' pipelines |
//! | Which calls count | `Scenario::window`, `counting`, `served_within`, `share_of_capacity`, `timing_only_ended_calls` |
//! | What it must reach | `Scenario::expecting` with a `Target` |
//! | A chain of services | `HopLayer` between two pipelines |
//! | A layer that uses sockets or reads `std::time::Instant` | `Scenario::in_real_time` |
//!
//! [`standard`] has the scenarios of Seawall's scorecard, and [`sweep`] draws others at random.

mod behaviour;
mod body;
mod drive;
mod hop;
mod node;
mod preset;
mod route;
mod run;
mod scenario;
mod score;
pub mod standard;
pub mod sweep;
mod traffic;
mod upstream;

use std::{
    panic::resume_unwind,
    sync::{Mutex, MutexGuard, PoisonError},
};

pub use behaviour::{Behaviour, Pick};
pub use body::RequestBody;
pub use drive::{Client, SEEDS};
pub use hop::{Hop, HopLayer};
pub use node::Node;
pub use preset::Preset;
pub use run::{Call, Run};
pub use scenario::Scenario;
pub use score::{Score, Target};
pub use traffic::Traffic;
pub use upstream::{ResponseFuture, Upstream};

/// The layer that does nothing, to compare with: `scenario.score(NoPipeline::new)`.
pub type NoPipeline = tower_layer::Identity;

/// What callers send.
pub type Request = http::Request<RequestBody>;

/// What the [`Upstream`] answers with.
pub type Response = http::Response<seawall::Body>;

/// What the [`Upstream`] fails with.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Ignores poisoning, since attempts are still dropped while a layer's panic unwinds.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A task's output. A panic in the task becomes a panic of the run.
fn joined<T>(outcome: Result<T, tokio::task::JoinError>) -> T {
    outcome.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}
