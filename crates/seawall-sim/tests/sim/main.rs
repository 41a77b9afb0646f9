//! The simulator itself, and Seawall's presets run through it.

mod model;
mod presets;
