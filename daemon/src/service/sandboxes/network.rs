//! What a sandbox may reach: its volume's rules, narrowed by a fence, and widened only by an admin.

use ramet_egress::{Fence, Pattern, Verdict};
use ramet_fs::Files;
use ramet_protocol::Result;
use ramet_protocol::egress::RulesRequest;
use ramet_protocol::keys::Right::Admin;

use super::Sandbox;
use crate::service::Service;

impl Service {
    /// Gives a branch a fence, in place of the one it had `before`. Returns the hosts that it has rules of its own for.
    pub(super) fn apply_fence(
        &self,
        files: &Files,
        fence: &Fence,
        before: Option<&Sandbox>,
    ) -> Result<Vec<Pattern>> {
        if before.is_none() && *fence == Fence::default() {
            return Ok(Vec::new());
        }
        let (rules, branch) = (&self.daemon.egress.rules, files.reference());
        let (volume, info) = (files.volume().name(), branch.info()?);
        let opened = before.iter().flat_map(|sandbox| sandbox.opened.iter().cloned());
        let (kept, dropped): (Vec<_>, Vec<_>) = opened.partition(|host| fence.open.contains(host));
        let wider = Vec::from_iter(
            fence.open.iter().filter(|host| !rules.cover(branch, host, &dropped)).cloned(),
        );
        if let Some(host) = wider.first()
            && !self.may(files.volume().id(), &info, Admin)
        {
            let why = format!(
                "the rules of {volume} do not allow {host}, and only a key with the right admin can add it"
            );
            return Err(self
                .forbid("sandbox network", &branch.label(), why)
                .hint(format!("`ramet egress allow {volume} {host}` allows it")));
        }
        rules.fence(branch, fence.clone(), &dropped)?;
        if !wider.is_empty() {
            self.set_rules(
                volume,
                Some(&info.name),
                &RulesRequest { hosts: wider.clone(), verdict: Verdict::Allow },
            )?;
        }
        Ok([kept, wider].concat())
    }

    /// One who was only given the sandbox cannot lift what its maker has set.
    pub fn set_sandbox_fence(&self, id: &str, fence: Fence) -> Result<()> {
        let set = |sandbox: &mut Sandbox, files: &Files| {
            if !self.may_delete(files.volume().id(), &files.reference().info()?) {
                return Err(self.lacks((Admin, "sandbox network"), &files.reference().label()));
            }
            sandbox.opened = self.apply_fence(files, &fence, Some(sandbox))?;
            sandbox.terms.fence = fence;
            self.record_on(files, "sandbox network", "");
            Ok(())
        };
        self.change_sandbox(id, set).map(drop)
    }
}
