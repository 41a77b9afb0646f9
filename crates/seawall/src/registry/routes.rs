//! Finds a request's route.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashMap},
};

use http::{Method, header::HOST};
use seawall_core::Head;

use super::route::{Route, split_host};

/// Routes of the form `[METHOD] [HOST][/PATH]`. The host counts first, then the method, then the path.
pub(super) struct Routes<T> {
    hosts: HashMap<String, BTreeMap<Option<u16>, Methods<T>>, foldhash::fast::RandomState>,
    any_host: Methods<T>,
    values: Vec<T>,
}

struct Methods<T>(Vec<(Option<Method>, matchit::Router<T>)>);

impl<T: Clone> Routes<T> {
    pub(super) fn new() -> Self {
        Self { hosts: HashMap::default(), any_host: Methods::default(), values: Vec::new() }
    }

    /// The value of every route.
    pub(super) fn values(&self) -> impl Iterator<Item = &T> {
        self.values.iter()
    }

    pub(super) fn insert(&mut self, route: &str, value: T) -> Result<(), String> {
        let Route { method, host, path } = Route::parse(route)?;
        self.values.push(value.clone());
        let methods = match host {
            Some((name, port)) => self.hosts.entry(name).or_default().entry(port).or_default(),
            None => &mut self.any_host,
        };
        let (router, path) = (methods.entry(method), normal(path));
        let paths: &[&str] = if path.is_empty() { &["/", "/{*rest}"] } else { &[&path] };
        paths
            .iter()
            .try_for_each(|path| router.insert(*path, value.clone()))
            .map_err(|error| error.to_string())
    }

    #[inline]
    pub(super) fn find(&self, head: Head<'_>) -> Option<&T> {
        let path = normal(head.uri.path());
        let by_host = if self.hosts.is_empty() { None } else { self.find_by_host(head, &path) };
        by_host.or_else(|| self.any_host.find(head.method, &path))
    }

    fn find_by_host(&self, head: Head<'_>, path: &str) -> Option<&T> {
        let authority = match head.uri.authority() {
            Some(authority) => authority.as_str().rsplit('@').next()?,
            None => head.headers.get(HOST)?.to_str().ok()?,
        };
        let (name, port) = split_host(authority);
        let port = match (port, head.uri.scheme_str()) {
            (Some(port), _) => port.parse().ok(),
            (None, Some("https")) => Some(443),
            (None, Some("http")) => Some(80),
            (None, _) => None,
        };
        let ports = self.hosts.get(&*name)?;
        let find = |port| ports.get(&port)?.find(head.method, path);
        port.and_then(|_| find(port)).or_else(|| find(None))
    }
}

impl<T> Default for Methods<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Methods<T> {
    fn entry(&mut self, method: Option<Method>) -> &mut matchit::Router<T> {
        let index = self.0.iter().position(|(known, _)| *known == method).unwrap_or_else(|| {
            self.0.push((method, matchit::Router::new()));
            self.0.len() - 1
        });
        &mut self.0[index].1
    }

    #[inline]
    fn find(&self, method: &Method, path: &str) -> Option<&T> {
        let find = |method: Option<&Method>| {
            let (_, router) = self.0.iter().find(|(known, _)| known.as_ref() == method)?;
            router.at(path).ok().map(|found| found.value)
        };
        let as_get = || (method == Method::HEAD).then(|| find(Some(&Method::GET)))?;
        find(Some(method)).or_else(as_get).or_else(|| find(None))
    }
}

/// Decodes the escapes that mean nothing (RFC 3986, 6.2.2.2), so that `/p%61y` has `/pay`'s route.
#[inline]
fn normal(path: &str) -> Cow<'_, str> {
    let (mut decoded, mut done) = (String::new(), 0);
    for (at, _) in path.match_indices('%') {
        let byte = path.get(at + 1..at + 3).and_then(|hex| u8::from_str_radix(hex, 16).ok());
        if let Some(byte) = byte.filter(|it| it.is_ascii_alphanumeric() || b"-._~".contains(it)) {
            decoded.push_str(&path[done..at]);
            decoded.push(byte.into());
            done = at + 3;
        }
    }
    if done == 0 { path.into() } else { (decoded + &path[done..]).into() }
}
