//! Safe retries with backoff and a budget.
