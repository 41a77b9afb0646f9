use http::Request;
use seawall_core::{__private::Budget, BudgetConfig, Key, KeyHash};
use tokio::time::advance;

use crate::ms;

/// Takes every token of `key`, and says how many there were.
fn drain(budget: &Budget, key: &str) -> usize {
    (0..10_000).take_while(|_| budget.withdraw(KeyHash::of(key))).count()
}

#[test]
fn a_setting_that_cannot_work_is_refused_by_name() {
    let base = BudgetConfig::default;
    for (config, name) in [
        (base().tokens(0), "tokens"),
        (base().per_success(-0.1), "per_success"),
        (base().per_second(f64::INFINITY), "per_second"),
        (base().half_life(ms(0)), "half_life"),
        (base().max_keys(0), "max_keys"),
    ] {
        assert!(config.validate().unwrap_err().to_string().contains(name));
    }
    base().tokens(1).per_success(0.0).per_second(0.0).max_keys(1).validate().unwrap();
}

#[tokio::test(start_paused = true)]
async fn each_key_has_a_bucket_and_one_that_was_drawn_on_is_forgotten_last() {
    let config = BudgetConfig::default().tokens(3).key(Key::origin()).max_keys(2);
    let budget = Budget::new(config, None);
    let request = Request::get("http://a.test/").body(()).unwrap();
    assert_eq!(budget.key().hash(&request), KeyHash::of("http://a.test"));

    assert_eq!(drain(&budget, "spent"), 3);
    (0..20).for_each(|_| budget.deposit(KeyHash::of("healthy")));
    assert_eq!(["new", "spent", "newer"].map(|key| drain(&budget, key)), [3, 0, 3]);
}

#[tokio::test(start_paused = true)]
async fn tokens_settle_where_they_fade_as_fast_as_time_refills_them() {
    let config = BudgetConfig::default().tokens(1000).reserve(50).per_second(10.0);
    let budget = Budget::new(config.half_life(ms(10_000)), None);
    // 50 + 10 * 10 / ln 2 is 194.3.
    budget.withdraw(KeyHash::of("a"));
    for (seconds, tokens) in [(10, 596), (3600, 194)] {
        advance(ms(seconds * 1000)).await;
        assert_eq!(budget.fewest_tokens(), tokens);
    }
    drain(&budget, "a");
    for (seconds, tokens) in [(10, 100), (3600, 194)] {
        advance(ms(seconds * 1000)).await;
        assert_eq!(budget.fewest_tokens(), tokens);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reload_keeps_the_debt() {
    let budget = Budget::new(BudgetConfig::default().tokens(3), None);
    drain(&budget, "a");
    assert_eq!(drain(&Budget::new(BudgetConfig::default().tokens(5), Some(&budget)), "a"), 2);
}
