//! Each library, set up as the recipe shows, against a mock server on loopback.

mod github;
mod kubernetes;
mod mock;
mod openai;
mod s3;
