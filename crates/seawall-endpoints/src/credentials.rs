//! Takes the credentials out of a request that goes to an origin which they were not meant for.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};
use seawall_core::__private::secrets::is_secret;

/// These are named like secrets, but the protocol needs them and they let nobody in.
const HARMLESS: [&str; 2] = ["idempotency-key", "sec-websocket-key"];

/// The endings of the names of secret parameters, in lower case and without punctuation. The guess
/// for headers is too wide here: without `author` or `keyword`, a query would mean something else.
const SECRET_ENDINGS: [&str; 19] = [
    "accesskey",
    "accesskeyid",
    "accesstoken",
    "apikey",
    "apitoken",
    "authorization",
    "authtoken",
    "credential",
    "idtoken",
    "passwd",
    "password",
    "privatekey",
    "privatetoken",
    "refreshtoken",
    "secret",
    "secretkey",
    "securitytoken",
    "sessiontoken",
    "signature",
];
/// These name a secret only if the value is long enough to be one.
const MAYBE_SECRET: [&str; 6] = ["auth", "jwt", "key", "sig", "subscriptionkey", "token"];
const SHORTEST_SECRET: usize = 16;

pub(crate) fn strip_headers(headers: &mut HeaderMap) {
    let secrets = headers.iter().filter(|(name, value)| is_secret(name, value));
    let names = secrets.map(|(name, _)| name).filter(|name| !HARMLESS.contains(&name.as_str()));
    for name in names.cloned().collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
}

/// A path and query, without the parameters that are secrets.
pub(crate) fn strip_query(target: &str) -> Cow<'_, str> {
    let Some((path, query)) = target.split_once('?') else { return target.into() };
    if !query.split('&').any(is_secret_parameter) {
        return target.into();
    }
    let kept: Vec<_> = query.split('&').filter(|pair| !is_secret_parameter(pair)).collect();
    if kept.is_empty() { path.into() } else { format!("{path}?{}", kept.join("&")).into() }
}

fn is_secret_parameter(pair: &str) -> bool {
    let Some((name, value)) = pair.split_once('=') else { return false };
    let name = name.to_ascii_lowercase().replace(['-', '_'], "");
    SECRET_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || (MAYBE_SECRET.contains(&&*name) && value.len() >= SHORTEST_SECRET)
}
