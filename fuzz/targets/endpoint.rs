//! An endpoint's URL, and the URL of a request that is sent there.

#![no_main]

use std::{convert::Infallible, net::Ipv6Addr, sync::LazyLock};

use http::{Request, Response, Uri};
use seawall_endpoints::EndpointsConfig;
use tokio::runtime::{Builder, Runtime};
use tower::{Layer, ServiceExt, service_fn};

/// No input may hold this, so it can only have come from the secret.
const SECRET: char = 'Z';

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_current_thread().enable_time().build().unwrap());

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [url, before, after] = text.split('\n').collect::<Vec<_>>()[..] else { return };
    // The second endpoint's base is taken off a request that names it.
    let Ok(layer) = EndpointsConfig::ordered([url, "http://b/base"]).build() else { return };
    let separator = if before.contains('?') { '&' } else { '?' };
    let Ok(asked) = format!("{before}{separator}api_key={SECRET}&{after}").parse::<Uri>() else {
        return;
    };
    let echo = service_fn(async |request: Request<()>| {
        let response = Response::builder().extension(request.uri().clone());
        Ok::<_, Infallible>(response.body(String::new()).unwrap())
    });
    let call = async { layer.layer(echo).oneshot(Request::get(&asked).body(()).unwrap()).await };
    let sent = RUNTIME.block_on(call).unwrap().extensions_mut().remove::<Uri>().unwrap();

    // The request goes to the endpoint's origin, and beneath its base.
    let endpoint: Uri = url.trim().parse().unwrap();
    assert_eq!(origin(&sent), origin(&endpoint));
    assert_eq!(sent.host().unwrap().ends_with('.'), endpoint.host().unwrap().ends_with('.'));
    let rest = sent.path().strip_prefix(endpoint.path().trim_end_matches('/')).unwrap();
    assert!(rest.is_empty() || rest.starts_with('/'));
    // A secret goes only to the origin that the request names.
    if !text.contains(SECRET) && sent.to_string().contains(SECRET) {
        assert_eq!(origin(&sent), origin(&asked));
    }
});

/// The scheme, host and port, however they are spelled.
fn origin(uri: &Uri) -> Option<(String, String, u16)> {
    let (scheme, host) = (uri.scheme_str()?.to_lowercase(), uri.host()?.to_lowercase());
    let port = uri.port_u16().unwrap_or(if scheme == "https" { 443 } else { 80 });
    let host = host.trim_end_matches('.');
    let address = host.trim_matches(['[', ']']).parse::<Ipv6Addr>();
    Some((scheme, address.map_or(host.to_owned(), |it| it.to_string()), port))
}
