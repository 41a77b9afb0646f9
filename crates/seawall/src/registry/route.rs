//! Reads a route, and refuses one that would load and then never match.

use std::borrow::Cow;

use http::{Method, uri::Authority};

/// matchit panics past this many.
const MAX_PARAMETERS: usize = 25;

const FORM: &str = r#"expected "[METHOD] [HOST][/PATH]", as in "GET api.example.com/items/{id}""#;

pub(super) struct Route<'a> {
    pub(super) method: Option<Method>,
    pub(super) host: Option<(String, Option<u16>)>,
    pub(super) path: &'a str,
}

impl<'a> Route<'a> {
    pub(super) fn parse(route: &'a str) -> Result<Self, String> {
        let (method, target) = match route.split_whitespace().collect::<Vec<_>>()[..] {
            [target] => (None, target),
            [method, target] if !method.contains(['/', '.']) => (Some(method), target),
            _ => return Err(FORM.into()),
        };
        let (host, path) = target.split_at(target.find('/').unwrap_or(target.len()));
        check_path(path)?;
        let host = (!host.is_empty()).then(|| read_host(host)).transpose()?;
        Ok(Self { method: method.map(read_method).transpose()?, host, path })
    }
}

/// A host's name, in lower case and with no final dot, and its port.
pub(super) fn split_host(host: &str) -> (Cow<'_, str>, Option<&str>) {
    let (name, port) = host.rsplit_once(':').filter(|(_, port)| !port.contains(']')).unzip();
    let mut name = Cow::Borrowed(name.unwrap_or(host).trim_end_matches('.'));
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_mut().make_ascii_lowercase();
    }
    (name, port)
}

fn read_method(text: &str) -> Result<Method, String> {
    let name = text.to_ascii_uppercase();
    let is_word = name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-');
    let method = name.parse().ok().filter(|_| is_word && !matches!(&*name, "ANY" | "ALL"));
    method.ok_or_else(|| format!("{text:?} is not a method; write one, or none to match all"))
}

fn read_host(text: &str) -> Result<(String, Option<u16>), String> {
    let rule =
        || format!(r#"{text:?} is not a host such as "api.example.com"; a path starts with "/""#);
    if text.parse::<Authority>().is_err() || text.contains(['*', '@']) {
        return Err(rule());
    }
    // "pay/{*rest}" is likelier to have lost its slash than to mean the host "pay".
    if !text.contains(['.', ':']) && !text.eq_ignore_ascii_case("localhost") {
        return Err(format!(r#"write "/{text}" for a path, or "{text}." for a host with no dot"#));
    }
    let (name, port) = split_host(text);
    Ok((name.into(), port.map(str::parse).transpose().map_err(|_| rule())?))
}

fn check_path(path: &str) -> Result<(), &'static str> {
    let is_glob = |segment: &str| segment.replace("{*", "").contains('*');
    if path.split('/').any(|segment| segment.starts_with(':') || is_glob(segment)) {
        Err("write {name} for one segment, and {*rest} for the rest of the path")
    } else if path.contains(['?', '#']) {
        Err("a route cannot match a query or a fragment")
    } else if !path.is_ascii() {
        Err(r#"write the path as it is sent, with escapes such as "%C3%A9""#)
    } else if path.matches('{').count() > MAX_PARAMETERS {
        Err("a route may have at most 25 parameters")
    } else {
        Ok(())
    }
}
