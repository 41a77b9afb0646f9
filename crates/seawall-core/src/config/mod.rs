//! One struct of settings per layer, filled by its setters or by serde, and checked when it is built.

mod macros;
#[cfg(feature = "serde")]
#[doc(hidden)]
pub mod wire;

use std::{fmt, ops::Deref, sync::Arc, time::Duration};

use http::StatusCode;

use crate::{classify::Statuses, observe::Hooks};

/// The settings of a layer.
pub trait Settings: Sized {
    /// The layer that they build.
    type Layer;

    /// Checks the settings.
    fn validate(&self) -> Result<(), ConfigError>;

    /// Builds the layer from valid settings, inside a pipeline with these hooks. The new layer
    /// takes over the live state of `previous`, which is how a reload keeps it.
    fn assemble(self, pipeline: &Hooks, previous: Option<&Self::Layer>) -> Self::Layer;
}

/// A setting that is not allowed.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError {
    file: Option<String>,
    path: String,
    problem: String,
}

impl ConfigError {
    /// The setting at `path` has this problem.
    pub fn new(path: impl Into<String>, problem: impl Into<String>) -> Self {
        Self { file: None, path: path.into(), problem: problem.into() }
    }

    /// Puts `parent` in front of the path.
    #[must_use]
    pub fn within(self, parent: &str) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { path: format!("{parent}{dot}{}", self.path), ..self }
    }

    /// Names the file or the environment variable that the setting came from.
    #[must_use]
    pub fn in_file(self, file: impl fmt::Display) -> Self {
        Self { file: self.file.or_else(|| Some(file.to_string())), ..self }
    }

    /// The setting's path, such as `retry.budget.tokens`.
    pub fn path(&self) -> &str {
        &self.path
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for place in self.file.iter().chain([&self.path]).filter(|place| !place.is_empty()) {
            write!(f, "{place}: ")?;
        }
        f.write_str(&self.problem)
    }
}

/// The same as `Display`, since this is what `main` prints.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ConfigError {}

/// An error that names `setting`, unless `holds`.
pub fn require(holds: bool, setting: &str, rule: &str) -> Result<(), ConfigError> {
    if holds { Ok(()) } else { Err(ConfigError::new(setting, rule)) }
}

/// An error that names `setting`, if `statuses` lists a number that is not a status.
pub fn require_statuses(statuses: Option<&Statuses>, setting: &str) -> Result<(), ConfigError> {
    statuses.and_then(Statuses::mistake).map_or(Ok(()), |rule| Err(ConfigError::new(setting, rule)))
}

/// A count of bytes. In a config file: a number, or text such as `"64 KiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub usize);

/// What a setter takes for a setting of type `T`: the value, or for an `Option`, what is in it.
pub trait IntoSetting<T> {
    /// Converts it.
    fn into_setting(self) -> T;
}

impl<T> IntoSetting<T> for T {
    fn into_setting(self) -> T {
        self
    }
}

impl<T> IntoSetting<Option<T>> for T {
    fn into_setting(self) -> Option<T> {
        Some(self)
    }
}

/// As in a config file, `false` is no layer, and `true` is one with its defaults.
impl<T: Settings + Default> IntoSetting<Option<T>> for bool {
    fn into_setting(self) -> Option<T> {
        self.then(T::default)
    }
}

/// Settings for which a duration alone is enough.
pub trait FromDuration: From<Duration> {}

impl<T: FromDuration> IntoSetting<Option<T>> for Duration {
    fn into_setting(self) -> Option<T> {
        Some(self.into())
    }
}

macro_rules! into_setting {
    ($($from:ty => $to:ty: $convert:expr;)*) => {$(
        impl IntoSetting<$to> for $from {
            fn into_setting(self) -> $to {
                $convert(self)
            }
        }
    )*};
}

into_setting! {
    usize => ByteSize: ByteSize;
    usize => Option<ByteSize>: |bytes| Some(ByteSize(bytes));
    &str => String: String::from;
    &str => Option<String>: |text| Some(String::from(text));
    &String => String: String::from;
    &String => Option<String>: |text| Some(String::from(text));
    StatusCode => u16: u16::from;
    Vec<u16> => Statuses: Statuses::from;
    Vec<u16> => Option<Statuses>: |statuses| Some(Statuses::from(statuses));
}

/// Lets a setter take a list as an array or a slice.
macro_rules! into_list {
    ($($item:ty => $to:ty: $convert:expr;)*) => {$(
        impl IntoSetting<$to> for &[$item] {
            fn into_setting(self) -> $to {
                $convert(self.iter().map(|&item| item.into()).collect::<Vec<_>>())
            }
        }

        impl<const N: usize> IntoSetting<$to> for [$item; N] {
            fn into_setting(self) -> $to {
                self.as_slice().into_setting()
            }
        }

        impl<const N: usize> IntoSetting<$to> for &[$item; N] {
            fn into_setting(self) -> $to {
                self.as_slice().into_setting()
            }
        }
    )*};
}

into_list! {
    u16 => Statuses: Statuses::from;
    u16 => Option<Statuses>: |codes| Some(Statuses::from(codes));
    &str => Vec<String>: Vec::from;
}

/// A user's function, kept in settings that are `Clone` and `Debug`.
pub struct Callback<F: ?Sized>(pub Arc<F>);

impl<F: ?Sized> Clone for Callback<F> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<F: ?Sized> Deref for Callback<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.0
    }
}

impl<F: ?Sized> fmt::Debug for Callback<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Callback")
    }
}
