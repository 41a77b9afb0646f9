use std::{fmt, time::Duration};

use tracing::Level;

use super::failure::Explained;
use crate::{classify::Health, error::ErrorKind, response::Outcome, util::OriginId};

/// Something that a layer did. It holds no path, query, header or key.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The name of the layer's pipeline.
    pub pipeline: Option<&'a str>,
    /// The name of the layer.
    pub layer: &'a str,
    /// The scheme, host and port of the upstream, such as `https://example.com:8443`. It is `None`
    /// for a call that a server received, and for a change to state that is not kept per origin.
    pub origin: Option<&'a str>,
    /// What happened.
    pub kind: EventKind<'a>,
    /// The failure behind a [`GaveUp`](EventKind::GaveUp) or a [`StoreFailed`](EventKind::StoreFailed),
    /// without the parts of its text that may be secret.
    pub cause: Option<&'a str>,
}

/// What a layer did.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum EventKind<'a> {
    /// An attempt failed, and another will follow.
    Retry {
        /// The attempt that failed, from 1.
        attempt: u32,
        /// The wait before the next attempt.
        delay: Duration,
        /// The response or error with which the attempt failed.
        cause: Outcome<'a>,
    },
    /// A response body broke or went quiet, and a request for the rest will follow.
    Resume {
        /// How many bytes the caller has.
        received: u64,
        /// The wait before that request.
        delay: Duration,
        /// What happened to the body, or to the last request for the rest.
        cause: Outcome<'a>,
    },
    /// An attempt that failed or is slow gets no retry or hedge.
    GaveUp {
        /// How many attempts were made.
        attempts: u32,
        /// Why no further attempt is made.
        reason: GiveUp,
    },
    /// Another attempt was started beside a slow one.
    Hedge {
        /// The new attempt, from 2.
        attempt: u32,
    },
    /// A call was refused.
    Refused {
        /// Why the call was refused.
        kind: ErrorKind,
        /// How long the caller was told to wait.
        retry_after: Option<Duration>,
    },
    /// A breaker that only observes let through a call that it would have refused.
    WouldRefuse,
    /// A timeout ended a call or its body.
    Timeout {
        /// The limit that was passed.
        after: Duration,
        /// What took too long.
        phase: TimeoutPhase,
    },
    /// Abandoned work ended.
    Late(Late<'a>),
    /// A circuit changed state.
    Circuit {
        /// The state that it left.
        from: CircuitState,
        /// The state that it entered.
        to: CircuitState,
    },
    /// An endpoint keeps failing, and gets only probes while another works.
    EndpointDown,
    /// That endpoint has answered again.
    EndpointUp,
    /// A result came from before the circuit's last change, and was not counted.
    StaleResult(Health),
    /// An adaptive bulkhead changed its limit.
    LimitChanged {
        /// The new limit.
        limit: usize,
    },
    /// A throttle began to pace calls, because the upstream asked for fewer.
    SlowedDown,
    /// A fallback answers in place of a failure.
    Fallback {
        /// The response or error that the fallback replaces.
        cause: Outcome<'a>,
    },
    /// What the cache did.
    Cache(CacheEvent),
    /// A fault was injected.
    Chaos(Fault),
    /// A shared store failed or was too slow, and local state stood in.
    StoreFailed,
    /// A setting or a key was accepted, but probably does not do what was meant.
    Remark {
        /// What the setting or key does, and what to write instead.
        message: &'a str,
    },
    /// New settings took effect.
    Reloaded,
    /// New settings were refused, and the old ones stay.
    ReloadFailed {
        /// What is wrong with the new settings.
        error: &'a str,
    },
}

/// How abandoned work ended.
#[derive(Clone, Copy, Debug)]
pub enum Late<'a> {
    /// The work ended with a result that nobody was waiting for.
    Finished(Outcome<'a>),
    /// The work panicked with this payload.
    Panicked(&'a (dyn std::any::Any + Send)),
    /// The work was dropped, since too much abandoned work was running.
    Dropped,
}

macro_rules! labels {
    ($($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $label:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            /// A name for logs and metric labels.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $label,)*
                }
            }
        }
    )*};
}

labels! {
    /// Why no further attempt was made.
    #[non_exhaustive]
    GiveUp {
        /// All the attempts that are allowed have been made.
        Exhausted = "exhausted",
        /// The upstream may have acted on a request that is not idempotent.
        NotIdempotent = "not_idempotent",
        /// The request's body cannot be sent again.
        BodyNotReplayable = "body_not_replayable",
        /// The retry budget is spent.
        Budget = "budget",
        /// The wait would pass the deadline.
        Deadline = "deadline",
        /// The upstream asked for a longer wait than is allowed.
        RetryAfterTooLong = "retry_after_too_long",
        /// The next attempt was refused locally.
        Refused = "refused",
        /// The pipeline or layer is shutting down.
        ShuttingDown = "shutting_down",
    }

    /// What a timeout found too slow.
    TimeoutPhase {
        /// The response's head, or the value of a call that is not HTTP.
        Head = "head",
        /// The next frame of the body.
        Stall = "stall",
        /// The whole body.
        Body = "body",
    }

    /// The state of a circuit.
    CircuitState {
        /// Calls pass.
        Closed = "closed",
        /// Calls are refused.
        Open = "open",
        /// Only probes pass.
        HalfOpen = "half_open",
        /// Calls are refused until an operator resets the circuit.
        Isolated = "isolated",
    }

    /// What the cache did.
    #[non_exhaustive]
    CacheEvent {
        /// The cache answered with a fresh entry.
        Hit = "hit",
        /// The cache had no usable entry.
        Miss = "miss",
        /// The cache answered with a stale entry.
        Stale = "stale",
        /// The upstream confirmed an entry.
        Revalidated = "revalidated",
        /// The cache answered with the result of another caller's miss.
        Collapsed = "collapsed",
        /// The cache stored an entry.
        Stored = "stored",
        /// The cache removed entries.
        Invalidated = "invalidated",
    }

    /// A kind of injected fault.
    Fault {
        /// The call was delayed.
        Latency = "latency",
        /// The call failed with an error and was not sent.
        Error = "error",
        /// The call got a substitute response and was not sent.
        Response = "response",
        /// The response's body was made to break.
        BrokenBody = "broken_body",
    }
}

impl EventKind<'_> {
    /// A name for logs and metric labels, and a detail from a small fixed set, which may be empty.
    pub fn labels(&self) -> (&'static str, &'static str) {
        match self {
            Self::Retry { .. } => ("retry", ""),
            Self::Resume { .. } => ("resume", ""),
            Self::GaveUp { reason, .. } => ("gave_up", reason.as_str()),
            Self::Hedge { .. } => ("hedge", ""),
            Self::Refused { kind, .. } => ("refused", kind.as_str()),
            Self::WouldRefuse => ("would_refuse", ""),
            Self::Timeout { phase, .. } => ("timeout", phase.as_str()),
            Self::Late(Late::Finished(_)) => ("late", "finished"),
            Self::Late(Late::Panicked(_)) => ("late", "panicked"),
            Self::Late(Late::Dropped) => ("late", "dropped"),
            Self::Circuit { to, .. } => ("circuit", to.as_str()),
            Self::EndpointDown => ("endpoint", "down"),
            Self::EndpointUp => ("endpoint", "up"),
            Self::StaleResult(Health::Failure) => ("stale_result", "failure"),
            Self::StaleResult(_) => ("stale_result", "other"),
            Self::LimitChanged { .. } => ("limit_changed", ""),
            Self::SlowedDown => ("slowed_down", ""),
            Self::Fallback { .. } => ("fallback", ""),
            Self::Cache(event) => ("cache", event.as_str()),
            Self::Chaos(fault) => ("chaos", fault.as_str()),
            Self::StoreFailed => ("store_failed", ""),
            Self::Remark { .. } => ("remark", ""),
            Self::Reloaded => ("reloaded", ""),
            Self::ReloadFailed { .. } => ("reload_failed", ""),
        }
    }
}

impl Event<'_> {
    /// Takes the origin and the cause apart from the event, so that their text is made only for a line
    /// that is written.
    pub(super) fn log(&self, origin: OriginId, cause: Option<&dyn fmt::Display>) {
        use EventKind::*;
        macro_rules! log {
            ($level:ident, $($rest:tt)*) => { log!("seawall", $level, $($rest)*) };
            ($target:literal, $level:ident, $($rest:tt)*) => {
                tracing::event!(
                    target: $target,
                    Level::$level,
                    pipeline = self.pipeline,
                    layer = self.layer,
                    origin = origin.name().as_deref(),
                    event = self.kind.labels().0,
                    $($rest)*
                )
            };
        }
        let cause = cause.map(tracing::field::display);
        let detail = || self.kind.labels().1;
        match self.kind {
            Retry { attempt, delay, cause } => {
                log!(INFO, attempt, ?delay, cause = %Explained(cause), "retrying")
            }
            Resume { received, delay, cause } => {
                log!(INFO, received, ?delay, cause = %Explained(cause), "resuming")
            }
            // The call may yet succeed, or its failure is another than this refusal.
            GaveUp { attempts, reason } if cause.is_none() || reason == GiveUp::Refused => {
                log!(INFO, attempts, reason = detail(), cause, "no further attempt")
            }
            GaveUp { attempts, .. } => {
                log!(WARN, attempts, reason = detail(), cause, "no further attempt")
            }
            Hedge { attempt } => log!(INFO, attempt, "hedging"),
            Refused { kind: kind @ ErrorKind::MissingPeer, .. } => {
                log!(ERROR, reason = detail(), "{}", kind.describe())
            }
            Refused { retry_after, .. } => log!(INFO, reason = detail(), ?retry_after, "refused"),
            WouldRefuse => log!(INFO, "would have refused"),
            Timeout { after, .. } => log!(WARN, ?after, phase = detail(), "timed out"),
            Late(self::Late::Finished(outcome)) => log!(INFO, %outcome, "abandoned work finished"),
            Late(_) => log!(WARN, end = detail(), "abandoned work did not finish"),
            Circuit { from, to: CircuitState::Open | CircuitState::Isolated } => {
                log!(
                    "seawall::state",
                    WARN,
                    from = from.as_str(),
                    to = detail(),
                    "circuit changed state"
                );
            }
            Circuit { from, .. } => {
                log!(
                    "seawall::state",
                    INFO,
                    from = from.as_str(),
                    to = detail(),
                    "circuit changed state"
                )
            }
            EndpointDown => log!("seawall::state", WARN, cause, "endpoint is down"),
            EndpointUp => log!("seawall::state", INFO, "endpoint is up again"),
            StaleResult(health) => log!(DEBUG, ?health, "result from an earlier state"),
            LimitChanged { limit } => log!(INFO, limit, "limit changed"),
            SlowedDown => log!(INFO, "slowing down as the upstream asks"),
            Fallback { cause } => log!(INFO, cause = %Explained(cause), "falling back"),
            Cache(CacheEvent::Stale) => log!(INFO, "serving a stale response"),
            Cache(_) => log!(DEBUG, result = detail(), "cache"),
            Chaos(_) => log!(INFO, fault = detail(), "injecting a fault"),
            StoreFailed => {
                log!(WARN, cause, "the shared store failed; using local state")
            }
            Remark { message } => log!("seawall::state", WARN, "{message}"),
            Reloaded => log!("seawall::state", INFO, "settings reloaded"),
            ReloadFailed { error } => log!("seawall::state", ERROR, error, "settings not reloaded"),
        }
    }
}
