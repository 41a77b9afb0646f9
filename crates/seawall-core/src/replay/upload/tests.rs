use futures_util::stream;
use http_body_util::{BodyExt, StreamBody};

use super::*;

const MIB: usize = 1 << 20;
const SECOND: Duration = Duration::from_secs(1);

/// How long the upstream may be silent, under a timeout of a second.
fn patience(upload: &Upload) -> Duration {
    let moved_at = upload.0.0.lock().moved_at;
    upload.silent_until(SECOND, Duration::ZERO).0.since(moved_at)
}

fn streaming(frames: usize, len: usize) -> Body {
    let frames = (0..frames).map(move |_| Ok(Frame::data(Bytes::from(vec![0; len]))));
    Body::unread(StreamBody::new(stream::iter(frames)))
}

#[test]
fn a_body_in_memory_gets_the_timeout_once_more_for_each_whole_mebibyte() {
    let patience = |len| Upload::follow(&mut Request::new(vec![0_u8; len])).as_ref().map(patience);
    assert_eq!(
        [MIB - 1, MIB, 4 * MIB - 1].map(patience),
        [None, Some(2 * SECOND), Some(4 * SECOND)]
    );
}

#[tokio::test(start_paused = true)]
async fn when_a_stream_ends_its_last_frame_or_its_last_two_mebibytes_may_be_unsent() {
    for (frames, len, during, after) in [(8, MIB / 2, 1, 3), (1, 5 * MIB, 6, 6)] {
        let mut request = Request::new(streaming(frames, len));
        let upload = Upload::follow(&mut request).unwrap();
        while request.frame().await.is_some() {
            assert_eq!(patience(&upload), during * SECOND, "frames of {len}");
        }
        assert_eq!(patience(&upload), after * SECOND, "frames of {len}");
    }
}

#[tokio::test]
async fn a_followed_body_keeps_its_size_and_its_end() {
    let mut body = Followed::new(Full::new(Bytes::from("abc")), &Upload::new(0).0);
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(3), false));
    body.frame().await;
    assert!(body.is_end_stream());
}

#[test]
fn a_transport_that_had_no_room_gets_time_to_drain_its_buffers() {
    // Its buffers took 1,000 bytes, and 2,000 more went in the time that it was blocked.
    for (blocked, drain) in [(9, 0), (10, 5), (800, 400)] {
        let upload = Upload::new(0);
        let mut state = upload.0.0.lock();
        // The wait before the first frame is for the connection.
        let connected = state.moved_at.after(SECOND);
        let unblocked = connected.after(Duration::from_millis(blocked));
        for (now, len) in [(connected, 1000), (unblocked, 2000)] {
            state.ask(now);
            state.take(len, false, now);
        }
        drop(state);
        assert_eq!(patience(&upload), SECOND + Duration::from_millis(drain), "{blocked} ms");
    }
}

#[test]
fn a_body_of_the_users_own_type_is_followed_once_that_is_enabled() {
    struct Own(Body);

    impl ReplayBody for Own {
        fn take(&mut self) -> Body {
            mem::take(&mut self.0)
        }

        fn rebuild(content: Body) -> Self {
            Self(content)
        }
    }

    let mut request = Request::new(Own(streaming(1, 1)));
    assert!(Upload::follow(&mut request).is_none());
    Upload::enable(&mut request);
    assert!(Upload::follow(&mut request).is_some());

    // A known type needs no extension, which would allocate.
    let mut request = Request::new(streaming(1, 1));
    Upload::enable(&mut request);
    assert!(request.extensions().is_empty());
}
