//! Scenarios that disturb the whole cluster. They run one at a time, in the order of their names.

mod dead_leader;
mod upgrade;
mod vanished_node;
