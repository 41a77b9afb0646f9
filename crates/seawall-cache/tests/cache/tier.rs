use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytes::Bytes;
use seawall_cache::{
    CacheConfig, CacheScope,
    tier::{Invalidation, Listener, Lookup, Tier, TierFuture},
};
use seawall_core::{BoxError, Hooks, Settings};
use tokio::time::{Instant, sleep};

use crate::rig::*;

#[derive(Clone, Copy, Debug, Default)]
enum Mood {
    #[default]
    Well,
    Failing,
    Hanging,
    Panicking,
    PanickingWhenDropped,
}

#[derive(Default)]
struct Server {
    mood: Mood,
    /// Whether it tells its listeners nothing.
    is_mute: bool,
    records: HashMap<String, (Bytes, Duration)>,
    /// Every invalidation so far. Its length is the clock.
    log: Vec<Invalidation>,
    listeners: Vec<Listener>,
}

struct Trap;

impl Drop for Trap {
    fn drop(&mut self) {
        panic!("a broken tier");
    }
}

#[derive(Default)]
struct Fake(Mutex<Server>);

impl Fake {
    fn server(&self) -> MutexGuard<'_, Server> {
        self.0.lock().unwrap()
    }

    async fn reach(&self) -> Result<MutexGuard<'_, Server>, BoxError> {
        let mood = self.server().mood;
        match mood {
            Mood::Well => Ok(self.server()),
            Mood::Failing => Err("down".into()),
            Mood::Hanging => std::future::pending().await,
            Mood::Panicking => panic!("a broken tier"),
            Mood::PanickingWhenDropped => {
                let _trap = Trap;
                std::future::pending().await
            }
        }
    }
}

impl Tier for Fake {
    fn get<'a>(&'a self, key: &'a str) -> TierFuture<'a, Lookup> {
        Box::pin(async move {
            let server = self.reach().await?;
            Ok(Lookup {
                value: server.records.get(key).map(|record| record.0.clone()),
                fence: server.log.len() as u64,
            })
        })
    }

    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Bytes,
        ttl: Duration,
        fence: u64,
    ) -> TierFuture<'a, ()> {
        Box::pin(async move {
            let mut server = self.reach().await?;
            if !server.log[fence as usize..].iter().any(|later| later.covers(key)) {
                server.records.insert(key.to_owned(), (value, ttl));
            }
            Ok(())
        })
    }

    fn invalidate<'a>(&'a self, invalidation: &'a Invalidation) -> TierFuture<'a, ()> {
        Box::pin(async move {
            let mut server = self.reach().await?;
            server.log.push(invalidation.clone());
            server.records.retain(|key, _| !invalidation.covers(key));
            let told = server.listeners.iter().filter(|_| !server.is_mute);
            told.for_each(|listener| listener.invalidate(invalidation));
            Ok(())
        })
    }

    fn subscribe(&self, listener: Listener) {
        let mood = self.server().mood;
        assert!(!matches!(mood, Mood::Panicking), "a broken tier");
        self.server().listeners.push(listener);
    }
}

fn fleet(delay: Duration, headers: Headers<'_>) -> (Arc<Fake>, [Rig; 2]) {
    let fake = Arc::new(Fake::default());
    let config = || CacheConfig::default().ttl(secs(60)).tier(fake.clone());
    let instances = [(); 2].map(|()| Rig::slow(config(), delay, 200, headers));
    (fake, instances)
}

/// Makes a request, and lets what it started in the background finish.
async fn settled(rig: &Rig, method: &str, uri: &str) -> Got {
    let got = rig.at(method, uri).await;
    sleep(MS).await;
    got
}

#[tokio::test(start_paused = true)]
async fn what_one_instance_fills_is_a_hit_in_another_and_then_in_its_memory() {
    let (fake, [a, b]) = fleet(Duration::ZERO, &[FRESH, ("age", "20"), ("x-a", "1")]);
    settled(&a, "GET", "/").await;
    assert!(fake.server().records.values().all(|record| record.1 == secs(40 + 300)));
    let got = b.get(&[]).await;
    assert_eq!(
        (got.is_hit(), &got.body[..], got.header("age"), got.header("x-a")),
        (true, &b"1"[..], Some("20"), Some("1"))
    );
    fake.server().records.clear();
    assert!(b.get(&[]).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn callers_stay_apart_and_nothing_from_a_request_is_stored() {
    let (fake, [a, b]) = fleet(Duration::ZERO, &[("vary", "x-tenant")]);
    let secret = |token| {
        request(
            "GET",
            "http://SECRET/SECRET?SECRET",
            &[("authorization", token), ("x-tenant", "SECRET")],
        )
    };
    for token in ["SECRET-1", "SECRET-2"] {
        a.send(secret(token)).await.unwrap();
        sleep(MS).await;
    }
    assert_eq!(b.send(secret("SECRET-2")).await.unwrap().body, "2");
    assert!(b.send(secret("SECRET-1")).await.unwrap().is_hit());
    assert!(!b.send(secret("SECRET-3")).await.unwrap().is_hit());
    for (key, (value, _)) in &fake.server().records {
        assert!(key.bytes().all(|byte| b"0123456789abcdef/.:".contains(&byte)));
        assert!(!value.windows(6).any(|window| window.eq_ignore_ascii_case(b"SECRET")));
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_named_scope_crosses_processes() {
    for (scope, is_shared) in [(CacheScope::named("a"), true), (CacheScope::unique(), false)] {
        let (_, instances) = fleet(Duration::ZERO, &[]);
        for (rig, is_hit) in instances.iter().zip([false, is_shared]) {
            let mut request = request("GET", "/", &[]);
            request.extensions_mut().insert(scope);
            assert_eq!(rig.send(request).await.unwrap().is_hit(), is_hit);
            sleep(MS).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn writes_and_purges_reach_every_instance() {
    for way in 0..3 {
        let (_, [a, b]) = fleet(Duration::ZERO, &[]);
        settled(&b, "GET", "/a/b").await;
        settled(&b, "GET", "/c").await;
        match way {
            0 => drop(a.at("PUT", "/a/b").await),
            1 => a.layer.purge("/a/b").unwrap(),
            _ => a.layer.purge_prefix("/a").unwrap(),
        }
        sleep(MS).await;
        assert!(!b.at("GET", "/a/b").await.is_hit() && b.at("GET", "/c").await.is_hit());
    }
}

#[tokio::test(start_paused = true)]
async fn an_invalidated_variant_does_not_come_back_with_another() {
    let (_, [a, b]) = fleet(Duration::ZERO, &[]);
    a.get(&[("x-user", "1")]).await;
    sleep(MS).await;
    settled(&a, "PUT", "/").await;
    settled(&a, "GET", "/").await;
    assert!(!b.get(&[("x-user", "1")]).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn a_read_under_way_cannot_undo_an_invalidation_that_it_has_not_heard_of() {
    let (fake, [a, b]) = fleet(secs(2), &[]);
    fake.server().is_mute = true;
    tokio::join!(settled(&a, "GET", "/"), async {
        sleep(secs(1)).await;
        b.layer.purge("/").unwrap();
    });
    assert!(fake.server().records.is_empty());
    fake.server().listeners.iter().for_each(Listener::missed);
    assert!(!a.get(&[]).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn a_record_that_cannot_be_read_is_a_miss() {
    for is_index in [true, false] {
        let (fake, [a, b]) = fleet(Duration::ZERO, &[]);
        settled(&a, "GET", "/").await;
        for (_, (value, _)) in
            fake.server().records.iter_mut().filter(|(key, _)| key.contains(':') != is_index)
        {
            *value = [&value[..3], b"2", &value[4..]].concat().into();
        }
        assert!(!b.get(&[]).await.is_hit());
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_tier_costs_one_bounded_wait_is_reported_and_is_picked_up_again() {
    for (mood, wait) in [(Mood::Failing, 0), (Mood::Hanging, 100), (Mood::Panicking, 0)] {
        let (fake, [a, _]) = fleet(Duration::ZERO, &[]);
        fake.server().mood = mood;
        let start = Instant::now();
        for uri in ["/1", "/2", "/3"] {
            a.at("GET", uri).await;
        }
        assert_eq!(start.elapsed(), wait * MS, "{mood:?}");
        assert_eq!(a.events().iter().filter(|&&event| event == "store_failed").count(), 1);
        assert!(a.at("GET", "/1").await.is_hit());

        fake.server().mood = Mood::Well;
        sleep(secs(1)).await;
        settled(&a, "GET", "/4").await;
        assert_eq!(fake.server().records.len(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_to_the_tier_that_fails_is_reported_and_harms_no_call() {
    let (fake, [a, _]) = fleet(Duration::ZERO, &[]);
    assert_eq!(a.get(&[]).await.body, "1");
    fake.server().mood = Mood::Hanging;
    sleep(secs(6)).await;
    assert_eq!(
        (a.events(), a.layer.snapshot().transit_bytes),
        (vec!["miss", "stored", "store_failed"], 0)
    );
}

#[tokio::test(start_paused = true)]
async fn an_invalidation_outlasts_an_outage_and_meanwhile_hides_what_it_covers() {
    let (fake, [a, b]) = fleet(Duration::ZERO, &[]);
    settled(&b, "GET", "/").await;
    fake.server().mood = Mood::Hanging;
    settled(&a, "PUT", "/").await;
    fake.server().mood = Mood::Well;
    assert!(!a.get(&[]).await.is_hit());
    assert_eq!(a.layer.snapshot().pending_invalidations, 1);
    sleep(secs(32)).await;
    assert_eq!(a.layer.snapshot().pending_invalidations, 0);
    assert!(!b.get(&[]).await.is_hit());
}

#[tokio::test(start_paused = true)]
async fn too_many_waiting_invalidations_become_one_for_everything() {
    let (fake, [a, _]) = fleet(Duration::ZERO, &[]);
    for item in 0..4100 {
        a.layer.purge(&format!("http://h/{item}")).unwrap();
    }
    sleep(MS).await;
    assert_eq!(fake.server().log, [Invalidation::Prefix(String::new())]);
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_the_subscription_and_dropping_the_cache_closes_it() {
    let fake = Arc::new(Fake::default());
    let config = CacheConfig::default().tier(fake.clone());
    let layer = config.clone().assemble(&Hooks::default(), Some(&config.build().unwrap()));
    let [listener] = &fake.server().listeners.clone()[..] else { panic!("not one subscription") };
    assert!(!listener.is_closed());
    drop(layer);
    assert!(listener.is_closed());
}

#[tokio::test(start_paused = true)]
async fn a_tier_that_fails_in_any_way_reaches_no_call_and_is_reported_with_the_cause() {
    for (mood, expected) in [
        (Mood::Failing, "down"),
        (Mood::Hanging, "no answer within 100ms"),
        (Mood::Panicking, "panicked"),
        (Mood::PanickingWhenDropped, "no answer within 100ms"),
    ] {
        let (fake, causes) = (Arc::new(Fake::default()), Arc::new(Mutex::new(String::new())));
        fake.server().mood = mood;
        let log = causes.clone();
        let config = CacheConfig::default()
            .tier(fake)
            .on_event(move |event| log.lock().unwrap().extend(event.cause));
        assert_eq!(Rig::with(config, &[]).get(&[]).await.body, "1");
        assert!(causes.lock().unwrap().contains(expected), "{mood:?}: {causes:?}");
    }
}

fn reload(rig: &mut Rig, tier: Option<&Arc<Fake>>) {
    let config = CacheConfig::default().ttl(secs(60));
    let config = tier.into_iter().fold(config, |config, tier| config.tier(tier.clone()));
    rig.layer = config.assemble(&Hooks::default(), Some(&rig.layer));
}

#[tokio::test(start_paused = true)]
async fn what_was_invalidated_while_a_reload_had_taken_the_tier_away_does_not_come_back() {
    for meanwhile in [None, Some(Arc::default())] {
        let (fake, [mut a, b]) = fleet(Duration::ZERO, &[]);
        settled(&b, "GET", "/changed").await;
        settled(&b, "GET", "/same").await;
        reload(&mut a, meanwhile.as_ref());
        settled(&a, "PUT", "/changed").await;
        reload(&mut a, Some(&fake));
        assert!(!settled(&a, "GET", "/changed").await.is_hit());
        assert!(!b.at("GET", "/changed").await.is_hit());
        assert!(a.at("GET", "/same").await.is_hit());
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_began_before_a_reload_gave_the_cache_its_tier_reaches_the_tier() {
    let (fake, [mut a, b]) = fleet(secs(1), &[]);
    settled(&b, "GET", "/").await;
    reload(&mut a, None);
    let before = a.clone();
    tokio::join!(settled(&before, "PUT", "/"), async { reload(&mut a, Some(&fake)) });
    assert!(!a.get(&[]).await.is_hit());
}
