use seawall_cache::CacheConfig;

use crate::rig::*;

const MODIFIED: &str = "Wed, 01 Jan 2020 00:00:00 GMT";

async fn whole() -> Rig {
    let only = reply(200, &[FRESH, ("etag", "\"a\""), ("last-modified", MODIFIED)], "0123456789");
    let rig = Rig::scripted(CacheConfig::default(), [only]);
    rig.get(&[]).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_range_is_cut_from_a_stored_whole() {
    let rig = whole().await;
    for (range, status, content_range, body) in [
        ("bytes=0-0", 206, Some("bytes 0-0/10"), "0"),
        ("Bytes=7-", 206, Some("bytes 7-9/10"), "789"),
        ("bytes=-2", 206, Some("bytes 8-9/10"), "89"),
        ("bytes=-20", 206, Some("bytes 0-9/10"), "0123456789"),
        ("bytes=9-99999999999999999999999", 206, Some("bytes 9-9/10"), "9"),
        ("bytes=10-", 416, Some("bytes */10"), ""),
        ("bytes=-0", 416, Some("bytes */10"), ""),
        ("bytes=3-2", 200, None, "0123456789"),
        ("bytes=0-1,4-5", 200, None, "0123456789"),
        ("lines=0-1", 200, None, "0123456789"),
    ] {
        let got = rig.get(&[("range", range)]).await;
        assert_eq!(
            (got.head.status.as_u16(), got.header("content-range")),
            (status, content_range),
            "{range}"
        );
        assert_eq!(
            (got.header("content-length"), &got.body[..]),
            (Some(&*body.len().to_string()), body.as_bytes())
        );
        assert_eq!(got.header("cache-control").is_none(), status == 416);
    }
}

#[tokio::test(start_paused = true)]
async fn if_range_takes_a_strong_match() {
    let rig = whole().await;
    for (condition, status) in
        [("\"a\"", 206), ("W/\"a\"", 200), ("\"b\"", 200), (MODIFIED, 206), (&date(0), 200)]
    {
        let got = rig.get(&[("range", "bytes=0-1"), ("if-range", condition)]).await;
        assert_eq!(got.head.status, status, "{condition}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stored_part_answers_only_ranges_inside_it() {
    for (range, body) in [
        ("bytes=2-5", "2345"),
        ("bytes=3-5", "345"),
        ("bytes=1-5", "other"),
        ("bytes=2-6", "other"),
        ("", "other"),
    ] {
        let part = reply(206, &[FRESH, ("content-range", "bytes 2-5/10")], "2345");
        let rig = Rig::scripted(CacheConfig::default(), [part, reply(200, &[], "other")]);
        rig.get(&[("range", "bytes=2-5")]).await;
        let headers = [("range", range)];
        assert_eq!(rig.get(&headers[..range.len().min(1)]).await.body, body, "{range}");
    }
}
