//! Tells one route of an upstream from another, with no table of routes to go by.

use std::fmt;

use super::Call;

/// How many segments of a path count. Each takes 16 bits, and the last 16 tell reads from writes.
const SEGMENTS: u32 = 7;
/// The part that stands for any id.
const ID: u16 = 1;

/// A request's path, with segments that look like ids left out, and whether its method is safe.
///
/// `GET /users/17` and `GET /users/42` are one route. It holds only hashes, so it leaks no path.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Route(u128);

impl Route {
    /// The depth at which [`prefix`](Self::prefix) gives the whole route.
    pub const WHOLE: u32 = SEGMENTS + 1;

    /// The route of `request`. All calls that are not HTTP have the same one.
    #[inline]
    pub fn of(request: &impl Call) -> Self {
        request
            .head()
            .map_or_else(Self::default, |it| Self::new(it.uri.path(), it.method.is_safe()))
    }

    fn new(path: &str, is_safe: bool) -> Self {
        let segments = path.as_bytes().split(|&byte| byte == b'/').filter(|it| !it.is_empty());
        let mut parts = [0; Self::WHOLE as usize];
        parts[1..].iter_mut().rev().zip(segments).for_each(|(part, segment)| *part = hash(segment));
        parts[0] = is_safe.into();
        Self(parts.into_iter().rfold(0, |route, part| route << 16 | u128::from(part)))
    }

    /// What this route shares with all others that have the same first `depth` segments.
    pub fn prefix(self, depth: u32) -> Self {
        Self(self.0 & !u128::MAX.checked_shr(16 * depth).unwrap_or(0))
    }

    /// A well-spread number, for picking a slot in a table.
    #[inline]
    pub fn spread(self) -> u32 {
        let folded = (self.0 >> 64) as u64 ^ (self.0 as u64).rotate_left(7);
        (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48 ^ folded >> 48) as u32
    }
}

/// Numbers, dates, UUIDs and digests are ids. Names such as `v1`, `oauth2` and `s3` are not.
#[inline]
fn hash(segment: &[u8]) -> u16 {
    let (mut hash, mut digits) = (0_u32, 0);
    for &byte in segment {
        hash = hash.wrapping_mul(31).wrapping_add(byte.into());
        digits += usize::from(byte.is_ascii_digit());
    }
    let is_id = digits >= 3 || digits == segment.len();
    if is_id { ID } else { ((hash.wrapping_mul(0x9e37_79b9) >> 16) as u16).max(ID + 1) }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Route")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(path: &str) -> Route {
        Route::new(path, true)
    }

    #[test]
    fn ids_are_left_out_and_names_are_not() {
        for id in ["7", "20270102", "6f1c1b0e-8a52-4c0b-9d3e-5b7f2a9c4e11", "cus_A12b3"] {
            assert_eq!(read(&format!("/v1/users/{id}/")), read("/v1/users/1"));
        }
        for other in ["/v2/users/1", "/v1/reports/1", "/v1/users", "/v1/users/me"] {
            assert_ne!(read(other), read("/v1/users/1"));
        }
        assert_ne!(Route::new("/users", false), read("/users"));
    }

    #[test]
    fn a_prefix_is_the_first_segments_whatever_the_method() {
        let (users, reports) = (read("/api/users"), Route::new("/api/reports", false));
        assert_eq!(
            [0, 1, 2].map(|depth| users.prefix(depth) == reports.prefix(depth)),
            [true, true, false]
        );
        assert_eq!(users.prefix(Route::WHOLE), users);
    }
}
