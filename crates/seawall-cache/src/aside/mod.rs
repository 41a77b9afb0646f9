//! Cache-aside, for any service or async function: values by key, with no HTTP rules.
//!
//! ```
//! use std::time::Duration;
//! use seawall_cache::aside::AsideConfig;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # async fn load_name(id: u64) -> std::io::Result<String> { Ok(format!("user {id}")) }
//! let names = AsideConfig::default().ttl(Duration::from_secs(30)).build()?;
//!
//! let name = names.get_or_load(7, || load_name(7)).await?;
//! assert_eq!(names.get(&7), Some(name));
//! # Ok(())
//! # }
//! ```

mod cache;
mod config;
mod layer;

pub use self::{
    cache::CacheAside,
    config::{AsideConfig, Expiry},
    layer::{Aside, AsideLayer},
};
