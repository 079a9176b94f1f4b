//! Files in and out: stages, file formats, COPY INTO and pipes.

mod definition;
mod file_load;
mod file_rows;
mod header;
mod load;
mod load_report;
mod on_error;
mod pipe_status;
mod pipes;
mod unload;

pub use self::definition::{CreateFileFormat, CreateStage};
pub use self::load::Load;
pub use self::load_report::PipeProgress;
pub use self::pipe_status::{PIPE_STATUS, PipeStatusQuery, evaluate_pipe_status};
pub use self::pipes::{AlterPipe, CreatePipe};
pub use self::unload::Unload;
