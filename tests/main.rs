//! The one integration-test binary: a module per topic, all against real processes.

mod admin;
mod client;
mod faults;
mod formats;
mod hadoop;
mod health;
mod jobs;
mod local;
mod mount;
mod nodes;
mod pipes;
mod quotas;
mod security;
mod shell;
mod snapshots;
mod soak;
mod support;
