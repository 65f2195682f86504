//! Disks and machines, through the real binary, with real Linux guests.
//!
//! The suite below runs under both drivers. `tests/run` adds the Firecracker half when it finds that program:
//! directly where KVM works, and elsewhere inside an emulated host.

#![allow(clippy::unwrap_used)]

mod archives;
mod confinement;
mod egress;
mod emulated_host;
mod exec;
mod failures;
mod forks;
mod harnesses;
mod hostile;
mod hosts;
mod images;
mod jobs;
mod lab;
mod locks;
mod nbd;
mod network;
mod new_files;
mod ports;
mod promote;
mod refusals;
mod remote;
mod restart;
mod review;
mod seeded;
mod story;
mod transparent;
mod workspace;

macro_rules! suite {
    ($($module:ident::$name:ident,)*) => {
        mod qemu {$(
            #[test]
            fn $name() {
                crate::$module::$name(&crate::lab::Lab::new("--hypervisor qemu"));
            }
        )*}

        mod firecracker {
            $(
                #[test]
                #[ignore = "needs Firecracker and KVM"]
                fn $name() {
                    crate::$module::$name(&crate::lab::Lab::new("--hypervisor firecracker"));
                }
            )*

            #[test]
            #[ignore = "needs Firecracker, its jailer, KVM and root"]
            fn a_jailed_machine_is_confined_and_forks() {
                crate::forks::a_jailed_machine_is_confined_and_forks(&crate::lab::Lab::new("--jail"));
            }
        }
    };
}

suite! {
    egress::a_guest_pays_once_across_rollbacks_forks_and_crashes,
    remote::a_suspended_process_runs_on_after_its_host_is_destroyed,
    exec::exec_carries_input_output_and_status,
    jobs::a_job_outlives_its_client_and_forks_with_its_machine,
    ports::four_forks_of_a_users_server_give_four_pages,
    workspace::the_workspace_is_the_branch_across_forks_and_restores,
    forks::forks_and_rollbacks_take_memory_disk_and_workspace_at_one_instant,
    promote::a_promote_takes_one_whole_machine_and_a_refused_one_disturbs_none,
    promote::a_promote_of_files_leaves_the_targets_machine_running,
    refusals::a_refused_delete_rollback_or_promote_leaves_commands_running,
    failures::a_save_that_fails_halfway_leaves_the_next_one_whole,
    failures::failures_lose_nothing_that_was_synced,
}
