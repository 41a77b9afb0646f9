//! Allocates the memory of bodies so that it goes back to the system when they are evicted.

use bytes::Bytes;

use crate::config::CacheConfig;

/// Gives `buffer` room for `room` bytes in all.
///
/// Once glibc has freed a large block it serves blocks of up to 32 MiB from its heaps, where the
/// holes that bodies leave add half the capacity again. A block above that size is mapped on its own,
/// stays so when it is resized, and goes back to the system when it is freed.
pub(super) fn grow(buffer: &mut Vec<u8>, room: usize, config: &CacheConfig) {
    const ALWAYS_MAPPED: usize = 33 << 20;
    // A process may have only so many mappings.
    let large = (config.capacity.0 / 4096).max(128 << 10)..ALWAYS_MAPPED;
    let mut mapped = Vec::new();
    if cfg!(all(target_os = "linux", target_env = "gnu"))
        && large.contains(&room)
        && buffer.capacity() < large.start
        && mapped.try_reserve_exact(ALWAYS_MAPPED).is_ok()
    {
        mapped.shrink_to(room);
        mapped.extend_from_slice(buffer);
        *buffer = mapped;
    }
    buffer.reserve_exact(room - buffer.len());
}

/// `buffer` with no spare room. Cutting most of it off would leave a hole that no other fill fits.
pub(super) fn freeze(buffer: Vec<u8>) -> Bytes {
    if buffer.len() < buffer.capacity() / 2 {
        Bytes::copy_from_slice(&buffer)
    } else {
        buffer.into_boxed_slice().into()
    }
}
