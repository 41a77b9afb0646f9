//! Gives each pipeline its endpoints.

use seawall::{BoxError, EndpointsConfig, Key, KeyHash, PipelineConfig};

/// The URLs that were given with `--upstream`.
pub(crate) struct Replicas(EndpointsConfig);

impl Replicas {
    pub(crate) fn new(urls: &[String]) -> Result<Self, BoxError> {
        let is_plain = |url: &String| url.to_ascii_lowercase().starts_with("http://");
        if !urls.iter().all(is_plain) {
            return Err("--upstream must be http://HOST[:PORT][/BASE]".into());
        }
        let replicas = EndpointsConfig::balanced(urls);
        replicas.clone().build().map_err(|error| format!("--upstream: {error}"))?;
        Ok(Self(replicas))
    }

    /// A pipeline with no `endpoints` of its own gets the replicas. Even one alone goes through that
    /// layer, which is how logs and circuits come to name it.
    pub(crate) fn add_to(&self, mut config: PipelineConfig) -> PipelineConfig {
        let named = Vec::from_iter(self.0.urls.iter().filter_map(|it| origin(&it.url)));
        // A caller's request names no origin, so its credentials are taken to be for `--upstream`.
        for endpoint in &mut config.endpoints.get_or_insert_with(|| self.0.clone()).urls {
            if origin(&endpoint.url).is_some_and(|origin| named.contains(&origin)) {
                endpoint.credentials.get_or_insert(true);
            }
        }
        config
    }
}

fn origin(url: &str) -> Option<KeyHash> {
    Key::origin().hash_text(url).ok()
}
