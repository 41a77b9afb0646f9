//! A concurrency limit with a bounded queue.
