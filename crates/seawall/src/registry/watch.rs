//! Follows the config file.
//!
//! It reads the file by its path and compares the text. That sees an edit, a rename and a swapped
//! symlink alike, on any file system and whatever the timestamps say.

use std::{
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use seawall_core::ConfigError;
use tokio::{task::spawn_blocking, time::sleep};

use super::live::Live;
use crate::{Config, registry::config};

const INTERVAL: Duration = Duration::from_millis(200);
/// How long a change must last, so that a file is not taken while it is being written.
const SETTLE: Duration = Duration::from_millis(50);

type Text = Result<String, ConfigError>;

pub(super) struct File {
    path: PathBuf,
    /// What it held at the last reload, whether that was by a call or by the watch.
    handled: ArcSwap<Text>,
}

impl File {
    pub(super) fn new(path: PathBuf, text: String) -> Arc<Self> {
        Arc::new(Self { path, handled: ArcSwap::from_pointee(Ok(text)) })
    }

    pub(super) fn read(&self) -> Text {
        config::read(&self.path)
    }

    pub(super) async fn follow(self: Arc<Self>, live: Weak<Live>) -> Option<()> {
        let read = || {
            let file = self.clone();
            spawn_blocking(move || file.read())
        };
        while live.strong_count() > 0 {
            sleep(INTERVAL).await;
            let text = read().await.ok()?;
            if text != **self.handled.load() {
                sleep(SETTLE).await;
                if text == read().await.ok()? {
                    let (live, file) = (live.upgrade()?, self.clone());
                    // A refusal has had its event, and a panic in an edit must not end the watch.
                    let _ = spawn_blocking(move || file.reload(&live, text)).await;
                }
            }
        }
        None
    }

    pub(super) fn reload(&self, live: &Live, text: Text) -> Result<(), ConfigError> {
        self.handled.store(Arc::new(text.clone()));
        let config = text.and_then(|text| Config::of_file(&self.path, &text)).and_then(|config| {
            // A file is empty for a while when it is overwritten, and taking that would drop all state.
            let rule = "is empty; to have no pipelines, write [pipelines]";
            if config.is_empty() {
                Err(config.blame(ConfigError::new("", rule)))
            } else {
                Ok(config)
            }
        });
        live.apply(config.as_ref().map_err(Clone::clone))
    }
}
