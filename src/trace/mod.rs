//! Events from a tracer or a trace file, and how they become readings.

pub mod cupti;
#[path = "../injected/event.rs"]
mod event;
mod ledger;
mod names;

pub use event::{Event, Kind, copy_name, kind_of_call};
pub use ledger::Ledger;
pub use names::Names;

// SAFETY: it is `repr(C)`, made of integers, and has no padding.
unsafe impl bytemuck::Zeroable for Event {}
// SAFETY: as above.
unsafe impl bytemuck::Pod for Event {}
