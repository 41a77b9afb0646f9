//! Points from the settings of Polly, Envoy, resilience4j and gRPC to ours.

use seawall_core::ConfigError;

/// The table that a key is in, or "" for any; its names, in lower case with no punctuation; and
/// what to do instead. No name is a setting of that table, and the first row that fits is used.
#[rustfmt::skip]
const HINTS: &[(&str, &str, &str)] = &[
    ("hedge", "maxattempts attempts maxhedgedattempts", "set `hedge.hedges`, which leaves out the first attempt"),
    ("hedge", "hedgingdelay", "set `hedge.delay`"),
    ("", "maxattempts attempts tries maxtries", "set `retry.retries`, which leaves out the first attempt"),
    ("", "maxretries numretries maxretryattempts retrycount", "set `retry.retries`"),
    ("", "pertrytimeout perattempttimeout attempttimeoutduration", "set `attempt_timeout` in the pipeline"),
    ("retry", "timeout attempttimeout", "set `attempt_timeout` in the pipeline, or `timeout` for the whole call"),
    ("", "totaltimeout totalrequesttimeout requesttimeout timeoutduration timelimiter", "set `timeout` in the pipeline"),
    ("retry", "waitduration baseinterval initialinterval initialbackoff initialdelay basedelay", "set `retry.delay`"),
    ("retry", "maxinterval maxbackoff maxwait exponentialmaxwaitduration", "set `retry.max_delay`"),
    ("retry", "backofftype enableexponentialbackoff retrybackoff", "set `retry.backoff`"),
    ("retry", "backoffmultiplier exponentialbackoffmultiplier factor", "set `retry.multiplier`"),
    ("retry", "usejitter enablerandomizedwait", "set `retry.jitter`"),
    ("retry", "retrybudget", "set `retry.budget`"),
    ("circuit_breaker", "shouldhandle statuscodes recordexceptions", "set `circuit_breaker.statuses`"),
    ("", "retryon retriablestatuscodes retryablestatuscodes statusforcelist statuscodes", "set `retry.statuses`"),
    ("", "failureratio failureratethreshold", "set `circuit_breaker.failure_rate`, from 0 to 1"),
    ("", "failurethreshold consecutive5xx consecutiveerrors", "set `circuit_breaker.consecutive_failures`"),
    ("", "breakduration waitdurationinopenstate baseejectiontime resettimeout", "set `circuit_breaker.open_for`"),
    ("", "samplingduration", "set `circuit_breaker.window`"),
    ("", "slidingwindowsize slidingwindowtype", "set `circuit_breaker.window` or `window_calls`"),
    ("", "minimumthroughput minimumnumberofcalls", "set `circuit_breaker.min_calls`"),
    ("", "permittednumberofcallsinhalfopenstate successthreshold", "set `circuit_breaker.probes`"),
    ("", "slowcalldurationthreshold", "set `circuit_breaker.slow_after`"),
    ("", "slowcallratethreshold", "set `circuit_breaker.slow_rate`, from 0 to 1"),
    ("rate_limit", "limit limitforperiod permitlimit tokensperfill tokensperperiod", "set `rate_limit.rate`"),
    ("rate_limit", "window period limitrefreshperiod fillinterval replenishmentperiod", "set `rate_limit.per`"),
    ("rate_limit", "maxtokens tokenlimit capacity", "set `rate_limit.burst`"),
    ("rate_limit", "queuelimit", "set `rate_limit.queue` and `max_wait`"),
    ("", "maxconcurrentcalls maxconcurrency maxparallelization maxrequests permitlimit", "set `bulkhead.limit`"),
    ("", "maxpendingrequests maxqueuingactions queuelimit queuecapacity", "set `bulkhead.queue`"),
    ("bulkhead", "maxwaitduration", "set `bulkhead.max_wait`"),
];

/// Adds our name for the setting to the error of a pipeline's key that another tool has.
pub(super) fn with_hint(error: ConfigError) -> ConfigError {
    let (table, key) = error.path().rsplit_once('.').unwrap_or(("", error.path()));
    let key = key.to_ascii_lowercase().replace(['_', '-'], "");
    let found = HINTS.iter().find(|(within, names, _)| {
        (within.is_empty() || *within == table) && names.split(' ').any(|name| name == key)
    });
    match found {
        Some((.., hint)) => ConfigError::new(error.path(), format!("unknown key; {hint}")),
        None => error,
    }
}
