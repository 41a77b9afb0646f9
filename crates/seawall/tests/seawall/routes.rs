use http::Request;
use seawall::{Body, ErrorKind};

use crate::support::*;

#[tokio::test]
async fn the_host_counts_first_then_the_method_then_the_path() {
    let routes = [
        ("/pay/{*rest}", "pay"),
        ("/pay/status", "status"),
        ("get /pay/{id}/receipt", "receipt"),
        ("API.example.com", "host"),
        ("api.example.com:8443/v2/{*rest}", "port"),
        ("POST [::1]/in", "v6"),
        ("db.:443", "tls"),
    ];
    let pipelines = routes.map(|(_, name)| format!("pipelines.{name} = {{}}\n")).concat();
    let routes = routes.map(|(route, name)| format!("routes.{route:?} = {name:?}\n")).concat();
    let chosen = Seen::new();
    let record = chosen.clone();
    let builder = builder().edit_all(move |config| {
        let record = record.clone();
        config.after(move |call| _ = record.push(call.pipeline.unwrap().to_owned()))
    });
    let router = builder.build(&(pipelines + &routes).parse().unwrap()).unwrap().router();

    for (method, uri, host, expected) in [
        ("GET", "/pay/7?x=1", "other", "pay"),
        ("GET", "/pay/status", "other", "status"),
        ("GET", "/pay/7/receipt", "other", "receipt"),
        ("HEAD", "/pay/7/receipt", "other", "receipt"),
        ("POST", "/pay/7/receipt", "other", "pay"),
        ("GET", "/payments", "other", "standard"),
        ("GET", "/", "Api.Example.com.:80", "host"),
        ("GET", "https://me:pw@api.example.com/pay/7", "other", "host"),
        ("GET", "https://api.example.com:8443/v2/a", "other", "port"),
        ("GET", "https://api.example.com:8443/v1/a", "other", "host"),
        ("POST", "/in", "[::1]", "v6"),
        ("POST", "/in", "[::1]:80", "v6"),
        ("GET", "/pay/7", "[::1]", "pay"),
        ("GET", "https://db/a", "other", "tls"),
        ("GET", "/", "DB.:443", "tls"),
        ("GET", "http://db/a", "other", "standard"),
        ("GET", "/p%61y/%73tatu%73", "other", "status"),
        ("GET", "/pay/a%2Fb%/receipt", "other", "receipt"),
        ("GET", "/pay%2F7", "other", "standard"),
    ] {
        let request = Request::builder().method(method).uri(uri).header("host", host);
        send(&router, request.body(Body::empty()).unwrap(), |_| async { status(200) })
            .await
            .unwrap();
        assert_eq!(chosen.take(), [expected], "{method} {uri} on {host}");
    }
}

#[tokio::test]
async fn routes_and_handles_that_name_one_pipeline_share_its_state() {
    let registry = registry(
        "pipelines.p.circuit_breaker = { consecutive_failures = 2, open_for = '1h' }
         routes = { '/a' = 'p', '/b' = 'p' }",
    );
    for path in ["/a", "/b"] {
        send(&registry.router(), get(path), |_| async { status(500) }).await.unwrap();
    }
    let refused = call(&registry.get("p").unwrap(), 200, secs(0)).await.unwrap_err();
    assert_eq!((refused.kind(), refused.pipeline()), (ErrorKind::CircuitOpen, Some("p")));
    assert!(call(&registry.router(), 200, secs(0)).await.is_ok());
}

#[test]
fn a_route_that_could_never_match_is_refused() {
    let many = (0..30).map(|index| format!("/{{p{index}}}")).collect::<String>();
    for route in [
        "/a/:id",
        "/a/*",
        "/a?b=1",
        "/{a",
        "/{*a}/b",
        "",
        "GET / x",
        "*.a.com/",
        "http://a.com/",
        "pay/{*rest}",
        "GET",
        "GET|POST /a",
        "* /a",
        "any /a",
        "a.com /a",
        "a.com:x/a",
        "a.com:65536",
        "/files/a*",
        "/café",
        &many,
    ] {
        let config = format!("routes.{route:?} = 'standard'").parse().unwrap();
        assert_eq!(builder().build(&config).unwrap_err().path(), format!("routes.{route:?}"));
    }
    for text in ["routes.'/a' = 'missing'", "routes = { '/{a}' = 'server', '/{b}' = 'server' }"] {
        assert!(builder().build(&text.parse().unwrap()).is_err(), "{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_keys_stays_at_the_bound_and_forgets_no_open_circuit() {
    let keyed = "key = 'header:x-tenant', max_keys = 64";
    let pipeline = pipeline(&format!(
        "circuit_breaker = {{ consecutive_failures = 2, open_for = '1h', {keyed} }}
         bulkhead = {{ {keyed} }}\nrate_limit = {{ rate = 100000, {keyed} }}"
    ));
    let call = async |tenant: u32, code| {
        let request = Request::get("/").header("x-tenant", tenant).body(Body::empty()).unwrap();
        send(&pipeline, request, move |_| async move { status(code) }).await
    };
    for tenant in [0, 0].into_iter().chain(1..10_000) {
        let _ = call(tenant, 500).await;
    }
    let snapshot = pipeline.snapshot();
    let keys = [
        snapshot.circuit_breaker.unwrap().keys,
        snapshot.bulkhead.unwrap().keys,
        snapshot.rate_limit.unwrap().keys,
    ];
    assert!(keys.iter().all(|keys| *keys <= 64), "{keys:?}");
    assert_eq!(call(0, 200).await.unwrap_err().kind(), ErrorKind::CircuitOpen);
}
