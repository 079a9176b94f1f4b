//! The view of the files that tables have loaded.

use arrow::array::RecordBatch;
use snapflight_core::Result;
use snapflight_engine::read::{Session, listing};

use crate::catalog::listing::Rows;
use crate::catalog::loaded_file::LoadedFile;
use crate::catalog::lookup::full_name;
use crate::syntax::name::Name;
use crate::syntax::options::Options;

pub fn copy_history(session: &Session, arguments: &Options) -> Result<RecordBatch> {
    session.scope().require_admin("see the history of loads")?;
    arguments.check_known(&["TABLE_NAME", "START_TIME", "END_TIME"])?;
    let key_prefix = match arguments.text("TABLE_NAME")? {
        Some(name) => LoadedFile::key_prefix(&full_name(session, &Name::from_text(name))),
        None => String::new(),
    };
    let times = arguments.time_range("START_TIME", "END_TIME", &session.scope().zone)?;
    let mut files: Vec<LoadedFile> = session.documents().list(&key_prefix)?;
    files.retain(|file| times.contains(&file.at));
    let rows = Rows(&files);
    listing([
        ("table_name", rows.text(|file| file.table.to_string())),
        ("file_name", rows.text(|file| &file.url)),
        ("status", rows.text(LoadedFile::status)),
        ("row_count", rows.number(|file| file.rows)),
        ("first_error_message", rows.optional_text(LoadedFile::first_error)),
        ("last_load_time", rows.timestamp(|file| file.at)),
        ("row_parsed", rows.number(LoadedFile::rows_parsed)),
        ("error_count", rows.number(|file| file.bad_rows)),
    ])
}
