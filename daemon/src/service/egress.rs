//! The hosts that guests may reach, and those that they have tried.

use ramet_egress::{Access, Rule, Scope};
use ramet_protocol::egress::RulesRequest;
use ramet_protocol::keys::Right::{Admin, Read};
use ramet_protocol::refs::RefPath;
use ramet_protocol::{Error, Result};

use super::Service;
use super::access::Need;

impl Service {
    /// Acts on the rules of a volume, or of one of its branches.
    fn with_rules<T>(
        &self,
        name: &str,
        branch: Option<&str>,
        need: Need,
        act: impl FnOnce(Scope) -> Result<T>,
    ) -> Result<T> {
        let files =
            branch.map(|branch| self.open(&RefPath::new(name, branch), need)).transpose()?;
        let volume = files
            .as_ref()
            .map_or_else(|| self.volume(name, need), |files| Ok(files.volume().clone()))?;
        if let Some(checkpoint) = files.as_ref().filter(|files| !files.is_writable()) {
            let why = format!(
                "{} is a checkpoint or another host's, and has no egress here",
                checkpoint.reference().label()
            );
            return Err(Error::new("read_only", why).hint("name a branch, or the volume alone"));
        }
        self.daemon.egress.rules.inherit(&volume)?;
        act(files.as_ref().map_or(Scope::Volume(&volume), |files| Scope::Branch(files.reference())))
    }

    pub fn list_rules(&self, volume: &str, branch: Option<&str>) -> Result<Vec<Rule>> {
        self.with_rules(volume, branch, (Read, "egress list"), |scope| {
            Ok(self.daemon.egress.rules.list(scope))
        })
    }

    pub fn set_rules(
        &self,
        volume: &str,
        branch: Option<&str>,
        request: &RulesRequest,
    ) -> Result<Vec<Rule>> {
        self.with_rules(volume, branch, (Admin, "egress"), |scope| {
            self.daemon.egress.rules.set(scope, &request.hosts, request.verdict)?;
            let (id, target) = match scope {
                Scope::Volume(volume) => (volume.id(), volume.name().to_owned()),
                Scope::Branch(branch) => (branch.volume().id(), branch.label()),
            };
            let verdict = format!("{:?}", request.verdict).to_lowercase();
            request.hosts.iter().for_each(|host| {
                self.record(Some(id), "egress", &target, format_args!("{verdict} {host}"))
            });
            Ok(self.daemon.egress.rules.list(scope))
        })
    }

    pub fn access_log(&self, volume: &str, branch: Option<&str>) -> Result<Vec<Access>> {
        self.with_rules(volume, branch, (Read, "egress log"), |scope| {
            Ok(self.daemon.egress.log.list(scope))
        })
    }
}
