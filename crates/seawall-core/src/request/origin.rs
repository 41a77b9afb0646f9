//! Gives an origin one spelling, so that it is one key.

mod id;

use std::{borrow::Cow, fmt, io::Write, net::Ipv6Addr};

use http::uri::{Authority, Scheme};

pub(super) use self::id::is_routed;

/// A scheme and an authority in lower case, with no userinfo, default port or final dot.
pub(super) struct Origin<'a> {
    pub(super) scheme: Cow<'a, str>,
    pub(super) authority: Cow<'a, str>,
}

impl<'a> Origin<'a> {
    /// This allocates only for an unusual spelling.
    #[inline]
    pub(super) fn new(scheme: &'a str, authority: &'a str) -> Self {
        let scheme = if matches!(scheme, "http" | "https") { scheme.into() } else { lower(scheme) };
        // In ASCII, the capitals lie between the marks of userinfo and of an IPv6 address.
        let is_odd = authority.bytes().fold(false, |odd, byte| odd | matches!(byte, b'@'..=b'['));
        let authority =
            if is_odd { authority.rsplit('@').next().unwrap_or_default() } else { authority };
        let (written_host, written_port) = split(authority);
        let host = written_host.trim_end_matches('.');
        let port = match written_port.trim_start_matches('0') {
            "" => "0",
            digits => digits,
        };
        let is_default = written_port.is_empty()
            || matches!((&*scheme, port), ("http" | "ws", "80") | ("https" | "wss", "443"));
        let authority = match if is_odd { usual_host(host) } else { host.into() } {
            host if is_default => host,
            Cow::Borrowed(_) if host.len() + 1 + port.len() == authority.len() => authority.into(),
            host => format!("{host}:{port}").into(),
        };
        Self { scheme, authority }
    }

    /// The origin of a URL that a person wrote.
    pub(super) fn parse(url: &'a str) -> Option<Self> {
        let (scheme, rest) = url.trim().split_once("://")?;
        let authority = rest.split(['/', '?', '#']).next()?;
        let parsed: Authority = authority.parse().ok()?;
        let (host, port) = split(authority.rsplit('@').next()?);
        let is_host = host == parsed.host() && !host.is_empty() && !host.contains('*');
        let is_port = port.is_empty() || port.parse::<u16>().is_ok();
        (is_host && is_port && scheme.parse::<Scheme>().is_ok())
            .then(|| Self::new(scheme, authority))
    }
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.authority)
    }
}

/// The host, and the digits of the port if there are any.
#[inline]
fn split(authority: &str) -> (&str, &str) {
    let digits = authority.bytes().rev().take_while(u8::is_ascii_digit).count();
    let (rest, port) = authority.split_at(authority.len() - digits);
    rest.strip_suffix(':').map_or((authority, ""), |host| (host, port))
}

fn usual_host(host: &str) -> Cow<'_, str> {
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let Some(address) = address.and_then(|address| address.parse::<Ipv6Addr>().ok()) else {
        return lower(host);
    };
    let mut buffer = [0; 48];
    let is_usual =
        write!(&mut buffer[..], "[{address}]").is_ok() && buffer.starts_with(host.as_bytes());
    if is_usual { host.into() } else { format!("[{address}]").into() }
}

fn lower(text: &str) -> Cow<'_, str> {
    let has_capitals = text.bytes().any(|byte| byte.is_ascii_uppercase());
    if has_capitals { text.to_ascii_lowercase().into() } else { text.into() }
}
