//! `Cache-Control` (RFC 9111, section 5.2, and RFC 5861).

use std::time::Duration;

use http::{
    HeaderMap,
    header::{CACHE_CONTROL, PRAGMA},
};

use super::fields;

/// The directives of a request or a response. `private` and `no-cache` with a list of fields count
/// as if they had none, which is the stricter reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Directives {
    pub(crate) max_age: Option<Duration>,
    pub(crate) s_maxage: Option<Duration>,
    pub(crate) max_stale: Option<Duration>,
    pub(crate) min_fresh: Option<Duration>,
    pub(crate) stale_while_revalidate: Option<Duration>,
    pub(crate) stale_if_error: Option<Duration>,
    pub(crate) no_cache: bool,
    pub(crate) no_store: bool,
    pub(crate) private: bool,
    pub(crate) public: bool,
    pub(crate) must_revalidate: bool,
    pub(crate) proxy_revalidate: bool,
    pub(crate) must_understand: bool,
    pub(crate) only_if_cached: bool,
}

impl Directives {
    /// The directives in `headers`. `Pragma: no-cache` counts where there are no others.
    #[inline]
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let mut directives = Self::default();
        if !headers.contains_key(CACHE_CONTROL) {
            directives.no_cache = fields::list(headers, &PRAGMA)
                .any(|member| member.eq_ignore_ascii_case(b"no-cache"));
            return directives;
        }
        for line in headers.get_all(CACHE_CONTROL) {
            directives.read(line.as_bytes());
        }
        directives
    }

    fn read(&mut self, line: &[u8]) {
        fields::split(line).for_each(|member| self.set(member));
        // A stray quote or a wrong separator must not hide a ban.
        if line.iter().filter(|&&byte| byte == b'"').count() % 2 == 1 || !line.contains(&b'"') {
            for word in line.split(|byte| b",; \t\"".contains(byte)) {
                self.no_store |= word.eq_ignore_ascii_case(b"no-store");
                self.no_cache |= word.eq_ignore_ascii_case(b"no-cache");
                self.private |= word.eq_ignore_ascii_case(b"private");
            }
        }
    }

    fn set(&mut self, member: &[u8]) {
        let (name, argument) =
            fields::cut(member, b'=').map_or((member, None), |(name, value)| (name, Some(value)));
        let mut lower = [0; 24];
        let name = name.trim_ascii();
        let Some(lower) = lower.get_mut(..name.len()) else { return };
        lower.copy_from_slice(name);
        lower.make_ascii_lowercase();

        // A value that cannot be read is zero, and of two values the smaller holds.
        let limit = |slot: &mut Option<Duration>| {
            let digits = argument.unwrap_or_default();
            let unquoted = digits.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
            let value = fields::seconds(unquoted.unwrap_or(digits)).unwrap_or_default();
            *slot = Some(slot.map_or(value, |earlier| earlier.min(value)));
        };
        match &*lower {
            b"max-age" => limit(&mut self.max_age),
            b"s-maxage" => limit(&mut self.s_maxage),
            b"max-stale" if argument.is_none() => _ = self.max_stale.get_or_insert(Duration::MAX),
            b"max-stale" => limit(&mut self.max_stale),
            b"min-fresh" => limit(&mut self.min_fresh),
            b"stale-while-revalidate" => limit(&mut self.stale_while_revalidate),
            b"stale-if-error" => limit(&mut self.stale_if_error),
            b"no-cache" => self.no_cache = true,
            b"no-store" => self.no_store = true,
            b"private" => self.private = true,
            b"public" => self.public = true,
            b"must-revalidate" => self.must_revalidate = true,
            b"proxy-revalidate" => self.proxy_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            _ => {}
        }
    }
}
