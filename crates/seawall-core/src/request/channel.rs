use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Marks a request as a gRPC client's, and tells which channel it is for.
///
/// It stands for the request's origin, which tonic adds to the URI only inside the channel.
#[derive(Clone, Copy, Debug)]
pub struct ChannelId(u64);

impl ChannelId {
    /// An id that no other channel has.
    pub fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    pub(super) fn to_bytes(self) -> [u8; 8] {
        self.0.to_ne_bytes()
    }

    /// What takes the place of a host.
    pub(super) fn name(self) -> String {
        format!("channel-{}", self.0)
    }
}
