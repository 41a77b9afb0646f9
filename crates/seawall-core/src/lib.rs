//! What Seawall's layers share. Applications use these types through the `seawall` crate; depend on
//! this one to write a layer.
//!
//! Every layer answers with a [`Body`] and fails with an [`Error`], whatever it wraps. It calls its
//! inner service through a [`Dispatch`], judges the result with a [`Verdict`], and reports what it
//! did as an [`Event`].
//!
//! | Feature | Adds |
//! |---|---|
//! | `hyper` (default) | Tells the errors of hyper, hyper-util, h2 and rustls apart |
//! | `native-tls` | Tells a handshake that native-tls rejected from a passing fault |
//! | `axum`, `reqwest`, `tonic` | That crate's bodies, errors and peer addresses |
//! | `serde` | The spelling of settings in config files |

#![cfg_attr(docsrs, feature(doc_cfg))]

// Each module imports only from those above it.
mod util;

mod classify;

mod error;

pub mod body;

mod request;

mod response;

mod replay;

pub mod context;

mod observe;

pub mod config;

mod keyed;

mod service;

mod transfer;

mod resend;

mod compat;

pub use self::{
    body::Body,
    classify::{Health, Resend, Statuses, Verdict, retry_after},
    config::{ConfigError, Settings},
    error::{BoxError, Error, ErrorKind},
    observe::{
        CacheEvent, CircuitState, Event, EventKind, Fault, GiveUp, Hooks, Late, Observer,
        TimeoutPhase,
    },
    replay::{Multipart, Reopen, Replay, ReplayBody, SavedRequest},
    request::{Call, Head, Inbound, IpNet, Key, KeyHash, Overrides, Plain, Priority},
    resend::{BudgetConfig, NextAttempt},
    response::{Answer, IntoAnswer, Outcome, RedirectTarget, Redirected, Report, Source},
    service::{AnswerOf, Deferred, Dispatch, Inner, admit},
    util::OriginId,
};

/// What only Seawall's own crates use. It changes in any release, so they pin this crate's version.
#[doc(hidden)]
pub mod __private {
    pub use tower_layer;

    #[cfg(fuzzing)]
    pub use crate::transfer::{fuzz as fuzz_content_range, fuzz_first_event};
    pub use crate::{
        classify::{grpc, quota_reset, secrets},
        keyed::{Evictability, Keyed, Lease, Owner, Seat, State, WaitingRoom},
        observe::{Explained, FailureLog},
        replay::{Reopened, Upload},
        request::{ChannelId, Route, TransportTimeout},
        resend::{
            Attempts, Backoff, Budget, Continuation, Ending, Prepare, ResendPolicy, Resending,
            ResumedAfter, Speculative, Style, Unpaced, scale,
        },
        response::{
            Collision, Effect, NotProcessed, NotRedirected, final_url, is_in_doubt, set_final_url,
        },
        transfer::{NoResume, judge_body},
        util::{BoxFuture, Moment, PooledTimer, Shared, after, cooperate, sync},
    };
}
