//! Programs built on Seawall.
