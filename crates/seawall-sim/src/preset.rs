use std::fmt;

use seawall::Pipeline;

/// The preset of Seawall's that a [`Scenario`](crate::Scenario) is meant for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// [`Pipeline::standard`].
    #[default]
    Standard,
    /// [`Pipeline::hedged`].
    Hedged,
    /// [`Pipeline::server`].
    Server,
}

impl Preset {
    /// Every preset.
    pub const ALL: &[Self] = &[Self::Standard, Self::Hedged, Self::Server];

    /// A new pipeline, which shares its state with no other.
    pub fn build(self) -> Pipeline {
        match self {
            Self::Standard => Pipeline::standard(),
            Self::Hedged => Pipeline::hedged(),
            Self::Server => Pipeline::server(),
        }
    }
}

impl fmt::Display for Preset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Standard => "standard",
            Self::Hedged => "hedged",
            Self::Server => "server",
        })
    }
}
