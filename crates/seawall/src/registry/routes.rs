//! Finds a request's route.

use std::{borrow::Cow, collections::HashMap};

use http::{Method, header::HOST, uri::Authority};
use seawall_core::Head;

/// matchit panics past this many.
const MAX_PARAMETERS: usize = 25;

/// Routes of the form `[METHOD] [HOST][/PATH]`. The host counts first, then the method, then the path.
pub(super) struct Routes<T> {
    hosts: HashMap<String, Methods<T>, foldhash::fast::RandomState>,
    any_host: Methods<T>,
}

struct Methods<T>(Vec<(Option<Method>, matchit::Router<T>)>);

impl<T: Clone> Routes<T> {
    pub(super) fn new() -> Self {
        Self { hosts: HashMap::default(), any_host: Methods(Vec::new()) }
    }

    pub(super) fn insert(&mut self, route: &str, value: T) -> Result<(), String> {
        let (method, target) = match route.split_whitespace().collect::<Vec<_>>()[..] {
            [target] => (None, target),
            [method, target] if !method.contains('/') => {
                (Some(method.to_ascii_uppercase()), target)
            }
            _ => return Err(r#"expected "[METHOD] [HOST][/PATH]", as in "GET /items/{id}""#.into()),
        };
        let method =
            method.map(|name| name.parse().map_err(|_| format!("{name:?} is not a method")));
        let (host, path) = target.split_at(target.find('/').unwrap_or(target.len()));
        check_path(path)?;
        let methods = match host {
            "" => &mut self.any_host,
            _ => self.hosts.entry(check_host(host)?).or_insert(Methods(Vec::new())),
        };
        let router = methods.entry(method.transpose()?);
        let paths: &[&str] = if path.is_empty() { &["/", "/{*rest}"] } else { &[path] };
        paths
            .iter()
            .try_for_each(|path| router.insert(*path, value.clone()))
            .map_err(|error| error.to_string())
    }

    #[inline]
    pub(super) fn find(&self, head: Head<'_>) -> Option<&T> {
        let by_host = if self.hosts.is_empty() { None } else { self.find_by_host(head) };
        by_host.or_else(|| self.any_host.find(head))
    }

    fn find_by_host(&self, head: Head<'_>) -> Option<&T> {
        let authority = match head.uri.authority() {
            Some(authority) => authority.as_str().rsplit('@').next()?,
            None => head.headers.get(HOST)?.to_str().ok()?,
        };
        let mut authority = Cow::Borrowed(authority);
        if authority.bytes().any(|byte| byte.is_ascii_uppercase()) {
            authority.to_mut().make_ascii_lowercase();
        }
        let split = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']'));
        let host = split.map_or(&*authority, |(host, _)| host).trim_end_matches('.');
        let find = |name: &str| self.hosts.get(name)?.find(head);
        split.and_then(|_| find(&authority)).or_else(|| find(host))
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
    fn find(&self, head: Head<'_>) -> Option<&T> {
        let find = |method: Option<&Method>| {
            let (_, router) = self.0.iter().find(|(known, _)| known.as_ref() == method)?;
            router.at(head.uri.path()).ok().map(|found| found.value)
        };
        let as_get = || (head.method == Method::HEAD).then(|| find(Some(&Method::GET)))?;
        find(Some(head.method)).or_else(as_get).or_else(|| find(None))
    }
}

/// Refuses what would load and then never match.
fn check_path(path: &str) -> Result<(), &'static str> {
    if path.split('/').any(|segment| segment.starts_with([':', '*'])) {
        Err("write {name} for one segment, and {*rest} for the rest of the path")
    } else if path.contains(['?', '#']) {
        Err("a route cannot match a query or a fragment")
    } else if path.matches('{').count() > MAX_PARAMETERS {
        Err("a route may have at most 25 parameters")
    } else {
        Ok(())
    }
}

fn check_host(host: &str) -> Result<String, String> {
    let is_host =
        host.parse::<Authority>().is_ok() && !host.contains(['*', '@']) && !host.ends_with(':');
    let rule =
        || format!(r#"{host:?} is not a host such as "api.example.com"; a path starts with "/""#);
    is_host.then(|| host.trim_end_matches('.').to_ascii_lowercase()).ok_or_else(rule)
}
