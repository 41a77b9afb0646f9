//! A cache above tower-http's `FollowRedirect`, in each of its versions.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Request;
use seawall_cache::CacheConfig;
use seawall_core::{Body, Report, Source};
use tower::{Layer, ServiceExt, service_fn};

use crate::rig::*;

/// `/old` leads to `/new`. Deleting `/item` leads back to it, and it is then gone.
fn site(request: &Request<Body>, is_deleted: &AtomicBool) -> Reply {
    match (request.method().as_str(), request.uri().path()) {
        ("GET", "/old") => reply(302, &[cc("no-store"), ("location", "/new")], ""),
        ("POST", "/form") => reply(303, &[("location", "/new")], ""),
        ("PUT", "/form") => reply(303, &[("location", "/missing")], ""),
        ("PATCH", "/form") => reply(403, &[], ""),
        ("DELETE", "/item") => {
            is_deleted.store(true, Relaxed);
            reply(303, &[("location", "/item")], "")
        }
        (_, "/item") if is_deleted.load(Relaxed) => reply(404, &[], ""),
        (_, "/missing") => reply(404, &[], ""),
        _ => reply(200, &[FRESH], "page"),
    }
}

macro_rules! tests_above {
    ($version:ident) => {
        mod $version {
            use super::*;

            /// Makes the calls, and says whether the cache answered the last.
            async fn ends_in_a_hit(calls: &[(&str, &str)]) -> bool {
                let is_deleted = std::sync::Arc::new(AtomicBool::new(false));
                let site = service_fn(move |call| std::future::ready(site(&call, &is_deleted)));
                let client = ::$version::follow_redirect::FollowRedirect::new(site);
                let client = CacheConfig::default().build().unwrap().layer(client);
                let mut source = Source::Upstream;
                for (method, path) in calls {
                    let call = request(method, &format!("http://shop.test{path}"), &[]);
                    let response = client.clone().oneshot(call).await.unwrap();
                    source = Report::of(response.extensions()).source;
                }
                source == Source::Cache
            }

            #[tokio::test]
            async fn the_target_of_a_redirect_is_not_stored_under_the_first_url() {
                assert!(!ends_in_a_hit(&[("GET", "/old"), ("GET", "/old")]).await);
                assert!(ends_in_a_hit(&[("GET", "/new"), ("GET", "/new")]).await);
            }

            #[tokio::test]
            async fn a_write_invalidates_the_url_that_it_was_redirected_to() {
                let calls = [("GET", "/new"), ("POST", "/form"), ("GET", "/new")];
                assert!(!ends_in_a_hit(&calls).await);
            }

            #[tokio::test]
            async fn an_error_at_the_end_of_a_redirect_does_not_hide_the_write() {
                for (method, path, is_kept) in
                    [("PUT", "/form", false), ("DELETE", "/item", false), ("PATCH", "/form", true)]
                {
                    let calls = [("GET", path), (method, path), ("GET", path)];
                    assert_eq!(ends_in_a_hit(&calls).await, is_kept, "{method}");
                }
            }
        }
    };
}

tests_above!(tower_http);
tests_above!(tower_http_06);
