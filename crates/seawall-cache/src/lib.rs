//! An RFC 9111 HTTP cache.
