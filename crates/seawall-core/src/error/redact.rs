//! Turns an error into text that is safe to log.
//!
//! Another crate's error may quote a URL, a header or a piece of a body. So this keeps the prose, and
//! hides whatever has the shape of data. It cannot know a secret that looks like an ordinary word.

use std::error::Error as StdError;

use crate::classify::transport::chain;

const HIDDEN: &str = "***";
/// The most characters that are read from each error of a chain.
const MAX_PART: usize = 400;
/// A run of letters and digits that is this long is taken for a token.
const TOKEN_LEN: usize = 16;
/// A header or field with one of these in its name has a secret value.
const SECRET_NAMES: [&str; 9] = [
    "authorization",
    "cookie",
    "credential",
    "key",
    "passw",
    "secret",
    "session",
    "signature",
    "token",
];

/// The text of `error` and of its sources on one line, without the parts that may be secret.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut text = String::new();
    for part in chain(error).map(|error| redact(shortened(&error.to_string()))) {
        // Many errors repeat the text of their source.
        if !text.contains(&part) {
            text += if text.is_empty() { "" } else { ": " };
            text += &part;
        }
    }
    text
}

/// Cuts between words, since half of a URL or token might not be recognised as one.
fn shortened(text: &str) -> &str {
    let Some((end, _)) = text.char_indices().nth(MAX_PART) else { return text };
    text[..end].rsplit_once(char::is_whitespace).map_or(HIDDEN, |(start, _)| start)
}

fn redact(text: &str) -> String {
    let text = String::from_iter(text.split_inclusive(char::is_whitespace).map(mask_url_end));
    let text = without_strings(&text);
    let mut words = Vec::new();
    for line in text.lines() {
        let mut follows_scheme = false;
        for word in
            line.split(|c: char| c.is_whitespace() || c.is_control()).filter(|it| !it.is_empty())
        {
            words.push(if follows_scheme { HIDDEN.into() } else { redact_word(word) });
            follows_scheme = ["bearer", "basic"].iter().any(|it| word.eq_ignore_ascii_case(it));
            if word.strip_suffix([':', '=']).is_some_and(is_secret_name) {
                // A header's value may have spaces, so it takes the rest of the line.
                words.push(HIDDEN.into());
                break;
            }
        }
    }
    words.join(" ")
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_NAMES.iter().any(|secret| name.contains(secret))
}

/// A path may hold a double quote, so what follows one in the same word may still be the URL. This
/// masks that, and keeps the punctuation, which shows where strings start and end.
fn mask_url_end(word: &str) -> String {
    let quote = word.find("://").and_then(|url| Some(url + word[url..].find('"')?));
    let (start, end) = word.split_at(quote.unwrap_or(word.len()));
    start.to_owned() + &end.replace(char::is_alphanumeric, "*")
}

/// Hides what is in double quotes, which is how `Debug` and serde show values. A URL keeps its origin.
fn without_strings(text: &str) -> String {
    let (mut kept, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once('"') {
        let mut is_escaped = false;
        let end = after.find(|c| {
            let is_end = c == '"' && !is_escaped;
            is_escaped = c == '\\' && !is_escaped;
            is_end
        });
        let (quoted, after) = end.map_or((after, ""), |end| (&after[..end], &after[end + 1..]));
        let is_url = quoted.split_once("://").is_some_and(|(scheme, _)| is_scheme(scheme));
        let origin = is_url.then(|| origin_of(quoted)).flatten();
        // An error may begin with its code, as Redis's do: `"WRONGPASS": invalid ...`.
        let is_code = kept.is_empty()
            && before.is_empty()
            && after.starts_with(':')
            && quoted.chars().all(|c| c.is_ascii_uppercase());
        let shown = origin.as_deref().or(is_code.then_some(quoted));
        kept += &format!("{before}\"{}\"", shown.unwrap_or(HIDDEN));
        rest = after;
    }
    kept + rest
}

/// Hides the data in one word, and keeps the punctuation around it.
fn redact_word(word: &str) -> String {
    let rest = word.trim_start_matches(|c| "\"'`(<[{".contains(c));
    let bare = rest.trim_end_matches(|c| "\"'`)>},.:;".contains(c));
    let (before, after) = (&word[..word.len() - rest.len()], &rest[bare.len()..]);
    let shown = match bare.split_once("://") {
        Some((scheme, _)) if is_scheme(scheme) => origin_of(bare),
        _ => match bare.split_once(['=', ':']) {
            Some((name, _)) if bare.contains('=') || is_secret_name(name) => {
                (!is_data(name)).then(|| format!("{}{HIDDEN}", &bare[..=name.len()]))
            }
            _ => (!is_data(bare)).then(|| bare.to_owned()),
        },
    };
    format!("{before}{}{after}", shown.as_deref().unwrap_or(HIDDEN))
}

/// Whether `word` looks like a path, a query, a user and password, or a token.
fn is_data(word: &str) -> bool {
    let is_token = |run: &str| run.len() >= TOKEN_LEN && run.contains(|c: char| c.is_ascii_digit());
    // The start of a path may be a host. Prose has slashes too, as in "HTTP/2" and "I/O".
    let is_path = word.split_once('/').is_some_and(|(start, rest)| {
        start.is_empty() || start.contains(['.', ':']) || rest.contains('/')
    });
    is_path
        || word.contains(['@', '?'])
        || word.split(|c: char| !c.is_ascii_alphanumeric() && !"-_+/".contains(c)).any(is_token)
}

fn is_scheme(text: &str) -> bool {
    text.len() < TOKEN_LEN && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '+')
}

/// `url` without its user, password, path and query.
fn origin_of(url: &str) -> Option<String> {
    let (scheme, rest) = url.split_once("://")?;
    let authority = rest.split(['/', '?', '#']).next()?;
    let host = authority.rsplit('@').next()?;
    // A password with an unescaped slash or space would otherwise pass for the host's port.
    let port = host.rsplit(']').next()?.split_once(':').map_or("0", |(_, port)| port);
    let is_sure = port.parse::<u16>().is_ok()
        && !rest[authority.len()..].contains('@')
        && !host.contains(char::is_whitespace);
    Some(format!("{scheme}://{}", if is_sure { host } else { HIDDEN }))
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn only_the_origin_of_a_url_is_left() {
        for (text, expected) in [
            ("for url (https://ann:pw@a.example:8443/p?key=1)", "for url (https://a.example:8443)"),
            ("\"http://a/x y\" and redis://:pw@b, too", "\"http://a\" and redis://b, too"),
            ("redis://ann:p/w@b failed", "redis://*** failed"),
            ("redis://ann:p w@b failed", "redis://*** *** failed"),
            (r#"for "http://a/{"b":"c"}" twice"#, r#"for "http://a"*"***"*"***" twice"#),
            ("at http://[::1]:80/x.", "at http://[::1]:80."),
        ] {
            assert_eq!(redact(text), expected);
        }
    }

    #[test]
    fn what_has_the_shape_of_data_is_hidden() {
        for (text, expected) in [
            (
                r#"invalid type: string "a \"b\" c", expected u32"#,
                r#"invalid type: string "***", expected u32"#,
            ),
            (r#"headers: {"x-a": "b c"#, r#"headers: {"***": "***""#),
            (r#""NOAUTH": sent "KEY": no"#, r#""NOAUTH": sent "***": no"#),
            (r#""Secret": no"#, r#""***": no"#),
            ("GET /reset/abc failed", "GET *** failed"),
            ("a.example/p and p?q", "*** and ***"),
            ("host=db password=pw url=http://a/b", "host=*** password=*** url=***"),
            ("ann:pw@db refused", "*** refused"),
            ("sent Bearer abc twice", "sent Bearer *** twice"),
            ("Cookie: a b\nX-Api-Key:c\nthe end", "Cookie: *** X-Api-Key:*** the end"),
            ("no such key `sk-live-4eC39HqLyjWDarjt`", "no such key `***`"),
            ("one\r\nline\u{1b}", "one line"),
        ] {
            assert_eq!(redact(text), expected);
        }
    }

    #[test]
    fn prose_is_kept() {
        for text in [
            "missing field `id` at line 1 column 9",
            "tcp connect error: Connection refused (os error 111)",
            "an HTTP/2 I/O error from 10.0.0.1:8080: invalid peer certificate: UnknownIssuer",
        ] {
            assert_eq!(redact(text), text);
        }
    }

    #[test]
    fn a_long_text_is_cut_between_words() {
        let text = format!("{}http://ann:123456@a", "é ".repeat(MAX_PART / 2 - 7));
        assert_eq!(describe(&io::Error::other(text)), "é ".repeat(MAX_PART / 2 - 7).trim_end());
    }

    #[test]
    fn a_source_that_is_already_quoted_is_not_repeated() {
        let error = io::Error::other(io::Error::other("disk full"));
        assert_eq!(describe(&error), "disk full");
    }
}
