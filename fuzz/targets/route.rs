//! The start and the end of a path.

#![no_main]

use http::Request;
use seawall_core::__private::Route;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (start, end) = text.split_once('\n').unwrap_or((text, ""));
    let route = |method, id| {
        let request = Request::builder().method(method).uri(format!("/{start}/{id}/{end}"));
        request.body(()).ok().map(|request| Route::of(&request))
    };
    let (Some(read), Some(write)) = (route("GET", "7"), route("POST", "7")) else { return };

    // An id makes no new route. A write does, and differs from the read only in that.
    assert_eq!(route("GET", "0"), Some(read));
    assert_ne!(read, write);
    assert_eq!(read.prefix(Route::WHOLE - 1), write.prefix(Route::WHOLE - 1));
    assert_eq!(read.prefix(Route::WHOLE), read);
});
