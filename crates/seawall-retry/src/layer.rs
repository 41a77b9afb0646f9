use std::task::{Context, Poll};

use seawall_core::{
    __private::{Budget, ResendPolicy, Resending, Shared},
    AnswerOf, Error, Hooks, Inner, Replay, Settings,
};
use tower_service::Service;

use crate::{ResponseFuture, RetryConfig};

/// Sends a request again when it fails and that is safe. Clones share one budget.
///
/// [`RetryConfig`] builds one with other settings.
///
/// ```
/// use seawall_retry::RetryLayer;
/// use tower::{Layer, ServiceExt, service_fn};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), seawall_core::BoxError> {
/// let flaky = service_fn(async |_: http::Request<()>| {
///     let status = if seawall_core::context::attempt() == 1 { 503 } else { 200 };
///     http::Response::builder().status(status).body(String::new())
/// });
/// let response = RetryLayer::default().layer(flaky).oneshot(http::Request::new(())).await?;
/// assert_eq!(response.status(), 200);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct RetryLayer(pub(crate) Shared<ResendPolicy>);

impl RetryLayer {
    /// The tokens left in the budget, or in the emptiest one if there is one per key.
    pub fn tokens(&self) -> Option<u32> {
        self.0.budget.as_ref().map(Budget::fewest_tokens)
    }
}

impl Default for RetryLayer {
    fn default() -> Self {
        RetryConfig::default().assemble(&Hooks::default(), None)
    }
}

seawall_core::layer! {
    RetryLayer =>
    /// A service behind a [`RetryLayer`].
    Retry
}

impl<S, R> Service<R> for Retry<S>
where
    S: Inner<R, Future: Send> + Send + 'static,
    R: Replay + Send + 'static,
{
    type Response = AnswerOf<S, R>;
    type Error = Error;
    type Future = ResponseFuture<S, R>;

    #[inline]
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn call(&mut self, request: R) -> Self::Future {
        ResponseFuture { call: Resending::new(&self.layer.0, &mut self.inner, request) }
    }
}
