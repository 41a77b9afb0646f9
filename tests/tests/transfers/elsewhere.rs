//! A download goes on at another endpoint only if that provably has the same content.

use bytes::Bytes;
use seawall::{EndpointsConfig, Pipeline, endpoints::Choose};

use crate::{
    Via, file, quick,
    server::{Deal, Server},
};

const URL: &str = "http://files/";
const TAG: &str = "etag: \"v1\"\r\n";
const DATE: &str = "last-modified: Sun, 06 Nov 1994 08:49:37 GMT\r\n";
const CUT: usize = 300_000;

fn deal(content: &Bytes, headers: &str) -> Deal {
    Deal { headers: headers.into(), ..Deal::plain(content) }
}

/// Reads a file whose first server cuts it and then stays down. The others join once it has begun.
async fn download(choose: Choose, first: Deal, others: &[Deal]) -> (Option<Vec<u8>>, Vec<Server>) {
    let down = Deal { status: Some(503), ..Deal::default() };
    let first = Server::start(move |n| if n == 1 { first.clone().cut(CUT) } else { down.clone() });
    let mut servers = vec![first.await];
    for other in others {
        let other = other.clone();
        servers.push(Server::start(move |_| other.clone()).await);
    }
    let pipeline = pipeline(choose, &servers[..1]);
    let response = Via::Reqwest.send(&pipeline, http::Method::GET, URL, Default::default()).await;
    pipeline.endpoints().unwrap().set(servers.iter().map(|server| &server.url)).unwrap();
    let (bytes, error) = crate::read(response.unwrap().into_body()).await;
    assert!(error.is_none() || bytes.len() <= CUT, "bytes came from a server that was not trusted");
    (error.is_none().then_some(bytes), servers)
}

fn pipeline(choose: Choose, servers: &[Server]) -> Pipeline {
    let endpoints = EndpointsConfig::balanced(servers.iter().map(|server| &server.url));
    quick().endpoints(endpoints.choose(choose)).build().unwrap()
}

#[tokio::test]
async fn a_replica_with_the_same_etag_is_asked_only_for_the_rest() {
    let content = file(1_000_000, 1);
    let (bytes, servers) =
        download(Choose::Balanced, deal(&content, TAG), &[deal(&content, TAG)]).await;
    assert!(bytes.is_some_and(|bytes| bytes == content));
    // The range starts 64 bytes early, and those are compared.
    assert_eq!(servers[1].sent("range"), [format!("bytes={}-", CUT - 64)]);
}

#[tokio::test]
async fn a_mirror_or_a_date_proves_nothing_so_all_that_was_read_is_compared() {
    let content = file(1_000_000, 1);
    let mut altered = content.to_vec();
    altered[1000] ^= 1;
    let altered = Bytes::from(altered);
    for (choose, headers) in [
        (Choose::Ordered, TAG),
        (Choose::Ordered, DATE),
        (Choose::Balanced, DATE),
        (Choose::Ordered, ""),
    ] {
        let (bytes, _) =
            download(choose, deal(&content, headers), &[deal(&content, headers)]).await;
        assert!(bytes.is_some_and(|bytes| bytes == content), "{choose:?} {headers}");
        let (bytes, _) =
            download(choose, deal(&content, headers), &[deal(&altered, headers)]).await;
        assert!(bytes.is_none(), "{choose:?} {headers}");
    }
}

#[tokio::test]
async fn other_content_is_passed_over_for_an_endpoint_that_has_the_same() {
    let (content, other) = (file(1_000_000, 1), file(1_000_000, 2));
    let wrong =
        [deal(&other, TAG), deal(&other, "etag: \"v2\"\r\n"), deal(&content.slice(..900_000), TAG)];
    for choose in [Choose::Balanced, Choose::Ordered] {
        assert!(download(choose, deal(&content, TAG), &wrong).await.0.is_none(), "{choose:?}");
        let all = [&wrong[..], &[deal(&content, TAG)]].concat();
        let (bytes, _) = download(choose, deal(&content, TAG), &all).await;
        assert!(bytes.is_some_and(|bytes| bytes == content), "{choose:?}");
    }
}

#[tokio::test]
async fn a_download_stays_with_its_endpoint_while_that_answers() {
    for choose in [Choose::Balanced, Choose::Ordered] {
        let mut servers = Vec::new();
        for seed in 0..3 {
            let deal = Deal::tagged(&file(1_000_000, seed), &format!("\"{seed}\"")).cut(100_000);
            servers.push(Server::start(move |_| deal.clone()).await);
        }
        let (bytes, error) = Via::Hyper.read(&pipeline(choose, &servers), URL, None).await;
        let used = Vec::from_iter((0..3).filter(|&seed| servers[seed as usize].requests() > 0));
        assert!(
            error.is_none() && used.len() == 1 && bytes == file(1_000_000, used[0]),
            "{error:?}"
        );
    }
}

#[tokio::test]
async fn a_download_leaves_an_endpoint_that_answers_but_gets_it_no_further() {
    let whole = Deal::tagged(&file(1_000_000, 1), "\"v1\"");
    // A range starts up to 64 bytes early, so the first server never gives a new byte again.
    let stuck = whole.clone();
    let stuck = Server::start(move |n| stuck.clone().cut(if n == 1 { CUT } else { 64 })).await;
    let (content, good) = (whole.file.clone(), Server::start(move |_| whole.clone()).await);
    let servers = [stuck, good];
    let pipeline = pipeline(Choose::Balanced, &servers[..1]);
    let response = Via::Reqwest.send(&pipeline, http::Method::GET, URL, Default::default()).await;
    pipeline.endpoints().unwrap().set(servers.iter().map(|server| &server.url)).unwrap();
    let (bytes, error) = crate::read(response.unwrap().into_body()).await;
    assert!(error.is_none() && bytes == content, "{error:?}");
    assert_eq!(servers.each_ref().map(Server::requests), [2, 1]);
}
