use http::{HeaderName, HeaderValue, Request, Uri};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use seawall_core::Replay;

/// Everything about a head that a transport could see, in order.
fn seen(request: &Request<()>) -> impl PartialEq + std::fmt::Debug + use<> {
    let (uri, headers) = (request.uri(), request.headers().iter());
    let headers = headers.map(|(name, value)| (name.clone(), value.clone(), value.is_sensitive()));
    (uri.clone(), uri.to_string(), uri.query().map(String::from), Vec::from_iter(headers))
}

fn assert_comes_back(mut request: Request<()>) {
    let saved = request.save(0);
    assert_eq!(seen(&Request::restore(&saved).unwrap()), seen(&request));
}

#[test]
fn every_form_of_uri_comes_back() {
    let long = format!("http://a.test/{}", "x".repeat(65_000));
    for uri in [
        "*",
        "/",
        "/?",
        "//a//b",
        "/caf\u{e9}/{\"a\"}?q={1}#gone",
        "a",
        "a.test:443",
        "http://a.test",
        "http://a.test?q",
        "HTTPS://User:p%40ss@[::1]:8443/A/../b?c=d&e",
        "unix+http://socket/path",
        &long,
    ] {
        assert_comes_back(Request::get(uri).body(()).unwrap());
    }
}

#[test]
fn the_largest_headers_come_back() {
    let name = HeaderName::from_bytes(&[b'n'; 65_535]).unwrap();
    assert_comes_back(Request::builder().header(name, vec![b'v'; 1 << 20]).body(()).unwrap());
    // More values than a map can have names.
    let repeat = |builder: http::request::Builder, _| builder.header("via", "proxy");
    assert_comes_back((0..30_000).fold(Request::builder(), repeat).body(()).unwrap());
}

fn header() -> impl Strategy<Value = (HeaderName, HeaderValue)> {
    let byte = prop_oneof![Just(b'\t'), 0x20..0x7f_u8, 0x80..=0xff_u8];
    let name = "accept|cookie|[a-z0-9!#$%&'*+.^_`|~-]{1,20}";
    (name, vec(byte, 0..80), any::<bool>()).prop_map(|(name, value, is_sensitive)| {
        let mut value = HeaderValue::from_bytes(&value).unwrap();
        value.set_sensitive(is_sensitive);
        (name.parse().unwrap(), value)
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    /// The cases share a thread, so each is written over the one before.
    #[test]
    fn any_head_comes_back_with_nothing_of_an_earlier_one(
        uri in r"((https?|ws)://[a-zA-Z0-9.:@\[\]-]{1,12})?([/?][!-~\u{e9}]{0,30})?",
        headers in vec(header(), 0..24),
    ) {
        let mut request = Request::new(());
        *request.uri_mut() = uri.parse::<Uri>().unwrap_or_default();
        headers.into_iter().for_each(|(name, value)| _ = request.headers_mut().append(name, value));
        assert_comes_back(request);
    }
}
