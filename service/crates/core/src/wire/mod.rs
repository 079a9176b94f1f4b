//! Values as Debezium spells them in JSON.

mod binary;
mod decoder;
mod encoding;
mod forms;

pub use binary::{base64, bits, hex};
pub use decoder::decode;
pub use encoding::{Encoding, Hint};
pub use forms::ValueForms;
