//! Metrics. Every label is a name from the settings or one of a fixed set, so traffic adds no series.

use std::sync::{Arc, OnceLock};

use metrics::{Counter, Histogram, counter, gauge, histogram};
use seawall_core::{Event, Outcome, settings::Callback};

use crate::{Finished, Pipeline, PipelineConfig};

/// One pipeline's handles. Each is registered on first use, and then found without a lock.
#[derive(Debug)]
pub(crate) struct Meters {
    pipeline: String,
    duration: OnceLock<Histogram>,
    calls: boxcar::Vec<(&'static str, Counter)>,
    events: boxcar::Vec<(Box<str>, (&'static str, &'static str), Counter)>,
}

impl Meters {
    /// Has new meters hear of the calls and the events of the pipeline that `config` builds.
    pub(crate) fn attach(config: &mut PipelineConfig) {
        let meters = Arc::new(Self {
            pipeline: config.hooks.name().unwrap_or_default().to_owned(),
            duration: OnceLock::new(),
            calls: boxcar::Vec::new(),
            events: boxcar::Vec::new(),
        });
        let for_events = meters.clone();
        config.hooks.listen(move |event| for_events.event(event));
        config.after.push(Callback(Arc::new(move |finished| meters.call(finished))));
    }

    fn call(&self, finished: &Finished<'_>) {
        let pipeline = || self.pipeline.clone();
        let duration = || histogram!("seawall_call_duration_seconds", "pipeline" => pipeline());
        self.duration.get_or_init(duration).record(finished.elapsed.as_secs_f64());

        let outcome = label(finished.outcome);
        if let Some((_, (_, counter))) = self.calls.iter().find(|(_, known)| known.0 == outcome) {
            return counter.increment(1);
        }
        let counter =
            counter!("seawall_calls_total", "pipeline" => pipeline(), "outcome" => outcome);
        counter.increment(1);
        self.calls.push((outcome, counter));
    }

    fn event(&self, event: &Event<'_>) {
        let labels = event.kind.labels();
        let found =
            self.events.iter().find(|(_, known)| known.1 == labels && *known.0 == *event.layer);
        if let Some((_, (.., counter))) = found {
            return counter.increment(1);
        }
        let counter = counter!(
            "seawall_events_total",
            "pipeline" => self.pipeline.clone(),
            "layer" => event.layer.to_owned(),
            "event" => labels.0,
            "detail" => labels.1,
        );
        counter.increment(1);
        self.events.push((event.layer.into(), labels, counter));
    }
}

fn label(outcome: Option<Outcome<'_>>) -> &'static str {
    match outcome {
        None => "cancelled",
        Some(Outcome::Value(_)) => "ok",
        Some(Outcome::Error(error)) if error.is_timeout() => "timeout",
        Some(Outcome::Error(error)) => error.kind().as_str(),
        Some(Outcome::Response(response)) => {
            let class = usize::from(response.status().as_u16() / 100 - 1);
            ["1xx", "2xx", "3xx", "4xx", "5xx"].get(class).unwrap_or(&"5xx")
        }
    }
}

impl Pipeline {
    /// Sets a gauge for each figure of the [snapshot](Self::snapshot). Call it before each scrape,
    /// or on a timer: keeping gauges current at every call would have threads fight over them.
    pub fn record_gauges(&self) {
        let name = self.layers(None).name.clone().unwrap_or_default();
        let set = |gauge: &'static str, value: usize| {
            gauge!(gauge, "pipeline" => name.clone()).set(value as f64);
        };
        let snapshot = self.snapshot();
        if let Some(cache) = snapshot.cache {
            set("seawall_cache_bytes", cache.stored_bytes);
        }
        if let Some(abandoned) = snapshot.abandoned {
            set("seawall_abandoned_calls", abandoned);
        }
        if let Some(tokens) =
            snapshot.retry_tokens.or(snapshot.hedge.and_then(|hedge| hedge.tokens))
        {
            set("seawall_budget_tokens", tokens as usize);
        }
        if let Some(breaker) = snapshot.circuit_breaker {
            set("seawall_circuits_open", breaker.open);
            set("seawall_circuits_half_open", breaker.half_open);
            set("seawall_circuits_isolated", breaker.isolated);
        }
        if let Some(limit) = snapshot.rate_limit {
            set("seawall_rate_limit_waiting", limit.waiting);
        }
        if let Some(bulkhead) = snapshot.bulkhead {
            set("seawall_bulkhead_running", bulkhead.running);
            set("seawall_bulkhead_queued", bulkhead.queued);
            set("seawall_bulkhead_limit", bulkhead.limit);
        }
    }
}
