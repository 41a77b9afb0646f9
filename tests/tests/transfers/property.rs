//! Whatever the server does, the caller reads one version of the file exactly, or gets an error.

use fastrand::Rng;
use futures_util::future::join_all;

use crate::{
    Via, file, millis, quick,
    server::{Deal, Gzip, Ranges, Server},
};

const SEEDS: u64 = 240;

/// Says whether the download was complete, and how many requests it took.
async fn download(seed: u64) -> (bool, usize) {
    let mut rng = Rng::with_seed(seed);
    let len = rng.choice([900, 40_000, 150_000, 400_000]).unwrap();
    let versions =
        [0, 1].map(|version| file(len + version * rng.usize(0..2), seed * 2 + version as u64));
    let via = rng.choice([Via::Reqwest, Via::Hyper, Via::Gunzip, Via::Middleware]).unwrap();
    let validator = rng.choice([
        "etag: \"#\"\r\n",
        "etag: \"#\"\r\n",
        "etag: W/\"any\"\r\n",
        "last-modified: Sun, 06 Nov 1994 08:49:3# GMT\r\n",
        "",
    ]);
    let gzip =
        rng.choice([Gzip::Never, Gzip::IfAccepted, Gzip::Always]).filter(|_| via == Via::Gunzip);
    let (start, end) = (rng.usize(..len / 2), rng.usize(len / 2..len) + 1);
    let has_range = gzip.is_none() && rng.u8(..4) == 0;
    let (is_chunked, changes_at, files) = (rng.bool(), rng.usize(2..12), versions.clone());

    let server = Server::start(move |number| {
        let version = usize::from(number >= changes_at);
        let (shift, cap) = (rng.isize(-100..100), rng.usize(1..len));
        let faults =
            [Ranges::Ignored, Ranges::Unconditional, Ranges::Shifted(shift), Ranges::Capped(cap)];
        Deal {
            file: files[version].clone(),
            headers: validator.unwrap().replace('#', &version.to_string()),
            status: (rng.u8(..10) == 0).then_some(503),
            is_chunked,
            gzip: gzip.unwrap_or_default(),
            ranges: rng.choice(faults).filter(|_| rng.bool()).unwrap_or_default(),
            cut: (rng.u8(..4) > 0).then(|| rng.usize(..=len)),
            stalls: rng.u8(..10) == 0,
        }
    })
    .await;
    // A stall is found after a third of this.
    let pipeline = quick().timeout(millis(1500)).build().unwrap();
    let range = has_range
        .then(|| (http::header::RANGE, format!("bytes={start}-{}", end - 1).parse().unwrap()));
    let sent =
        via.send(&pipeline, http::Method::GET, &server.url, range.into_iter().collect()).await;
    let Some(response) = sent.ok().filter(|response| response.status().is_success()) else {
        return (false, server.requests());
    };

    // The head says which part of the file this is, as the server may not have sent what was asked.
    let part = response.headers().get("content-range").map(|range| {
        let numbers = range.to_str().unwrap().split([' ', '-', '/']);
        Vec::from_iter(numbers.filter_map(|number| number.parse::<usize>().ok()))
    });
    let (bytes, error) = crate::read(response.into_body()).await;
    let is_right = versions.iter().any(|file| {
        let expected = part.as_ref().map_or(Some(&file[..]), |part| file.get(part[0]..=part[1]));
        expected
            .is_some_and(|it| if error.is_some() { it.starts_with(&bytes) } else { it == bytes })
    });
    assert!(is_right, "seed {seed}: {} bytes, {error:?}", bytes.len());
    (error.is_none(), server.requests())
}

#[tokio::test]
async fn a_body_is_exact_or_an_error_whatever_the_server_deals() {
    let mut results = Vec::new();
    for first in (0..SEEDS).step_by(80) {
        results.extend(join_all((first..first + 80).map(download)).await);
    }
    let recovered = results.iter().filter(|&&(is_complete, requests)| is_complete && requests > 1);
    assert!(recovered.count() > 40, "failing every download would be exact too");
}
