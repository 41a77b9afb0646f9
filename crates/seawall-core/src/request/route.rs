//! Tells one route of an upstream from another, with no table of routes to go by.

use std::{cell::RefCell, fmt};

use http::{Method, Uri};

use super::{Call, memo::Memo};

/// How many segments of a path count. Each takes 16 bits, and the last 16 tell reads from writes.
const SEGMENTS: u32 = 7;
/// The part that stands for any id.
const ID: u16 = 1;

/// A request's path, with segments that look like ids left out, and whether its method is safe.
///
/// `GET /users/17` and `GET /users/42` are one route. It holds only hashes, so it leaks no path.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Route(u64, u64);

impl Route {
    /// The depth at which [`prefix`](Self::prefix) gives the whole route.
    pub const WHOLE: u32 = SEGMENTS + 1;

    /// The route of `request`. All calls that are not HTTP have the same one.
    #[inline]
    pub fn of(request: &impl Call) -> Self {
        request.head().map_or_else(Self::default, |it| Self::of_http(it.uri, it.method))
    }

    fn of_http(uri: &Uri, method: &Method) -> Self {
        thread_local!(static LATEST: RefCell<Memo<Route>> = const { Memo::new() });
        let (path, is_safe) = (uri.path(), method.is_safe());
        Memo::get(&LATEST, (is_safe.into(), path.as_bytes()), || Self::new(path, is_safe))
    }

    #[inline(never)]
    fn new(path: &str, is_safe: bool) -> Self {
        let (mut parts, mut count) = (0_u128, 0);
        let mut rest = path.as_bytes();
        while let Some((&first, after)) = rest.split_first().filter(|_| count < SEGMENTS) {
            rest = if first == b'/' {
                after
            } else {
                let (part, len) = first_segment(rest);
                (parts, count) = (parts << 16 | u128::from(part), count + 1);
                &rest[len..]
            };
        }
        Self::from_bits(parts.unbounded_shl(16 * (Self::WHOLE - count)) | u128::from(is_safe))
    }

    /// Two halves need less alignment than one `u128`, which keeps the futures that hold them small.
    #[inline]
    fn from_bits(bits: u128) -> Self {
        Self((bits >> 64) as u64, bits as u64)
    }

    /// What this route shares with all others that have the same first `depth` segments.
    pub fn prefix(self, depth: u32) -> Self {
        let bits = u128::from(self.0) << 64 | u128::from(self.1);
        Self::from_bits(bits & !u128::MAX.checked_shr(16 * depth).unwrap_or(0))
    }

    /// A number that two routes share only by rare chance, and that fits an atomic.
    #[inline]
    pub fn fingerprint(self) -> u64 {
        self.0 ^ self.1.rotate_left(7)
    }

    /// A well-spread number, for picking a slot in a table.
    #[inline]
    pub fn spread(self) -> u32 {
        let folded = self.fingerprint();
        ((folded ^ folded >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u32
    }
}

/// The hash and the length of the segment that `path` starts with.
///
/// Numbers, dates, UUIDs and digests are ids. Names such as `v1`, `oauth2` and `s3` are not.
#[inline]
fn first_segment(path: &[u8]) -> (u16, usize) {
    let (mut hash, mut digits, mut len) = (0_u32, 0, 0);
    while let Some(&byte) = path.get(len).filter(|&&byte| byte != b'/') {
        hash = hash.wrapping_mul(31).wrapping_add(byte.into());
        digits += usize::from(byte.is_ascii_digit());
        len += 1;
    }
    let is_id = digits >= 3 || digits == len;
    (if is_id { ID } else { ((hash.wrapping_mul(0x9e37_79b9) >> 16) as u16).max(ID + 1) }, len)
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
    fn routes_that_differ_in_any_one_segment_are_spread_evenly() {
        for depth in 0..SEGMENTS as usize {
            let mut slots = [0; 16];
            for number in 0..1600 {
                let mut segments = ["api"; SEGMENTS as usize].map(str::to_owned);
                segments[depth] = format!("{}{}", "x".repeat(1 + number / 100), number % 100);
                slots[read(&segments.join("/")).spread() as usize % 16] += 1;
            }
            assert!(slots.iter().all(|count| (60..140).contains(count)), "{depth}: {slots:?}");
        }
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
