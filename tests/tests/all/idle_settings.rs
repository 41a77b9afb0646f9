//! A setting that the others leave with no effect is refused by name.

use seawall::{BodyTimeout, CircuitBreakerConfig, TimeoutConfig};

use crate::support::secs;

#[test]
fn of_a_circuit_breaker() {
    let base = CircuitBreakerConfig::default;
    for (config, name) in [
        (base().consecutive_failures(5).probe_interval(secs(1)), "probe_interval"),
        (base().failure_rate(0.5).probe_interval(secs(1)), "probe_interval"),
        (base().probes(2), "probes"),
        (base().probe_timeout(secs(1)), "probe_timeout"),
        (base().failure_rate(0.5).slow_rate(0.9), "slow_rate"),
        (base().consecutive_failures(5).window(secs(1)), "window"),
        (base().failure_rate(0.5).window_calls(9).window(secs(1)), "window"),
        (base().window_calls(9), "window_calls"),
        (base().min_calls(9), "min_calls"),
        (base().max_held(9), "max_held"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
    base().probe_interval(secs(1)).hold(secs(1)).max_held(9).build().unwrap();
    let slow = base().slow_after(secs(1)).slow_rate(0.9).window(secs(1)).min_calls(9);
    slow.probes(2).probe_timeout(secs(1)).build().unwrap();
}

#[test]
fn of_a_timeout() {
    let base = TimeoutConfig::default;
    for (config, name) in [
        (base().max_abandoned(9), "max_abandoned"),
        (base().max_overrun(secs(1)), "max_overrun"),
        (base().body(BodyTimeout::Whole).stream_stall(secs(1)), "stream_stall"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
}
