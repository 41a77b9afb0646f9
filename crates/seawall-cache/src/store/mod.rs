//! The responses that are in memory, and the bound on their bytes.

mod answer;
mod budget;
mod entry;
mod memory;
mod table;
mod ticket;

pub(crate) use self::{
    entry::{Entry, is_placeholder, storable_headers},
    memory::{Found, Store},
    table::{MAX_SELECTORS, new_table, promote},
    ticket::Ticket,
};
