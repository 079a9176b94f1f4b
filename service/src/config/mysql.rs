//! The settings of a source that follows MySQL, and where its password and its state are if nothing says.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use snapflight_engine::settings::{MysqlAddress, MysqlSettings, SourceSettings};

use super::keys::Keys;

/// MySQL's own clients read this variable too.
const PASSWORD_VARIABLE: &str = "MYSQL_PWD";

pub(super) fn take_mysql(keys: &mut Keys) -> Result<Option<MysqlSettings>> {
    let keys_before = keys.remaining();
    let url: Option<String> = keys.take("mysql")?;
    let password_file = keys.take("mysql_password_file")?;
    let tables = keys.texts("mysql_tables")?;
    let excluded_tables = keys.texts("mysql_exclude_tables")?;
    let read_rate = keys.take("mysql_read_rate")?;
    if let Some(pattern) = tables.iter().chain(&excluded_tables).find(|pattern| !pattern.contains(['.', '*'])) {
        bail!("{pattern:?} names no table; write it as DB.TABLE, or as DB.* for a whole database");
    }
    match url {
        Some(url) => {
            Ok(Some(MysqlSettings { address: mysql_address(&url, password_file)?, tables, excluded_tables, read_rate }))
        }
        None if keys.remaining() == keys_before => Ok(None),
        None => bail!("to follow MySQL, give its URL as mysql"),
    }
}

/// The password is the file's, else the URL's, else the variable's.
pub fn mysql_address(url: &str, password_file: Option<PathBuf>) -> Result<MysqlAddress> {
    let mut address = MysqlAddress::parse(url)?;
    if let Some(path) = password_file {
        let text = std::fs::read_to_string(&path).with_context(|| format!("password file {}", path.display()))?;
        address.password = Some(text.trim_end_matches(['\r', '\n']).to_owned());
    }
    address.password = address.password.or_else(|| std::env::var(PASSWORD_VARIABLE).ok());
    Ok(address)
}

/// A folder of the user's for the state of the first source's server. `None` if that source follows none.
pub(super) fn default_state(sources: &[SourceSettings]) -> Option<String> {
    let address = &sources.first()?.mysql.as_ref()?.address;
    let server = format!("{}-{}", address.host.replace(':', "_"), address.port);
    dirs::data_local_dir()?.join("snapflight").join(server).into_os_string().into_string().ok()
}
