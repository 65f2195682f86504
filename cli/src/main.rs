//! The `ramet` binary: the daemon (`daemon`), its HTTP API (`api`), and the commands that call it
//! (`commands`, through `client`).

mod address;
mod api;
mod bucket;
mod client;
mod commands;
mod daemon;
mod error;
mod graph;
mod output;
mod pack;
mod ref_path;
mod store_dir;
mod units;
mod unpack;

fn main() -> std::process::ExitCode {
    commands::main()
}
