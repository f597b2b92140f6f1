//! The summary of a recording, as data and as text.

mod conclusions;
mod summary;
mod table;
mod text;

pub use summary::Summary;
pub use table::table;
