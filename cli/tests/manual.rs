//! What the binary says of itself, with no daemon.

#![allow(clippy::unwrap_used)]

use std::process::Command;

fn output(program: &str, arguments: &[&str]) -> String {
    let output = Command::new(program).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn ramet(arguments: &[&str]) -> String {
    output(env!("CARGO_BIN_EXE_ramet"), arguments)
}

/// The commands that `--help` lists.
fn commands() -> Vec<String> {
    let help = ramet(&["--help"]);
    let lines = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = lines.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> =
        names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect();
    assert!(names.contains(&"branch".to_owned()), "{help}");
    names
}

#[test]
fn every_command_is_in_the_reference() {
    let reference = include_str!("../../docs/commands.md");
    for command in commands() {
        let named =
            [' ', '`'].iter().any(|after| reference.contains(&format!("`{command}{after}")));
        assert!(named, "docs/commands.md lacks `{command}`");
    }
}

#[test]
fn every_command_has_a_man_page() {
    let dir = tempfile::tempdir().unwrap();
    let page = |command: &str| dir.path().join(format!("ramet-{command}.1"));
    ramet(&["man", dir.path().to_str().unwrap()]);
    for command in commands() {
        assert!(page(&command).is_file(), "{command}");
    }
    assert!(std::fs::read_to_string(page("branch")).unwrap().contains(r"\-\-ttl"));
}

#[test]
fn bash_completes_commands_and_their_flags() {
    let complete = |words: &str| {
        let script = format!(
            r#"eval "$("$0" completions bash)"; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
               _ramet ramet "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        output("bash", &["-c", &script, env!("CARGO_BIN_EXE_ramet")])
    };
    assert_eq!(complete("ramet roll"), "rollback\n");
    assert_eq!(complete("ramet branch --tt"), "--ttl\n");
}
