//! Which MySQL server a source follows, and which of its tables.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use snapflight_core::access::fits;
use snapflight_core::{Error, Result, TableName};
use url::{Host, Url};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const DEFAULT_PORT: u16 = 3306;
const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

#[derive(Clone, Debug)]
pub struct MysqlSettings {
    pub address: MysqlAddress,
    /// Patterns for the `db.table` names that are followed. With none, all are.
    pub tables: Vec<String>,
    pub excluded_tables: Vec<String>,
    /// The most rows that are read from tables in a second.
    pub read_rate: Option<NonZeroU32>,
}

impl MysqlSettings {
    pub fn follows(&self, table: &TableName) -> bool {
        if SYSTEM_DATABASES.contains(&table.database.as_str()) {
            return false;
        }
        if self.address.database.as_ref().is_some_and(|database| *database != table.database) {
            return false;
        }
        let name = table.to_string();
        let matches_any = |patterns: &[String]| patterns.iter().any(|pattern| fits(pattern, &name));
        (self.tables.is_empty() || matches_any(&self.tables)) && !matches_any(&self.excluded_tables)
    }

    /// A text that changes whenever [`Self::follows`] may.
    pub(crate) fn selection(&self) -> String {
        serde_json::json!([self.address.database, self.tables, self.excluded_tables]).to_string()
    }
}

/// How a connection is protected. The modes are those of MySQL's own clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum SslMode {
    Disabled,
    /// TLS where the server offers it. Like the next mode, it does not check the certificate.
    #[default]
    Preferred,
    Required,
    VerifyCa,
    VerifyIdentity,
}

/// A server and an account on it. Neither `Display` nor `Debug` shows the password.
#[derive(Clone)]
pub struct MysqlAddress {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: Option<String>,
    pub ssl_mode: SslMode,
    /// A PEM file of the certificates that may sign the server's.
    pub ssl_ca: Option<PathBuf>,
}

impl MysqlAddress {
    /// Reads `mysql://USER[:PASSWORD]@HOST[:PORT][/DATABASE][?ssl-mode=MODE&ssl-ca=FILE]`. No error quotes any of it,
    /// as a password with a sign that is not escaped can end up in any part.
    pub fn parse(text: &str) -> Result<Self> {
        let url = Url::parse(text).map_err(|error| malformed(&error.to_string()))?;
        if url.scheme() != "mysql" {
            return Err(malformed("it does not start with mysql://"));
        }
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            Some(host) => host.to_string(),
            None => return Err(malformed("it has no host")),
        };
        if url.username().is_empty() || url.fragment().is_some() || url.path().contains('@') {
            return Err(malformed("it has no user, or a sign in its password is not escaped, as # is by %23"));
        }
        let mut ssl_mode = None;
        let mut ssl_ca = None;
        for (name, value) in url.query_pairs() {
            match &*name {
                "ssl-mode" => {
                    let modes = "ssl-mode is disabled, preferred, required, verify_ca or verify_identity";
                    ssl_mode = Some(value.parse().map_err(|_| malformed(modes))?);
                }
                "ssl-ca" => ssl_ca = Some(PathBuf::from(&*value)),
                _ => return Err(malformed("its only parameters are ssl-mode and ssl-ca")),
            }
        }
        let default_mode = if ssl_ca.is_some() { SslMode::VerifyCa } else { SslMode::Preferred };
        let database = url.path().trim_matches('/');
        Ok(Self {
            host,
            port: url.port().unwrap_or(DEFAULT_PORT),
            user: unescaped(url.username())?,
            password: url.password().map(unescaped).transpose()?,
            database: if database.is_empty() { None } else { Some(unescaped(database)?) },
            ssl_mode: ssl_mode.unwrap_or(default_mode),
            ssl_ca,
        })
    }

    /// The URL that [`Self::parse`] reads back as this address. It has parameters only where they are not the defaults.
    pub fn url_with_password(&self) -> String {
        let escaped = |part: &str| utf8_percent_encode(part, ESCAPED).to_string();
        let host = if self.host.contains(':') { format!("[{}]", self.host) } else { self.host.clone() };
        let password = self.password.as_ref().map(|password| format!(":{}", escaped(password))).unwrap_or_default();
        let database = escaped(self.database.as_deref().unwrap_or_default());
        let mut url = format!("mysql://{}{password}@{host}:{}/{database}", escaped(&self.user), self.port);
        if self.ssl_mode != SslMode::default() || self.ssl_ca.is_some() {
            url.push_str(&format!("?ssl-mode={}", self.ssl_mode));
        }
        url.extend(self.ssl_ca.iter().map(|file| format!("&ssl-ca={}", escaped(&file.to_string_lossy()))));
        url
    }
}

fn unescaped(part: &str) -> Result<String> {
    Ok(percent_decode_str(part).decode_utf8().map_err(|_| malformed("an escape in it is not UTF-8"))?.into_owned())
}

fn malformed(problem: &str) -> Error {
    Error::invalid(format!("the MySQL URL cannot be read: {problem}; write it as mysql://USER@HOST:PORT"))
}

impl fmt::Display for MysqlAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "mysql://{}@{}:{}", self.user, self.host, self.port)
    }
}

impl fmt::Debug for MysqlAddress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_read_and_never_shown() {
        let address = MysqlAddress::parse("mysql://ann:s%40cret@[::1]/shop?ssl-mode=REQUIRED").unwrap();
        assert_eq!(address.password.as_deref(), Some("s@cret"));
        assert_eq!((address.database.as_deref(), address.ssl_mode), (Some("shop"), SslMode::Required));
        assert_eq!(format!("{address:?}"), "mysql://ann@::1:3306");
        for url in ["mysql://ann:s#cret@db", "mysql://ann:12/cret@db", "mysql://ann:1?cret@db", "ann:cret@db"] {
            assert!(!MysqlAddress::parse(url).unwrap_err().message.contains("cret"), "{url}");
        }
    }
}
