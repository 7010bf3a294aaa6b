//! Reads a database's address, with the options for TLS that libpq has and `tokio-postgres` lacks.

use std::collections::BTreeMap;
use std::path::Path;

use miette::{IntoDiagnostic, bail};
use regex::{Captures, Regex};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, Host, SslMode};

use super::postgres_tls::Tls;
use crate::net::tls::{self, ClientOptions};

const OWN_OPTIONS: &str = r"(^|[?&\s])(sslmode|sslrootcert|sslcert|sslkey)=('[^']*'|[^&\s]*)";

/// It may hold a password, so it has no `Debug` and no error quotes it.
pub struct PostgresUrl {
    pub(super) config: Config,
    pub(super) tls: Tls,
}

impl PostgresUrl {
    pub fn new(url: &str, authority: Option<&Path>) -> miette::Result<Self> {
        let (mut config, own) = parse(url)?;
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        let file = |name| own.get(name).map(Path::new);
        let authority = authority.or(file("sslrootcert").filter(|file| *file != Path::new("system")));
        let identity = match (file("sslcert"), file("sslkey")) {
            (Some(_), None) | (None, Some(_)) => {
                bail!("--database must have both `sslcert` and `sslkey`, or neither")
            }
            (certificate, key) => certificate.zip(key),
        };
        let is_local = |host: &Host| match host {
            Host::Tcp(name) => {
                name == "localhost" || name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
            }
            Host::Unix(_) => true,
        };
        let needs_tls = authority.is_some()
            || identity.is_some()
            || config.get_channel_binding() == ChannelBinding::Require;
        let mode = own.get("sslmode").map_or("prefer", String::as_str);
        let has_tls = match mode {
            "disable" => false,
            // Whoever can alter this traffic can approve calls, so TLS is never merely preferred.
            "allow" | "prefer" => needs_tls || !config.get_hosts().iter().all(is_local),
            "require" | "verify-ca" | "verify-full" => true,
            _ => bail!(
                help = "use disable, require, verify-ca or verify-full",
                "--database has an `sslmode` that is not known"
            ),
        };
        config
            .ssl_mode(if has_tls { SslMode::Require } else { SslMode::Disable })
            .application_name("countersign");
        let options = ClientOptions { authority, identity, takes_any_name: mode == "verify-ca" };
        Ok(Self { config, tls: Tls::new(has_tls.then(|| tls::client(options)).transpose()?) })
    }
}

/// The options that the driver reads, and apart from them those that it does not.
fn parse(url: &str) -> miette::Result<(Config, BTreeMap<String, String>)> {
    let (mut own, is_url) = (BTreeMap::new(), url.contains("://"));
    let rest = Regex::new(OWN_OPTIONS).into_diagnostic()?.replace_all(url, |found: &Captures| {
        let value = if is_url {
            percent_encoding::percent_decode_str(&found[3]).decode_utf8_lossy()
        } else {
            found[3].trim_matches('\'').into()
        };
        own.insert(found[2].to_owned(), value.into_owned());
        // Replaced by one that does no harm, so that the separators stay right.
        format!("{}sslmode=prefer", &found[1])
    });
    let help = "write it like postgres://USER@HOST/DATABASE?sslmode=require";
    match rest.parse::<Config>() {
        Ok(config) if !config.get_hosts().is_empty() => Ok((config, own)),
        // Only the part after `?` is named, since a password with a stray sign could pass for an option.
        Err(error)
            if let Some(option) = option_in(&error).filter(|name| {
                url.rsplit('@').next().is_some_and(|end| end.contains(&format!("{name}=")))
            }) =>
        {
            bail!(
                help = help,
                "--database has the option `{option}`, or a value of it, that Countersign does not support"
            )
        }
        _ => bail!(help = help, "--database is not a PostgreSQL address that Countersign can read"),
    }
}

fn option_in(error: &tokio_postgres::Error) -> Option<String> {
    Some(countersign_policy::text::with_causes(error).split('`').nth(1)?.to_owned())
}
