//! A setting that lists statuses.

use std::{fmt, str::FromStr};

use http::StatusCode;

use super::grpc;

const EXPECTED: &str =
    r#"a status from 200 to 599, a class such as "5xx", or a gRPC code such as "unavailable""#;

/// A list of HTTP statuses, classes of them, and gRPC codes.
///
/// It replaces the default rules only for the protocols that it names, so `[500, 503]` leaves
/// gRPC's codes as they were. An empty list matches nothing in either.
///
/// In a config file: `[429, "5xx", "unavailable"]`, or the same as one text with commas.
///
/// ```
/// use seawall_core::Statuses;
///
/// let statuses: Statuses = "429, 5XX, UNAVAILABLE".parse()?;
/// assert_eq!(statuses.to_string(), "429, 5xx, unavailable");
/// assert_eq!(Statuses::from([429, 529]), "429, 529".parse()?);
/// # Ok::<(), seawall_core::BoxError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statuses(pub(crate) Vec<Entry>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entry {
    Status(u16),
    /// The first digit of a status.
    Class(u16),
    Grpc(u8),
}

impl Statuses {
    /// Whether `status` is listed, or `None` if the list is only of gRPC codes.
    pub(crate) fn lists_http(&self, status: StatusCode) -> Option<bool> {
        let status = status.as_u16();
        self.lists(|entry| match entry {
            Entry::Status(listed) => Some(listed == status),
            Entry::Class(class) => Some(class == status / 100),
            Entry::Grpc(_) => None,
        })
    }

    /// Whether the gRPC `code` is listed, or `None` if the list is only of HTTP statuses.
    #[doc(hidden)]
    pub fn lists_grpc(&self, code: u8) -> Option<bool> {
        self.lists(|entry| match entry {
            Entry::Grpc(listed) => Some(listed == code),
            Entry::Status(_) | Entry::Class(_) => None,
        })
    }

    fn lists(&self, matches: impl Fn(Entry) -> Option<bool>) -> Option<bool> {
        self.0.iter().copied().filter_map(matches).max().or(self.0.is_empty().then_some(false))
    }

    /// What is wrong with the list, if a number in it is not a status.
    pub(crate) fn mistake(&self) -> Option<String> {
        let is_wrong = |entry: &&Entry| matches!(entry, Entry::Status(..200 | 600..));
        self.0.iter().find(is_wrong).map(|entry| format!("{entry} is not {EXPECTED}"))
    }
}

impl From<Vec<u16>> for Statuses {
    fn from(statuses: Vec<u16>) -> Self {
        Self(statuses.into_iter().map(Entry::Status).collect())
    }
}

impl<const N: usize> From<[u16; N]> for Statuses {
    fn from(statuses: [u16; N]) -> Self {
        Vec::from(statuses).into()
    }
}

/// Reads entries that are separated by commas.
impl FromStr for Statuses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let statuses = text.split(',').map(str::parse).collect::<Result<_, _>>().map(Self)?;
        statuses.mistake().map_or(Ok(statuses), Err)
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Entry::to_string).collect::<Vec<_>>().join(", "))
    }
}

impl FromStr for Entry {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fold = |text: &str| text.trim().to_ascii_lowercase().replace(['_', '-'], "");
        // Go and Envoy spell this code with one L.
        let folded = fold(text).replace("canceled", "cancelled");
        let mut named = (2..=5).map(Self::Class).chain((0..=16).map(Self::Grpc));
        let status = text.trim().parse().ok().map(Self::Status);
        status
            .or_else(|| named.find(|entry| fold(&entry.to_string()) == folded))
            .ok_or_else(|| format!("{:?} is not {EXPECTED}", text.trim()))
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "{status}"),
            Self::Class(class) => write!(f, "{class}xx"),
            Self::Grpc(code) => f.write_str(grpc::label(code).trim_start_matches("grpc_")),
        }
    }
}
