//! The state file, the event log and the snapshots of the working tree.

mod corruption;
mod durability;
mod tree_ids;
