//! Metrics. Every label is a name from the settings or one of a fixed set, so traffic adds no series.

use std::sync::{Arc, OnceLock};

use metrics::{Counter, Histogram, counter, histogram};
use seawall_core::{Event, Hooks, Outcome, config::Callback};

use super::{After, Finished};

/// One pipeline's handles. Each is registered on first use, and then found without a lock.
#[derive(Debug)]
pub(crate) struct Meters {
    pipeline: String,
    duration: OnceLock<Histogram>,
    calls: boxcar::Vec<(&'static str, Counter)>,
    events: boxcar::Vec<(Box<str>, (&'static str, &'static str), Counter)>,
}

impl Meters {
    /// Makes meters that hear the events of the pipeline with these hooks. The pipeline must also
    /// run the hook that this gives after each call.
    pub(crate) fn attach(hooks: &mut Hooks) -> After {
        let meters = Arc::new(Self {
            pipeline: hooks.name().unwrap_or_default().to_owned(),
            duration: OnceLock::new(),
            calls: boxcar::Vec::new(),
            events: boxcar::Vec::new(),
        });
        let for_events = meters.clone();
        hooks.listen(move |event| for_events.event(event));
        Callback(Arc::new(move |finished| meters.call(finished)))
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
