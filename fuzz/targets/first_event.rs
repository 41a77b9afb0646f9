//! A frame's size, a bound, and then a body.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [frame, bound, body @ ..] = data {
        let [frame, bound] = [frame, bound].map(|size| usize::from(*size) + 1);
        seawall_core::__private::fuzz_first_event(body, frame, bound);
    }
});
