use std::sync::OnceLock;

/// The length of the first page, as a power of two. Each later page is as long as all before it.
const FIRST: u32 = 3;

/// An array that grows without moving what it holds, and is read without a lock.
///
/// Every place in a page is filled at once, so a read touches no memory but the item's own.
pub(super) struct Pages<T> {
    /// Most maps have only a few keys, and those are reached with no arithmetic.
    first: [T; 1 << FIRST],
    later: [OnceLock<Box<[T]>>; (u32::BITS - FIRST) as usize],
}

/// The later page that has `index`, and its place there.
#[inline]
fn locate(index: u32) -> (usize, usize) {
    let page = (index >> FIRST).checked_ilog2().unwrap_or_default();
    (page as usize, (index - (1 << (page + FIRST))) as usize)
}

impl<T: Default> Pages<T> {
    pub(super) fn new() -> Self {
        Self { first: Default::default(), later: Default::default() }
    }

    #[inline]
    pub(super) fn get(&self, index: u32) -> Option<&T> {
        self.first.get(index as usize).or_else(|| {
            let (page, place) = locate(index);
            self.later[page].get()?.get(place)
        })
    }

    /// As [`get`](Self::get), making the page if need be.
    #[inline]
    pub(super) fn reach(&self, index: u32) -> &T {
        self.first.get(index as usize).unwrap_or_else(|| self.reach_later(index))
    }

    #[inline(never)]
    fn reach_later(&self, index: u32) -> &T {
        let (page, place) = locate(index);
        let len = 1_usize << (page as u32 + FIRST);
        &self.later[page].get_or_init(|| (0..len).map(|_| T::default()).collect())[place]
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
