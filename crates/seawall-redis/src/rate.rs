use std::{sync::LazyLock, time::Duration};

use redis::Script;
use seawall_rate_limit::{Claim, Decision, RateStore, Taking};
use sha2::{Digest, Sha256};

use crate::Redis;

static TAKE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("scripts/take.lua")));

impl RateStore for Redis {
    fn take<'a>(&'a self, claim: Claim<'a>) -> Taking<'a> {
        let mut command = TAKE.key(bucket(&self.0.config.prefix, claim));
        command.arg(claim.interval.as_secs_f64() * 1e6).arg(claim.burst);
        Box::pin(async move {
            Ok(match self.0.urgent.run(command).await? {
                0 => Decision::Admit,
                micros => Decision::Wait(Duration::from_micros(micros)),
            })
        })
    }
}

/// The bucket's key, which has the version of its format. The call's key may be a credential.
fn bucket(prefix: &str, claim: Claim<'_>) -> String {
    let digest = claim.key.into_iter().flat_map(Sha256::digest);
    let digest: String = digest.map(|byte| format!("{byte:02x}")).collect();
    format!("{prefix}rate1:{}:{digest}", claim.limit)
}
