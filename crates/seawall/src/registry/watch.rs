//! Follows the config file.
//!
//! It reads the file by its path and compares the text. That sees an edit, a rename and a swapped
//! symlink alike, on any file system and whatever the timestamps say.

use std::{
    path::{Path, PathBuf},
    sync::Weak,
    time::Duration,
};

use seawall_core::ConfigError;
use tokio::{task::spawn_blocking, time::sleep};

use super::live::Live;
use crate::{Config, config};

const INTERVAL: Duration = Duration::from_millis(200);
/// How long a change must last, so that a file is not taken while it is being written.
const SETTLE: Duration = Duration::from_millis(50);

type Text = Result<String, ConfigError>;

pub(super) async fn follow(live: Weak<Live>, path: PathBuf, mut handled: Text) -> Option<()> {
    let read = || {
        let path = path.clone();
        spawn_blocking(move || config::read(&path))
    };
    while live.strong_count() > 0 {
        sleep(INTERVAL).await;
        let text = read().await.ok()?;
        if text != handled {
            sleep(SETTLE).await;
            if text == read().await.ok()? {
                handled = text.clone();
                let (live, path) = (live.upgrade()?, path.clone());
                // A refusal has had its event, and a panic in an edit must not end the watch.
                let _ = spawn_blocking(move || reload(&live, &path, text)).await;
            }
        }
    }
    None
}

pub(super) fn reload(live: &Live, path: &Path, text: Text) -> Result<(), ConfigError> {
    let config = text.and_then(|text| Config::of_file(path, &text)).and_then(|config| {
        // A file is empty for a while when it is overwritten, and taking that would drop all state.
        let rule = "is empty; to have no pipelines, write [pipelines]";
        if config.is_empty() { Err(config.blame(ConfigError::new("", rule))) } else { Ok(config) }
    });
    live.apply(config.as_ref().map_err(Clone::clone))
}
