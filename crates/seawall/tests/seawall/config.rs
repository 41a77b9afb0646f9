use std::{io, time::Duration};

use seawall::{
    Config, ErrorKind, HedgeConfig, Pipeline, PipelineConfig, RegistryBuilder, Report, RetryConfig,
};
use tokio::time::Instant;

use crate::support::*;

const LINEAR: &str = r#"retry = { retries = 5, backoff = "linear", delay = "3s", jitter = false }"#;

/// The seconds between attempts, where 0 in `script` is a socket timeout, and the final status.
async fn gaps(pipeline: &Pipeline, script: &'static [u16]) -> (Vec<u64>, u16) {
    let times = Seen::new();
    let record = times.clone();
    let upstream = move |_| {
        std::future::ready(match script[record.push(Instant::now()) - 1] {
            0 => Err(io::Error::from(io::ErrorKind::TimedOut).into()),
            code => status(code),
        })
    };
    let response = send(pipeline, get("/"), upstream).await.unwrap();
    let times = times.take();
    assert_eq!(Report::of(response.extensions()).attempts as usize, times.len());
    (
        times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs()).collect(),
        response.status().as_u16(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_linear_schedule_comes_from_the_file_alone_or_with_its_count_from_the_environment() {
    let fewer = format!("[pipelines.p]\n{}", LINEAR.replace('5', "1")).parse().unwrap();
    let overridden = builder().env([("SEAWALL__PIPELINES__P__RETRY__RETRIES", "5")]).build(&fewer);
    for pipeline in [pipeline(LINEAR), overridden.unwrap().get("p").unwrap()] {
        let (logs, _guard) = logs();
        assert_eq!(
            gaps(&pipeline, &[500, 503, 429, 0, 500, 200]).await,
            (vec![3, 6, 9, 12, 15], 200)
        );
        assert_eq!(logs.take().iter().filter(|line| line.contains("retrying")).count(), 5);
        assert_eq!(gaps(&pipeline, &[200]).await, (vec![], 200));
        assert_eq!(gaps(&pipeline, &[500; 7]).await, (vec![3, 6, 9, 12, 15], 500));
    }
}

/// The settings that `name` ends up with.
fn resolve(builder: RegistryBuilder, config: &Config, name: &str) -> PipelineConfig {
    let seen = Seen::new();
    let record = seen.clone();
    let keep = move |config: PipelineConfig| {
        record.push(config.clone());
        config
    };
    builder.edit(name, keep).build(config).unwrap();
    seen.take().remove(0)
}

fn settings(text: &str) -> PipelineConfig {
    resolve(builder(), &text.parse().unwrap(), "p")
}

fn refusal(text: &str) -> String {
    text.parse().and_then(|config| builder().build(&config)).unwrap_err().to_string()
}

#[test]
fn files_load_as_people_save_them() {
    let config = settings(
        "\u{feff}[pipelines.p]\r\ntimeout = '1m 30s'\r\nmax_request_size = '64 KiB'\r\ncache = true\r\n\
         retry = { backoff = 'Linear', delay = '1.5s' }\r\n",
    );
    assert_eq!(config.timeout.unwrap().duration, secs(90));
    assert_eq!(config.max_request_size.unwrap().0, 65_536);
    let retry = config.retry.unwrap();
    assert_eq!((retry.backoff, retry.delay), (seawall::Backoff::Linear, millis(1500)));
    assert!(
        config.cache.is_some() && config.bulkhead.is_none() && config.attempt_timeout.is_none()
    );
}

#[test]
fn a_mistake_gets_its_path_and_what_is_allowed() {
    for (settings, path, hint) in [
        ("timeout = 60", "timeout.duration", r#"needs a unit: write "60s""#),
        ("retry = { delay = 3 }", "retry.delay", "needs a unit"),
        ("retry = { retrys = 3 }", "retry.retrys", "`retries`"),
        ("retry = { retries = -1 }", "retry.retries", "-1"),
        ("retry = { backoff = 'slow' }", "retry.backoff", "linear"),
        ("retry = { budget = { tokens = 0 } }", "retry.budget.tokens", "at least 1"),
        ("retry = 3", "retry", "a table"),
        ("retry = [3]", "retry", "a table"),
        ("max_request_size = 1.5", "max_request_size", "needs a unit"),
        ("extends = 'hedged'\nretry = {}\nhedge = {}", "hedge", "turn one of them off"),
        ("breaker = {}", "breaker", "`circuit_breaker`"),
        ("circuit_breaker = { failure_rate = nan }", "circuit_breaker.failure_rate", "at most 1"),
        ("timeout = '1s'\nattempt_timeout = '2s'", "attempt_timeout", "above timeout"),
        (
            "extends = 'standard'\ntimeout = '5s'\nattempt_timeout = '10s'",
            "attempt_timeout",
            "above timeout",
        ),
        ("retry = {}\nhedge = {}", "hedge", "turn one of them off"),
        ("deadline = { header = 'a b' }", "deadline.header", "header name"),
        ("cache = { redis = true }", "cache.redis", "[redis]"),
        ("cache = { redis = 1 }", "cache.redis", "boolean"),
        ("extends = 'standrad'", "extends", r#""standard""#),
        ("extends = 'p'", "extends", "cycle: p > p"),
        ("extends = 1", "extends", "name"),
    ] {
        let error = refusal(&format!("[pipelines.p]\n{settings}"));
        assert!(
            error.starts_with(&format!("pipelines.p.{path}: ")) && error.contains(hint),
            "{error}"
        );
    }
    assert!(refusal("[pipeline.p]").contains("expected one of `pipelines`"));
    assert!(
        refusal("pipelines = { a = { extends = 'b' }, b = { extends = 'a' } }")
            .contains("a > b > a")
    );
    let inherited = refusal("pipelines = { a = { extends = 'z' }, z = { timeout = '0s' } }");
    assert!(inherited.starts_with("pipelines.z.timeout"), "{inherited}");
}

#[test]
fn a_syntax_error_gets_the_file_and_the_line_but_is_not_quoted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[redis]\nurl = \"redis://:hunter2@host").unwrap();
    let error = builder().load(&file).unwrap_err().to_string();
    assert!(error.starts_with(&format!("{}: line 2, ", file.path().display())), "{error}");
    assert!(!error.contains("hunter2"));
}

#[test]
fn extends_merges_key_by_key_and_false_turns_a_layer_off() {
    let config = settings(
        "[pipelines.base]\nextends = 'standard'\ntimeout = { grace = '1s' }\nretry = { retries = 7, jitter = false }
         [pipelines.p]\nextends = 'base'\ntimeout = '20s'\nretry = { retries = 2 }\nbulkhead = false",
    );
    let (timeout, retry) = (config.timeout.unwrap(), config.retry.unwrap());
    assert_eq!((timeout.duration, timeout.grace), (secs(20), secs(1)));
    assert_eq!((retry.retries, retry.jitter), (2, false));
    assert_eq!(retry.budget.unwrap().key.to_string(), "origin");
    assert!(config.bulkhead.is_none() && config.circuit_breaker.is_some());
}

#[test]
fn extending_a_preset_changes_nothing_by_itself() {
    let presets = [
        PipelineConfig::standard(),
        PipelineConfig::hedged(),
        PipelineConfig::api(),
        PipelineConfig::server(),
    ];
    for (name, preset) in ["standard", "hedged", "api", "server"].into_iter().zip(presets) {
        let extended = settings(&format!("pipelines.p.extends = '{name}'"));
        let shown = |config| format!("{config:?}").split("from_preset").next().map(String::from);
        assert_eq!(shown(extended), shown(preset.name("p")));
    }
}

#[test]
fn a_preset_gives_way_to_what_the_user_wrote() {
    let config = settings("[pipelines.p]\nextends = 'standard'\ntimeout = '5s'\nhedge = {}");
    assert!(config.retry.is_none() && config.hedge.is_some());
    assert!(settings("pipelines.p = { timeout = '5s', attempt_timeout = true }").retry.is_none());
    assert!(settings("[pipelines.p]\nextends = 'hedged'\nretry = {}").hedge.is_none());
}

/// The milliseconds that an attempt has, where code edits a preset.
async fn attempt_time(
    written: &str,
    edit: fn(PipelineConfig) -> PipelineConfig,
) -> Result<String, seawall::ConfigError> {
    let text = format!("[pipelines.p]\nextends = 'standard'\ndeadline = {{}}\n{written}");
    let pipeline = builder().edit("p", edit).build(&text.parse()?)?.get("p")?;
    let echo = |request: http::Request<_>| async move {
        let time = request.headers()["x-timeout-ms"].clone();
        Ok(http::Response::builder().header("time", time).body(seawall::Body::empty())?)
    };
    Ok(send(&pipeline, get("/"), echo).await.unwrap().headers()["time"].to_str().unwrap().into())
}

#[tokio::test(start_paused = true)]
async fn a_preset_gives_way_to_code_as_it_does_to_a_file() {
    assert_eq!(attempt_time("timeout = '5s'", |it| it).await.unwrap(), "5000");
    assert_eq!(attempt_time("", |it| it.timeout(secs(5))).await.unwrap(), "5000");
    assert_eq!(attempt_time("timeout = '5s'", |it| it.timeout(secs(60))).await.unwrap(), "60000");
    assert!(attempt_time("", |it| it.hedge(HedgeConfig::default())).await.is_ok());

    let contradictions: [fn(PipelineConfig) -> PipelineConfig; 5] = [
        |it| it.attempt_timeout(secs(10)).timeout(secs(5)),
        |it| it.timeout(secs(5)).edit_attempt_timeout(|it| it.duration(secs(6))),
        |it| it.retry(RetryConfig::default()).hedge(HedgeConfig::default()),
        |it| it.hedge(HedgeConfig::default()).retry(RetryConfig::default()),
        |it| it.edit_retry(|it| it.retries(1)).hedge(HedgeConfig::default()),
    ];
    for edit in contradictions {
        assert!(attempt_time("", edit).await.is_err());
    }
    assert!(attempt_time("attempt_timeout = '10s'", |it| it.timeout(secs(5))).await.is_err());
}

#[test]
fn a_pipeline_may_be_named_in_any_letter_case() {
    assert!(settings("pipelines.p.extends = 'STANDARD'").retry.is_some());
    assert!(settings("pipelines = { P.extends = 'BASE', base.cache = {} }").cache.is_some());
    assert!(settings("pipelines = { P = {}, p.cache = {} }").cache.is_some());
    assert!(refusal("pipelines = { Ab = {}, aB = {} }\nroutes.'/' = 'ab'").contains("no pipeline"));

    let registry = registry(
        "pipelines.Standard = { extends = 'standard', cache = {} }\nroutes.'/a' = 'Server'",
    );
    for pipeline in [registry.router(), registry.get("standard").unwrap()] {
        assert!(pipeline.cache().is_some() && pipeline.bulkhead().is_some());
    }
}

#[test]
fn the_environment_overrides_single_values_and_is_named_when_it_is_wrong() {
    let config = "[pipelines.Pay-API]\ntimeout = '9s'\nretry = {}".parse().unwrap();
    let env = [
        ("SEAWALL__PIPELINES__PAY_API__TIMEOUT__GRACE", "1s"),
        ("SEAWALL__PIPELINES__PAY_API__RETRY", "false"),
        ("SEAWALL__PIPELINES__STANDARD__TIMEOUT", "12s"),
        ("SEAWALL_OTHER", "ignored"),
    ];
    let pay = resolve(builder().env(env), &config, "Pay-API");
    assert_eq!(pay.timeout.map(|it| (it.duration, it.grace)), Some((secs(9), secs(1))));
    assert!(pay.retry.is_none());
    let standard = resolve(builder().env(env), &config, "standard");
    assert!(standard.timeout.unwrap().duration == secs(12) && standard.retry.is_some());

    for path in ["PAY_API__TIMEOUT", "PAY_API__RETRY__RETRYS", "PAY__RETRY__RETRIES"] {
        let variable = format!("SEAWALL__PIPELINES__{path}");
        let error = builder().env([(&variable, "5")]).build(&config).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{variable}: ")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_nests_in_an_applications_own_settings() {
    #[derive(serde::Deserialize)]
    struct App {
        resilience: Config,
    }
    let json = r#"{ "resilience": { "pipelines": { "p": { "timeout": "1s" } } } }"#;
    let app: App = serde_json::from_str(json).unwrap();
    let pipeline = builder().build(&app.resilience).unwrap().get("p").unwrap();
    assert_eq!(call(&pipeline, 200, secs(2)).await.unwrap_err().kind(), ErrorKind::Timeout);
    assert!(call(&pipeline, 200, Duration::ZERO).await.is_ok());
}

#[test]
fn code_that_names_a_missing_pipeline_is_refused() {
    assert!(registry("").get("pay").unwrap_err().to_string().contains(r#"named "pay""#));
    assert!(builder().edit("pay", |config| config).build(&Config::default()).is_err());
}

#[test]
fn the_published_schema_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/seawall.schema.json");
    let schema = Config::schema().to_value();
    if std::env::var_os("UPDATE_SCHEMA").is_some() {
        std::fs::write(path, format!("{schema:#}\n")).unwrap();
    }
    let published: serde_json::Value =
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert!(published == schema, "run `UPDATE_SCHEMA=1 cargo test -p seawall schema`");
}

/// What loading `text` remarks on.
fn remarks(text: &str) -> Vec<String> {
    let (logs, _guard) = logs();
    registry(text);
    let is_remark = |line: &String| line.contains("WARN") && line.contains("seawall::state");
    logs.take().into_iter().filter(is_remark).collect()
}

#[test]
fn a_pipeline_named_default_that_is_not_the_default_is_remarked_on() {
    for name in ["default", "Defaults", "'*'"] {
        let remarks = remarks(&format!("pipelines.{name}.timeout = '1s'"));
        assert!(matches!(&remarks[..], [remark] if remark.contains("standard")), "{remarks:?}");
    }
    for usage in ["routes.'/{*rest}' = 'default'", "pipelines.standard.extends = 'default'"] {
        assert_eq!(remarks(&format!("pipelines.default.timeout = '1s'\n{usage}")), [""; 0]);
    }
}

#[test]
fn a_host_that_looks_like_the_start_of_a_path_is_remarked_on() {
    let of = |route: &str| remarks(&format!("routes.{route:?} = 'server'"));
    for path in ["v1.0/items", "api.v2/a", "robots.txt", ".well-known/a", "shop.Cart/Add"] {
        let (remarks, fixed) = (of(&format!("GET {path}")), format!("/{path}"));
        assert!(matches!(&remarks[..], [remark] if remark.contains(&fixed)), "{remarks:?}");
    }
    for host in ["API.example.com/a", "10.0.0.1/a", "[::1]", "localhost", "api.v2./a", "v1.0:80"] {
        assert_eq!(of(host), [""; 0]);
    }
}

#[test]
fn a_remark_is_an_event_at_each_load() {
    let (config, seen) = ("pipelines.default = {}".parse().unwrap(), Seen::new());
    let record = seen.clone();
    let builder = builder().on_event(move |event| _ = record.push(event.kind.labels().0));
    builder.build(&config).unwrap().apply(&config).unwrap();
    assert_eq!(seen.take(), ["remark", "remark", "reloaded"]);
}

#[test]
fn the_keys_of_other_tools_point_to_ours() {
    for (settings, ours) in [
        ("retry.max_attempts = 3", "set `retry.retries`"),
        ("retry.MaxRetryAttempts = 3", "set `retry.retries`"),
        ("num_retries = 3", "set `retry.retries`"),
        ("retry.per_try_timeout = '1s'", "set `attempt_timeout`"),
        ("retry.timeout = '1s'", "set `attempt_timeout`"),
        ("per-try-timeout = '1s'", "set `attempt_timeout`"),
        ("retry.retry_on = '5xx'", "set `retry.statuses`"),
        ("hedge.max_attempts = 2", "set `hedge.hedges`"),
        ("circuit_breaker.waitDurationInOpenState = '1s'", "set `circuit_breaker.open_for`"),
        ("circuit_breaker.failureRateThreshold = 50", "set `circuit_breaker.failure_rate`"),
        ("bulkhead.maxConcurrentCalls = 5", "set `bulkhead.limit`"),
        ("rate_limit.limitForPeriod = 5", "set `rate_limit.rate`"),
    ] {
        let error = refusal(&format!("[pipelines.p]\n{settings}"));
        assert!(error.contains(ours), "{error}");
    }
}

#[test]
fn a_duration_of_zero_needs_no_unit() {
    for zero in ["0", "'0'", "0.0"] {
        let config = settings(&format!("pipelines.p.bulkhead.max_wait = {zero}"));
        assert_eq!(config.bulkhead.unwrap().max_wait, Duration::ZERO);
    }
    assert!(refusal("pipelines.p.timeout = 0").contains("above"));
}

#[test]
fn a_long_chain_of_extends_passes_its_settings_down() {
    let link = |index| format!("pipelines.p{}.extends = 'P{index}'\n", index + 1);
    let chain: String = (0..2000).map(link).collect();
    let config =
        settings(&format!("pipelines.p0.timeout = '7s'\n{chain}pipelines.p.extends = 'p2000'"));
    assert_eq!(config.timeout.unwrap().duration, secs(7));
}

/// How an upstream fails.
#[derive(Clone, Copy, Debug)]
enum Failing {
    Http(u16),
    Grpc(u16),
    /// A gRPC code, with a pushback that forbids a retry.
    GrpcForGood(u16),
    /// A gRPC code after a message.
    Trailers(u16),
}

/// Makes a call, reads its answer, and counts the attempts that reached the upstream.
async fn attempts(pipeline: &Pipeline, failing: Failing) -> usize {
    use http_body_util::{BodyExt, Full};

    let seen = Seen::new();
    let record = seen.clone();
    let upstream = move |_| {
        record.push(());
        let grpc = http::Response::builder().header("content-type", "application/grpc");
        let response = match failing {
            Failing::Http(code) => return std::future::ready(status(code)),
            Failing::Grpc(code) => grpc.header("grpc-status", code).body(seawall::Body::empty()),
            Failing::GrpcForGood(code) => grpc
                .header("grpc-status", code)
                .header("grpc-retry-pushback-ms", "-1")
                .body(seawall::Body::empty()),
            Failing::Trailers(code) => {
                let trailers = [("grpc-status".parse().unwrap(), code.into())];
                let trailers = std::future::ready(Some(Ok(http::HeaderMap::from_iter(trailers))));
                let message = Full::new(bytes::Bytes::from_static(&[0; 5]));
                grpc.body(seawall::Body::new(message.with_trailers(trailers)))
            }
        };
        std::future::ready(response.map_err(Into::into))
    };
    if let Ok(response) = send(pipeline, get("/"), upstream).await {
        response.into_body().collect().await.unwrap();
    }
    seen.take().len()
}

#[tokio::test(start_paused = true)]
async fn a_list_of_statuses_to_retry_leaves_the_other_protocol_alone() {
    use Failing::*;
    for (statuses, retried, not_retried) in [
        ("[500, 503]", &[Http(503), Grpc(14)][..], &[Http(502), Grpc(13)][..]),
        ("['5xx', '429']", &[Http(429), Http(529), Grpc(14)], &[Http(408)]),
        ("['aborted', 'Not-Found']", &[Grpc(10), Grpc(5), Http(503)], &[Grpc(14), GrpcForGood(10)]),
        ("'409, INTERNAL'", &[Http(409), Grpc(13)], &[Http(503), Grpc(14), Grpc(0)]),
        ("[]", &[], &[Http(503), Grpc(14)]),
    ] {
        let pipeline =
            pipeline(&format!("retry = {{ retries = 1, budget = false, statuses = {statuses} }}"));
        for (failings, expected) in [(retried, 2), (not_retried, 1)] {
            for &failing in failings {
                assert_eq!(attempts(&pipeline, failing).await, expected, "{statuses}: {failing:?}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_counts_the_statuses_that_it_lists() {
    use Failing::*;
    for (statuses, failing, opens) in [
        ("[429, 503]", Http(429), true),
        ("[429, 503]", Http(500), false),
        ("[429, 503]", Grpc(14), true),
        ("['aborted']", Http(500), true),
        ("['aborted']", Grpc(10), true),
        ("['aborted']", Trailers(10), true),
        ("['aborted']", Trailers(13), false),
    ] {
        let pipeline = pipeline(&format!(
            "circuit_breaker = {{ consecutive_failures = 1, statuses = {statuses} }}"
        ));
        attempts(&pipeline, failing).await;
        assert_eq!(attempts(&pipeline, failing).await == 0, opens, "{statuses}: {failing:?}");
    }
}

#[test]
fn a_status_that_does_not_exist_is_refused() {
    for (status, hint) in
        [("14", "unavailable"), ("600", "599"), ("'6xx'", "5xx"), ("'nope'", "5xx")]
    {
        for layer in ["retry", "circuit_breaker"] {
            let error = refusal(&format!("pipelines.p.{layer}.statuses = [{status}]"));
            assert!(error.contains(".statuses") && error.contains(hint), "{error}");
        }
    }
}
