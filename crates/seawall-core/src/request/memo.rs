//! Spares the layers of one call from each working out the same thing about its URI.

use std::cell::RefCell;

/// Longer text is not remembered.
const MAX_LEN: usize = 256;

/// The latest answer to a question about some text. Keep it in a thread-local.
///
/// It goes by the text itself, so it is right whatever a layer in between does to the request.
pub(super) struct Memo<T>(RefCell<Latest<T>>);

struct Latest<T> {
    /// The tag of the question, the length of its text, and the answer.
    known: Option<(u8, usize, T)>,
    text: [u8; MAX_LEN],
}

impl<T: Copy> Memo<T> {
    pub(super) const fn new() -> Self {
        Self(RefCell::new(Latest { known: None, text: [0; MAX_LEN] }))
    }

    /// What `work` gives, which must depend on nothing but `tag` and `text`.
    #[inline]
    pub(super) fn get(&self, tag: u8, text: &[u8], work: impl FnOnce() -> T) -> T {
        let latest = &mut *self.0.borrow_mut();
        let Some(kept) = latest.text.get_mut(..text.len()) else { return work() };
        match latest.known {
            Some((known, len, answer)) if (known, len) == (tag, text.len()) && kept == text => {
                answer
            }
            _ => {
                let answer = work();
                kept.copy_from_slice(text);
                latest.known = Some((tag, text.len(), answer));
                answer
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_question_gets_the_latest_answer() {
        let (memo, long) = (Memo::new(), [0; MAX_LEN + 1]);
        let questions: [(u8, &[u8]); 8] = [
            (0, b""),
            (0, b"ab"),
            (0, b"ab"),
            (0, b"a"),
            (1, b"a"),
            (1, b"b"),
            (1, &long),
            (1, b"b"),
        ];
        let answers = (0..).zip(questions).map(|(turn, (tag, text))| memo.get(tag, text, || turn));
        assert_eq!(Vec::from_iter(answers), [0, 1, 1, 3, 4, 5, 6, 5]);
    }
}
