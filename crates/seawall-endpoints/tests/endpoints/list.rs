//! Lists that are wrong or that change, and the services of a list.

use std::sync::{Arc, Mutex};

use http::{Method, Request, Response};
use seawall_core::{Body, BoxError, Hooks, Settings};
use seawall_endpoints::{Endpoint, EndpointsConfig, Services};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};

use crate::rig::{Reply::*, Rig, count, ms, request, secs, urls};

#[test]
fn a_mistake_is_named_and_no_secret_is_quoted() {
    let with = |name, value| Endpoint::new("http://b").header(name, value);
    for (endpoint, path, says) in [
        ("10.0.0.1:8080".into(), "urls[1]", "must be a URL"),
        ("".into(), "urls[1]", "must be a URL"),
        ("ftp://b".into(), "urls[1]", "must be a URL"),
        ("http://b:99999".into(), "urls[1]", "must be a URL"),
        ("http://b/a b".into(), "urls[1]", "must be a URL"),
        ("http://b/é".into(), "urls[1]", "must be a URL"),
        ("http://user:hunter2@b/".into(), "urls[1]", "no user or password"),
        ("http://b/?key=hunter2".into(), "urls[1]", "no query"),
        ("HTTP://A:80/".into(), "urls[1]", "the same as urls[0]"),
        (with("Bearer hunter2", ""), "urls[1].headers", "not a header name"),
        (with("x-key", "hunter2\r\nx: y"), "urls[1].headers.x-key", "one line"),
        (with("x-key", "1").header("X-Key", "hunter2"), "urls[1].headers.x-key", "twice"),
        (with("content-length", "1"), "urls[1].headers.content-length", "each request"),
    ] {
        let config = EndpointsConfig::balanced([Endpoint::new("http://a"), endpoint]);
        assert!(!format!("{config:?}").contains("hunter2"));
        let error = config.build().unwrap_err();
        let text = error.to_string();
        assert!(error.path() == path && text.contains(says) && !text.contains("hunter2"), "{text}");
    }
    assert_eq!(EndpointsConfig::default().build().unwrap_err().path(), "urls");
    let many =
        |count| EndpointsConfig::balanced((0..count).map(|n| format!("http://h{n}"))).build();
    assert!(many(10_000).is_ok() && many(10_001).is_err());
    let impatient = EndpointsConfig::balanced(urls("a")).patience(secs(0));
    assert_eq!(impatient.build().unwrap_err().path(), "patience");
}

#[tokio::test(start_paused = true)]
async fn endpoints_that_stay_keep_their_state_and_new_ones_get_their_share() {
    let rig = Rig::balanced("abc");
    rig.set("a", Refused).gets(20, ms(1)).await;
    rig.layer.set(urls("dba")).unwrap();
    assert_eq!(rig.down(), "a");
    let served = rig.gets(200, ms(1)).await;
    assert!(
        count(&served, 'd') > 80 && count(&served, 'b') + count(&served, 'd') == 200,
        "{served}"
    );

    rig.layer.set(urls("b")).unwrap();
    rig.layer.set(urls("ab")).unwrap();
    assert_eq!(rig.down(), "");
}

#[tokio::test(start_paused = true)]
async fn two_accounts_at_one_url_have_a_state_each_which_outlasts_a_new_key() {
    let accounts = |keys: [&str; 2]| keys.map(|key| Endpoint::new("http://a").header("x-key", key));
    let rig = Rig::new(EndpointsConfig::ordered(accounts(["one", "two"])));
    rig.set("a", Status(500, 0)).posts(2, ms(1)).await;
    rig.layer.set(accounts(["new", "two"])).unwrap();
    assert_eq!(Vec::from_iter(rig.layer.snapshot().iter().map(|it| it.is_down)), [true, false]);
}

#[tokio::test(start_paused = true)]
async fn a_bad_list_leaves_the_old_one() {
    let rig = Rig::balanced("a");
    assert!(rig.layer.set(urls("")).is_err() && rig.layer.set(["http://b", "b"]).is_err());
    assert_eq!(rig.get().await, 'a');
}

#[tokio::test(start_paused = true)]
async fn a_call_in_flight_ends_on_an_endpoint_that_has_left_or_goes_on_to_one_that_has_come() {
    for (reply, served_by) in [(Status(200, 100), 'a'), (Status(503, 100), 'c')] {
        let rig = Rig::ordered("ab");
        let change = async {
            sleep(ms(50)).await;
            rig.layer.set(urls("c")).unwrap();
        };
        assert_eq!(tokio::join!(rig.set("a", reply).get(), change).0, served_by);
    }
}

#[test]
fn a_reload_replaces_the_list_only_if_it_changes_it() {
    let origins = |layer: &seawall_endpoints::EndpointsLayer| {
        Vec::from_iter(layer.snapshot().into_iter().map(|endpoint| endpoint.origin))
    };
    let handle = EndpointsConfig::balanced(urls("ab")).build().unwrap();
    handle.set(urls("cd")).unwrap();
    let reload = |hosts, previous| {
        EndpointsConfig::ordered(urls(hosts)).assemble(&Hooks::default(), Some(previous))
    };
    let same = reload("ab", &handle);
    assert_eq!(origins(&same), urls("cd"));
    let changed = reload("ae", &same);
    assert_eq!(origins(&changed), urls("ae"));
    handle.set(urls("f")).unwrap();
    assert_eq!(origins(&changed), urls("f"));
}

#[tokio::test(start_paused = true)]
async fn a_service_is_made_once_for_each_endpoint_and_dropped_some_time_after_its_last_call() {
    let made = Arc::new(Mutex::new(Vec::new()));
    let log = made.clone();
    let services = Services::try_new(move |origin| {
        let host =
            Arc::new(origin.host().filter(|host| *host != "x").ok_or("no such host")?.to_owned());
        log.lock().unwrap().push(Arc::downgrade(&host));
        Ok(service_fn(move |_: Request<Body>| {
            std::future::ready(Ok::<_, BoxError>(Response::new(host.to_string())))
        }))
    });
    let alive = || {
        String::from_iter(
            made.lock().unwrap().iter().flat_map(|it| it.upgrade()).map(|it| it.to_string()),
        )
    };
    let layer = EndpointsConfig::ordered(urls("xa")).build().unwrap();
    for (hosts, wait, expected) in
        [("xa", 0, "a"), ("a", 300, "a"), ("b", 599, "ab"), ("c", 1, "bc")]
    {
        sleep(secs(wait)).await;
        layer.set(urls(hosts)).unwrap();
        layer.layer(services.clone()).oneshot(request(Method::POST, "/")).await.unwrap();
        assert_eq!(alive(), expected);
    }
    let error = services.oneshot(request(Method::GET, "/")).await.unwrap_err();
    assert!(error.into_inner().unwrap().to_string().contains("needs an origin"));
}
