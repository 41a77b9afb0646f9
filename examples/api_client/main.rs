//! A client for a small shop API that has no resilience code: that comes from its settings.

mod client;
mod server;
#[cfg(test)]
mod tests;

use seawall::BoxError;

use self::client::{Item, Shop, ShopConfig};

const SETTINGS: &str = r#"
    token = "letmein"

    [resilience.pipelines.shop]
    extends = "standard"
    timeout = "5s"
    retry = { retries = 2, delay = "10ms" }
    max_request_size = "1 KiB"
    max_response_size = "64 KiB"
"#;

async fn settings() -> Result<ShopConfig, BoxError> {
    Ok(toml::from_str(&format!("url = {:?}\n{SETTINGS}", server::start().await?))?)
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let shop = Shop::new(settings().await?, |pipeline| {
        pipeline.after(|call| {
            if let (Some(method), Some(outcome)) = (call.method, call.outcome) {
                println!("{method}: {outcome} after {} attempts", outcome.attempts());
            }
        })
    })?;
    shop.log_in("ada").await?;
    let item = Item { id: 7, name: "kettle".into() };
    println!("{:?}", shop.put_json(&item).await?);
    println!("{:?}", shop.put_xml(&item).await?);
    println!("{:?}", shop.item(7).await?);
    println!("{:?}", shop.with(seawall::Overrides::new().retry(false)).item(7).await);
    Ok(())
}
