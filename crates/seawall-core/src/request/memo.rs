//! Spares the layers of one call from each working out the same thing about its URI.

use std::{cell::RefCell, thread::LocalKey};

/// Longer text is not remembered.
const MAX_LEN: usize = 256;

/// The latest answer to a question about some text.
///
/// It goes by the text itself, so it is right whatever a layer in between does to the request.
pub(super) struct Memo<T> {
    /// The tag of the question, the length of its text, and the answer.
    known: Option<(u8, usize, T)>,
    text: [u8; MAX_LEN],
}

impl<T: Copy> Memo<T> {
    pub(super) const fn new() -> RefCell<Self> {
        RefCell::new(Self { known: None, text: [0; MAX_LEN] })
    }

    /// What `work` gives, which must depend on nothing but `tag` and `text`.
    #[inline]
    pub(super) fn get(
        memo: &'static LocalKey<RefCell<Self>>,
        (tag, text): (u8, &[u8]),
        work: impl FnOnce() -> T,
    ) -> T {
        memo.with_borrow(|memo| memo.find(tag, text)).unwrap_or_else(|| {
            let answer = work();
            memo.with_borrow_mut(|memo| memo.keep(tag, text, answer));
            answer
        })
    }

    #[inline]
    fn find(&self, tag: u8, text: &[u8]) -> Option<T> {
        let (known, len, answer) = self.known?;
        (known == tag && self.text.get(..len) == Some(text)).then_some(answer)
    }

    fn keep(&mut self, tag: u8, text: &[u8], answer: T) {
        if let Some(kept) = self.text.get_mut(..text.len()) {
            kept.copy_from_slice(text);
            self.known = Some((tag, text.len(), answer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_question_gets_the_latest_answer() {
        thread_local!(static LATEST: RefCell<Memo<u8>> = const { Memo::new() });
        let long = [0; MAX_LEN + 1];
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
        let answers = (0..).zip(questions).map(|(turn, asked)| Memo::get(&LATEST, asked, || turn));
        assert_eq!(Vec::from_iter(answers), [0, 1, 1, 3, 4, 5, 6, 5]);
    }
}
