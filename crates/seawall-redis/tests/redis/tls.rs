//! `rediss://`, against a server whose certificate is from a private authority.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::{cache::*, rate::*, *};

/// A server that also speaks TLS with a certificate for `name`, the settings that lead to it, and
/// the file of its authority.
fn secure(name: &str) -> (Server, RedisConfig, String) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "a private authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let own = CertificateParams::new([name.into()]).unwrap().signed_by(&key, &authority).unwrap();

    let (port, tls_port) = (server::free_port(), server::free_port().to_string());
    let directory = server::directory(port);
    for (file, pem) in [("ca", authority.pem()), ("cert", own.pem()), ("key", key.serialize_pem())]
    {
        std::fs::write(directory.join(file), pem).unwrap();
    }
    let options = format!(
        "--tls-port {tls_port} --tls-cert-file cert --tls-key-file key --tls-auth-clients no"
    );
    let server = Server::with(port, &options.split(' ').collect::<Vec<_>>());
    let config = config(&server).url(format!("rediss://:hunter2@127.0.0.1:{tls_port}"));
    (server, config, directory.join("ca").display().to_string())
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn limits_entries_and_purges_are_shared_over_tls() {
    let (server, config, ca) = secure("127.0.0.1");
    let links = [(); 2].map(|()| config.clone().ca_file(ca.clone()).build().unwrap());
    assert!(is_shared(&links.clone().map(|redis| hourly(1, redis).build().unwrap())).await);
    let [first, second] = links.each_ref().map(cache);
    read(&first, "/items/1", "old").await;
    eventually(async || records(&server).len() == 2).await;
    assert_eq!(read(&second, "/items/1", "new").await, "old");
    first.purge_all();
    becomes_new(&second).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_certificate_that_is_not_trusted_is_reported_and_fails_no_call() {
    for (name, trusts_authority) in [("127.0.0.1", false), ("other.test", true)] {
        let ((server, mut config, ca), causes) = (secure(name), Causes::default());
        config.ca_file = trusts_authority.then_some(ca);
        let limit = hourly(1, config.build().unwrap()).on_event(causes.listener());
        call(&limit.build().unwrap(), "a").await.unwrap();
        assert!(causes.mention("certificate"), "{name}: {causes:?}");
        assert_eq!(query::<u32>(&server, &["DBSIZE"]), 0);
    }
}

#[test]
fn a_bad_tls_setting_is_refused_by_name() {
    let at = |url| RedisConfig::default().url(url);
    for (config, name) in [
        (at("rediss://redis.invalid").ca_file("no such file"), "ca_file"),
        (at("rediss://redis.invalid").ca_file("Cargo.toml"), "ca_file"),
        (at("rediss://redis.invalid/#insecure"), "url"),
    ] {
        assert_eq!(config.build().unwrap_err().path(), name);
    }
}
