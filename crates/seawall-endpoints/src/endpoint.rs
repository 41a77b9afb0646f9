//! An endpoint as a user writes it.

use std::{fmt, net::SocketAddr};

use http::Uri;

/// One place that calls can go to. A URL alone converts to this.
///
/// In a config file it is a URL, or a table of `url`, `headers` and `credentials`.
///
/// ```
/// use seawall_endpoints::{Endpoint, EndpointsConfig};
///
/// let providers = EndpointsConfig::ordered([
///     Endpoint::new("https://a.example/v1").header("authorization", "Bearer key-for-a"),
///     Endpoint::new("https://b.example/openai/v1").header("x-api-key", "key-for-b"),
/// ]);
/// # providers.build().unwrap();
/// ```
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Endpoint {
    /// The URL, as it was given.
    pub url: String,
    /// The names and values that [`header`](Self::header) has added.
    pub headers: Vec<(String, String)>,
    /// What [`credentials`](Self::credentials) was told, if anything.
    pub credentials: Option<bool>,
}

impl Endpoint {
    /// The endpoint at `url`, which is an origin and may have a base path.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), headers: Vec::new(), credentials: None }
    }

    /// Sends this header to this endpoint only, in place of any that the request has by that name.
    ///
    /// A client that follows redirects may pass it on to wherever the endpoint redirects.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Says whether this endpoint gets the credentials of a request whose URL names another origin.
    /// By default a replica does, and an endpoint of an ordered list does not.
    pub fn credentials(self, credentials: bool) -> Self {
        Self { credentials: Some(credentials), ..self }
    }
}

macro_rules! from_url {
    ($($url:ty),*) => {$(
        impl From<$url> for Endpoint {
            fn from(url: $url) -> Self {
                Self::new(url.to_string())
            }
        }
    )*};
}

from_url!(&str, &&str, String, &String, Uri, &Uri);

/// The endpoint that speaks plain HTTP at this address.
impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self::new(format!("http://{address}"))
    }
}

/// Shows nothing, since the URL is not yet known to be free of secrets and headers seldom are.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}

#[cfg(feature = "serde")]
mod wire {
    use std::{collections::BTreeMap, fmt};

    use seawall_core::config::wire::{
        Setting,
        schemars::{Schema, SchemaGenerator, json_schema},
    };
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

    use super::Endpoint;

    #[derive(Serialize, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Table {
        url: String,
        #[serde(default)]
        headers: Headers,
        #[serde(skip_serializing_if = "Option::is_none")]
        credentials: Option<bool>,
    }

    #[derive(Default, Serialize)]
    struct Headers(BTreeMap<String, String>);

    impl<'de> Deserialize<'de> for Headers {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            // serde's own message would quote the value, which may be a key.
            let rule = r#"must be a table of text, such as { x-api-key = "..." }"#;
            BTreeMap::deserialize(deserializer).map(Self).map_err(|_| de::Error::custom(rule))
        }
    }

    struct UrlOrTable;

    impl<'de> de::Visitor<'de> for UrlOrTable {
        type Value = Endpoint;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a URL, or a table with `url`")
        }

        fn visit_str<E>(self, url: &str) -> Result<Endpoint, E> {
            Ok(url.into())
        }

        fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Endpoint, A::Error> {
            let Table { url, headers, credentials } =
                Table::deserialize(de::value::MapAccessDeserializer::new(map))?;
            Ok(Endpoint { url, headers: headers.0.into_iter().collect(), credentials })
        }
    }

    impl Setting for Endpoint {
        fn write<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            let Self { url, headers, credentials } = self.clone();
            Table { url, headers: Headers(headers.into_iter().collect()), credentials }
                .serialize(serializer)
        }

        fn read<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_any(UrlOrTable)
        }

        fn schema(_: &mut SchemaGenerator) -> Schema {
            json_schema!({
                "type": ["string", "object"],
                "additionalProperties": false,
                "required": ["url"],
                "properties": {
                    "url": { "type": "string" },
                    "headers": { "type": "object", "additionalProperties": { "type": "string" } },
                    "credentials": { "type": "boolean" },
                },
            })
        }
    }
}
