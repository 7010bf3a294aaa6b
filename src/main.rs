//! The `countersign` program.

fn main() -> std::process::ExitCode {
    countersign::run_command_line()
}
