//! A substitute answer for failed calls.
