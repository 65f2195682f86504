//! The `ramet` binary: the `commands`, which call a daemon through the `client`. `serve` runs one.

mod client;
mod commands;
mod output;
mod pack;
mod unpack;

fn main() -> std::process::ExitCode {
    commands::main()
}
