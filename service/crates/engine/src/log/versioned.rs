//! The JSON files of the state folder, each of which carries the number of its format.

use std::fmt::Display;

use serde::de::{DeserializeOwned, IgnoredAny};
use serde::{Deserialize, Serialize};
use snapflight_core::{Error, ErrorKind, Result};

use crate::storage::Folder;

/// The format that this build writes, and the newest that it reads. Changing a stored type, or one that it holds,
/// changes the format: raise this number, keep reading the old form, and add a fixture.
const FORMAT: u32 = 4;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    content: T,
}

/// Reads the file `name` of a folder, or returns `None` if there is no such file.
pub async fn read_versioned<T: DeserializeOwned>(folder: &Folder, name: &str) -> Result<Option<T>> {
    let Some(bytes) = folder.read_if_there(name).await? else { return Ok(None) };
    decode(&bytes, &format!("{}/{name}", folder.url())).map(Some)
}

/// Writes the file `name` of a folder, or replaces it. Of two writers, the later one wins.
pub async fn write_versioned(folder: &Folder, name: &str, content: &impl Serialize) -> Result<()> {
    folder.write(name, encode(content)?.into()).await
}

pub(super) fn encode(content: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(&Versioned { format: FORMAT, content }).map_err(Error::internal)
}

/// Decodes what [`encode`] wrote in this format or an older one. Errors name `file`.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], file: &str) -> Result<T> {
    match serde_json::from_slice::<Versioned<T>>(bytes) {
        Ok(stored) => {
            check_format(stored.format, file)?;
            Ok(stored.content)
        }
        Err(error) => {
            // The content of a newer format need not fit `T`, and is not damaged for that.
            if let Ok(stored) = serde_json::from_slice::<Versioned<IgnoredAny>>(bytes) {
                check_format(stored.format, file)?;
            }
            Err(damaged_state(file, error))
        }
    }
}

fn check_format(format: u32, file: &str) -> Result<()> {
    if format > FORMAT {
        let problem = format!("{file} has format {format}, and this snapflight reads up to {FORMAT}; upgrade it");
        return Err(Error::invalid(problem));
    }
    Ok(())
}

/// The error for a file of the state folder that does not hold what it should.
pub fn damaged_state(file: &str, problem: impl Display) -> Error {
    ErrorKind::Damaged.error(format!("{file} is damaged ({problem}); restore it, or start with an empty --state"))
}
