//! `rediss://`, through the system's TLS library.
//!
//! rustls panics wherever a program leaves the choice of crypto provider to it and has two compiled
//! in. Turning either one on here would so break the other connections of a program that has the other.

use std::io;

use native_tls::Certificate;
use seawall_core::{BoxError, ConfigError};
use tokio::net::TcpStream;
use tokio_native_tls::{TlsConnector, TlsStream};

pub(crate) struct Tls(TlsConnector);

impl Tls {
    /// Trusts the authorities in `ca_file`, or without one, those of the system.
    pub(crate) fn new(ca_file: Option<&str>) -> Result<Self, ConfigError> {
        let mut builder = native_tls::TlsConnector::builder();
        let authorities = ca_file.map(certificates_in).transpose().map_err(|error| {
            ConfigError::new("ca_file", format!("must be a file of PEM certificates: {error}"))
        })?;
        builder.disable_built_in_roots(authorities.is_some());
        for authority in authorities.into_iter().flatten() {
            builder.add_root_certificate(authority);
        }
        let unusable = |error| ConfigError::new("url", format!("cannot use TLS: {error}"));
        Ok(Self(builder.build().map_err(unusable)?.into()))
    }

    pub(crate) async fn secure(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        self.0.connect(host, socket).await.map_err(io::Error::other)
    }
}

fn certificates_in(file: &str) -> Result<Vec<Certificate>, BoxError> {
    let certificates = Certificate::stack_from_pem(&std::fs::read(file)?)?;
    if certificates.is_empty() { Err("it has none".into()) } else { Ok(certificates) }
}
