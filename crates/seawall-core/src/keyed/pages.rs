use std::sync::OnceLock;

/// The length of the first page, as a power of two. Each later page is as long as all before it.
const FIRST: u32 = 3;

/// An array that grows without moving what it holds, and is read without a lock.
///
/// Every place in a page is filled at once, so a read touches no memory but the item's own.
pub(super) struct Pages<T>([OnceLock<Box<[T]>>; (1 + u32::BITS - FIRST) as usize]);

/// The page of `index`, and its place there.
#[inline]
fn locate(index: u32) -> (usize, usize) {
    match (index >> FIRST).checked_ilog2() {
        Some(doublings) => (doublings as usize + 1, (index - (1 << (doublings + FIRST))) as usize),
        None => (0, index as usize),
    }
}

impl<T: Default> Pages<T> {
    pub(super) fn new() -> Self {
        Self(Default::default())
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&T> {
        let (page, place) = locate(index);
        self.0[page].get()?.get(place)
    }

    /// As [`get`](Self::get), making the page if need be.
    #[inline]
    pub(super) fn reach(&self, index: u32) -> &T {
        let (page, place) = locate(index);
        let len = 1_usize << (page.saturating_sub(1) as u32 + FIRST);
        &self.0[page].get_or_init(|| (0..len).map(|_| T::default()).collect())[place]
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn every_index_has_a_place_of_its_own() {
        let pages = Pages::<Cell<u32>>::new();
        (0..1024).for_each(|index| pages.reach(index).set(index));
        assert!((0..1024).all(|index| pages.get(index).map(Cell::get) == Some(index)));
        assert_eq!([1024, u32::MAX].map(|index| pages.get(index)), [None, None]);
    }
}
