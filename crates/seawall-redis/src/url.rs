use std::fmt;

use redis::{ConnectionInfo, IntoConnectionInfo};
use seawall_core::{
    ConfigError,
    config::{IntoSetting, require},
};

/// Where Redis is: `redis://[user:password@]host[:port][/db]`, the same with `rediss://` for TLS, or
/// `redis+unix:///path`.
///
/// If it has credentials, `Debug`, `Display` and serde show only the address.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrl(String);

impl RedisUrl {
    /// Where the URL leads, and whether through TLS, which the redis crate is not told of.
    fn parse(&self) -> Option<(ConnectionInfo, bool)> {
        let (scheme, rest) = self.0.trim().split_once(':')?;
        let is_tls = ["rediss", "valkeys"].iter().any(|tls| scheme.eq_ignore_ascii_case(tls));
        let plain = format!("{}:{rest}", if is_tls { "redis" } else { scheme });
        Some((plain.into_connection_info().ok()?, is_tls))
    }

    pub(crate) fn check(&self) -> Result<(ConnectionInfo, bool), ConfigError> {
        let rule =
            "must be like redis://user:password@host:6379/0, with the password percent-encoded";
        let (info, is_tls) = self.parse().ok_or_else(|| ConfigError::new("url", rule))?;
        let rule =
            "cannot turn off the check of certificates; to trust a private one, set `ca_file`";
        require(!(is_tls && self.0.trim().ends_with("#insecure")), "url", rule)?;
        Ok((info, is_tls))
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parse() {
            Some(_) if !self.0.contains(['@', '?', '#']) => f.write_str(&self.0),
            // A password that is not encoded can be mistaken for the address.
            Some((info, _)) if info.redis_settings().password().is_some() => {
                write!(f, "<hidden>@{}", info.addr())
            }
            _ => f.write_str("<hidden>"),
        }
    }
}

impl fmt::Debug for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RedisUrl({self})")
    }
}

impl IntoSetting<RedisUrl> for String {
    fn into_setting(self) -> RedisUrl {
        RedisUrl(self)
    }
}

impl IntoSetting<RedisUrl> for &str {
    fn into_setting(self) -> RedisUrl {
        RedisUrl(self.into())
    }
}

#[cfg(feature = "serde")]
const _: () = {
    use seawall_core::config::wire::{Setting, schemars};

    impl Setting for RedisUrl {
        fn write<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            serializer.collect_str(self)
        }

        fn read<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            String::read(deserializer).map(Self)
        }

        fn schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
            String::schema(generator)
        }
    }
};
