//! Work that keeps much across an `await` must not make its callers' futures, and stacks, larger still.

use std::{hint::black_box, io};

use seawall::Pipeline;

const KEPT: usize = 16 * 1024;

async fn large() -> io::Result<u8> {
    let buffer = [1; KEPT];
    tokio::task::yield_now().await;
    Ok(black_box(&buffer)[0])
}

#[test]
fn the_future_of_run_does_not_grow_with_the_work() {
    let pipeline = Pipeline::standard();
    let small = size_of_val(&pipeline.run(|| async { io::Result::Ok(1_u8) }));
    assert_eq!(size_of_val(&pipeline.run(large)), small);
}

#[test]
fn the_future_of_run_once_holds_the_work_twice_at_most() {
    assert!(size_of_val(&Pipeline::standard().run_once(large())) < 3 * KEPT);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn nested_runs_of_large_work_fit_a_workers_stack() {
    let pipeline = Pipeline::standard();
    let nested = async move { pipeline.run(|| pipeline.run(|| pipeline.run(large))).await };
    assert_eq!(tokio::spawn(nested).await.unwrap().unwrap(), 1);
}
