//! The scenarios of the scorecard, each with the target that its [preset](Scenario::preset) is held
//! to.

mod endpoints;
mod faults;
mod traffic;

use std::time::Duration;

pub use self::{endpoints::*, faults::*, traffic::*};
use crate::Scenario;

/// Every scenario of the scorecard whose upstream is one node.
pub fn all() -> Vec<Scenario> {
    vec![
        flaky(),
        brownout(),
        heavy(),
        dead_shard(),
        blip(),
        outage(),
        quiet_outage(),
        black_hole(),
        overload(),
        mild_overload(),
        throttled(),
        burst(),
        mixed(),
        slow(),
        broken_route(),
        cron(),
        batch(),
        fan_out(),
        queued_fan_out(),
        slow_read(),
        slow_write(),
        quota(),
        stray_429(),
        fleet(),
        hedged_fleet(),
        impatient(),
        health_checks(),
        long_polls(),
    ]
}

/// Every scenario of the scorecard in which a layer must choose among
/// [endpoints](Scenario::endpoints).
///
/// All but [`slow_replica`] are scenarios of Palantir's Dialogue (Apache-2.0). Their calls are
/// POSTs, which may be sent again after a 429 or a 503, and their callers give up after 120 s.
/// Times are exact. A *loaded* time grows by a sixtieth for each call in progress at the node, and
/// is five times as long above 60 calls.
pub fn balancing() -> Vec<Scenario> {
    vec![
        uneven(),
        slow_503(),
        fast_503(),
        fast_400(),
        short_outage(),
        slowdown(),
        all_500(),
        hung_node(),
        split_routes(),
        spike(),
        slow_replica(),
    ]
}

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}
