//! Opens and indexes file slices, and tells the reads above which rows and events they see.
//!
//! A *file slice* is one base of a table, with the events that are replayed on it until the next base takes over. Its
//! rows lie in *parts*: first the base's row groups, then the log's segments, and last the events that
//! [`cascade`] derives from foreign keys. Reads treat all alike.
//!
//! [`effect`] decides whether an event counts and what it does. From those effects, [`snapflight_core::visibility`]
//! decides which version of a row is visible when. Nothing here asks which kind a base is.

mod bag;
mod cascade;
mod change_index;
mod changed_keys;
mod decoded;
mod decoding;
mod derived;
mod effect;
mod encoding_choice;
mod encodings;
mod events;
mod file_slice;
mod gather;
mod group_ranges;
mod handle;
mod index_builder;
mod leveled_scan;
mod levels;
mod lookup;
mod negative_keys;
mod open;
mod ordered;
mod partition;
mod parts;
mod quirks;
mod replay;
mod slice_schema;
mod spelling;
mod spill_records;
mod spilled;
mod value_search;
mod values;
pub mod versions;

pub use cascade::{has_acting_foreign_keys, open_file_slice};
pub use changed_keys::{ChangedKey, keys_changed_between, keys_changed_since, load_changed_keys};
pub use derived::CASCADE_LOADER;
pub use effect::SliceEvent;
pub use events::{EventBatch, EventKinds, EventRange, events_between, first_position_after, inserts_up_to};
pub use file_slice::FileSlice;
pub use gather::{FoundRows, load_event_images};
pub use handle::{IndexHandle, ScanIndex};
pub use index_builder::LaterEvents;
pub use levels::{IndexLevels, KeyChange};
pub use lookup::{Probe, find_rows};
pub use partition::PartVisibility;
pub use parts::{bytes_to_load, load_values, pin_row_group};
pub use spelling::spelling_in_parts;
pub use value_search::{MOST_CANDIDATES, ValueSearch};
pub use values::{CDC_LOADER, ReadField, Values, repeat};
