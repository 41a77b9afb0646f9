//! Endpoints in a file.

use http::{Request, Response};
use seawall::{Body, BoxError, Config, Pipeline, Registry};
use tower::{Layer, service_fn};

use crate::support::{get, text};

fn registry(toml: &str, env: &[(&str, &str)]) -> Result<Registry, seawall::ConfigError> {
    Registry::builder().env(env.iter().copied()).build(&toml.parse::<Config>()?)
}

fn origins(pipeline: &Pipeline) -> Vec<String> {
    pipeline.snapshot().endpoints.into_iter().flatten().map(|it| it.origin).collect()
}

const FILE: &str = r#"
    [pipelines.stock]
    extends = "standard"
    endpoints = ["http://10.0.0.1:8080", "http://10.0.0.2:8080"]

    [pipelines.packages]
    extends = "standard"
    endpoints = { urls = ["https://a.example/simple", { url = "https://b.example/pypi", headers = { X-Key = "k" } }], choose = "Ordered" }

    [pipelines.local]
    extends = "stock"
    endpoints = false
"#;

#[tokio::test(start_paused = true)]
async fn a_list_is_replicas_and_a_table_may_be_ordered() {
    let registry = registry(FILE, &[]).unwrap();
    assert_eq!(
        origins(&registry.get("stock").unwrap()),
        ["http://10.0.0.1:8080", "http://10.0.0.2:8080"]
    );
    assert!(registry.get("local").unwrap().endpoints().is_none());

    let mirrors = service_fn(async |request: Request<Body>| {
        let status = if request.uri().host() == Some("a.example") { 503 } else { 200 };
        let saw = format!(
            "{} {:?}",
            request.uri(),
            request.headers().get("x-key").map(|it| it.as_bytes())
        );
        Ok::<_, BoxError>(Response::builder().status(status).body(saw)?)
    });
    let response = registry
        .get("packages")
        .unwrap()
        .layer(mirrors)
        .oneshot(get("https://a.example/simple/six/"));
    assert_eq!(text(response.await.unwrap()).await, "https://b.example/pypi/six/ Some([107])");
}

#[test]
fn a_variable_gives_the_list_as_toml_or_with_commas() {
    for list in [r#"["http://c", "http://d"]"#, "http://c, http://d"] {
        let registry = registry(FILE, &[("SEAWALL__PIPELINES__STOCK__ENDPOINTS", list)]).unwrap();
        assert_eq!(origins(&registry.get("stock").unwrap()), ["http://c", "http://d"]);
    }
}

#[test]
fn a_mistake_is_named_without_its_secret() {
    for (endpoints, path) in [
        ("[]", "urls"),
        ("true", "urls"),
        ("8080", "urls"),
        (r#"["http://a", "10.0.0.2:8080"]"#, "urls[1]"),
        (r#"["http://user:hunter2@a"]"#, "urls[0]"),
        (r#"[{ url = "http://a", headers = "x-key: hunter2" }]"#, "urls[0].headers"),
        (r#"[{ url = "http://a", header = {} }]"#, "urls[0].header"),
        (r#"{ urls = "http://user:hunter2@a" }"#, "urls[0]"),
        (r#"{ urls = ["http://a"], choose = "random" }"#, "choose"),
    ] {
        let error = registry(&format!("pipelines.p.endpoints = {endpoints}"), &[]).unwrap_err();
        assert_eq!(error.path(), format!("pipelines.p.endpoints.{path}"), "{error}");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_changes_the_list_and_keeps_what_is_known_of_those_that_stay() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let write = |urls| {
        std::fs::write(
            &file,
            format!("pipelines.p.endpoints = {{ urls = {urls}, choose = 'ordered' }}"),
        )
    };
    write("['http://a', 'http://b']").unwrap();
    let registry = Registry::builder().load(&file).unwrap();
    let pipeline = registry.get("p").unwrap();
    let client = pipeline.layer(service_fn(async |request: Request<Body>| {
        let host = request.uri().host().unwrap().to_owned();
        Response::builder().status(if host == "a" { 500 } else { 200 }).body(host)
    }));
    for _ in 0..2 {
        assert_eq!(text(client.clone().oneshot(get("/")).await.unwrap()).await, "b");
    }
    write("['http://a', 'http://c']").unwrap();
    registry.reload().unwrap();
    let endpoints = pipeline.snapshot().endpoints.unwrap();
    assert_eq!(
        Vec::from_iter(endpoints.iter().map(|it| (&*it.origin, it.is_down))),
        [("http://a", true), ("http://c", false)]
    );
    assert_eq!(text(client.oneshot(get("/")).await.unwrap()).await, "c");
}
