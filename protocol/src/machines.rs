//! The machine of a branch.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Error;

#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MachineRequest {
    pub memory_mib: u32,
    pub cpus: u8,
    /// `firecracker` or `qemu`. By default, the best that the host offers at each boot.
    pub hypervisor: Option<String>,
    /// Runs Firecracker under its jailer.
    #[serde(default)]
    pub jail: bool,
    /// `NAME=VALUE` entries for every command.
    #[serde(default)]
    pub environment: Vec<String>,
    #[serde(default)]
    pub shares: Vec<ShareView>,
    /// `USER[:GROUP]`, whom commands run as and the branch's files belong to. By default, root.
    pub user: Option<String>,
    /// Where the guest sees its branch. By default, `/workspace`.
    pub at: Option<String>,
    /// Suspends it once it has had no job, command or connection for this long.
    pub idle_seconds: Option<u64>,
    /// Only checks that the machine can be made.
    #[serde(default)]
    pub dry_run: bool,
}

/// What is left out stays. Memory, CPUs and the disk's size change at the next cold boot.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MachineChange {
    pub memory_mib: Option<u32>,
    pub cpus: Option<u8>,
    /// It can only grow.
    pub disk_bytes: Option<u64>,
    /// 0 for never.
    pub idle_seconds: Option<u64>,
}

/// Another ref, mounted in the guest.
#[derive(Clone, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ShareView {
    /// `VOLUME/REF`.
    pub address: String,
    pub directory: String,
    #[serde(default)]
    pub read_only: bool,
}

#[derive(Deserialize, Serialize, ToSchema)]
pub struct MachineView {
    pub volume: String,
    /// The ref's.
    pub name: String,
    /// `running`, `suspended` (its memory is saved) or `stopped`.
    pub state: String,
    /// The hypervisor's process, while it runs on this host.
    pub pid: Option<u32>,
    /// The id of the other host that it runs on, as that last published.
    #[serde(default)]
    pub host: Option<String>,
    /// That host's name.
    #[serde(default)]
    pub host_name: Option<String>,
    pub memory_mib: u32,
    pub cpus: u8,
    pub disk_bytes: u64,
    pub shares: Vec<ShareView>,
    /// Whom commands run as.
    pub user: String,
    /// Where the guest sees its branch.
    pub at: String,
    pub idle_seconds: Option<u64>,
    /// What the request's sender should know, such as that a boot was cold.
    pub notices: Vec<String>,
}

/// What would run a new machine.
#[derive(Deserialize, Serialize, ToSchema)]
pub struct HypervisorView {
    /// Such as `firecracker 1.16.1`; null if there is none.
    pub name: Option<String>,
    /// What stands between a guest and the host.
    pub isolation: Option<String>,
    /// What keeps this host from Firecracker, or from any hypervisor.
    pub problem: Option<Error>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct MachinesQuery {
    /// Only this volume's.
    pub volume: Option<String>,
}

#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct StartRequest {
    /// Boots from the disk, and drops the saved memory.
    pub cold: bool,
}

impl MachineView {
    /// `VOLUME/NAME`.
    pub fn address(&self) -> String {
        format!("{}/{}", self.volume, self.name)
    }
}

impl HypervisorView {
    pub fn describe(&self) -> String {
        let best = self
            .name
            .as_ref()
            .zip(self.isolation.as_ref())
            .map(|(name, isolation)| format!("{name}; isolation: {isolation}"));
        let problem =
            self.problem.as_ref().map(|problem| format!(" ({problem})")).unwrap_or_default();
        format!("{}{problem}", best.as_deref().unwrap_or("no hypervisor"))
    }
}
