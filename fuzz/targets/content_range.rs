#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| seawall_core::__private::fuzz_content_range(data));
