use std::{
    cell::RefCell,
    fmt,
    hash::{BuildHasher, Hasher},
    net::{IpAddr, Ipv6Addr, SocketAddr},
    str::FromStr,
    sync::{Arc, LazyLock},
};

use http::{Extensions, HeaderName, HeaderValue, Uri, uri::Authority};
use ipnet::IpNet;

use crate::request::{
    Call, ChannelId, Head,
    memo::Memo,
    origin::{Origin, is_routed},
};

/// What a layer keeps separate state for. Requests that have no such key share one state,
/// except with [`peer`](Self::peer).
///
/// In a config file: `"none"`, `"origin"`, `"header:x-tenant"`, `"peer"`, or `"peer:10.0.0.0/8,::1"`
/// behind those proxies.
///
/// ```
/// use seawall_core::Key;
///
/// let tenant: Key = "header:x-tenant".parse()?;
/// let from = |name| http::Request::get("/").header("x-tenant", name).body(());
/// assert_ne!(tenant.hash(&from("ann")?), tenant.hash(&from("bob")?));
/// assert_eq!(Key::none().hash(&from("ann")?), Key::none().hash(&from("bob")?));
/// # Ok::<(), seawall_core::BoxError>(())
/// ```
#[derive(Clone, Default)]
pub struct Key(Kind);

type KeyFn = dyn Fn(Head<'_>) -> Option<String> + Send + Sync;

#[derive(Clone, Default)]
enum Kind {
    #[default]
    None,
    Origin,
    Header(HeaderName),
    Peer(Vec<IpNet>),
    Custom(Arc<KeyFn>),
}

/// Marks the authority in a request's URI as chosen by a remote client, so that it is not an origin
/// to keep state for. Otherwise an HTTP/2 client could pick a fresh bulkhead for every request.
#[derive(Clone, Debug)]
pub struct Inbound(pub Authority);

static SEED: LazyLock<foldhash::fast::RandomState> = LazyLock::new(Default::default);

/// A key, reduced to a hash with a secret seed. State holds no key, so it can leak none.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct KeyHash(pub(crate) u64);

impl KeyHash {
    /// The hash of no key.
    pub const NONE: Self = Self(0);

    /// The hash of a key exactly as [`Key::with_text`] gives it. For text that a person
    /// wrote, use [`Key::hash_text`].
    pub fn of(key: &str) -> Self {
        let (scheme, rest) = key.split_once("://").unwrap_or(("", key));
        Self::of_parts(scheme, rest)
    }

    /// The hash of this key, narrowed to the calls that also have `more`.
    #[doc(hidden)]
    #[must_use]
    pub fn with(self, more: &[u8]) -> Self {
        Self(SEED.hash_one((self.0, more)).max(1))
    }

    #[inline]
    fn of_parts(scheme: &str, rest: &str) -> Self {
        let mut hasher = SEED.build_hasher();
        match scheme {
            "http" => hasher.write_u8(1),
            "https" => hasher.write_u8(2),
            other => hasher.write(other.as_bytes()),
        }
        hasher.write(rest.as_bytes());
        Self(hasher.finish().max(1))
    }
}

impl fmt::Debug for KeyHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyHash")
    }
}

impl Key {
    /// Keeps one state for all requests.
    pub fn none() -> Self {
        Self(Kind::None)
    }

    /// Keeps a state for each scheme, host and port that requests are sent to, however they are
    /// spelled.
    pub fn origin() -> Self {
        Self(Kind::Origin)
    }

    /// Keeps a state for each value of a header. If a request repeats the header, its first value
    /// counts.
    pub fn header(name: HeaderName) -> Self {
        Self(Kind::Header(name))
    }

    /// The caller's IP address, with an IPv6 /64 as one key. It is read from a `SocketAddr`, axum's
    /// `ConnectInfo<SocketAddr>` or tonic's `TcpConnectInfo` in the request's extensions.
    ///
    /// A call with none of them fails with [`MissingPeer`](crate::ErrorKind::MissingPeer), since
    /// all callers would otherwise share one state.
    pub fn peer() -> Self {
        Self(Kind::Peer(Vec::new()))
    }

    /// As [`peer`](Self::peer), but behind these proxies: the key is the last address in
    /// `X-Forwarded-For` that is not one of theirs.
    pub fn peer_behind(proxies: impl IntoIterator<Item = IpNet>) -> Self {
        Self(Kind::Peer(proxies.into_iter().collect()))
    }

    /// Keeps a state for each text that `key` returns for a request.
    pub fn custom(key: impl Fn(Head<'_>) -> Option<String> + Send + Sync + 'static) -> Self {
        Self(Kind::Custom(Arc::new(key)))
    }

    /// The hash of `request`'s key.
    #[inline]
    pub fn hash(&self, request: &impl Call) -> KeyHash {
        match (&self.0, request.head()) {
            (Kind::None, _) | (_, None) => KeyHash::NONE,
            (Kind::Origin, Some(head)) => hash_destination(head.uri, head.extensions),
            (_, Some(head)) => self.hash_as_text(head),
        }
    }

    /// Whether this is [`origin`](Self::origin).
    #[inline]
    pub fn is_origin(&self) -> bool {
        matches!(self.0, Kind::Origin)
    }

    /// Whether this is [`none`](Self::none).
    pub fn is_none(&self) -> bool {
        matches!(self.0, Kind::None)
    }

    fn hash_as_text(&self, head: Head<'_>) -> KeyHash {
        self.with_text(head, KeyHash::of).unwrap_or(KeyHash::NONE)
    }

    /// Whether this key needs the caller's address, and `request` has none.
    #[inline]
    pub(crate) fn lacks_peer(&self, request: &impl Call) -> bool {
        matches!(self.0, Kind::Peer(_)) && request.head().and_then(peer).is_none()
    }

    /// The hash of the key that a person means by `text`: a URL, an address, a header's value or
    /// what a custom function gives. If no request can have that key, the error says why.
    pub fn hash_text(&self, text: &str) -> Result<KeyHash, &'static str> {
        match &self.0 {
            Kind::None => Err("`key` is not set, so all calls share one state"),
            Kind::Origin => Origin::parse(text)
                .map(|origin| hash_origin(&origin))
                .ok_or(r#"expected an origin such as "https://example.com:8443""#),
            Kind::Header(_) => HeaderValue::from_str(text)
                .map(|_| KeyHash::of(text.trim_ascii()))
                .map_err(|_| "expected the value of a header"),
            Kind::Peer(_) => parse_address(text)
                .map(|address| KeyHash::of(&network(address).to_string()))
                .ok_or("expected an IP address"),
            Kind::Custom(_) => Ok(KeyHash::of(text)),
        }
    }

    /// Calls `with` on the key of the request with this head, if it has one.
    pub fn with_text<T>(&self, head: Head<'_>, with: impl FnOnce(&str) -> T) -> Option<T> {
        Some(match &self.0 {
            Kind::None => return None,
            Kind::Origin => with(&Destination::of(head.uri, head.extensions)?.origin().to_string()),
            Kind::Header(name) => match head.headers.get(name)?.as_bytes() {
                value if let Ok(text) = str::from_utf8(value) => with(text),
                value => with(&value.escape_ascii().to_string()),
            },
            Kind::Peer(proxies) => with(&client(head, proxies)?.to_string()),
            Kind::Custom(key) => with(&key(head)?),
        })
    }
}

/// Hashes `origin`, and remembers its name for logs.
#[inline]
fn hash_origin(origin: &Origin<'_>) -> KeyHash {
    let hash = KeyHash::of_parts(&origin.scheme, &origin.authority);
    crate::util::OriginId::remember(hash.0, || origin.name());
    hash
}

fn hash_destination(uri: &Uri, extensions: &Extensions) -> KeyHash {
    thread_local!(static LATEST: RefCell<Memo<KeyHash>> = const { Memo::new() });
    let Some(destination) = Destination::of(uri, extensions) else { return KeyHash::NONE };
    let asked = match destination {
        Destination::Url { scheme: "http", authority } => (0, authority.as_bytes()),
        Destination::Url { scheme: "https", authority } => (1, authority.as_bytes()),
        Destination::Channel(channel) => (2, &channel.to_bytes()[..]),
        Destination::Url { .. } => return hash_afresh(uri, extensions),
    };
    Memo::get(&LATEST, asked, || hash_afresh(uri, extensions))
}

#[inline(never)]
fn hash_afresh(uri: &Uri, extensions: &Extensions) -> KeyHash {
    match Destination::of(uri, extensions).map(Destination::origin) {
        None => KeyHash::NONE,
        Some(it) if is_routed(uri, extensions) => KeyHash::of_parts(&it.scheme, &it.authority),
        Some(it) => hash_origin(&it),
    }
}

/// Where a request is going, as the request spells it.
#[derive(Clone, Copy)]
enum Destination<'a> {
    Url { scheme: &'a str, authority: &'a str },
    Channel(ChannelId),
}

impl<'a> Destination<'a> {
    #[inline]
    fn of(uri: &'a Uri, extensions: &Extensions) -> Option<Self> {
        let Some(authority) = uri.authority() else {
            return extensions.get().copied().map(Self::Channel);
        };
        if extensions.get::<Inbound>().is_some_and(|inbound| inbound.0 == *authority) {
            return None;
        }
        Some(Self::Url {
            scheme: uri.scheme_str().unwrap_or_default(),
            authority: authority.as_str(),
        })
    }

    fn origin(self) -> Origin<'a> {
        match self {
            Self::Url { scheme, authority } => Origin::new(scheme, authority),
            Self::Channel(id) => Origin { scheme: "grpc".into(), authority: id.name().into() },
        }
    }
}

fn client(head: Head<'_>, proxies: &[IpNet]) -> Option<IpAddr> {
    let mut address = peer(head)?.ip().to_canonical();
    let lines = head.headers.get_all("x-forwarded-for").into_iter().rev();
    for entry in lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b',')) {
        if !proxies.iter().any(|proxy| proxy.contains(&address)) {
            break;
        }
        match str::from_utf8(entry).ok().and_then(parse_address) {
            Some(forwarded) => address = forwarded,
            None => break,
        }
    }
    Some(network(address))
}

/// Reads an address, with or without a port.
fn parse_address(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    let address = text.parse().or_else(|_| text.parse().map(|socket: SocketAddr| socket.ip()));
    Some(address.ok()?.to_canonical())
}

/// What one caller controls: an IPv4 address, or an IPv6 /64.
fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(v6) => Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64).into(),
        v4 => v4,
    }
}

fn peer(head: Head<'_>) -> Option<SocketAddr> {
    let peer = head.extensions.get().copied();
    #[cfg(feature = "axum")]
    let peer = peer.or_else(|| {
        use axum::extract::{ConnectInfo, connect_info::MockConnectInfo};
        let real = head.extensions.get::<ConnectInfo<SocketAddr>>().map(|info| info.0);
        real.or_else(|| Some(head.extensions.get::<MockConnectInfo<SocketAddr>>()?.0))
    });
    #[cfg(feature = "tonic")]
    let peer = peer
        .or_else(|| head.extensions.get::<tonic::transport::server::TcpConnectInfo>()?.remote_addr);
    peer
}

impl FromStr for Key {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        let proxy = |proxy: &str| {
            let proxy = proxy.trim();
            let parsed = proxy.parse().or_else(|_| proxy.parse::<IpAddr>().map(IpNet::from));
            parsed.map_err(|_| {
                format!("{proxy:?} is not an address or a network such as \"10.0.0.0/8\"")
            })
        };
        match (&*kind.trim().to_ascii_lowercase(), rest.trim()) {
            ("none", "") => Ok(Self::none()),
            ("origin", "") => Ok(Self::origin()),
            ("peer", "") => Ok(Self::peer()),
            ("peer", proxies) => {
                proxies.split(',').map(proxy).collect::<Result<Vec<_>, _>>().map(Self::peer_behind)
            }
            ("header", name) => {
                name.parse().map(Self::header).map_err(|_| format!("{name:?} is not a header name"))
            }
            _ => {
                Err(r#"expected "none", "origin", "header:NAME", "peer" or "peer:PROXIES""#.into())
            }
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Kind::None => f.write_str("none"),
            Kind::Origin => f.write_str("origin"),
            Kind::Header(name) => write!(f, "header:{name}"),
            Kind::Peer(proxies) if proxies.is_empty() => f.write_str("peer"),
            Kind::Peer(proxies) => {
                write!(
                    f,
                    "peer:{}",
                    proxies.iter().map(IpNet::to_string).collect::<Vec<_>>().join(",")
                )
            }
            Kind::Custom(_) => f.write_str("custom"),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({self})")
    }
}
