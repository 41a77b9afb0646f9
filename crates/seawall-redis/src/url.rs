use std::fmt;

use redis::{Client, ConnectionInfo, IntoConnectionInfo};
use seawall_core::{ConfigError, config::IntoSetting};

/// Where Redis is: `redis://[user:password@]host[:port][/db]`, or `redis+unix:///path`.
///
/// If it has credentials, `Debug`, `Display` and serde show only the address.
#[derive(Clone, PartialEq, Eq)]
pub struct RedisUrl(String);

impl RedisUrl {
    fn parse(&self) -> Option<ConnectionInfo> {
        self.0.trim().into_connection_info().ok()
    }

    pub(crate) fn client(&self) -> Result<Client, ConfigError> {
        let client = self.parse().and_then(|info| {
            // Commands are small, and a call waits for each.
            let tcp = info.tcp_settings().clone().set_nodelay(true);
            Client::open(info.set_tcp_settings(tcp)).ok()
        });
        let rule = "must be like redis://user:password@host:6379/0, with the password \
                    percent-encoded; rediss:// needs a TLS feature of the redis crate";
        client.ok_or_else(|| ConfigError::new("url", rule))
    }
}

impl fmt::Display for RedisUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parse() {
            Some(_) if !self.0.contains(['@', '?', '#']) => f.write_str(&self.0),
            // A password that is not encoded can be mistaken for the address.
            Some(info) if info.redis_settings().password().is_some() => {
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
