use std::time::Duration;

use seawall_core::{
    BudgetConfig,
    config::{
        ByteSize,
        wire::{Setting, Wire},
    },
};
use serde_json::{Value, from_value, json, to_value};

use crate::ms;

fn read<T: Setting>(value: Value) -> Result<T, String> {
    from_value(value).map(|Wire(setting)| setting).map_err(|error| error.to_string())
}

#[test]
fn a_duration_needs_a_unit_and_a_capital_m_is_minutes() {
    for (text, millis) in [("250ms", 250), ("1.5s", 1500), (" 1m 30s ", 90_000), ("5M", 300_000)] {
        assert_eq!(read(json!(text)), Ok(ms(millis)));
    }
    for bare in [json!(30), json!("30"), json!(0.5)] {
        assert!(read::<Duration>(bare).unwrap_err().contains("needs a unit"));
    }
    for bad in [json!("-1s"), json!(""), json!("inf"), json!(true), json!("99999999999999999999s")]
    {
        assert!(read::<Duration>(bad).unwrap_err().contains("a duration such as"));
    }
}

#[test]
fn a_size_is_a_number_or_has_a_unit() {
    let size = |value| read::<ByteSize>(value).ok().map(|size| size.0);
    assert_eq!(
        [json!(4096), json!("64 KiB"), json!("1kb")].map(size),
        [4096, 65_536, 1000].map(Some)
    );
    assert_eq!([json!(-1), json!("big"), json!("")].map(size), [None; 3]);
}

#[test]
fn false_or_null_turns_an_optional_setting_off_and_true_is_no_value() {
    let optional = read::<Option<Duration>>;
    assert_eq!([json!(false), json!(null)].map(optional), [Ok(None), Ok(None)]);
    assert_eq!(optional(json!("1s")), Ok(Some(ms(1000))));
    assert!(optional(json!(true)).is_err());
}

#[test]
fn a_table_keeps_defaults_refuses_unknown_keys_and_reads_what_it_writes() {
    let config: BudgetConfig = read(json!({ "half_life": false, "key": "peer:::1" })).unwrap();
    assert_eq!((config.tokens, config.half_life), (BudgetConfig::default().tokens, None));
    let written = to_value(&config).unwrap();
    assert_eq!(to_value(read::<BudgetConfig>(written.clone()).unwrap()).unwrap(), written);
    assert!(read::<BudgetConfig>(json!({ "token": 1 })).unwrap_err().contains("`token`"));
}

#[test]
fn a_number_may_be_quoted_and_a_space_may_be_of_any_kind() {
    assert_eq!([json!(5), json!(" 5")].map(read::<u32>), [Ok(5), Ok(5)]);
    assert_eq!([json!(0.5), json!("0.5")].map(read::<f64>), [Ok(0.5), Ok(0.5)]);
    assert_eq!(read(json!("64\u{a0}KiB")), Ok(ByteSize(65_536)));
    for bad in [json!(-1), json!(1.5), json!("1,000"), json!(1_u64 << 32), json!(true)] {
        assert!(read::<u32>(bad).unwrap_err().contains("a whole number"));
    }
}
