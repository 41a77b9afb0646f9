//! This takes all the memory that a process may hold of responses, so it has a process of its own.

use std::{
    io,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use seawall_retry::RetryLayer;
use tower::{Layer, ServiceExt, service_fn};

#[tokio::test(start_paused = true)]
async fn unread_responses_hold_a_bounded_amount_in_total() {
    static PULLED: AtomicUsize = AtomicUsize::new(0);
    let endless = service_fn(async |_: Request<()>| {
        io::Result::Ok(Response::new(StreamBody::new(stream::repeat_with(|| {
            PULLED.fetch_add(1024, Relaxed);
            io::Result::Ok(Frame::data(Bytes::from_static(&[0; 1024])))
        }))))
    });
    let (service, mut unread) = (RetryLayer::default().layer(endless), Vec::new());
    for _ in 0..400 {
        unread.push(service.clone().oneshot(Request::new(())).await.unwrap());
    }
    // With no bound in total this would be 100 MiB. A call finds no room only after its first frame.
    assert!((16 << 20..=(32 << 20) + 400 * 1024).contains(&PULLED.load(Relaxed)));
}
