//! `Accept-Language`, as far as it shows that a stored response is the one that a request would get.

use http::{
    HeaderMap,
    header::{ACCEPT_LANGUAGE, CONTENT_LANGUAGE},
};

use super::fields;

/// Each language in a request with its weight, which is 0 if it cannot be read.
fn ranked(request: &HeaderMap) -> impl Iterator<Item = (&[u8], f32)> {
    fields::list(request, &ACCEPT_LANGUAGE).map(|member| {
        let (language, parameter) = fields::cut(member, b';').unwrap_or((member, b"q=1"));
        let weight = match parameter.trim_ascii() {
            [b'q' | b'Q', b'=', weight @ ..] => {
                str::from_utf8(weight).ok().and_then(|text| text.parse().ok())
            }
            _ => None,
        };
        (language.trim_ascii(), weight.unwrap_or(0.0))
    })
}

/// The language that `request` ranks above all others.
pub(crate) fn preferred(request: &HeaderMap) -> Option<&[u8]> {
    let best = ranked(request).map(|(_, weight)| weight).fold(f32::MIN_POSITIVE, f32::max);
    let mut favourites = ranked(request).filter(|&(_, weight)| weight >= best);
    favourites.next().filter(|_| favourites.next().is_none()).map(|(language, _)| language)
}

/// The one language of `response`, if `request` asked for it by name.
pub(crate) fn served<'a>(request: &HeaderMap, response: &'a HeaderMap) -> Option<&'a [u8]> {
    fields::single(response, &CONTENT_LANGUAGE)
        .filter(|served| ranked(request).any(|(language, _)| language.eq_ignore_ascii_case(served)))
}
