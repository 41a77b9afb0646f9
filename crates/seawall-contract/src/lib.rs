//! Holds a tower layer to the contract that all of Seawall's layers keep.
//!
//! [`contract!`] makes a module with a test for each clause. The tests run on a paused clock, so
//! they take no real time, and a hang is a failure.
//!
//! ```
//! # struct MyLayer;
//! # impl MyLayer { fn with_limit(_: usize) -> tower::layer::util::Identity { Default::default() } }
//! # fn main() {}
//! seawall_contract::contract!(my_layer, MyLayer::with_limit(1));
//! ```
//!
//! Give the layer the smallest limit that it allows, so that one leaked permit stops the next call.

mod clauses;
mod frames;
mod rig;
mod upstream;

pub use frames::{Frames, Piece, Scripted, read};
pub use rig::Contract;
pub use upstream::{Upstream, UpstreamError};

/// Makes a module `$name` with a test for each clause of the [`Contract`].
///
/// `$layer` is evaluated afresh for every scenario, inside a tokio runtime.
#[macro_export]
macro_rules! contract {
    ($name:ident, $layer:expr $(,)?) => {
        $crate::contract! {
            @tests $name, $layer,
            calls_only_a_ready_service
            clones_and_futures_stand_alone
            idle_clones_hold_nothing
            survives_a_drop_at_every_await
            survives_a_panic
            lets_other_tasks_run
            keeps_the_inner_error
            keeps_response_frames
            keeps_request_frames
        }
    };
    (@tests $name:ident, $layer:expr, $($clause:ident)*) => {
        mod $name {
            use super::*;

            fn contract() -> $crate::Contract {
                $crate::Contract::new(|| $layer)
            }

            $(
                #[test]
                fn $clause() {
                    contract().$clause();
                }
            )*
        }
    };
}
