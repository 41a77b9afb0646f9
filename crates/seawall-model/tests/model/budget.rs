use seawall_core::{__private::Budget, BudgetConfig, KeyHash};

use crate::{check, race};

fn budget(tokens: u32) -> Budget {
    Budget::new(BudgetConfig::default().tokens(tokens).per_success(1.0), None)
}

#[test]
fn each_token_is_spent_once_even_as_its_key_is_first_seen() {
    check(|_| {
        let budget = budget(2);
        let paid = race(3, |_| budget.withdraw(KeyHash::of("a")));
        assert_eq!(paid.into_iter().filter(|&paid| paid).count(), 2);
    });
}

#[test]
fn no_deposit_or_refund_is_lost() {
    check(|_| {
        let budget = budget(3);
        (0..3).for_each(|_| assert!(budget.withdraw(KeyHash::NONE)));
        let paid = race(3, |thread| match thread {
            0 => budget.withdraw(KeyHash::NONE),
            1 => (budget.refund(KeyHash::NONE), false).1,
            _ => (budget.deposit(KeyHash::NONE), false).1,
        });
        assert_eq!(budget.fewest_tokens() + u32::from(paid[0]), 2);
    });
}

#[test]
fn successes_count_again_once_a_brimming_bucket_is_drawn_on() {
    check(|_| {
        let budget = budget(3);
        (0..15).for_each(|_| budget.deposit(KeyHash::NONE));
        race(2, |thread| match thread {
            0 => budget.deposit(KeyHash::NONE),
            _ => assert!(budget.withdraw(KeyHash::NONE)),
        });
        budget.deposit(KeyHash::NONE);
        assert_eq!(budget.fewest_tokens(), 3);
    });
}
