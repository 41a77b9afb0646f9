use std::{error::Error as _, io};

use seawall_core::{BoxError, Error, ErrorKind, Health, Hooks, Verdict};

use crate::ms;

const SECRET: &str = "https://user:hunter2@a.test/?token=hunter2";

#[test]
fn no_text_of_the_inner_error_is_shown_but_it_is_there_to_ask_for() {
    let refused = || io::Error::new(io::ErrorKind::ConnectionRefused, SECRET);
    for error in [
        Error::new(SECRET),
        Error::new(io::Error::other(SECRET)),
        Error::new(refused()),
        Error::new(BoxError::from(refused())),
        Error::new(SECRET).with_kind(ErrorKind::Rejected),
    ] {
        let shown = format!("{error} {error:#} {error:?} {error:#?}");
        assert!(!shown.contains("hunter2"), "{shown}");
        assert_eq!(error.source().unwrap().to_string(), SECRET);
        assert_eq!(error.into_inner().unwrap().to_string(), SECRET);
    }
}

#[test]
fn a_refusal_is_still_one_after_a_box_or_a_foreign_wrapper() {
    let observer = Hooks::default().observer("breaker", &Hooks::default());
    let refusal = || observer.refuse(ErrorKind::CircuitOpen, Some(ms(1500)));
    for error in [
        Error::new(refusal()),
        Error::new(BoxError::from(refusal())),
        Error::new(io::Error::other(refusal())),
    ] {
        assert_eq!((error.kind(), error.layer()), (ErrorKind::CircuitOpen, Some("breaker")));
        assert_eq!((error.retry_after(), error.attempts()), (Some(ms(1500)), 0));
        assert!(error.is_refusal() && error.verdict().health == Health::Ignore);
    }
    assert!(refusal().into_inner().is_err());
}

#[test]
fn the_message_says_how_many_attempts_were_made_and_how_long_to_wait() {
    let error =
        Error::from(ErrorKind::RateLimited).with_attempts(3).with_retry_after(Some(ms(1500)));
    assert_eq!(
        error.to_string(),
        "the rate limit was reached; 3 attempts were made; try again in 1.5s"
    );
}

#[test]
fn a_transports_own_timeout_is_a_timeout_and_an_unknown_error_is_a_guess() {
    let error = Error::new(io::Error::from(io::ErrorKind::TimedOut));
    assert!(error.is_timeout() && !error.is_refusal() && !error.is_unclassified());
    assert_eq!(error.downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::TimedOut);
    assert!(Error::new("odd").is_unclassified());
    assert!(!Error::new("odd").with_verdict(Verdict::IGNORE).is_unclassified());
}
