use bytes::Bytes;
use http_body_util::Channel;

use super::*;

/// A PUT that streams `chunks`, 10 ms apart, and then trailers.
fn upload(chunks: Vec<Bytes>) -> Request<Body> {
    let (mut sender, body) = Channel::<Bytes, BoxError>::new(1);
    tokio::spawn(async move {
        for chunk in chunks {
            sender.send_data(chunk).await?;
            sleep(ms(10)).await;
        }
        sender.send_trailers([(http::header::ETAG, 1.into())].into_iter().collect()).await
    });
    Request::put("/").body(Body::new(body)).unwrap()
}

/// Answers with `code` and the request's body.
async fn echo(code: u16, body: Body) -> Reply {
    let body = body.collect().await?;
    assert!(body.trailers().is_some());
    Ok(Response::builder().status(code).body(body.to_bytes().into())?)
}

#[tokio::test(start_paused = true)]
async fn a_stream_is_replayed_up_to_the_limit_and_a_larger_one_is_sent_once_whole() {
    for (limit, calls, reason) in [(6, 4, GiveUp::Exhausted), (5, 1, GiveUp::BodyNotReplayable)] {
        let rig = Rig::new(RetryConfig::default().budget(tokens(100)).replay_limit(limit));
        let service = rig.layer.layer(rig.upstream(|_, body| echo(503, body)));
        let response = service.oneshot(upload(vec!["abc".into(), "def".into()])).await.unwrap();
        assert_eq!(
            (text(response).await, rig.calls(), rig.gave_up()),
            ("abcdef".into(), calls, vec![reason])
        );
        assert_eq!(rig.layer.tokens(), Some(101 - calls as u32));
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_before_the_upload_ends_does_not_split_the_stream() {
    let rig = Rig::default();
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let upstream = rig.upstream(move |call, mut body| {
        let report = report.clone();
        async move {
            if call > 1 {
                return echo(200, body).await;
            }
            body.frame().await;
            tokio::spawn(async move { report.send(body.collect().await.is_err()) });
            sleep(ms(1)).await;
            status(503)
        }
    });
    let request = upload(vec!["a".into(), "b".into(), "c".into()]);
    assert_eq!(text(rig.layer.layer(upstream).oneshot(request).await.unwrap()).await, "abc");
    assert_eq!(reports.recv().await, Some(true), "the first attempt's upload must fail, not end");
}

#[tokio::test(start_paused = true)]
async fn a_large_stream_that_was_never_read_is_sent_after_a_refused_connection() {
    let rig = Rig::new(RetryConfig::default().replay_limit(1));
    let upstream = rig.upstream(async |call, body| match call {
        1 => unsent(),
        _ => echo(200, body).await,
    });
    let response = rig.layer.layer(upstream).oneshot(upload(vec!["abc".into(); 3])).await;
    assert_eq!(text(response.unwrap()).await, "abcabcabc");
}

#[tokio::test(start_paused = true)]
async fn a_discarded_response_is_let_go_before_the_next_attempt() {
    for delay in [0, 20, 1000] {
        let rig = Rig::new(RetryConfig::default().delay(ms(delay)).retries(1));
        let (mut sender, endless) = Channel::<Bytes, BoxError>::new(1);
        let endless = Arc::new(Mutex::new(Some(Body::new(endless))));
        let reply = move |_| {
            Ok(Response::builder()
                .status(503)
                .body(endless.lock().unwrap().take().unwrap_or_default())?)
        };
        let watch = async {
            while sender.send_data("x".into()).await.is_ok() {
                sleep(ms(1)).await;
            }
            rig.start.elapsed()
        };
        let (_, let_go) = tokio::join!(rig.get(reply), watch);
        assert!(let_go <= ms(delay.min(50) + 1), "{let_go:?}");
        assert_eq!(rig.times(), [0, u128::from(delay)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_streamed_failure_is_kept_for_the_caller_if_it_is_small() {
    for (size, is_kept) in [(64 * 1024, true), (64 * 1024 + 1, false)] {
        let result = Rig::default()
            .get(move |call| match call {
                1 => Ok(Response::builder()
                    .status(503)
                    .body(upload(vec![vec![b'x'; size].into()]).into_body())?),
                _ => Err(Error::from(ErrorKind::BulkheadFull).into()),
            })
            .await;
        assert_eq!(result.is_ok(), is_kept);
        if let Ok(response) = result {
            assert_eq!(text(response).await.len(), size);
        }
    }
}
