//! Passes the signals that this process gets on to its child.
//!
//! The child shares our terminal and process group, so what the terminal sends reaches it without
//! us, and job control stops and continues us both.

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};

use libc::{c_int, sigset_t};
use rustix::process::{
    DumpableBehavior, Pid, Signal, kill_process, set_dumpable_behavior,
    set_parent_process_death_signal,
};

const RELAYED: [Signal; 8] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::WINCH,
];

/// Holds back the signals to relay, and the child's end, until they are asked for.
pub struct Relay(sigset_t);

impl Relay {
    /// Call it before `command` is spawned, so that no signal falls in between.
    pub fn start(command: &mut Command) -> Self {
        let held = set_of(RELAYED.iter().chain([&Signal::CHILD]).map(|signal| signal.as_raw()));
        let before = mask(libc::SIG_BLOCK, &held);
        // SAFETY: no handler is installed. Were SIGCHLD ignored, the child's end would go unreported.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let in_child = move || {
            mask(libc::SIG_SETMASK, &before);
            // SIGKILL is the one signal that we cannot relay.
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: it makes only system calls.
        unsafe { command.pre_exec(in_child) };
        Self(held)
    }

    pub fn until_exit(&self, child: &mut Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            let mut info = MaybeUninit::<libc::siginfo_t>::zeroed();
            // SAFETY: both pointers are valid, and all zeros are a valid `siginfo_t`.
            let (number, info) =
                unsafe { (libc::sigwaitinfo(&self.0, info.as_mut_ptr()), info.assume_init()) };
            let Some(&signal) = RELAYED.iter().find(|signal| signal.as_raw() == number) else {
                continue;
            };
            // A hang-up goes to a session's leader alone.
            if info.si_code != libc::SI_KERNEL || signal == Signal::HUP {
                // A program that has become another user's is beyond our reach.
                let _ = kill_process(Pid::from_child(child), signal);
            }
        }
    }
}

/// Ends this process by a signal, and leaves no core dump to be taken for the child's.
pub fn die_of(signal: c_int) {
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: no handler is installed.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    mask(libc::SIG_UNBLOCK, &set_of([signal]));
}

fn set_of(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    let mut set = MaybeUninit::uninit();
    // SAFETY: `sigemptyset` fills the set in before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), signal);
        }
        set.assume_init()
    }
}

/// Changes which signals are blocked, and returns those that were.
fn mask(how: c_int, set: &sigset_t) -> sigset_t {
    let mut before = set_of([]);
    // SAFETY: both pointers are valid.
    unsafe { libc::sigprocmask(how, set, &mut before) };
    before
}
