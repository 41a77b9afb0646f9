//! Finishes a response whose body breaks.
//!
//! A small body is read before the caller gets the response, so that a break is a failed attempt
//! like any other. A large one is a [`Download`], which takes its remaining bytes from a later
//! response once that is proven to have the same content. This folder sends no request.

mod body_judge;
mod content;
mod content_range;
mod download;
mod hold;
mod seen;

#[cfg(fuzzing)]
pub use self::body_judge::fuzz as fuzz_first_event;
#[cfg(fuzzing)]
pub use self::content_range::fuzz;
pub use self::{body_judge::judge_body, content::NoResume};
pub(crate) use self::{
    content::{ASKING, Ask, Content, may_break},
    download::{Download, Mismatch, Next, Piece, Position},
    hold::hold,
};

#[cfg(test)]
mod tests;
