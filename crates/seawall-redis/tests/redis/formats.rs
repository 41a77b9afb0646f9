//! What the first release stored is still read.
//!
//! `database_v1.txt` is a whole database as that release left it: a command a line, whose last word
//! is in hex. It must never change. A later format gets a fixture of its own.

use super::{cache::*, rate::*, *};

const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn load(server: &Server, is_wanted: impl Fn(&str) -> bool) {
    let mut client = redis::Client::open(server.url()).unwrap();
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
    for line in include_str!("database_v1.txt").lines().filter(|line| is_wanted(line)) {
        let (words, hex) = line.rsplit_once(' ').unwrap();
        let value: Vec<u8> = hex.as_bytes().chunks(2).map(byte).collect();
        let words: Vec<_> = words.split(' ').collect();
        redis::Cmd::new().arg(words).arg(value).exec(&mut client).unwrap();
    }
}

fn first_release() -> Server {
    let server = Server::start();
    load(&server, |_| true);
    server
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn responses_of_the_first_release_are_read_with_or_without_their_fences() {
    for has_fences in [true, false] {
        let server = Server::start();
        load(&server, |line| has_fences || !line.contains("fences"));
        let cache = cache(&link(&server));
        for (path, expected) in [("/items/1", "old"), ("/about", "old"), ("/purged", "new")] {
            assert_eq!(read(&cache, path, "new").await, expected, "{path} {has_fences}");
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_purge_covers_responses_of_the_first_release_and_only_those_under_it() {
    let server = first_release();
    let first = cache(&link(&server));
    first.purge_prefix("/items").unwrap();
    eventually(async || first.snapshot().pending_invalidations == 0).await;
    let second = cache(&link(&server));
    assert_eq!(read(&second, "/items/1", "new").await, "new");
    assert_eq!(read(&second, "/about", "new").await, "old");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_fences_of_the_first_release_still_hold() {
    let server = first_release();
    let clock: u64 = query(&server, &["HGET", "seawall:fences", "clock"]);
    let tier = link(&server).tier();
    assert_eq!(tier.get("ab").await.unwrap().fence, clock);
    // The fixture's last invalidation was of the key "ab".
    for (key, is_stored) in [("ab", false), ("cd", true)] {
        tier.put(key, "value".into(), ms(60_000), clock - 1).await.unwrap();
        assert_eq!(tier.get(key).await.unwrap().value.is_some(), is_stored, "{key}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_bucket_of_the_first_release_keeps_its_spent_tokens() {
    let server = first_release();
    let [key]: [String; 1] = query(&server, &["KEYS", "seawall:rate1:*"]);
    let bucket = || {
        let record: String = query(&server, &["GET", &key]);
        let (spent, micros) = record.split_once(' ').unwrap();
        (spent.parse::<f64>().unwrap(), micros.parse::<f64>().unwrap() / 1e6)
    };
    let (before, written) = bucket();
    call(&hourly(1, link(&server)).per(YEAR).burst(10).build().unwrap(), "ann").await.unwrap();
    // The fixture's caller had spent nine tokens, and gains one a year.
    let (after, now) = bucket();
    let left = (before - (now - written).max(0.0) / YEAR.as_secs_f64()).max(0.0);
    assert!((after - (left + 1.0)).abs() < 0.001, "{before} became {after}");
}
