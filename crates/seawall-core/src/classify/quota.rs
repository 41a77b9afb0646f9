//! The headers in which an API says how much of its quota is left, and when that is renewed.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderMap;

use super::retry_after::{seconds, text, until};

/// No quota lasts for 31 years, so a number from here on is a Unix time: 2001 or later.
const UNIX_SECONDS_FROM: u64 = 1_000_000_000;
const UNIX_MILLIS_FROM: u64 = UNIX_SECONDS_FROM * 1000;

/// How long it is until every quota that a response says is used up has been renewed.
///
/// A count is a header such as `x-ratelimit-remaining` or `anthropic-ratelimit-tokens-remaining`,
/// and its time is in the header that has `reset` in place of `remaining`. The IETF's `RateLimit`
/// holds both. The time of a quota that has anything left means nothing.
#[inline]
pub fn quota_reset(headers: &HeaderMap) -> Option<Duration> {
    // Every response comes this way, so most names are ruled out by their length or their value.
    let is_candidate = |name: &str, value: &[u8]| {
        name == "ratelimit"
            || (name.len() >= "ratelimit-remaining".len() && value.starts_with(b"0"))
    };
    let candidates = headers.iter().filter(|(name, it)| is_candidate(name.as_str(), it.as_bytes()));
    candidates.filter_map(|(name, value)| reset_of(name.as_str(), text(value)?, headers)).max()
}

#[cold]
fn reset_of(name: &str, value: &str, headers: &HeaderMap) -> Option<Duration> {
    if name == "ratelimit" {
        // Later drafts list policies, as `"a";r=0;t=5`. Earlier ones had `remaining=0, reset=5`.
        let policies = value.split(',').filter_map(|it| spent(it.split(';'), ["r", "t"]));
        let resets = policies.chain(spent(value.split(','), ["remaining", "reset"]));
        return resets.filter_map(|reset| wait(reset, headers)).max();
    }
    let is_quota = name.contains("ratelimit") || name.contains("rate-limit");
    if !is_quota || !name.contains("remaining") || !is_zero(value) {
        return None;
    }
    // Discord sends both, and `reset-after` does not depend on any clock.
    let read = |word| wait(text(headers.get(name.replacen("remaining", word, 1))?)?, headers);
    read("reset-after").or_else(|| read("reset"))
}

/// The time among these `key=value` pairs, if their count is 0.
fn spent<'a>(
    pairs: impl Iterator<Item = &'a str> + Clone,
    [count, time]: [&str; 2],
) -> Option<&'a str> {
    let find =
        |key| pairs.clone().find_map(|pair| pair.trim().strip_prefix(key)?.strip_prefix('='));
    find(time).filter(|_| find(count).is_some_and(is_zero))
}

fn is_zero(count: &str) -> bool {
    seconds(count) == Some(Duration::ZERO)
}

/// Reads seconds to wait, a Unix time in seconds or milliseconds, a duration as Go writes it
/// (`6m0s`), or a date.
fn wait(reset: &str, headers: &HeaderMap) -> Option<Duration> {
    let time = match seconds(reset) {
        Some(wait) if wait.as_secs() < UNIX_SECONDS_FROM => return Some(wait),
        Some(unix) if unix.as_secs() < UNIX_MILLIS_FROM => UNIX_EPOCH.checked_add(unix),
        Some(unix) => UNIX_EPOCH.checked_add(unix / 1000),
        None => rfc3339(reset).or_else(|| httpdate::parse_http_date(reset).ok()),
    };
    time.map(|time| until(time, headers)).or_else(|| go_duration(reset))
}

/// A real one is short, and a sum of huge parts could overflow.
fn go_duration(text: &str) -> Option<Duration> {
    Some(text).filter(|text| text.len() <= 20).and_then(|it| humantime::parse_duration(it).ok())
}

/// humantime reads only UTC, so an offset is applied here.
fn rfc3339(text: &str) -> Option<SystemTime> {
    if text.ends_with('Z') {
        return humantime::parse_rfc3339(text).ok();
    }
    let (local, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
    let local = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    let (sign, offset) = offset.split_at_checked(1)?;
    let (hours, minutes) = offset.split_once(':')?;
    let minutes =
        u64::from(hours.parse::<u8>().ok()?) * 60 + u64::from(minutes.parse::<u8>().ok()?);
    match sign {
        "+" => local.checked_sub(Duration::from_secs(minutes * 60)),
        "-" => local.checked_add(Duration::from_secs(minutes * 60)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads header lines from a response that was sent at Unix time 1,700,000,000.
    fn read(lines: &str) -> Option<f64> {
        let lines = lines.lines().chain(["date: Tue, 14 Nov 2023 22:13:20 GMT"]);
        let pairs = lines.map(|line| line.split_once(": ").unwrap());
        let headers = pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        quota_reset(&headers.collect()).map(|wait| wait.as_secs_f64())
    }

    #[test]
    fn reads_every_form_of_time() {
        for (reset, seconds) in [
            ("90", 90.0),
            ("1700000090", 90.0),
            ("1700000090500", 90.5),
            ("999999999", 999_999_999.0),
            ("1000000000", 0.0),
            ("1000000000000", 0.0),
            ("1600000000", 0.0),
            ("1m30s", 90.0),
            ("1m30.5s", 90.5),
            ("250ms", 0.25),
            ("2023-11-14T22:14:50Z", 90.0),
            ("2023-11-14T23:44:50.5+01:30", 90.5),
            ("2023-11-14T17:14:50-05:00", 90.0),
            ("Tue, 14 Nov 2023 22:14:50 GMT", 90.0),
        ] {
            let lines = format!("x-ratelimit-remaining: 0\nx-ratelimit-reset: {reset}");
            assert_eq!(read(&lines), Some(seconds), "{reset}");
        }
    }

    #[test]
    fn reads_every_spelling_and_takes_the_latest_of_the_quotas_that_are_spent() {
        for lines in [
            "ratelimit-remaining: 0\nratelimit-reset: 7",
            "x-rate-limit-remaining: 0.0\nx-rate-limit-reset: 7",
            "x-ratelimit-remaining: 0\nx-ratelimit-reset: 9\nx-ratelimit-reset-after: 7",
            "anthropic-ratelimit-tokens-remaining: 0\nanthropic-ratelimit-tokens-reset: 7",
            "x-ratelimit-remaining-requests: 0\nx-ratelimit-reset-requests: 7s\n\
             x-ratelimit-remaining-tokens: 12\nx-ratelimit-reset-tokens: 6m0s",
            "ratelimit: limit=100, remaining=0, reset=7",
            "ratelimit: \"second\";r=0;t=1, \"minute\"; t=7; r=0, \"day\";r=5;t=900",
        ] {
            assert_eq!(read(lines), Some(7.0), "{lines}");
        }
    }

    #[test]
    fn ignores_a_quota_with_something_left_and_a_time_that_makes_no_sense() {
        for lines in [
            "x-ratelimit-remaining: 1\nx-ratelimit-reset: 7",
            "x-ratelimit-remaining: 0.5\nx-ratelimit-reset: 7",
            "x-ratelimit-remaining: 0",
            "x-ratelimit-reset: 7",
            "x-download-remaining: 0\nx-download-reset: 7",
            "x-ratelimit-remaining: 0\nx-ratelimit-reset: -1",
            "x-ratelimit-remaining: 0\nx-ratelimit-reset: soon",
            "x-ratelimit-remaining: 0\nx-ratelimit-reset: 18446744073709551615s1000ms",
            "ratelimit: \"a\";r=0, \"b\";r=3;t=7",
        ] {
            assert_eq!(read(lines), None, "{lines}");
        }
    }
}
