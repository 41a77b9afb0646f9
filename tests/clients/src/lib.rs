//! The code of docs/recipes/third-party-clients.md, for this package's tests to run.

include!(concat!(env!("OUT_DIR"), "/recipe.rs"));
