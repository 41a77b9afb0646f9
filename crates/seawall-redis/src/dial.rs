//! Opens a socket to wherever the URL leads at that moment.

use std::io;

use futures_util::{FutureExt, future::select_ok};
use redis::{ConnectionAddr, RedisConnectionInfo};
use seawall_core::{ConfigError, config::require};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
};

use crate::RedisConfig;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

pub(crate) struct Dialer {
    address: ConnectionAddr,
    /// The user, the password and the database.
    pub(crate) login: RedisConnectionInfo,
    #[cfg(feature = "tls")]
    tls: Option<crate::tls::Tls>,
}

impl Dialer {
    pub(crate) fn new(config: &RedisConfig) -> Result<Self, ConfigError> {
        let (info, is_tls) = config.url.check()?;
        let rule =
            "is rediss://, which needs Seawall's feature `redis-tls` (`tls` of seawall-redis)";
        require(cfg!(feature = "tls") || !is_tls, "url", rule)?;
        require(is_tls || config.ca_file.is_none(), "ca_file", "needs a rediss:// URL")?;
        Ok(Self {
            address: info.addr().clone(),
            // Naming the client library would take a command that the user's ACL has to allow.
            login: info.redis_settings().clone().set_skip_set_lib_name(),
            #[cfg(feature = "tls")]
            tls: is_tls.then(|| crate::tls::Tls::new(config.ca_file.as_deref())).transpose()?,
        })
    }

    pub(crate) async fn open(&self) -> io::Result<Box<dyn Socket>> {
        match &self.address {
            ConnectionAddr::Tcp(host, port) => {
                let socket = connect(host, *port).await?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.secure(host, socket).await?));
                }
                Ok(Box::new(socket))
            }
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => {
                Ok(Box::new(tokio::net::UnixStream::connect(path).await?))
            }
            _ => Err(io::ErrorKind::Unsupported.into()),
        }
    }
}

/// Tries all of the host's addresses at once, so that a dead one holds nothing up.
async fn connect(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses = lookup_host((host, port)).await?;
    let attempts: Vec<_> = addresses.map(|address| TcpStream::connect(address).boxed()).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the host has no address"));
    }
    let (socket, _) = select_ok(attempts).await?;
    // Commands are small, and a call waits for each.
    socket.set_nodelay(true)?;
    Ok(socket)
}
