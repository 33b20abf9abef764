//! The model clients and `kova model`.

mod clients;
mod command;
mod real_servers;
