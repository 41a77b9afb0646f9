//! Finds what is valid in a config, but probably does not do what its writer meant.

use std::{iter, net::Ipv4Addr};

use super::{
    config::{Resolved, named},
    route::Route,
};

/// What other tools call the settings that apply where no others do.
const DEFAULTS: [&str; 4] = ["default", "defaults", "_default", "*"];
/// Endings that are common in the names of files, and are not top-level domains.
const EXTENSIONS: &str =
    "asp aspx css gif htm html ico jpg js json jsp php png svg txt wasm xml yaml yml";

pub(super) fn of(resolved: &Resolved) -> Vec<String> {
    let hosts = resolved.routes.keys().filter_map(|route| path_taken_for_host(route));
    unused_defaults(resolved).chain(hosts).collect()
}

fn unused_defaults(resolved: &Resolved) -> impl Iterator<Item = String> {
    let Resolved { pipelines, routes, .. } = resolved;
    let find = |name: &str| Some(named(pipelines, "", name).ok()?.0);
    let is_used = move |name: &String| {
        let mut unrouted = iter::successors(find("standard"), |it| pipelines[*it].parent.as_ref());
        unrouted.any(|it| it == name) || routes.values().any(|it| find(it) == Some(name))
    };
    DEFAULTS.into_iter().filter_map(find).filter(move |name| !is_used(name)).map(|name| {
        format!(
            "pipelines.{name}: applies only where it is named, and a request with no route uses \
             \"standard\"; to make it the default, write extends = {name:?} under [pipelines.standard]"
        )
    })
}

/// A host with a port or a final dot is plainly a host, which is also how to silence this.
fn path_taken_for_host(route: &str) -> Option<String> {
    let Route { path, .. } = Route::parse(route).ok()?;
    let target = route.split_whitespace().last()?;
    let host = target.strip_suffix(path).filter(|host| !host.contains(':'))?;
    let (_, ending) = host.rsplit_once('.').filter(|(_, ending)| !ending.is_empty())?;

    let version = ending.strip_prefix('v').unwrap_or(ending);
    let is_version = version.starts_with(|char: char| char.is_ascii_digit())
        && host.parse::<Ipv4Addr>().is_err();
    let is_file = EXTENSIONS.split(' ').any(|extension| extension == ending);
    let is_grpc_service =
        ending.starts_with(char::is_uppercase) && ending.contains(char::is_lowercase);
    (is_version || is_file || is_grpc_service || host.starts_with('.')).then(|| {
        format!(
            r#"routes.{route:?}: {host:?} is taken for a host; write "/{target}" for a path, or "{host}." for a host"#
        )
    })
}
