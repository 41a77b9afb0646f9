//! The recent calls over which a rate is judged.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

/// A time window moves on in this many steps.
const STEPS: u32 = 10;
/// How many calls fit a word, at two bits each.
const PER_WORD: u64 = 32;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) calls: u64,
    pub(crate) failed: u64,
    pub(crate) slow: u64,
}

impl Counts {
    fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.failed += other.failed;
        self.slow += other.slow;
    }

    fn subtract(&mut self, other: Self) {
        self.calls -= other.calls;
        self.failed -= other.failed;
        self.slow -= other.slow;
    }
}

/// Holds calls by time or by count. A reload that changes which starts it afresh.
#[derive(Debug, Default)]
pub(crate) struct Window {
    pub(crate) total: Counts,
    steps: VecDeque<(Instant, Counts)>,
    /// Whether each call failed and whether it was slow, oldest first.
    bits: VecDeque<u64>,
    /// How many calls of the first word have left the window.
    gone: u64,
}

impl Window {
    /// Adds one call, and forgets those from more than `span` ago.
    pub(crate) fn add_by_time(&mut self, call: Counts, span: Duration, now: Instant) {
        if !self.bits.is_empty() {
            *self = Self::default();
        }
        while let Some((_, oldest)) = self.steps.pop_front_if(|(began, _)| now - *began >= span) {
            self.total.subtract(oldest);
        }
        match self.steps.back_mut() {
            Some((began, newest)) if now - *began < span / STEPS => newest.add(call),
            _ => self.steps.push_back((now, call)),
        }
        self.total.add(call);
    }

    /// Adds one call, and forgets all but the last `calls`.
    pub(crate) fn add_by_count(&mut self, call: Counts, calls: u32) {
        if !self.steps.is_empty() {
            *self = Self::default();
        }
        while self.total.calls >= calls.into()
            && let Some(word) = self.bits.front()
        {
            let oldest = word >> (2 * self.gone);
            self.total.subtract(Counts { calls: 1, failed: oldest & 1, slow: oldest >> 1 & 1 });
            self.gone = (self.gone + 1) % PER_WORD;
            self.bits.pop_front_if(|_| self.gone == 0);
        }
        let bits = call.failed | call.slow << 1;
        match ((self.gone + self.total.calls) % PER_WORD, self.bits.back_mut()) {
            (place @ 1.., Some(word)) => *word |= bits << (2 * place),
            _ => {
                // Doubling could take twice the memory that the bound on keys allows for.
                self.bits.reserve_exact(1);
                self.bits.push_back(bits);
            }
        }
        self.total.add(call);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_window_holds_exactly_the_last_calls_as_its_size_changes() {
        let (mut window, mut last) = (Window::default(), VecDeque::new());
        for size in [1, 32, 100, 33, 1, 10_000] {
            for index in 0..500 {
                let (failed, slow) = (u64::from(index % 3 == 0), u64::from(index % 7 < 2));
                window.add_by_count(Counts { calls: 1, failed, slow }, size);
                last.push_front([1, failed, slow]);
                last.truncate(size as usize);
                let expected =
                    [0, 1, 2].map(|field| last.iter().map(|call| call[field]).sum::<u64>());
                assert_eq!([window.total.calls, window.total.failed, window.total.slow], expected);
                assert!(window.bits.len() <= last.len() / 32 + 2);
            }
        }
    }
}
