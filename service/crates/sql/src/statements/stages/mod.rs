//! Files in and out: stages, file formats, COPY INTO and pipes.

mod definition;
mod file_rows;
mod load;
mod load_report;
mod pipes;
mod unload;

pub use self::definition::{CreateFileFormat, CreateStage};
pub use self::load::Load;
pub use self::load_report::PipeProgress;
pub use self::pipes::{AlterPipe, CreatePipe};
pub use self::unload::Unload;
