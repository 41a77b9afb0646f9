//! Turns an error into text that is safe to log.

use std::error::Error as StdError;

use crate::classify::transport::chain;

/// The text of `error` and of its sources, with every URL cut down to its origin.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut text = String::new();
    for part in chain(error).map(|error| without_url_secrets(&error.to_string())) {
        // Many errors repeat the text of their source.
        if !text.contains(&part) {
            text += if text.is_empty() { "" } else { ": " };
            text += &part;
        }
    }
    text
}

/// Removes the user, the password, the path and the query from each URL in `text`.
fn without_url_secrets(text: &str) -> String {
    let words = text.split_inclusive(char::is_whitespace).map(|word| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let url = rest.trim_end_matches(|c: char| c.is_whitespace() || "\"')>,.:;".contains(c));
        let authority = url.split(['/', '?', '#']).next().unwrap_or_default();
        // A password with an unescaped slash would otherwise pass for the host's port.
        let is_doubtful = url.contains('@') && !authority.contains('@');
        let host = authority.rsplit('@').next().filter(|_| !is_doubtful).unwrap_or_default();
        format!("{scheme}://{host}{}", &rest[url.len()..])
    });
    words.collect()
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn only_the_origin_of_a_url_is_left() {
        for (text, expected) in [
            ("for url (https://ann:pw@a.example:8443/p?key=1)", "for url (https://a.example:8443)"),
            ("\"http://a/x\" and redis://:pw@b, too", "\"http://a\" and redis://b, too"),
            ("redis://ann:p/w@b failed", "redis:// failed"),
            ("no URL here", "no URL here"),
        ] {
            assert_eq!(without_url_secrets(text), expected);
        }
    }

    #[test]
    fn a_source_that_is_already_quoted_is_not_repeated() {
        let error = io::Error::other(io::Error::other("disk full"));
        assert_eq!(describe(&error), "disk full");
    }
}
