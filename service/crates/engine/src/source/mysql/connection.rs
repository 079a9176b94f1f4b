//! Opens connections to MySQL, and words their failures.

use std::time::Duration;

use mysql_async::{Conn, DriverError, OptsBuilder, SslOpts};
use snapflight_core::{Error, ErrorKind, Result};

use crate::settings::{MysqlAddress, SslMode};

const LONGEST_CONNECT: Duration = Duration::from_secs(10);
/// The largest packet of the protocol. A binlog event can be larger than the server's own limit.
const LARGEST_PACKET: usize = 1 << 30;
/// MySQL's codes for a refused account, and for a missing privilege on a database, a table, a column or the server.
const ACCESS_DENIED: [u16; 5] = [1044, 1045, 1142, 1143, 1227];

pub async fn connect_to_mysql(address: &MysqlAddress) -> Result<Conn> {
    let connecting = async {
        match Conn::new(options(address).ssl_opts(tls_options(address))).await {
            Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
                if address.ssl_mode == SslMode::Preferred =>
            {
                Conn::new(options(address)).await
            }
            outcome => outcome,
        }
    };
    let outcome = match tokio::time::timeout(LONGEST_CONNECT, connecting).await {
        Ok(outcome) => outcome.map_err(mysql_failure),
        Err(_) => Err(ErrorKind::Unavailable.error("it gave no answer; check the host, the port and the network path")),
    };
    outcome.map_err(|error| error.within(format!("cannot connect to {address}")))
}

fn options(address: &MysqlAddress) -> OptsBuilder {
    OptsBuilder::default()
        .ip_or_hostname(&address.host)
        .tcp_port(address.port)
        .user(Some(&address.user))
        .pass(address.password.as_ref())
        // The library would otherwise move to the socket that the server names, which may be another server's.
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(30)))
        .max_allowed_packet(Some(LARGEST_PACKET))
        .init(vec!["SET NAMES utf8mb4"])
}

fn tls_options(address: &MysqlAddress) -> Option<SslOpts> {
    let roots: Vec<_> = address.ssl_ca.iter().map(|file| file.clone().into()).collect();
    let options = SslOpts::default().with_disable_built_in_roots(!roots.is_empty()).with_root_certs(roots);
    match address.ssl_mode {
        SslMode::Disabled => None,
        SslMode::Preferred | SslMode::Required => Some(options.with_danger_accept_invalid_certs(true)),
        // The library's switch for leaving the name unchecked has no effect, so `verify_ca` is as strict as the next mode.
        SslMode::VerifyCa | SslMode::VerifyIdentity => Some(options),
    }
}

pub fn mysql_failure(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(refusal) => {
            let kind = if ACCESS_DENIED.contains(&refusal.code) { ErrorKind::Denied } else { ErrorKind::Unavailable };
            kind.error(format!("{} (MySQL error {})", refusal.message, refusal.code))
        }
        mysql_async::Error::Io(mysql_async::IoError::Io(cause)) => ErrorKind::Unavailable.error(cause.to_string()),
        other => ErrorKind::Unavailable.error(other.to_string()),
    }
}
